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


class SharedProduct(NamedTuple):
    """A product with one job for the folds of each task, and a column of weights for each fold."""

    sources: np.ndarray
    weights: np.ndarray
    jobs: np.ndarray


def share(
    gram: Gram, offsets: np.ndarray, folds: int, sources: Sources, apart: np.ndarray
) -> SharedProduct | None:
    """The shared product at all positions, if that is cheaper than the jobs `apart`."""
    if folds == 1:
        return None
    task, fold = np.divmod(sources.problems, folds)
    stride = sources.rows.max(initial=0) + 1
    union, column = np.unique(task * stride + sources.rows, return_inverse=True)
    starts, counts = offsets[:-1:folds], np.diff(offsets)[::folds]
    ends = np.searchsorted(union, np.arange(len(starts) + 1) * stride)

    cost = gram.product_cost
    together = counts @ np.diff(ends) * (cost + costs.WEIGHING_COST * folds)
    if together >= apart["target_count"] @ apart["source_count"] * cost:
        return None
    jobs = product_jobs(starts, counts, ends[:-1], np.diff(ends))
    jobs["column_stride"] = counts
    weights = np.bincount(fold * len(union) + column, sources.weights, folds * len(union))
    return SharedProduct(union % stride, weights.reshape(folds, -1), jobs)
