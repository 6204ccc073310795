"""Launching tiles.cu: which kernel serves a job, and how its work is cut into items."""

from typing import NamedTuple

import numpy as np

from ..types import (
    Array,
    Computed,
    Csr,
    Epilogue,
    Features,
    Matrix,
    Source,
    Stored,
    Term,
    number_items,
    whole_job,
)
from .errors import is_exhaustion
from .launch import C_NAMES, Launcher, ceil_div

THREADS = 256
ITEMS_PER_PROCESSOR = 8
"""A product with fewer items is split over its sources too. Two items run at a time."""

WIDE, LARGE, MOST_TOTALS = 256, 1024, 1 << 30
"""cuBLAS gets dense jobs with so many features, targets and sources, up to so many bytes.

It needs the rows gathered and writes its totals out, which smaller jobs do not repay.
"""


class Work(NamedTuple):
    """The arguments of `kernel_products` or, with no weights, of `kernel_blocks`."""

    targets: Array
    sources: Array
    weights: Array | None
    out: Array


class Kernel(NamedTuple):
    """An instantiation, the arguments that come before its work, and the shape of its `Patch`."""

    name: str
    operands: tuple[object, ...]
    targets: int = 64
    sources: int = 64


def _arrays(matrix: Matrix) -> tuple[Array, ...]:
    if isinstance(matrix, Csr):
        return matrix.values, matrix.indices, matrix.indptr
    return matrix, None, None


def _formula(source: Computed) -> tuple[object, ...]:
    return source.left.shift, source.right.shift, source.epilogue, source.scale, source.degree


def _kernel(source: Source, out: np.dtype) -> Kernel:
    if isinstance(source, Stored):
        name = f"stored_tiles<{C_NAMES[source.values.dtype]}, {C_NAMES[out]}>"
        return Kernel(name, (*source, source.starts.shape[1]))
    left, right = source.left.matrix, source.right.matrix
    dtype = source.left.shift.dtype
    operands = *_arrays(left), *_arrays(right), left.shape[1], *_formula(source)
    if isinstance(left, Csr):
        name = f"computed_tiles<{C_NAMES[dtype]}, true, {source.term:d}>"
        return Kernel(name, operands, sources=256 // dtype.itemsize)
    name = f"computed_tiles<{C_NAMES[dtype]}, false, {source.term:d}>"
    return Kernel(name, operands, targets=512 // dtype.itemsize)


class Tiles:
    """The kernel values of one GPU."""

    def __init__(self, launch: Launcher, processors: int) -> None:
        self.launch, self.cupy, self.processors = launch, launch.cupy, processors
        self.cublas_is_exact: dict[np.dtype, bool] = {}

    def evaluate(self, source: Source, work: Work, jobs: np.ndarray) -> None:
        """Carry out these jobs."""
        if isinstance(source, Computed):
            large = self._for_cublas(source, jobs)
            done = [at for at in large if self.multiply(source, work, jobs[at : at + 1])]
            if done:
                jobs = np.delete(jobs, done)
        self._run(_kernel(source, work.out.dtype), work, jobs)

    def _for_cublas(self, source: Computed, jobs: np.ndarray) -> list[int]:
        """The numbers of the jobs that cuBLAS is to get. Its calls cannot be replayed."""
        rows, width = source.left.matrix, source.left.matrix.shape[1]
        if isinstance(rows, Csr) or source.term != Term.PRODUCT or width < WIDE:
            return []
        if self.launch.recorded is not None:
            return []
        targets, sources = jobs["target_count"], jobs["source_count"]
        size = (targets * sources + (targets + sources) * width) * rows.dtype.itemsize
        large = (np.minimum(targets, sources) >= LARGE) & (size <= MOST_TOTALS)
        if not large.any() or not self._trusts_cublas(rows.dtype):
            return []
        return list(np.flatnonzero(large))

    def _trusts_cublas(self, dtype: np.dtype) -> bool:
        """Whether that route gives a known answer. With CUPY_TF32=1 it loses the last digits."""
        if dtype not in self.cublas_is_exact:
            send = self.cupy.asarray
            size = 136
            fine = 1 + 2.0**-12  # TF32 rounds this to 1.
            rows = Features(send(fine * np.eye(size, dtype=dtype)), send(np.zeros(size, dtype)))
            source = Computed(rows, rows, Epilogue.EXP2, -1.0, 0)
            index = send(np.arange(size))
            out = send(np.zeros(size * size, dtype))
            self.multiply(source, Work(index, index, None, out), whole_job(size, size))
            expected = np.exp2(-(fine**2) * np.eye(size)).ravel()
            self.cublas_is_exact[dtype] = np.allclose(self.cupy.asnumpy(out), expected, rtol=1e-5)
        return self.cublas_is_exact[dtype]

    def multiply(self, source: Computed, work: Work, jobs: np.ndarray) -> bool:
        """Carry out a table of one job with cuBLAS's totals, unless memory is too short."""
        (job,) = jobs
        targets = work.targets[int(job["target_start"]) :][: int(job["target_count"])]
        sources = work.sources[int(job["source_start"]) :][: int(job["source_count"])]
        try:
            left: Array = source.left.matrix[targets]
            totals = source.right.matrix[sources] @ left.T
        except Exception as error:
            if not is_exhaustion(error):
                raise
            return False
        name = f"multiplied_tiles<{C_NAMES[totals.dtype]}>"
        self._run(Kernel(name, (totals, *_formula(source))), work, jobs)
        return True

    def _run(self, kernel: Kernel, work: Work, jobs: np.ndarray) -> None:
        inputs = *kernel.operands, work.targets, work.sources
        if work.weights is None:
            items = number_items(jobs, kernel.targets, kernel.sources)
            table = jobs, len(jobs), kernel.sources
            no_sums = None, 0, 0, None, None
            arguments = *inputs, *table, *no_sums, work.out
            self.launch("tiles.cu", kernel.name, items, THREADS, *arguments)
            return
        columns = len(work.weights)
        longest = int(jobs["source_count"].max(initial=1))
        span = self._span(kernel, jobs, longest, columns)
        items = number_items(jobs, kernel.targets, span)
        table = jobs, len(jobs), span
        partials = None
        if span < longest:
            partials = self.cupy.empty(items * columns * kernel.targets, np.float64)
        sums = work.weights, *work.weights.shape, work.out, partials
        self.launch("tiles.cu", kernel.name, items, THREADS, *inputs, *table, *sums, None)
        if partials is not None:
            arguments = *table, columns, partials, work.out
            self.launch("tiles.cu", "add_partials", items, kernel.targets, *arguments)

    def _span(self, kernel: Kernel, jobs: np.ndarray, longest: int, columns: int) -> int:
        """The sources in an item of a product: whole tiles, and few enough to fill the card."""
        panels = max(number_items(jobs, kernel.targets, longest), 1)
        wanted = ITEMS_PER_PROCESSOR * self.processors // ceil_div(columns, 32)
        pieces = max(wanted // panels, 1)
        return ceil_div(longest, pieces * kernel.sources) * kernel.sources
