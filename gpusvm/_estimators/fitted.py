"""A fitted model: predicting with it on any device."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._backends import (
    Backend,
    DeviceUnavailableError,
    SelfTestError,
    choose_backend,
    cpu_backend,
    cpu_instead,
    gpu_of,
)
from .._backends.types import Array
from .._kernels.expansion import Expansion, FeatureExpansion, TrainingExpansion
from .._kernels.formulas import Kernel
from .._kernels.gram import Gram
from .._kernels.layout import is_sparse
from .arrays import like, reachable
from .decisions import Pairs, Predictor
from .integrity import check_integrity
from .kernels import call_kernel, take_items
from .state import Versioned
from .validation import as_floats, check_rows, count_rows


class _Resident(NamedTuple):
    """A model's predictors by device, and what they were made from."""

    values: tuple[object, ...]  # copies of the small attributes
    vectors: tuple[np.ndarray, ...]  # the support vectors' own arrays, which are made read-only
    predictors: dict[str, Predictor]
    missing: set[str]  # devices already reported as unavailable

    def describes(self, values: tuple[object, ...], vectors: tuple[np.ndarray, ...]) -> bool:
        same = list(map(id, vectors)) == list(map(id, self.vectors))
        return same and not any(a.flags.writeable for a in vectors) and values == self.values


def _arrays(matrix: Any) -> tuple[np.ndarray, ...]:
    return (matrix.data, matrix.indices, matrix.indptr) if is_sparse(matrix) else (matrix,)


_RESIDENT: WeakKeyDictionary[Any, _Resident] = WeakKeyDictionary()
"""Kept beside the estimators, so that predicting changes none and pickles carry none."""


class _Known(NamedTuple):
    """Decisions that are already computed for one very object."""

    X: Any
    predictor: Predictor
    decisions: Array


_KNOWN: WeakKeyDictionary[Any, _Known] = WeakKeyDictionary()


def dense(matrix: Any) -> np.ndarray:
    """A host matrix as an array."""
    return np.asarray(matrix.toarray() if is_sparse(matrix) else matrix)


class FittedModel(Versioned):
    """Everything that needs only the fitted attributes.

    `_form` records how those are to be read, so that changing a parameter after the fit cannot
    change its meaning: the kernel's name ("callable" for a function), `degree`, `coef0`, the
    `dtype` of kernel values in prediction, and whether `dual_coef_` is laid out by `pairs`.
    """

    kernel: Any
    device: str
    support_: np.ndarray
    support_vectors_: Any
    n_support_: np.ndarray
    dual_coef_: Any
    intercept_: np.ndarray
    shape_fit_: tuple[int, ...]
    gamma_: float
    device_: str
    _form: dict[str, Any]
    _training_items: Any

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_form")

    @property
    def coef_(self) -> Any:
        """The weight of each feature in each problem. Only the linear kernel has them."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        coef = self._coefficient_rows() @ self.support_vectors_
        if is_sparse(coef):
            coef = type(self.support_vectors_)(coef)
        (coef.data if is_sparse(coef) else coef).flags.writeable = False
        return coef

    def _coefficient_rows(self) -> Any:
        """(problems, support vectors), dense or sparse."""
        return self.dual_coef_

    def _resident(self) -> _Resident:
        """The predictors of the model as it is now.

        Comparing the support vectors would cost more than predicting a row, so editing them in
        place is refused instead.
        """
        small = (*_arrays(self.dual_coef_), self.intercept_, self.support_, self.n_support_)
        values = (self.gamma_, self.shape_fit_, self.support_vectors_.shape, dict(self._form))
        values += tuple((array.shape, array.dtype, array.tobytes()) for array in small)
        held, vectors = _RESIDENT.get(self), _arrays(self.support_vectors_)
        if held is None or not held.describes(values, vectors):
            check_integrity(self)
            vectors = _arrays(self.support_vectors_)
            for array in vectors:
                array.flags.writeable = False
            held = _RESIDENT[self] = _Resident(values, vectors, {}, set())
        return held

    def _prediction_backend(self, X: Any, missing: set[str]) -> Backend:
        device = self.device
        if device == "auto" and gpu_of(X) is None and self.device_ != "cpu":
            device = self.device_
        if device in missing:
            return cpu_backend()
        try:
            width = self.support_vectors_.shape[1]
            return choose_backend(device, X, count_rows(X) * len(self.support_) * width)
        except SelfTestError as error:
            if self.device != "auto" or gpu_of(X) is not None:
                raise
            return cpu_instead(error)
        except DeviceUnavailableError as error:
            if gpu_of(X) is not None:
                raise
            missing.add(device)
            warnings.warn(f"Predicting on the CPU. {error}", RuntimeWarning, stacklevel=4)
            return cpu_backend()

    def _predictor(self, backend: Backend, gram: Gram | None = None) -> Predictor:
        """A predictor of new rows or, given the training kernel matrix, of training rows."""
        form, weights, vectors = self._form, dense(self.dual_coef_), self.support_vectors_
        pairs = Pairs(backend, len(self.n_support_)) if form["pairs"] else None
        counts = np.array(self.n_support_ if pairs else [weights.shape[1]], np.int64)
        expansion: Expansion
        if gram is not None:
            expansion = TrainingExpansion(gram, weights, counts, self.support_)
        elif form["kernel"] in ("precomputed", "callable"):
            expansion = Expansion(backend, weights, counts, self.support_, self.shape_fit_[0])
        else:
            if form["kernel"] == "linear" and not pairs and 16 * len(weights) < len(self.support_):
                vectors = self.dual_coef_ @ vectors  # Each problem's w stands in for them all.
                vectors = vectors.tocsr().sorted_indices() if is_sparse(vectors) else vectors
                weights, counts = np.eye(len(weights)), np.array([len(weights)])
            kernel = Kernel(form["kernel"], self.gamma_, form["degree"], form["coef0"])
            expansion = FeatureExpansion(backend, weights, counts, kernel, vectors, form["dtype"])
        return Predictor(expansion, backend.asarray(self.intercept_[:, None]), pairs)

    def _answer_from(self, gram: Gram, X: Any, rows: np.ndarray, known: np.ndarray | None) -> None:
        """Answer for X, which is these training rows, from `known` decisions or else the gram."""
        send, predictor = gram.backend.asarray, self._predictor(gram.backend, gram)
        decisions = predictor.decisions(send(rows)) if known is None else send(known)
        _KNOWN[self] = _Known(X, predictor, decisions)

    def _evaluate(self, X: Any, finish: Callable[[Predictor, Array], Array]) -> Array:
        """`Predictor.map` over X. The result is on the device that computed it."""
        check_is_fitted(self)
        if (known := _KNOWN.get(self)) is not None and known.X is X:
            return finish(known.predictor, known.decisions).T
        calls = self._form["kernel"] == "callable"
        if is_sparse(X) and self._form["kernel"] == "precomputed":
            raise TypeError("Sparse precomputed kernels are not supported.")
        rows, resident = X if calls else check_rows(X, self), self._resident()
        backend, count = self._prediction_backend(rows, resident.missing), count_rows(rows)
        if count == 0:
            raise ValueError("Found array with 0 sample(s) while a minimum of 1 is required.")

        def tile_of(span: slice) -> Any:
            items = take_items(rows, None if span.stop - span.start == count else span)
            if not calls:
                return as_floats(reachable(backend, items))
            return call_kernel(self.kernel, items, self._training_items, backend)

        with backend.active():
            if backend.name not in resident.predictors:
                resident.predictors[backend.name] = self._predictor(backend)
            predictor = resident.predictors[backend.name]
            row_bytes = predictor.expansion.row_bytes(rows)
            return predictor.map(tile_of, count, row_bytes, finish)

    def _decisions(self, X: Any) -> Any:
        """Each problem's decision values, in X's library; one problem's as a vector."""
        return like(X, self._evaluate(X, lambda _, d: d[0, :] if d.shape[0] == 1 else d))
