"""The audit's sums over many tiles of support vectors."""

import tracemalloc

import numpy as np
from numpy.testing import assert_allclose

from gpusvm._backends import cpu_backend
from gpusvm._kernels.reference import Reference
from gpusvm._kernels.textbook_sums import Terms, Wanted, textbook_sums


def test_the_sums_of_all_tiles_are_never_held_at_once():
    backend, sample, vectors = cpu_backend(), 2000, np.arange(1000)
    line = np.arange(sample, dtype=float)
    reference = Reference(lambda rows: np.outer(rows, line), row_bytes=backend.tuning.tile_bytes)
    terms = Terms(vectors, vectors, np.zeros_like(vectors), np.ones(len(vectors)))
    wanted = Wanted(np.array([0, sample]), np.arange(sample))
    tracemalloc.start()
    try:
        scores = textbook_sums(backend, reference, sample, terms, wanted)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(scores, vectors.sum() * line)
    assert peak < 8 * sample * len(vectors) / 2
