"""Keeping only the support vectors of a model whose kernel is a function."""

from dataclasses import replace

import numpy as np

from ..._backends import Backend
from ..._containers import Input
from ..kernels import KernelFunction, call_kernel
from ..model import FittedModel

TRIAL_ROWS = 8


def without_other_rows(
    model: FittedModel, function: KernelFunction, backend: Backend
) -> FittedModel:
    """Drop the training rows that are not support vectors, if they are ordinary and play no part.

    scikit-learn always passes a function the whole training set, and some functions rely on that,
    say to find a bandwidth. A trial on a few rows tells those apart.
    """
    items, support = Input.of(model.training_items), np.sort(model.support)
    if len(model.shape_fit) != 2 or not 0 < len(support) < items.count:
        return model
    try:
        vectors, trial = items.take(support), items.take(support[:: -(-len(support) // TRIAL_ROWS)])
        few, all_ = (
            Input.of(call_kernel(function, trial, rows, backend)).on_host()
            for rows in (vectors, items)
        )
    except Exception:  # Whatever the function cannot do with a subset, it is not asked again.
        return model
    rounding = 100 * np.finfo(few.dtype).eps * np.abs(few).max()
    same = np.abs(few - all_[:, support]).max() <= rounding
    return replace(model, training_items=vectors.data) if same else model
