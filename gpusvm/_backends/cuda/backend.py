"""The CUDA backend: CuPy arrays, and one launch of our own kernels for each primitive."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

import numpy as np

from ..types import (
    Array,
    Csr,
    DType,
    Matrix,
    Namespace,
    Part,
    Prepared,
    Result,
    Source,
    Spacing,
    Variables,
    WorkingSets,
)
from ..whole_sets import solve_by_blocks
from .errors import is_exhaustion
from .launch import C_NAMES, Launcher, ceil_div
from .namespace import quick
from .row_products import CudaMap
from .tiles import Tiles, Work
from .tuning import H100, describe, scaled

THREADS, MOST_THREADS, WARP = 256, 1024, 32
SLOTS_PER_WARP = 128  # of solve_subproblems
SLOTS_PER_BLOCK = 32  # that a block of select_sets fills
LONG_BUCKET = 128  # positions over which that block takes four times the threads

MOST_STAGED = 16 << 20
"""The bytes over which an upload avoids `cupy.asarray`.

That copies through page-locked host memory, rounded up to a power of two, and keeps it.
"""

LONGEST_SCATTER = 2**31 - 1
"""CuPy 13 holds the length of an axis in 32 bits when it assigns through an index array."""


def _without_rows(v: Variables) -> tuple[Array, ...]:
    return v.scores, v.coefficients, v.linear, v.lower, v.upper


class CudaBackend:
    """One GPU. See `Backend` for the contract of each method."""

    tuning = H100

    def __init__(self, cupy: ModuleType, xp: Namespace, index: int) -> None:
        self.cupy, self.xp = cupy, quick(xp)
        self.index, self.name = index, f"cuda:{index}"
        self.launch = Launcher(cupy, index)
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
                self._tiles.cublas_is_exact.clear()
                if release:
                    self.cupy.get_default_memory_pool().free_all_blocks()

    def free_bytes(self) -> int:
        pool = self.cupy.get_default_memory_pool()
        free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        if pool.get_limit():
            free = min(free, pool.get_limit() - pool.used_bytes())
        return int(free)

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
        pieces = np.split(joined, np.cumsum([array.nbytes for array in arrays])[:-1])
        return [
            np.require(piece.view(array.dtype), requirements=["ALIGNED"]).reshape(array.shape)
            for piece, array in zip(pieces, arrays, strict=True)
        ]

    def repeat(self, step: Callable[[], None], times: int) -> None:
        if times == 1:  # A step that is being recorded cannot use cuBLAS.
            step()
        else:
            self.launch.repeat(step, times)

    def each(self, work: Callable[[Part], Result], parts: Iterable[Part]) -> list[Result]:
        return [work(part) for part in parts]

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
        height, width = matrix.shape
        sparse = isinstance(matrix, Csr)
        values = self.asarray(matrix.values if sparse else matrix)
        indptr = matrix.indptr if sparse else None
        changes = centre is not None or values.dtype != dtype
        out = self.xp.empty(values.shape, dtype=dtype) if changes else None
        norms = self.xp.empty(height, dtype=np.float64)
        kernel = f"convert_rows<{C_NAMES[values.dtype]}, {C_NAMES[np.dtype(dtype)]}>"
        blocks = ceil_div(height * WARP, THREADS)
        arguments = values, indptr, height, width, centre, out, norms
        self.launch("conversion.cu", kernel, blocks, THREADS, *arguments)
        result = values if out is None else out
        return Prepared(matrix._replace(values=result) if sparse else result, norms)

    def linear_map(self, matrix: Matrix) -> CudaMap:
        return CudaMap(self, matrix)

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
        sides, positions = variables.linear.shape
        size = sets.members.shape[1]
        buckets = size // (4 * constraints)
        blocks = len(requests) * size // SLOTS_PER_BLOCK
        threads = MOST_THREADS if requests["count"].max() > LONG_BUCKET * buckets else THREADS
        inputs = *variables, positions, sides, requests, constraints, size
        arguments = *inputs, sets.members, sets.rows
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
        size = sets.members.shape[1]
        folds = len(sets.members) // len(sets.blocks)
        kernel = f"solve_subproblems<{C_NAMES[sets.blocks.dtype]}>"
        threads = constraints * ceil_div(size // constraints, SLOTS_PER_WARP) * WARP
        state = *_without_rows(variables), variables.rows.size
        settings = requests, constraints, reduction, relaxation, folds, size
        arguments = *state, *settings, *sets, report
        self.launch("subproblem.cu", kernel, len(requests), threads, *arguments)

    solve_whole = solve_by_blocks

    def screen(
        self, variables: Variables, requests: np.ndarray, extremes: Array, active: Array
    ) -> Array:
        sides, positions = variables.linear.shape
        constraints = extremes.shape[1]
        blocks = ceil_div(int(requests["count"].max()), THREADS)
        counts = self.xp.zeros(len(requests), dtype=np.int64)
        inputs = *_without_rows(variables), positions, sides, requests, constraints, blocks
        arguments = (*inputs, self.asarray(extremes), active, counts)
        self.launch("selection.cu", "screen_rows", len(requests) * blocks, THREADS, *arguments)
        return counts
