"""Preparing a fitted model to predict on a device, and keeping that for as long as it is true."""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator

from ..._backends import Backend, cpu_backend, serial_blas
from ..._backends.types import TERM_COST
from ..._containers import Input
from ..._kernels.expansion import (
    Expansion,
    FeatureExpansion,
    LinearExpansion,
    PlainExpansion,
    TrainingExpansion,
)
from ..._kernels.far_columns import FAR_REACHES
from ..._kernels.formulas import Decaying, Formula, Linear
from ..._kernels.gram import Gram
from ..._kernels.layout import is_sparse
from ..caller import warn
from ..integrity import check_integrity
from ..model import FittedModel, HostMatrix, dense
from .predictor import Pairs, Predictor
from .trial import passes

MOST_WEIGHTS = 1 << 26
"""The largest table of a linear model's weights that prediction will hold."""

FEW_VECTORS = 16
"""Weights must stand in for so many more support vectors than they cost, to be worth making."""

PLAIN_COST = 500
"""What NumPy takes for a kernel value, besides its terms, in float32 multiply-adds."""

DIFFERENCES_COST = 50
"""How many times as long that takes where it must sum distances from differences."""

SLOW = (
    "This model's quick predictors on {device} do not agree with the textbook formula, so it "
    "predicts by that formula, which is slower. Its rows may need scaling."
)


def _weights_pay(model: FittedModel) -> bool:
    """Whether this is a linear model whose weights are quicker than its support vectors."""
    vectors, problems = model.support_vectors, len(model.intercept)
    count, width = vectors.shape
    # Sparse support vectors make weights that are far denser than they are.
    needed = problems * (8 if is_sparse(vectors) else 1) + FEW_VECTORS
    if not isinstance(model.kernel, Linear) or count < needed:
        return False
    if problems * width > MOST_WEIGHTS and not isinstance(vectors, np.ndarray):
        width = len(np.unique(vectors.indices))
    return bool(problems * width <= MOST_WEIGHTS)


def _plain_work(model: FittedModel, rows: Input) -> float:
    """The multiply-adds of a `PlainExpansion`. Reading a support vector counts as some rows."""
    vectors = model.support_vectors
    terms = vectors.size * TERM_COST[model.kernel.term] ** 3 * (8 if is_sparse(vectors) else 2)
    return float((rows.count + 16) * terms + rows.count * len(model.support) * PLAIN_COST)


def _has_far_values(model: FittedModel) -> bool:
    """Whether the textbook may have to sum its distances from differences."""
    values, kernel = _arrays(model.support_vectors)[0], model.kernel
    if not isinstance(kernel, Decaying) or not values.size:
        return False
    extent = np.ptp(values, axis=0).max() if values.ndim == 2 else np.abs(values).max()
    return bool(extent > FAR_REACHES * kernel.reach)


def _terms(model: FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the groups' sizes of an `Expansion`."""
    weights = dense(model.dual_coef)
    return weights, np.array(model.n_support if model.pairs else [weights.shape[1]], np.int64)


def _predictor(model: FittedModel, expansion: Expansion) -> Predictor:
    backend = expansion.backend
    pairs = Pairs(backend, len(model.n_support)) if model.pairs else None
    return Predictor(expansion, backend.asarray(model.intercept[:, None]), pairs)


def training_predictor(model: FittedModel, gram: Gram) -> Predictor:
    """A predictor of training rows, by their numbers in the fit's own kernel matrix."""
    return _predictor(model, TrainingExpansion(gram, *_terms(model), model.support))


def _of_given_values(model: FittedModel, backend: Backend) -> Predictor:
    """A predictor whose rows are kernel values: precomputed, or from a function."""
    columns, width = model.support, model.shape_fit[0]
    if model.training_items is not None and Input.of(model.training_items).count == len(columns):
        columns, width = np.sort(columns).searchsorted(columns), len(columns)
    return _predictor(model, Expansion(backend, *_terms(model), columns, width))


def _quick_expansions(model: FittedModel, kernel: Formula, backend: Backend) -> Iterator[Expansion]:
    """From the quickest to the most accurate."""
    if _weights_pay(model):
        yield LinearExpansion(backend, model.linear_weights())
    for dtype in dict.fromkeys([model.dtype, "float64"]):
        yield FeatureExpansion(backend, *_terms(model), kernel, model.support_vectors, dtype)


def make_predictor(
    model: FittedModel, backend: Backend, tol: float, *, plain: bool = False
) -> Predictor:
    """The quickest predictor of new rows that passes its trial or, if `plain`, the textbook's."""
    kernel, vectors = model.kernel, model.support_vectors
    if not isinstance(kernel, Formula):
        return _of_given_values(model, backend)

    def textbook(on: Backend) -> Predictor:
        return _predictor(model, PlainExpansion(on, *_terms(model), kernel, vectors))

    with np.errstate(over="ignore", invalid="ignore"):
        judge = textbook(cpu_backend())
        if plain:
            return judge
        for expansion in _quick_expansions(model, kernel, backend):
            # BLAS's threads would go on spinning beside the prediction's own.
            with serial_blas(50 * vectors.size):
                if passes(model, quick := _predictor(model, expansion), judge, tol):
                    return quick
        warn(RuntimeWarning(SLOW.format(device=backend.name)))
        return textbook(backend)


class Prepared(NamedTuple):
    """A model's predictors by device, and what they were made from."""

    values: tuple[object, ...]  # copies of the small parts
    vectors: tuple[np.ndarray, ...]  # the support vectors' own arrays, which are made read-only
    tol: float
    far: bool  # see `_has_far_values`
    predictors: dict[str, Predictor]
    missing: set[str]  # devices already reported as unavailable

    def describes(self, values: tuple[object, ...], vectors: tuple[np.ndarray, ...]) -> bool:
        same = list(map(id, vectors)) == list(map(id, self.vectors))
        return same and not any(a.flags.writeable for a in vectors) and values == self.values

    def predictor(self, model: FittedModel, backend: Backend, rows: Input) -> Predictor:
        """The predictor for these rows. A process's first few need no compiled code."""
        plain = isinstance(model.kernel, Formula)
        slowness = DIFFERENCES_COST if self.far else 1
        plain = plain and not backend.repays_loading(slowness * _plain_work(model, rows))
        key = "plain" if plain else backend.name
        if (found := self.predictors.get(key)) is None:
            found = self.predictors[key] = make_predictor(model, backend, self.tol, plain=plain)
        return found


_PREPARED: WeakKeyDictionary[object, Prepared] = WeakKeyDictionary()
"""Kept beside the estimators, so that predicting changes none and pickles carry none."""


def _arrays(matrix: HostMatrix) -> tuple[np.ndarray, ...]:
    if isinstance(matrix, np.ndarray):
        return (matrix,)
    return matrix.data, matrix.indices, matrix.indptr


def prepared(estimator: BaseEstimator, model: FittedModel) -> Prepared:
    """The predictors of an estimator's model as it is now.

    Comparing the support vectors would cost more than predicting a row, so editing them in
    place is refused instead.
    """
    small = (*_arrays(model.dual_coef), model.intercept, model.support, model.n_support)
    values = (model.kernel, model.dtype, model.pairs, model.shape_fit, model.support_vectors.shape)
    copies = (
        *values,
        estimator.tol,
        *((array.shape, array.dtype, array.tobytes()) for array in small),
    )
    held = _PREPARED.get(estimator)
    if held is None or not held.describes(copies, _arrays(model.support_vectors)):
        check_integrity(model, type(estimator).__name__)
        for array in (vectors := _arrays(model.support_vectors)):
            array.flags.writeable = False
        far = _has_far_values(model)
        held = _PREPARED[estimator] = Prepared(copies, vectors, estimator.tol, far, {}, set())
    return held
