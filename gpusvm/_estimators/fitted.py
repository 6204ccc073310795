"""A fitted model: predicting with it on any device, and pickling it."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._backends import Backend, DeviceUnavailableError, choose_backend, cpu_backend, gpu_of
from .._backends.types import Array
from .._kernels.expansion import Expansion, FeatureExpansion, PrecomputedExpansion
from .._kernels.formulas import Kernel
from .._kernels.layout import is_sparse
from .arrays import like, reachable
from .decisions import Pairs, Predictor
from .integrity import check_integrity
from .kernels import call_kernel, take_items
from .validation import as_floats, check_rows, count_rows

FORMAT = 1
"""The version of the state that pickles and model files hold. See docs/models.md."""


class _Resident(NamedTuple):
    """A model's predictors by device, valid while it has these very attribute objects."""

    attributes: tuple[Any, ...]
    predictors: dict[str, Predictor]
    missing: set[str]


_RESIDENT: WeakKeyDictionary[Any, _Resident] = WeakKeyDictionary()
"""Kept beside the estimators, so that predicting changes none and pickles carry none."""


def dense(matrix: Any) -> np.ndarray:
    """A host matrix as an array."""
    return np.asarray(matrix.toarray() if is_sparse(matrix) else matrix)


class FittedModel(BaseEstimator):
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
    gamma_: float
    device_: str
    _form: dict[str, Any]
    _support_items: Any

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_form")

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format")) > FORMAT:
            raise ValueError(
                f"This model has format version {version}, but this gpusvm reads up to {FORMAT}. "
                "Upgrade gpusvm."
            )
        self.__dict__.update(state)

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
        now = (self.support_vectors_, self.dual_coef_, self.intercept_, self._form)
        held = _RESIDENT.get(self)
        if held is None or any(a is not b for a, b in zip(held.attributes, now, strict=True)):
            check_integrity(self)
            held = _RESIDENT[self] = _Resident(now, {}, set())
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
        except DeviceUnavailableError as error:
            if gpu_of(X) is not None:
                raise
            missing.add(device)
            warnings.warn(f"Predicting on the CPU. {error}", RuntimeWarning, stacklevel=4)
            return cpu_backend()

    def _predictor(self, backend: Backend) -> Predictor:
        form, weights, vectors = self._form, dense(self.dual_coef_), self.support_vectors_
        pairs = Pairs(backend, len(self.n_support_)) if form["pairs"] else None
        counts = np.array(self.n_support_ if pairs else [weights.shape[1]], np.int64)
        if form["kernel"] == "callable":
            expansion = Expansion(backend, weights, counts)
        elif form["kernel"] == "precomputed":
            expansion = PrecomputedExpansion(backend, weights, counts, self.support_)
        else:
            if form["kernel"] == "linear" and len(self.intercept_) < len(self.support_):
                vectors, weights, counts = self._collapsed(weights, counts)
            kernel = Kernel(form["kernel"], self.gamma_, form["degree"], form["coef0"])
            expansion = FeatureExpansion(backend, weights, counts, kernel, vectors, form["dtype"])
        return Predictor(expansion, backend.asarray(self.intercept_[:, None]), pairs)

    def _collapsed(self, weights: np.ndarray, counts: np.ndarray) -> tuple[Any, Any, Any]:
        """A linear model's support vectors, summed to one for each group and row of weights."""
        groups = np.split(weights, counts.cumsum()[:-1], axis=1)
        vectors = sparse.block_diag(groups, format="csr") @ self.support_vectors_
        identity = np.tile(np.eye(len(weights)), len(counts))
        canonical = vectors.sorted_indices() if is_sparse(vectors) else vectors
        return canonical, identity, np.full(len(counts), len(weights))

    def _evaluate(self, X: Any, finish: Callable[[Predictor, Array], Array]) -> Array:
        """`Predictor.map` over X. The result is on the device that computed it."""
        check_is_fitted(self)
        calls = self._form["kernel"] == "callable"
        if is_sparse(X) and self._form["kernel"] == "precomputed":
            raise TypeError("Sparse precomputed kernels are not supported.")
        rows, resident = X if calls else check_rows(X, self), self._resident()
        backend, count = self._prediction_backend(rows, resident.missing), count_rows(rows)
        if count == 0:
            raise ValueError("Found array with 0 sample(s) while a minimum of 1 is required.")

        def tile_of(span: slice) -> Any:
            whole = span.stop - span.start == count
            if not calls:
                return as_floats(reachable(backend, rows if whole else rows[span]))
            items = take_items(rows, None if whole else np.arange(span.start, span.stop))
            if not len(self.support_):
                return np.empty((span.stop - span.start, 0))
            return call_kernel(self.kernel, items, self._support_items, backend)

        with backend.active():
            if backend.name not in resident.predictors:
                resident.predictors[backend.name] = self._predictor(backend)
            predictor = resident.predictors[backend.name]
            row_bytes = predictor.expansion.row_bytes(self.dual_coef_ if calls else rows)
            return predictor.map(tile_of, count, row_bytes, finish)

    def _decisions(self, X: Any) -> Any:
        """Each problem's decision values, in X's library; one problem's as a vector."""
        return like(X, self._evaluate(X, lambda _, d: d[0, :] if d.shape[0] == 1 else d))
