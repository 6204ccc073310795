"""`svm-scale`'s maps from ranges to limits, and its files of them."""

import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from .files import read_text, writing_text
from .output import PathLike
from .table import as_number

Span: TypeAlias = tuple[float, float]


def rescale(
    values: np.ndarray, low: np.ndarray | float, high: np.ndarray | float, limits: Span
) -> np.ndarray:
    """Take low and high to the limits, rounding as `svm-scale` does."""
    lower, upper = limits
    with np.errstate(all="ignore"):
        between = lower + (upper - lower) * (values - low) / (high - low)
    scaled = np.where(values == low, lower, np.where(values == high, upper, between))
    if not np.isfinite(scaled).all():
        raise ValueError("a scaled value is not finite, since its range is empty or too wide")
    return scaled


@dataclass(frozen=True)
class Ranges:
    """The limits to scale to, and the range to scale from."""

    limits: Span
    features: dict[int, Span]  # by index
    targets: tuple[Span, Span] | None = None  # their limits, and their range

    def write(self, path: PathLike) -> None:
        """Write the file, with every digit of each number."""

        def pair(span: Span) -> str:
            return f"{span[0]:.17g} {span[1]:.17g}"

        lines = ["y", *map(pair, self.targets)] if self.targets else []
        lines += ["x", pair(self.limits), *(f"{i} {pair(s)}" for i, s in self.features.items())]
        with writing_text(path) as file:
            file.writelines(f"{line}\n".encode() for line in lines)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read a file that either program wrote."""
        numbered = enumerate(map(str.split, read_text(path).split("\n")), 1)
        lines = [(number, words) for number, words in numbered if words]

        def words(at: int) -> list[str]:
            if at >= len(lines):
                raise ValueError(f"{path} is not a whole range file: it ends before its x limits")
            return lines[at][1]

        def fault(at: int, expected: str) -> ValueError:
            found = f"line {lines[at][0]} is {' '.join(words(at))[:60]!r}"
            return ValueError(f"{path} is not a range file: {found}, but should be {expected}")

        def span(at: int, form: str, skip: int = 0) -> Span:
            low, high = map(as_number, both if len(both := words(at)[skip:]) == 2 else ["", ""])
            if not low <= high:
                raise fault(at, f"{form!r}, as plain numbers with the smaller first")
            return low, high

        targets = (span(1, "lower upper"), span(2, "min max")) if words(0) == ["y"] else None
        if words(start := 3 if targets else 0) != ["x"]:
            raise fault(start, "'x'")
        limits, features = span(start + 1, "lower upper"), dict[int, Span]()
        for at in range(start + 2, len(lines)):
            index = int(words(at)[0]) if words(at)[0].isdecimal() else math.inf
            if index >= 2**31 or index in features:
                raise fault(at, "'index min max', with a new index")
            features[int(index)] = span(at, "index min max", skip=1)
        return cls(limits, features, targets)
