"""What a question gives back, and when that is right."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from ..types import Term


class Routine(NamedTuple):
    """A primitive in one of the forms that are compiled apart."""

    primitive: str
    types: tuple[np.dtype, ...] = ()  # what it computes in, or else what it reads and writes
    term: Term = Term.PRODUCT
    sparse: bool = False


Answers: TypeAlias = Iterator[tuple[str, np.ndarray, np.ndarray]]
"""What was asked, what came back, and what is right, in the type whose rounding is allowed."""

ROUNDINGS = 1000  # Generous, since a false alarm would cost a user the GPU.


def quarters(random: Generator, *shape: int) -> np.ndarray:
    """Small binary fractions, whose sums are exact in any order and type."""
    return random.integers(-3, 4, shape) / 4


def agree(got: np.ndarray, expected: np.ndarray) -> bool:
    if got.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(got, expected)
    slack = ROUNDINGS * np.finfo(expected.dtype).eps * abs(expected[np.isfinite(expected)]).max()
    return np.allclose(got, expected, rtol=0, atol=slack)  # An epilogue may have a pole.
