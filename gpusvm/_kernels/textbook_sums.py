"""The scores of a sample of rows in many problems, from the textbook's kernel values."""

from typing import NamedTuple

import numpy as np

from .._backends import Backend, serial_blas
from .jobs import ranges
from .layout import spans
from .reference import Reference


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
    scores = np.zeros(len(wanted.columns))
    starts = np.empty(count, np.int64)  # of each problem's row, in a tile's flat weights
    most_problems = int(np.bincount(column).max(initial=0))  # that one vector is in
    vector_bytes = reference.row_bytes + 8 * sample + min(count / 2, 16 * most_problems)
    with serial_blas(len(vectors) * sample * (reference.row_bytes / 8 + count)):
        for span in spans(len(vectors), vector_bytes, backend.tuning.tile_bytes / 2):
            own = slice(*column.searchsorted([span.start, span.stop]))
            problems = np.bincount(owners[own]).nonzero()[0]
            weights = np.zeros((len(problems), span.stop - span.start))
            starts[problems] = np.arange(len(problems)) * weights.shape[1] - span.start
            weights.ravel()[starts[owners[own]] + column[own]] = values[own]
            tile = reference.values(vectors[span])
            (sums,) = backend.download(backend.asarray(weights) @ tile)
            at = ranges(wanted.offsets[problems], lengths[problems])
            rows = np.arange(len(problems)).repeat(lengths[problems])
            scores[at] += sums[rows, wanted.columns[at]]
    return scores
