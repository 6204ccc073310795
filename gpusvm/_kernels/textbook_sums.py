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

FEW_PROBLEMS = 8
"""Up to so many, a tile has weights for all, since leaving some out would save nothing."""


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
    lengths = wanted.offsets[1:] - wanted.offsets[:-1]
    count = len(lengths)
    is_few = count <= FEW_PROBLEMS
    most_problems = count if is_few else int(np.bincount(column).max(initial=0))  # of one vector
    vector_bytes = reference.row_bytes + 8 * sample + min(count / 2, 16 * most_problems)

    def tile_sums(span: slice) -> tuple[np.ndarray | slice, np.ndarray]:
        """The scores to which some vectors add, and what they add."""
        own = slice(column.searchsorted(span.start), column.searchsorted(span.stop))
        lines, own_lengths = owners[own], lengths
        at: np.ndarray | slice = slice(None)
        if not is_few:  # Only the problems that have terms here get a line of weights.
            is_used = np.bincount(lines, minlength=count) > 0
            lines, own_lengths = is_used.cumsum()[lines] - 1, lengths[is_used]
            at = ranges(wanted.offsets[:-1][is_used], own_lengths)
        weights = np.zeros((len(own_lengths), span.stop - span.start))
        weights[lines, column[own] - span.start] = values[own]
        (sums,) = backend.download(backend.asarray(weights) @ reference.values(vectors[span]))
        return at, sums[np.arange(len(own_lengths)).repeat(own_lengths), wanted.columns[at]]

    tiles = spans(len(vectors), vector_bytes, backend.tuning.tile_bytes)
    each: Each = map if reference.is_callers else backend.each
    scores = np.zeros(len(wanted.columns))
    with serial_blas(len(vectors) * sample * (reference.row_bytes / 8 + count)):
        while some := list(islice(tiles, TILES_AT_ONCE)):
            for at, sums in each(tile_sums, some):
                scores[at] += sums
    return scores
