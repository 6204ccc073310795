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
from .launch import C_NAMES, Launcher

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
    return matrix[:3] if isinstance(matrix, Csr) else (matrix, None, None)


def _formula(source: Computed) -> tuple[object, ...]:
    return source.left.shift, source.right.shift, source.epilogue, source.scale, source.degree


def _kernel(source: Source, out: np.dtype) -> Kernel:
    if isinstance(source, Stored):
        name = f"stored_tiles<{C_NAMES[source.values.dtype]}, {C_NAMES[out]}>"
        return Kernel(name, (*source, source.starts.shape[1]))
    left, right, dtype = source.left.matrix, source.right.matrix, source.left.shift.dtype
    sparse = isinstance(left, Csr)
    shape = (64, 256 // dtype.itemsize) if sparse else (512 // dtype.itemsize, 64)
    name = f"computed_tiles<{C_NAMES[dtype]}, {str(sparse).lower()}, {source.term:d}>"
    return Kernel(name, (*_arrays(left), *_arrays(right), left.shape[1], *_formula(source)), *shape)


class Tiles:
    """The kernel values of one GPU."""

    def __init__(self, launch: Launcher, processors: int) -> None:
        self.launch, self.cupy, self.processors = launch, launch.cupy, processors
        self.verdicts: dict[np.dtype, bool] = {}  # see `_trusts_cublas`

    def evaluate(self, source: Source, work: Work, jobs: np.ndarray) -> None:
        """Carry out these jobs."""
        if isinstance(source, Computed) and (large := self._for_cublas(source, jobs)).any():
            done = [self.multiply(source, work, job) for job in jobs[large, None]]
            jobs = np.delete(jobs, np.flatnonzero(large)[done])
        self._run(_kernel(source, work.out.dtype), work, jobs)

    def _for_cublas(self, source: Computed, jobs: np.ndarray) -> np.ndarray:
        rows, replayed = source.left.matrix, self.launch.recorded is not None
        floats = source.term == Term.PRODUCT
        if isinstance(rows, Csr) or not floats or rows.shape[1] < WIDE or replayed:
            return np.zeros(len(jobs), bool)
        targets, sources = jobs["target_count"], jobs["source_count"]
        size = (targets * sources + (targets + sources) * rows.shape[1]) * rows.dtype.itemsize
        large = (np.minimum(targets, sources) >= LARGE) & (size <= MOST_TOTALS)
        return np.asarray(large & (large.any() and self._trusts_cublas(rows.dtype)))

    def _trusts_cublas(self, dtype: np.dtype) -> bool:
        """Whether that route gives a known answer. With CUPY_TF32=1 it loses the last digits."""
        if dtype not in self.verdicts:
            send, size, fine = self.cupy.asarray, 136, 1 + 2.0**-12
            rows = Features(send(fine * np.eye(size, dtype=dtype)), send(np.zeros(size, dtype)))
            index, out = send(np.arange(size)), send(np.zeros(size * size, dtype))
            source, work = (
                Computed(rows, rows, Epilogue.EXP2, -1.0, 0),
                Work(index, index, None, out),
            )
            self.multiply(source, work, whole_job(size, size))
            expected = np.exp2(-(fine**2) * np.eye(size)).ravel()
            self.verdicts[dtype] = np.allclose(self.cupy.asnumpy(out), expected, rtol=1e-5)
        return self.verdicts[dtype]

    def multiply(self, source: Computed, work: Work, job: np.ndarray) -> bool:
        """Carry out a table of one job with cuBLAS's totals. Return whether there was room."""
        target, targets, first, sources = job[0].tolist()[:4]
        try:
            left: Array = source.left.matrix[work.targets[target : target + targets]]
            totals = source.right.matrix[work.sources[first : first + sources]] @ left.T
        except Exception as error:
            if not is_exhaustion(error):
                raise
            return False
        name = f"multiplied_tiles<{C_NAMES[totals.dtype]}>"
        self._run(Kernel(name, (totals, *_formula(source))), work, job)
        return True

    def _run(self, kernel: Kernel, work: Work, jobs: np.ndarray) -> None:
        if work.weights is None:
            span, outputs = kernel.sources, (None, 0, 0, None, None, work.out)
            arguments = (*kernel.operands, work.targets, work.sources, jobs, len(jobs), span)
            items = number_items(jobs, kernel.targets, span)
            self.launch("tiles.cu", kernel.name, items, THREADS, *arguments, *outputs)
            return
        longest, columns = int(jobs["source_count"].max(initial=1)), len(work.weights)
        span = self._span(kernel, jobs, longest, columns)
        items, partials = number_items(jobs, kernel.targets, span), None
        if span < longest:
            partials = self.cupy.empty(items * columns * kernel.targets, np.float64)
        listed, sums = (jobs, len(jobs), span), (work.weights, *work.weights.shape, work.out)
        arguments = (*kernel.operands, work.targets, work.sources, *listed, *sums, partials, None)
        self.launch("tiles.cu", kernel.name, items, THREADS, *arguments)
        if partials is not None:
            arguments = (*listed, columns, partials, work.out)
            self.launch("tiles.cu", "add_partials", items, kernel.targets, *arguments)

    def _span(self, kernel: Kernel, jobs: np.ndarray, longest: int, columns: int) -> int:
        """The sources in an item of a product: whole tiles, and few enough to fill the card."""
        panels = max(number_items(jobs, kernel.targets, longest), 1)
        parts = max(ITEMS_PER_PROCESSOR * self.processors // (panels * -(-columns // 32)), 1)
        return -(-longest // (parts * kernel.sources)) * kernel.sources
