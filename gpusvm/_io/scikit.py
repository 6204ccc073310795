"""Converting fitted models to and from scikit-learn's own estimators."""

from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._estimators.base import BaseSVM
from .._estimators.model import FittedModel, as_csr, dense
from .._kernels.formulas import Precomputed, kind_of
from .._kernels.layout import is_sparse
from .estimators import ESTIMATORS, imported, libsvm_shaped_model

SHARED = (
    *("support", "support_vectors", "dual_coef", "intercept", "fit_status", "n_iter"),
    *("shape_fit", "n_features_in", "feature_names_in", "classes", "class_weight"),
)
"""The fields of `FittedModel` that scikit-learn has as attributes too."""


def _parameters(estimator: BaseEstimator, cls: type[BaseEstimator]) -> dict[str, Any]:
    """Those of the estimator's parameters that `cls` takes in the same sense."""
    names = cls().get_params().keys() & estimator.get_params().keys()
    names -= {"cache_size", "probability"}
    return {name: deepcopy(getattr(estimator, name)) for name in names}


def _every_entry(matrix: np.ndarray) -> sparse.csr_matrix:
    """CSR that stores zeros too, since scikit-learn reads its `data` as the dense table."""
    height, width = matrix.shape
    indices, indptr = np.tile(np.arange(width), height), np.arange(height + 1) * width
    return as_csr(sparse.csr_array((matrix.ravel(), indices, indptr), matrix.shape))


def to_sklearn(model: BaseSVM) -> BaseEstimator:
    """The fitted `sklearn.svm` estimator that predicts as this one does."""
    from sklearn import svm

    ours, cls = libsvm_shaped_model(model, "scikit-learn's SVM"), getattr(svm, type(model).__name__)
    twin, kernel = cls(**_parameters(model, cls)), ours.kernel
    twin.set_params(kernel=kernel.name, degree=kernel.degree, coef0=kernel.coef0)
    shared = {f"{name}_": getattr(ours, name) for name in SHARED}
    vars(twin).update(deepcopy({name: part for name, part in shared.items() if part is not None}))
    twin._sparse, twin._gamma = is_sparse(ours.support_vectors), kernel.gamma
    if twin._sparse:
        vectors = twin.support_vectors_
        vectors.indices = vectors.indices.astype(np.int32)
        vectors.indptr = vectors.indptr.astype(np.int32)
        twin.dual_coef_ = _every_entry(dense(ours.dual_coef))
    else:
        twin.dual_coef_ = np.ascontiguousarray(twin.dual_coef_)

    sign = -1 if ours.n_classes == 2 else 1
    twin._dual_coef_, twin._intercept_ = sign * twin.dual_coef_, sign * twin.intercept_
    twin._n_support = np.resize(ours.n_support, ours.n_classes or 2).astype(np.int32)
    twin._num_iter = np.atleast_1d(ours.n_iter).astype(np.int32)
    twin._probA, twin._probB = (np.array(() if a is None else a) for a in (ours.probA, ours.probB))
    twin._effective_probability = bool(twin._probA.size)
    if twin._effective_probability:
        twin.probability = True
    if isinstance(twin, svm.OneClassSVM):
        twin.offset_ = -ours.intercept
    return twin


def from_sklearn(model: BaseEstimator) -> BaseSVM:
    """The fitted gpusvm estimator that predicts as this `sklearn.svm` one does."""
    from sklearn import svm

    name = next((name for name in ESTIMATORS if isinstance(model, getattr(svm, name))), None)
    if name is None:
        kinds = ", ".join(ESTIMATORS)
        raise TypeError(f"from_sklearn takes sklearn.svm's {kinds}, not {type(model).__name__}.")
    check_is_fitted(model)
    if callable(model.kernel):
        raise ValueError("from_sklearn cannot convert a callable kernel. Fit with gpusvm instead.")

    params = _parameters(model, ESTIMATORS[name])
    parts: dict[str, Any] = {field: deepcopy(getattr(model, f"{field}_", None)) for field in SHARED}
    kind = kind_of(model.kernel)
    parts["kernel"] = kind(float(model._gamma), int(model.degree), float(model.coef0))
    if parts["classes"] is None:
        parts |= {"n_support": np.array([len(model.support_)], np.int32), "class_weight": None}
    else:
        parts |= {"n_support": model.n_support_.copy()}
        parts |= {"probA": model._probA.copy(), "probB": model._probB.copy()}
        params["probability"] = bool(model._probA.size)
    if not len(model.support_):
        parts["dual_coef"] = np.empty((1, 0))
        if not isinstance(parts["kernel"], Precomputed):
            parts["support_vectors"] = np.empty((0, model.n_features_in_))
    return imported(ESTIMATORS[name](**params), FittedModel(**parts))
