"""Rows that are too many for their device: they stay where they are, and visit it in turns."""

from collections.abc import Callable, Mapping

import numpy as np

from .._backends import Backend, cpu_backend
from .._containers import Input
from .._kernels.formulas import Formula
from .._kernels.layout import is_sparse, spans
from .shard import HostRows, Reply, Shard, row_bytes

COPIES, INDEX_BYTES = 3, 100
"""A row on a device takes up to so many times its size in float64, and this much besides."""

MOST_TURNS = 4096

LONGEST_TURN = 256 << 20
"""The most bytes of rows that are read at once, which the host must have room for too."""


def is_too_large(rows: Input, backend: Backend, frugal: bool) -> bool:
    """Whether there is no room for the rows as floats, and for a copy of them in float32.

    Free memory is only this process's share, so rows that make one turn are tried at first anyway.
    Once that has failed the fit is `frugal`, and leaves most of the memory to the solver.
    """
    X = rows.data
    if 12 * X.size <= (0 if frugal else LONGEST_TURN):
        return False
    are_floats = X.dtype in (np.float32, np.float64)
    floats = X.size * (X.dtype.itemsize if are_floats else 8)
    converted = not are_floats or not (is_sparse(X) or X.flags.c_contiguous)
    if converted and rows.gpu is None and floats > cpu_backend().free_bytes():
        return True
    copied = converted or rows.home.name != backend.name
    needed = (floats if copied else 0) + 4 * X.size
    return bool(needed * (COPIES if frugal else 1) > backend.free_bytes())


def plan_turns(count: int, each: float, free: int) -> tuple[list[slice], int]:
    """The rows of each turn, and how many of them may stay on the device between turns.

    Half of the `free` bytes are for the shard at work, and a quarter for what all of them keep.
    """
    size = COPIES * each + INDEX_BYTES
    budget = max(min(free / 2, COPIES * LONGEST_TURN), size * count / MOST_TURNS)
    runs = list(spans(count, size, budget))
    return runs, int(free / 4 / (each + 16) / len(runs))


class OutOfCore:
    """`Shards` in this process, on one device."""

    keep_state = False

    def __init__(self, backend: Backend, kernel: Formula, rows: HostRows) -> None:
        runs, room = plan_turns(rows.shape[0], row_bytes(rows), backend.free_bytes())
        self.members: list[np.ndarray] = [np.arange(run.start, run.stop) for run in runs]
        self.shards = [Shard(backend, kernel, rows[run], room) for run in runs]

    def ask(
        self, function: Callable[..., Reply], arguments: Mapping[int, tuple[object, ...]]
    ) -> dict[int, Reply]:
        return {shard: self.shards[shard].run(function, *own) for shard, own in arguments.items()}

    def close(self) -> None:
        """Hand the device's memory back."""
        for shard in self.shards:
            shard.close()
