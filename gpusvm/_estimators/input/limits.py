"""The sizes beyond which work is refused before it is allocated. docs/api.md lists them."""

from ..._backends import cpu_backend
from ..._backends.cpu import threads

MOST_CLASSES = 2_000
MOST_CANDIDATES = 10_000
MOST_FOLDS = 10_000
MOST_FITS = 1_000_000
"""Candidates times folds."""

POSITION_BYTES, PROBLEM_BYTES = 150, 500
"""The host memory that a solve takes for each row of each problem, and for each problem."""

SMALL_BYTES = 256 << 20
"""Memory that is taken without asking what is free."""


def check_classes(count: int) -> None:
    """Refuse too many classes."""
    if count > MOST_CLASSES:
        raise ValueError(
            f"y has {count:,} classes, but at most {MOST_CLASSES:,} are supported. "
            "If y is a regression target, use SVR."
        )


def check_candidates(count: int) -> None:
    """Refuse too large a grid."""
    if count > MOST_CANDIDATES:
        raise ValueError(
            f"The grid has {count:,} candidates, but at most {MOST_CANDIDATES:,} are supported."
        )


def check_folds(count: int, candidates: int) -> None:
    """Refuse a search that has at least so many folds."""
    if count > MOST_FOLDS:
        raise ValueError(f"cv gives too many folds: at most {MOST_FOLDS:,} are supported.")
    if count * candidates > MOST_FITS:
        raise ValueError(
            f"{candidates:,} candidates on {count:,} folds are too many fits: "
            f"at most {MOST_FITS:,} are supported."
        )


def solver_bytes(problems: int, positions: int) -> int:
    """About the host memory of a solve, besides the data and kernel values."""
    return POSITION_BYTES * positions + PROBLEM_BYTES * problems


def check_memory(needed: int, what: str) -> None:
    """Refuse what this process could not hold, even if its siblings took nothing."""
    if needed <= SMALL_BYTES:
        return
    with threads.granted(threads.cores()):
        free = cpu_backend().free_bytes()
    if needed > free:
        raise MemoryError(
            f"{what} need about {needed >> 20:,} MB of memory, but {free >> 20:,} MB are free."
        )


def check_columns(count: int, rows: int, name: str) -> None:
    """`check_memory` of so many problems that each take all rows."""
    if count > 1:
        check_memory(solver_bytes(count, count * rows), f"{count:,} {name} on {rows:,} rows")


def check_pairs(classes: int, rows: int) -> None:
    """`check_memory` of class pairs, in which each row meets each other class."""
    if classes > 2:
        pairs = classes * (classes - 1) // 2
        needed = solver_bytes(pairs, (classes - 1) * rows)
        check_memory(needed, f"{classes:,} classes on {rows:,} rows")
