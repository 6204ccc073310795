"""Preparing a fitted model to predict on a device, and keeping that for as long as it is true."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from .._backends import Backend
from .._backends.types import TERM_COST
from .._kernels.expansion import (
    Expansion,
    FeatureExpansion,
    LinearExpansion,
    PlainExpansion,
    TrainingExpansion,
)
from .._kernels.formulas import Formula, Linear
from .._kernels.gram import Gram
from .._kernels.layout import is_sparse
from .inputs import Input
from .integrity import check_integrity
from .model import FittedModel, HostMatrix, dense
from .predictor import Pairs, Predictor

MOST_WEIGHTS = 1 << 26
"""The largest table of a linear model's weights that prediction will hold."""

FEW_VECTORS = 16
"""Weights must stand in for so many more support vectors than they cost, to be worth making."""

PLAIN_COST = 500
"""What NumPy takes for a kernel value, besides its terms, in float32 multiply-adds."""


def _linear_expansion(model: FittedModel, backend: Backend) -> LinearExpansion | None:
    """A linear model's weights, if those are quicker than its support vectors."""
    vectors, problems = model.support_vectors, len(model.intercept)
    count, width = vectors.shape
    # Sparse support vectors make weights that are far denser than they are.
    needed = problems * (8 if is_sparse(vectors) else 1) + FEW_VECTORS
    if not isinstance(model.kernel, Linear) or count < needed:
        return None
    used = np.arange(width)
    if not isinstance(vectors, np.ndarray):
        used = np.flatnonzero(np.bincount(vectors.indices))
    if problems * len(used) > MOST_WEIGHTS:
        return None
    return LinearExpansion(backend, used, dense(model.linear_weights()[:, used]), width)


def _plain_work(model: FittedModel, rows: Input) -> float:
    """The multiply-adds of a `PlainExpansion`. Reading a support vector counts as some rows."""
    vectors = model.support_vectors
    terms = vectors.size * TERM_COST[model.kernel.term] ** 3 * (8 if is_sparse(vectors) else 2)
    return float((rows.count + 16) * terms + rows.count * len(model.support) * PLAIN_COST)


def make_predictor(
    model: FittedModel, backend: Backend, gram: Gram | None = None, *, plain: bool = False
) -> Predictor:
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
    elif plain:
        expansion = PlainExpansion(backend, weights, counts, kernel, vectors)
    elif (linear := _linear_expansion(model, backend)) is not None:
        expansion = linear
    else:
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

    def predictor(
        self, model: FittedModel, backend: Backend, rows: Input, *, fresh: bool
    ) -> Predictor:
        """The predictor for these rows. A process's first few need no compiled code."""
        plain = isinstance(model.kernel, Formula)
        plain = plain and not backend.repays_loading(_plain_work(model, rows))
        key = "plain" if plain else backend.name
        if fresh or (found := self.predictors.get(key)) is None:
            found = self.predictors[key] = make_predictor(model, backend, plain=plain)
        return found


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
