"""Rows that are too many for their device.

They stay on the host, cut into shards that visit the device one after another.
"""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np

from .._backends import Backend, cpu_backend
from .._containers import Input
from .._kernels.formulas import Formula
from .._kernels.layout import is_sparse
from .shard import HostRows, Reply, Shard, row_bytes

EXPANSION, INDEX_BYTES = 3, 100
"""A row on a device takes up to so many times its size in float64, and this much besides."""

LARGEST_SHARD = 256 << 20
"""The most bytes of rows that are read at once, which the host must have free too."""

SMALL_SHARD, MANY_SHARDS = 16 << 20, 64
"""However little memory seems free, rows are not cut into more shards that take fewer bytes.

The reading is only this process's share, and may be zero. An error is better than a crawl.
"""


def is_too_large(rows: Input, backend: Backend, frugal: bool) -> bool:
    """Whether there is too little memory for the rows as floats, and for a copy in float32.

    Free memory is only this process's share, so rows that make one shard are tried at first anyway.
    Once that has failed the fit is `frugal`, and leaves most of the memory to the solver.
    """
    X = rows.data
    if not frugal and (8 + 4) * X.size <= LARGEST_SHARD:
        return False
    are_floats = X.dtype in (np.float32, np.float64)
    float_bytes = X.size * (X.dtype.itemsize if are_floats else 8)
    converted = not are_floats or not (is_sparse(X) or X.flags.c_contiguous)
    if converted and rows.gpu is None and float_bytes > cpu_backend().free_bytes():
        return True
    needed = 4 * X.size
    if converted or rows.home.name != backend.name:
        needed += float_bytes
    if frugal:
        needed *= EXPANSION
    return bool(needed > backend.free_bytes())


def plan_shards(count: int, row_bytes: float, free: int) -> tuple[list[slice], int]:
    """Even shards of `count` rows, and how many rows each may leave on the device between visits.

    Half of the `free` bytes are for the shard at work, and a quarter for what all of them leave.
    """
    device_bytes = EXPANSION * row_bytes + INDEX_BYTES
    least = min(SMALL_SHARD, count * device_bytes / MANY_SHARDS)
    budget = min(max(free / 2, least), EXPANSION * LARGEST_SHARD)
    shards = math.ceil(count / max(budget // device_bytes, 1))
    edges = [count * shard // shards for shard in range(shards + 1)]
    most_resident = int(free / 4 / (row_bytes + 16) / shards)
    return [slice(*ends) for ends in pairwise(edges)], most_resident


class OutOfCore:
    """`Shards` in this process, on one device."""

    keep_state = False

    def __init__(self, backend: Backend, kernel: Formula, rows: HostRows) -> None:
        runs, most_resident = plan_shards(rows.shape[0], row_bytes(rows), backend.free_bytes())
        self.members: list[np.ndarray] = [np.arange(run.start, run.stop) for run in runs]
        self.shards = [Shard(backend, kernel, rows[run], most_resident) for run in runs]

    def ask(
        self, function: Callable[..., Reply], arguments: Mapping[int, tuple[object, ...]]
    ) -> dict[int, Reply]:
        return {shard: self.shards[shard].run(function, *own) for shard, own in arguments.items()}

    def close(self) -> None:
        """Hand the device's memory back."""
        for shard in self.shards:
            shard.close()
