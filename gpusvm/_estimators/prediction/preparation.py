"""Preparing a fitted model to predict on a device, and keeping that for as long as it is true."""

import os
import threading
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..._backends import Backend, cpu_backend, serial_blas
from ..._backends.types import Term
from ..._kernels.direct import (
    DirectExpansion,
    DirectFarExpansion,
    DirectGivenExpansion,
    DirectLinearExpansion,
)
from ..._kernels.expansion import (
    Expansion,
    FeatureExpansion,
    LinearExpansion,
    PlainExpansion,
    TrainingExpansion,
)
from ..._kernels.formulas import Formula, Linear, Rbf
from ..._kernels.gram import Gram
from ..._kernels.layout import is_sparse
from ..caller import warn
from ..integrity import check_integrity
from ..model import FittedModel, dense
from .edits import Snapshot
from .predictor import FEW_ROWS, TILES, Pairs, Predictor
from .trial import passes

MOST_WEIGHTS = 1 << 26
"""The largest table of a linear model's weights that prediction will hold."""

FEW_VECTORS = 16
"""Weights must stand in for so many more support vectors than they cost, to be worth making."""

DIRECT_COST = 100
"""What NumPy takes for a kernel value, besides its terms, in float32 multiply-adds."""

SMALL_WORK = 2e7
"""So many multiply-adds take about as long as setting up a compiled loop: half a millisecond."""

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


def _most_direct_rows(model: FittedModel) -> float:
    """The most rows in a small request. It depends on nothing but the model."""
    work = model.support_vectors.size + DIRECT_COST * (len(model.support) + len(model.intercept))
    return max(FEW_ROWS, SMALL_WORK / work)


def _most_untiled_rows(model: FittedModel) -> float:
    """The most rows of a small request that make one tile of the host."""
    count = len(model.support)
    row_bytes = 8 * (len(model.intercept) + count + model.support_vectors.size / max(count, 1))
    return min(FEW_ROWS, TILES * cpu_backend().tuning.tile_bytes / row_bytes)


def _terms(model: FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the groups' sizes of an `Expansion`."""
    weights = dense(model.dual_coef)
    return weights, np.array(model.n_support if model.pairs else [weights.shape[1]], np.int64)


def _predictor(model: FittedModel, expansion: Expansion) -> Predictor:
    backend = expansion.backend
    pairs = Pairs(backend, len(model.n_support)) if model.pairs else None
    return Predictor(expansion, backend.asarray(model.intercept[:, None].copy()), pairs)


def training_predictor(model: FittedModel, gram: Gram) -> Predictor:
    """A predictor of training rows, by their numbers in the fit's own kernel matrix."""
    return _predictor(model, TrainingExpansion(gram, *_terms(model), model.support))


def _of_given_values(model: FittedModel, backend: Backend, direct: bool) -> Predictor:
    """A predictor whose rows are kernel values: precomputed, or from a function."""
    columns, width = model.given_columns()
    if direct:
        return _predictor(model, DirectGivenExpansion(model.coefficient_rows(), columns, width))
    return _predictor(model, Expansion(backend, *_terms(model), columns, width))


def _direct_expansions(model: FittedModel, kernel: Formula) -> Iterator[Expansion]:
    """From the quickest to the most accurate. Only dot products have a BLAS routine."""
    if _weights_pay(model):
        yield DirectLinearExpansion(model.linear_weights())
    if kernel.term is Term.PRODUCT:
        for dtype in dict.fromkeys([model.dtype, "float64"]):
            yield DirectExpansion(model.coefficient_rows(), kernel, model.support_vectors, dtype)
    if isinstance(kernel, Rbf):
        yield DirectFarExpansion(model.coefficient_rows(), kernel, model.support_vectors)


def _tiled_expansions(model: FittedModel, kernel: Formula, backend: Backend) -> Iterator[Expansion]:
    """From the quickest to the most accurate."""
    if _weights_pay(model):
        yield LinearExpansion(backend, model.linear_weights())
    for dtype in dict.fromkeys([model.dtype, "float64"]):
        yield FeatureExpansion(backend, *_terms(model), kernel, model.support_vectors, dtype)


def make_predictor(
    model: FittedModel, backend: Backend, tol: float, *, direct: bool = False
) -> Predictor:
    """The quickest predictor that passes its trial: of many new rows or, if `direct`, of few."""
    kernel, vectors = model.kernel, model.support_vectors
    if not isinstance(kernel, Formula):
        return _of_given_values(model, backend, direct)

    def textbook(on: Backend) -> Predictor:
        return _predictor(model, PlainExpansion(on, *_terms(model), kernel, vectors))

    with np.errstate(over="ignore", invalid="ignore"):
        judge = textbook(cpu_backend())
        for expansion in _direct_expansions(model, kernel) if direct else ():
            if passes(model, quick := _predictor(model, expansion), judge, tol):
                return quick
        for expansion in _tiled_expansions(model, kernel, backend):
            # BLAS's threads would go on spinning beside the prediction's own.
            with serial_blas(50 * vectors.size):
                if passes(model, quick := _predictor(model, expansion), judge, tol):
                    return quick
        warn(RuntimeWarning(SLOW.format(device=backend.name)))
        return textbook(backend)


class Prepared(Snapshot):
    """A model's predictors, which all threads share. Each is made at its first use."""

    lock = threading.RLock()
    """Held while anything is prepared, so that threads that start together do the work once."""

    def __init__(self, estimator: BaseEstimator) -> None:
        check_is_fitted(estimator)
        state = dict(vars(estimator))
        model = FittedModel.from_attributes(state)
        check_integrity(model, type(estimator).__name__)
        super().__init__(state, model)
        self.tol = state["tol"]
        self.missing: set[str] = set()  # devices already reported as unavailable
        self.most_untiled_rows = _most_untiled_rows(model)
        self._most_direct_rows = _most_direct_rows(model)
        self._predictors: dict[tuple[str, bool], Predictor] = {}

    def predictor(self, backend: Backend, rows: int) -> Predictor:
        """The predictor for so many rows. What the process did before plays no part."""
        direct = rows <= self._most_direct_rows and backend is cpu_backend()
        if (key := (backend.name, direct)) not in self._predictors:
            with self.lock:
                if key not in self._predictors:
                    made = make_predictor(self.model, backend, self.tol, direct=direct)
                    self._predictors[key] = made
        return self._predictors[key]


if hasattr(os, "register_at_fork"):  # Whoever held the lock is a thread of the parent.
    os.register_at_fork(after_in_child=lambda: setattr(Prepared, "lock", threading.RLock()))

_PREPARED: WeakKeyDictionary[object, Prepared] = WeakKeyDictionary()
"""Kept beside the estimators, so that predicting changes none and pickles carry none."""


def prepared(estimator: BaseEstimator, *, hurried: bool = False) -> Prepared:
    """The predictors of an estimator's model as it is now. See `Snapshot.describes`."""
    seen = _PREPARED.get(estimator)
    if seen is not None and seen.describes(vars(estimator), hurried):
        return seen
    with Prepared.lock:
        if _PREPARED.get(estimator) is seen:
            _PREPARED[estimator] = Prepared(estimator)
        return _PREPARED[estimator]
