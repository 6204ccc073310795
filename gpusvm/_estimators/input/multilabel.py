"""Several labels to a row: y as a matrix of 0 and 1, with a two-class task for each column."""

from dataclasses import replace

import numpy as np
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import assert_all_finite

from ..._containers import Data
from ..._kernels.layout import is_sparse
from ..._solvers.problem.tasks import Tasks, columns
from ..fitting.fit import Targets
from ..model import dense
from . import limits

ClassWeight = dict[object, float] | str | None


def indicators(y: Data, multi_class: str) -> np.ndarray | None:
    """y as a boolean matrix, or None unless it has several columns."""
    shape = y.shape if is_sparse(y) else np.asarray(y).shape
    if len(shape) != 2 or shape[1] < 2:
        return None
    if multi_class != "ovr":
        raise ValueError(
            f"y should be a 1d array, got an array of shape {shape} instead. If it is a matrix "
            "of 0 and 1 with a column for each label, set multi_class='ovr'."
        )
    limits.check_columns(shape[1], shape[0], "labels")
    table = dense(check_array(y, accept_sparse="csr", dtype=None, input_name="y"))
    if not np.isin(table, (0, 1)).all():
        raise ValueError(
            "A y of several columns must hold only 0 and 1. MultiLabelBinarizer makes one from "
            "sets of labels."
        )
    return table.astype(bool)


def label_factors(class_weight: ClassWeight, on: np.ndarray) -> np.ndarray:
    """(labels, 2): the factors of each label's 0 and 1. Each label is balanced by itself."""
    if class_weight == "balanced":
        counts = np.column_stack([(on == 0).sum(axis=0), on.sum(axis=0)])
        return np.where(counts.all(axis=1, keepdims=True), len(on) / 2 / counts.clip(1), 1.0)
    if isinstance(class_weight, dict) and not class_weight.keys() <= {0, 1}:
        raise ValueError(
            "With several labels, the keys of class_weight are 0 (off) and 1 (on), "
            f"not {list(class_weight)}."
        )
    both = compute_class_weight(class_weight, classes=np.arange(2), y=np.arange(2))
    assert_all_finite(both, input_name="class_weight")
    if both.min() <= 0:
        raise ValueError("With several labels, both factors of class_weight must be above zero.")
    return np.tile(both, (on.shape[1], 1))


def label_targets(on: np.ndarray, weights: np.ndarray, factors: np.ndarray) -> Targets:
    """A task for each label, over the same rows."""
    check_consistent_length(weights, on)
    if not weights.any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    tasks = columns(np.where(on.T, 1.0, -1.0), weights)
    tasks = replace(tasks, weights=tasks.weights * factor_at(tasks, factors))
    return Targets(tasks, np.arange(len(tasks)), factors)


def is_multilabel(targets: Targets) -> bool:
    """Whether these came from `label_targets`."""
    return targets.class_weight is not None and targets.class_weight.ndim == 2


def factor_at(tasks: Tasks, factors: np.ndarray) -> np.ndarray:
    """The class weight at each position of the labels' tasks."""
    return np.where(
        tasks.targets > 0, tasks.per_position(factors[:, 1]), tasks.per_position(factors[:, 0])
    )


def rarest_labels(tasks: Tasks) -> np.ndarray:
    """For each data row, the rank of its rarest label: strata that spread those over folds."""
    on, ranks = tasks.targets > 0, np.full(len(tasks.labels), len(tasks))
    rarity = np.argsort(np.argsort(tasks.total(on * 1), kind="stable"))
    np.minimum.at(ranks, tasks.rows[on], tasks.per_position(rarity)[on])
    return ranks
