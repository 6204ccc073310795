"""One pass over kernel values for all problems that have the same rows.

Folds mostly move the same rows. So their products can be one, over the union of those rows, with
a column of weights for each fold.
"""

from typing import NamedTuple

import numpy as np

from .._backends.types import Array
from .._kernels.gram import Gram
from .._kernels.jobs import product_jobs

WEIGHING_COST = 2.5
"""What one more column of weights adds to each kernel value, in multiply-adds."""


class Sources(NamedTuple):
    """The terms of a batch's products, on the host."""

    problems: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


def share(
    gram: Gram, offsets: np.ndarray, copies: int, sources: Sources, apart: np.ndarray
) -> tuple[Array, Array, np.ndarray] | None:
    """Sources, weights and jobs for products at all positions, if cheaper than the jobs `apart`."""
    if copies == 1:
        return None
    run, copy = np.divmod(sources.problems, copies)
    span = sources.rows.max(initial=0) + 1
    used, column = np.unique(run * span + sources.rows, return_inverse=True)
    starts, counts = offsets[:-1:copies], np.diff(offsets)[::copies]
    ends = np.searchsorted(used, np.arange(len(starts) + 1) * span)

    cost = gram.product_cost
    together = counts @ np.diff(ends) * (cost + WEIGHING_COST * copies)
    if together >= apart["target_count"] @ apart["source_count"] * cost:
        return None
    jobs, send = product_jobs(starts, counts, ends[:-1], np.diff(ends)), gram.backend.asarray
    jobs["column_stride"] = counts
    weights = np.bincount(copy * len(used) + column, sources.weights, copies * len(used))
    return send(used % span), send(weights.reshape(copies, -1)), jobs
