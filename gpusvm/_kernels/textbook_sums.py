"""The scores of a sample of rows in many problems, from the textbook's kernel values."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from .._backends import Backend, serial_blas
from .jobs import ranges
from .layout import Each, spans
from .reference import Reference

TILES_AT_ONCE = 64
"""Enough to keep the threads busy. Each tile's sums are held until all of these are done."""


class Wanted(NamedTuple):
    """The scores to compute. Of many class pairs, each has only a few of the sample's rows."""

    offsets: np.ndarray  # (problems + 1,)
    columns: np.ndarray  # each score's place in the sample


class Terms(NamedTuple):
    """Support vectors, and their coefficients in the order of those."""

    vectors: np.ndarray  # data rows
    column: np.ndarray  # each coefficient's place in `vectors`
    owners: np.ndarray  # its problem
    values: np.ndarray

    def among(self, places: np.ndarray, vectors: np.ndarray) -> "Terms":
        """The terms of the vectors at these places, which are in order, under new row numbers."""
        starts, ends = self.column.searchsorted([places, places + 1])
        own = ranges(starts, ends - starts)
        column = np.arange(len(places)).repeat(ends - starts)
        return Terms(vectors, column, self.owners[own], self.values[own])


def textbook_sums(
    backend: Backend, reference: Reference, sample: int, terms: Terms, wanted: Wanted
) -> np.ndarray:
    """The wanted sums of these terms, against a `sample` of so many rows.

    Each kernel value serves all problems. The support vectors go by in tiles, class by class, so
    that a tile has weights in only a few class pairs.
    """
    vectors, column, owners, values = terms
    lengths = np.diff(wanted.offsets)
    count = len(lengths)
    most_problems = int(np.bincount(column).max(initial=0))  # that one vector is in
    vector_bytes = reference.row_bytes + 8 * sample + min(count / 2, 16 * most_problems)

    def tile_sums(span: slice) -> tuple[np.ndarray, np.ndarray]:
        """The scores to which some vectors add, and what they add."""
        own = slice(*column.searchsorted([span.start, span.stop]))
        is_used = np.bincount(owners[own]) > 0
        (problems,) = is_used.nonzero()
        weights = np.zeros((len(problems), span.stop - span.start))
        weights[is_used.cumsum()[owners[own]] - 1, column[own] - span.start] = values[own]
        (sums,) = backend.download(backend.asarray(weights) @ reference.values(vectors[span]))
        at = ranges(wanted.offsets[problems], lengths[problems])
        rows = np.arange(len(problems)).repeat(lengths[problems])
        return at, sums[rows, wanted.columns[at]]

    tiles = spans(len(vectors), vector_bytes, backend.tuning.tile_bytes)
    each: Each = map if reference.is_callers else backend.each
    scores = np.zeros(len(wanted.columns))
    with serial_blas(len(vectors) * sample * (reference.row_bytes / 8 + count)):
        while some := list(islice(tiles, TILES_AT_ONCE)):
            for at, sums in each(tile_sums, some):
                scores[at] += sums
    return scores
