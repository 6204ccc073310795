"""`svm-scale`'s maps from ranges to limits, and its files of them."""

import math
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from .files import numbered_lines, read_text, warn_if_unended, writing_text
from .output import PathLike
from .rows import on_line, parse_index, parse_number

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


def _fault(number: int, line: str, expected: str) -> ValueError:
    return ValueError(f"line {number} is {reprlib.repr(line.strip())}, but should be {expected}")


def _span(number: int, line: str, form: str) -> Span:
    """The two numbers that end a line of this form."""
    words, low, high = line.split(), math.nan, math.nan
    if len(words) == len(form.split()):
        with suppress(ValueError):
            low, high = (parse_number(word, "limit") for word in words[-2:])
    if not -math.inf < low <= high < math.inf:
        raise _fault(number, line, f"{form!r}, as plain numbers with the smaller first")
    return low, high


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
        text = read_text(path)
        try:
            ranges = cls._parse(numbered_lines(text))
        except ValueError as error:
            raise ValueError(f"{path} is not a usable range file: {error}") from error
        warn_if_unended(text, path)
        return ranges

    @classmethod
    def _parse(cls, lines: Iterator[tuple[int, str]]) -> Self:
        def take() -> tuple[int, str]:
            if (line := next(lines, None)) is None:
                raise ValueError("it ends before its x limits")
            return line

        targets, (number, line) = None, take()
        if line.split() == ["y"]:
            targets = _span(*take(), "lower upper"), _span(*take(), "min max")
            number, line = take()
        if line.split() != ["x"]:
            raise _fault(number, line, "'x'")
        limits, features = _span(*take(), "lower upper"), dict[int, Span]()
        for number, line in lines:
            span = _span(number, line, "index min max")
            with on_line(number):
                index = parse_index(line.split()[0])
            if index in features:
                raise _fault(number, line, "'index min max', with a new index")
            features[index] = span
        return cls(limits, features, targets)
