"""The CUDA backend: CuPy arrays, and one launch of our own kernels for each primitive."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

import numpy as np

from ..types import (
    Array,
    Csr,
    DType,
    Matrix,
    Namespace,
    Prepared,
    Source,
    Spacing,
    Variables,
    WorkingSets,
)
from .errors import is_exhaustion
from .launch import C_NAMES, Launcher
from .namespace import quick
from .tiles import Tiles, Work
from .tuning import H100, describe, scaled

THREADS, MOST_THREADS, WARP = 256, 1024, 32
SLOTS_PER_WARP = 128  # of solve_subproblems
SLOTS_PER_BLOCK = 32  # that a block of select_sets fills
LONG_BUCKET = 128  # positions over which that block takes four times the threads

MOST_STAGED = 16 << 20
"""The bytes over which an upload avoids `cupy.asarray`.

That folds through page-locked host memory, rounded up to a power of two, and keeps it.
"""

LONGEST_SCATTER = 2**31 - 1
"""CuPy 13 holds the length of an axis in 32 bits when it assigns through an index array."""


class CudaBackend:
    """One GPU. See `Backend` for the contract of each method."""

    tuning = H100

    def __init__(self, cupy: ModuleType, xp: Namespace, index: int) -> None:
        self.cupy, self.xp, self.index = cupy, quick(xp), index
        self.name, self.launch = f"cuda:{index}", Launcher(cupy, index)
        card = describe(cupy, index)
        self.tuning = scaled(type(self).tuning, card)
        self._tiles = Tiles(self.launch, card.processors)

    @contextmanager
    def active(self, *, release: bool = False) -> Iterator[None]:
        with self.cupy.cuda.Device(self.index):
            try:
                yield
            except self.cupy.cuda.memory.OutOfMemoryError as error:
                raise MemoryError(
                    f"{self.name} has {self.free_bytes():,} bytes free. {error} "
                    'Use fewer rows or device="cpu".'
                ) from None
            except RuntimeError as error:
                if not is_exhaustion(error):
                    raise
                raise MemoryError(
                    f'{self.name} is too full ({error}). Free some memory, or use device="cpu".'
                ) from None
            finally:
                self.launch.forget_tables()
                self._tiles.verdicts.clear()
                if release:
                    self.cupy.get_default_memory_pool().free_all_blocks()

    def repays_loading(self, work: float) -> bool:
        return True  # Whoever chose a GPU has counted that.

    def free_bytes(self) -> int:
        pool = self.cupy.get_default_memory_pool()
        free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def zeros(self, size: int, dtype: np.dtype) -> Array:
        return self.xp.zeros(size, dtype=dtype)

    def asarray(self, array: Array) -> Array:
        if isinstance(array, np.ndarray) and array.nbytes > MOST_STAGED and array.dtype.isnative:
            sent = self.xp.empty(array.shape, dtype=array.dtype)
            sent.set(array)
            return sent
        return self.cupy.asarray(array, order="C")

    def download(self, *arrays: Array) -> list[np.ndarray]:
        if sum(array.size > 0 for array in arrays) < 2:
            return [self.cupy.asnumpy(a) if a.size else np.empty(a.shape, a.dtype) for a in arrays]
        raw = [self.asarray(array).reshape(-1).view(np.uint8) for array in arrays if array.size]
        joined = self.cupy.asnumpy(self.cupy.concatenate(raw))
        parts = np.split(joined, np.cumsum([array.nbytes for array in arrays])[:-1])
        return [
            np.require(p.view(a.dtype), None, "A").reshape(a.shape)
            for p, a in zip(parts, arrays, strict=True)
        ]

    def repeat(self, step: Callable[[], None], times: int) -> None:
        if times == 1:  # A step that is being recorded cannot use cuBLAS.
            step()
        else:
            self.launch.repeat(step, times)

    def scatter(self, into: Array, index: Array, values: Array) -> None:
        if into.shape[-1] <= LONGEST_SCATTER:
            into[..., index] = values
            return
        for start in range(0, into.shape[-1], LONGEST_SCATTER):
            end = start + LONGEST_SCATTER
            (inside,) = self.xp.nonzero((start <= index) & (index < end))
            into[..., start:end][..., index[inside] - start] = values[..., inside]

    def prepare_rows(
        self, matrix: Matrix, centre: Array | None, dtype: DType, spacing: Spacing | None = None
    ) -> Prepared:
        (height, width), sparse = matrix.shape, isinstance(matrix, Csr)
        values = self.asarray(matrix.values if sparse else matrix)
        changes = centre is not None or values.dtype != dtype
        out = self.xp.empty(values.shape, dtype=dtype) if changes else None
        norms = self.xp.empty(height, dtype=np.float64)
        kernel = f"convert_rows<{C_NAMES[values.dtype]}, {C_NAMES[np.dtype(dtype)]}>"
        arguments = (values, matrix.indptr if sparse else None, height, width, centre, out, norms)
        self.launch("conversion.cu", kernel, -(-height * WARP // THREADS), THREADS, *arguments)
        result = values if out is None else out
        return Prepared(matrix._replace(values=result) if sparse else result, norms)

    def kernel_blocks(
        self, source: Source, targets: Array, sources: Array, jobs: np.ndarray, out: Array
    ) -> None:
        self._tiles.evaluate(source, Work(targets, sources, None, out), jobs)

    def kernel_products(
        self,
        source: Source,
        targets: Array,
        sources: Array,
        weights: Array,
        jobs: np.ndarray,
        out: Array,
    ) -> None:
        self._tiles.evaluate(source, Work(targets, sources, self.asarray(weights), out), jobs)

    def select(
        self, variables: Variables, sets: WorkingSets, requests: np.ndarray, constraints: int
    ) -> None:
        (sides, positions), size = variables.linear.shape, sets.members.shape[1]
        blocks = len(requests) * size // SLOTS_PER_BLOCK
        arguments = (
            *variables,
            positions,
            sides,
            requests,
            constraints,
            size,
            sets.members,
            sets.rows,
        )
        long = requests["count"].max() > LONG_BUCKET * size // (4 * constraints)
        threads = MOST_THREADS if long else THREADS
        self.launch("selection.cu", "select_sets", blocks, threads, *arguments)

    def solve_subproblems(
        self,
        variables: Variables,
        sets: WorkingSets,
        requests: np.ndarray,
        constraints: int,
        reduction: float,
        relaxation: float,
        report: Array,
    ) -> None:
        folds = len(sets.members) // len(sets.blocks)
        kernel, size = f"solve_subproblems<{C_NAMES[sets.blocks.dtype]}>", sets.members.shape[1]
        inputs = (
            *variables[1:],
            variables.rows.size,
            requests,
            constraints,
            reduction,
            relaxation,
            folds,
            size,
        )
        threads = constraints * -(-size // (constraints * SLOTS_PER_WARP)) * WARP
        self.launch("subproblem.cu", kernel, len(requests), threads, *inputs, *sets, report)

    def screen(
        self, variables: Variables, requests: np.ndarray, extremes: Array, active: Array
    ) -> Array:
        (sides, positions), constraints = variables.linear.shape, extremes.shape[1]
        blocks = -(-int(requests["count"].max()) // THREADS)
        counts = self.xp.zeros(len(requests), dtype=np.int64)
        inputs = (*variables[1:], positions, sides, requests, constraints, blocks)
        arguments = (*inputs, self.asarray(extremes), active, counts)
        self.launch("selection.cu", "screen_rows", len(requests) * blocks, THREADS, *arguments)
        return counts
