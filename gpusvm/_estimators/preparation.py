"""Preparing a fitted model to predict on a device, and keeping that for as long as it is true."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from .._backends import Backend
from .._kernels.expansion import Expansion, FeatureExpansion, TrainingExpansion
from .._kernels.formulas import Formula, Linear
from .._kernels.gram import Gram
from .inputs import Input
from .integrity import check_integrity
from .model import FittedModel, HostMatrix, dense
from .predictor import Pairs, Predictor


def make_predictor(model: FittedModel, backend: Backend, gram: Gram | None = None) -> Predictor:
    """A predictor of new rows or, given the training kernel matrix, of training rows."""
    kernel, weights, vectors = model.kernel, dense(model.dual_coef), model.support_vectors
    pairs = Pairs(backend, len(model.n_support)) if model.pairs else None
    counts = np.array(model.n_support if pairs else [weights.shape[1]], np.int64)
    expansion: Expansion
    if gram is not None:
        expansion = TrainingExpansion(gram, weights, counts, model.support)
    elif not isinstance(kernel, Formula):
        columns, width = model.support, model.shape_fit[0]
        if model.training_items is not None and Input.of(model.training_items).count == len(
            columns
        ):
            columns, width = np.sort(columns).searchsorted(columns), len(columns)
        expansion = Expansion(backend, weights, counts, columns, width)
    else:
        if isinstance(kernel, Linear) and not pairs and 16 * len(weights) < len(model.support):
            vectors = model.linear_weights()  # Each problem's w stands in for them all.
            vectors = vectors if isinstance(vectors, np.ndarray) else vectors.sorted_indices()
            weights, counts = np.eye(len(weights)), np.array([len(weights)])
        expansion = FeatureExpansion(backend, weights, counts, kernel, vectors, model.dtype)
    return Predictor(expansion, backend.asarray(model.intercept[:, None]), pairs)


class Prepared(NamedTuple):
    """A model's predictors by device, and what they were made from."""

    values: tuple[object, ...]  # copies of the small parts
    vectors: tuple[np.ndarray, ...]  # the support vectors' own arrays, which are made read-only
    predictors: dict[str, Predictor]
    missing: set[str]  # devices already reported as unavailable

    def describes(self, values: tuple[object, ...], vectors: tuple[np.ndarray, ...]) -> bool:
        same = list(map(id, vectors)) == list(map(id, self.vectors))
        return same and not any(a.flags.writeable for a in vectors) and values == self.values


_PREPARED: WeakKeyDictionary[object, Prepared] = WeakKeyDictionary()
"""Kept beside the estimators, so that predicting changes none and pickles carry none."""


def _arrays(matrix: HostMatrix) -> tuple[np.ndarray, ...]:
    if isinstance(matrix, np.ndarray):
        return (matrix,)
    return matrix.data, matrix.indices, matrix.indptr


def prepared(estimator: object, model: FittedModel) -> Prepared:
    """The predictors of an estimator's model as it is now.

    Comparing the support vectors would cost more than predicting a row, so editing them in
    place is refused instead.
    """
    small = (*_arrays(model.dual_coef), model.intercept, model.support, model.n_support)
    values = (model.kernel, model.dtype, model.pairs, model.shape_fit, model.support_vectors.shape)
    copies = (*values, *((array.shape, array.dtype, array.tobytes()) for array in small))
    held = _PREPARED.get(estimator)
    if held is None or not held.describes(copies, _arrays(model.support_vectors)):
        check_integrity(model, type(estimator).__name__)
        for array in (vectors := _arrays(model.support_vectors)):
            array.flags.writeable = False
        held = _PREPARED[estimator] = Prepared(copies, vectors, {}, set())
    return held
