"""The lines of a LIBSVM model file that come before its support vectors."""

import math
import re
import reprlib
from collections.abc import Collection, Iterator

import numpy as np

from .files import words_of
from .rows import on_line, parse_number

SINGLE = ("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv")
LISTS = ("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv")
LAST = re.compile(r"SV\s*(#.*)?")
INTEGER = re.compile(r"[+-]?\d{1,10}", re.ASCII)


class Header:
    """Each line's words, by its key. Every line must be one that `svm-predict` knows."""

    def __init__(self, lines: Iterator[tuple[int, str]]) -> None:
        """Take numbered lines, up to and with `SV`."""
        self._lines: dict[str, tuple[int, list[str]]] = {}
        for number, line in lines:
            if LAST.fullmatch(line):
                return
            key, *words = words_of(line)
            with on_line(number):
                self._check(key, words)
            self._lines[key] = number, words
        raise ValueError("it has no SV line")

    def _check(self, key: str, words: list[str]) -> None:
        if key == "SV":
            raise ValueError("SV must stand alone")
        if key not in SINGLE + LISTS:
            raise ValueError(f"{reprlib.repr(key)} is an unknown header line")
        if key in self:
            raise ValueError(f"{key} is repeated from line {self._lines[key][0]}")
        if key in SINGLE and len(words) != 1:
            raise ValueError(f"{key} has {len(words)} values, but needs 1")

    def __contains__(self, key: str) -> bool:
        return key in self._lines

    def _words(self, key: str, count: int) -> tuple[int, list[str]]:
        if key not in self:
            raise ValueError(f"it has no {key} line")
        number, words = self._lines[key]
        if len(words) != count:
            raise ValueError(f"line {number}: {key} has {len(words)} values, but needs {count}")
        return number, words

    def choice(self, key: str, known: Collection[str]) -> str:
        """A line's one word."""
        number, (word,) = self._words(key, 1)
        if word not in known:
            raise ValueError(f"line {number}: the {key} {reprlib.repr(word)} is unknown")
        return word

    def numbers(self, key: str, count: int) -> np.ndarray:
        """So many, which may be NaN or infinite."""
        number, words = self._words(key, count)
        with on_line(number):
            return np.array([parse_number(word, key) for word in words])

    def number(self, key: str) -> float:
        """A finite one."""
        if not math.isfinite(value := self.numbers(key, 1).item()):
            raise ValueError(f"line {self._lines[key][0]}: {key} is NaN or infinite")
        return float(value)

    def integers(self, key: str, count: int) -> np.ndarray:
        """So many, of 32 bits each."""
        number, words = self._words(key, count)
        for word in words:
            if not (INTEGER.fullmatch(word) and -(2**31) <= int(word) < 2**31):
                cause = f"the {key} {reprlib.repr(word)} is not a 32-bit integer"
                raise ValueError(f"line {number}: {cause}")
        return np.array(words, np.int64)

    def count(self, key: str) -> int:
        """An integer that is not negative."""
        if (value := self.integers(key, 1).item()) < 0:
            raise ValueError(f"line {self._lines[key][0]}: {key} is negative")
        return int(value)
