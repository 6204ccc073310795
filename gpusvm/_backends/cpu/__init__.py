"""The CPU backend: NumPy arrays and vectorised Numba loops on a pool of threads."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from ..protocol import LinearMap
from ..types import Array, Matrix, Namespace, Part, Result, Tuning
from . import memory, threads

PRIMITIVES = f"{__name__}.primitives"


@cache
def _primitives() -> ModuleType:
    return import_module(PRIMITIVES)


def _compiled(name: str) -> Callable[..., Any]:
    """The method that calls a function of primitives.py, which is imported at the first call."""

    def method(_: object, *arguments: object) -> object:
        return getattr(_primitives(), name)(*arguments)

    return method


class CpuBackend:
    """See `Backend` for the contract of each method."""

    name = "cpu"
    xp: Namespace = np
    tuning = Tuning(
        tile_bytes=1 << 20,
        sub_batch_bytes=24 << 20,
        block_bytes=max(threads.cores(), 2) * (14 << 20),  # about one large block for each core
        sparse_below=0.2,
        binary_below=0.5,
        cache_above=120,
        step_cost=3e7,
        largest_set=1984,
        steps_per_wait=1,
        shrink_above=0,
        band=64,
        speed=4e10,
        double_cost=2,
    )

    def active(self, *, release: bool = False) -> AbstractContextManager[None]:
        return threads.limit_read_once()

    def free_bytes(self) -> int:
        # A worker that was given a share of the cores has siblings who want the rest.
        share = memory.available_bytes() * threads.thread_limit() // threads.cores()
        return int(max(min(share, memory.left_by_dask(), memory.left_by_ulimit()), 0))

    def zeros(self, size: int, dtype: np.dtype) -> Array:
        return memory.aligned(size, dtype, np.zeros)

    def asarray(self, array: Array) -> Array:
        return np.asarray(array)

    def download(self, *arrays: Array) -> list[np.ndarray]:
        return list(arrays)

    def repeat(self, step: Callable[[], None], times: int) -> None:
        for _ in range(times):
            step()

    def each(self, work: Callable[[Part], Result], parts: Iterable[Part]) -> list[Result]:
        return threads.each(work, parts)

    def scatter(self, into: Array, index: Array, values: Array) -> None:
        # NumPy's fast path takes only a flat array and a bare index.
        for line, new in zip(np.atleast_2d(into), np.atleast_2d(values), strict=True):
            line[index] = new

    def linear_map(self, matrix: Matrix) -> LinearMap:
        from .row_products import CpuMap

        return CpuMap(matrix)

    prepare_rows = _compiled("prepare_rows")
    kernel_blocks = _compiled("kernel_blocks")
    kernel_products = _compiled("kernel_products")
    select = _compiled("select")
    solve_subproblems = _compiled("solve_subproblems")
    solve_whole = _compiled("solve_whole")
    screen = _compiled("screen")
