"""One pass over kernel values for all problems that have the same rows.

Folds mostly choose and move the same rows. So their working sets can be one, with one block, and
their products can be one, with a column of weights for each fold. Both are over a union of rows.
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
    gram: Gram, offsets: np.ndarray, copies: int, sources: Sources, apart: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Sources, weights and jobs for products at all positions, if cheaper than the jobs `apart`."""
    if copies == 1:
        return None
    run, copy = np.divmod(sources.problems, copies)
    span = sources.rows.max(initial=0) + 1
    used, column = np.unique(run * span + sources.rows, return_inverse=True)
    starts, counts = offsets[:-1:copies], np.diff(offsets)[::copies]
    ends = np.searchsorted(used, np.arange(len(starts) + 1) * span)

    cost = gram.product_cost
    together = counts @ np.diff(ends) * (cost + costs.WEIGHING_COST * copies)
    if together >= apart["target_count"] @ apart["source_count"] * cost:
        return None
    jobs = product_jobs(starts, counts, ends[:-1], np.diff(ends))
    jobs["column_stride"] = counts
    weights = np.bincount(copy * len(used) + column, sources.weights, copies * len(used))
    return used % span, weights.reshape(copies, -1), jobs


def pool_members(
    offsets: np.ndarray, copies: int, problems: np.ndarray, members: np.ndarray
) -> np.ndarray | None:
    """Each problem's variables in its run's union of these members, if they overlap enough.

    `members` has a row for each of `problems`. The result has one for all, padded with -1.
    """
    shifts = np.arange(len(offsets) - 1) % copies * np.diff(offsets)  # from the run's first problem
    span = members.max() + 1
    keys = ((problems // copies * span - shifts[problems])[:, None] + members)[members >= 0]
    run, variables = np.divmod(np.unique(keys), span)
    if len(run) >= costs.MOST_DISTINCT * len(keys):
        return None
    counts = np.bincount(run, minlength=len(shifts) // copies)
    unions = np.full((len(counts), counts.max()), -1)
    unions[np.arange(counts.max()) < counts[:, None]] = variables
    unions = unions.repeat(copies, axis=0)
    return np.where(unions >= 0, unions + shifts[:, None], -1)


def pool_mask(offsets: np.ndarray, copies: int, mask: np.ndarray) -> np.ndarray:
    """Give the problems that have any of a mask their run's union of it, if that adds little."""
    if copies == 1:
        return mask
    runs = (run.reshape(copies, -1) for run in np.split(mask, offsets[copies:-1:copies]))
    pooled = np.concatenate([np.outer(run.any(axis=1), run.any(axis=0)).ravel() for run in runs])
    most = min(costs.MOST_GROWTH * np.count_nonzero(mask), costs.MOST_KEPT * len(mask))
    return pooled if np.count_nonzero(pooled) < most else mask
