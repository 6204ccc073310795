"""One pass over kernel values for all problems that have the same rows.

Folds mostly choose and move the same rows. So their products can be one, over the union of those
rows, with a column of weights for each fold.
"""

from typing import NamedTuple

import numpy as np

from ..._kernels.gram import Gram
from ..._kernels.jobs import product_jobs
from ..plan import costs


class Sources(NamedTuple):
    """The terms of a batch's products, on the host."""

    problems: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


def share(
    gram: Gram, offsets: np.ndarray, folds: int, sources: Sources, apart: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Sources, weights and jobs for products at all positions, if cheaper than the jobs `apart`."""
    if folds == 1:
        return None
    run, copy = np.divmod(sources.problems, folds)
    span = sources.rows.max(initial=0) + 1
    used, column = np.unique(run * span + sources.rows, return_inverse=True)
    starts, counts = offsets[:-1:folds], np.diff(offsets)[::folds]
    ends = np.searchsorted(used, np.arange(len(starts) + 1) * span)

    cost = gram.product_cost
    together = counts @ np.diff(ends) * (cost + costs.WEIGHING_COST * folds)
    if together >= apart["target_count"] @ apart["source_count"] * cost:
        return None
    jobs = product_jobs(starts, counts, ends[:-1], np.diff(ends))
    jobs["column_stride"] = counts
    weights = np.bincount(copy * len(used) + column, sources.weights, folds * len(used))
    return used % span, weights.reshape(folds, -1), jobs
