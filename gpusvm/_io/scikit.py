"""Converting fitted models to and from scikit-learn's own estimators."""

from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from .._estimators.base import as_csr
from .._estimators.fitted import dense
from .._kernels.layout import is_sparse
from .estimators import ESTIMATORS, assemble, check_libsvm_shaped

SHARED = (
    *("support_", "support_vectors_", "dual_coef_", "intercept_", "fit_status_", "n_iter_"),
    *("shape_fit_", "n_features_in_", "feature_names_in_", "classes_", "class_weight_"),
)


def _shared(model: Any) -> dict[str, Any]:
    return {name: deepcopy(getattr(model, name)) for name in SHARED if hasattr(model, name)}


def _twin(model: Any, cls: Any) -> Any:
    """An unfitted `cls` with the model's parameters, except for the size of the cache."""
    names = cls().get_params().keys() & model.get_params().keys() - {"cache_size", "probability"}
    return cls(**{name: deepcopy(getattr(model, name)) for name in names})


def _every_entry(matrix: np.ndarray) -> Any:
    """CSR that stores zeros too, since scikit-learn reads its `data` as the dense table."""
    height, width = matrix.shape
    indices, indptr = np.tile(np.arange(width), height), np.arange(height + 1) * width
    return as_csr(sparse.csr_array((matrix.ravel(), indices, indptr), matrix.shape))


def to_sklearn(model: Any) -> Any:
    """The fitted `sklearn.svm` estimator that predicts as this one does."""
    from sklearn import svm

    check_libsvm_shaped(model, "scikit-learn's SVM")
    twin, form = _twin(model, getattr(svm, type(model).__name__)), model._form
    twin.set_params(kernel=form["kernel"], degree=form["degree"], coef0=form["coef0"])
    vars(twin).update(_shared(model))
    twin._sparse, twin._gamma = is_sparse(model.support_vectors_), model.gamma_
    if twin._sparse:
        vectors = twin.support_vectors_
        vectors.indices, vectors.indptr = (
            a.astype(np.int32) for a in (vectors.indices, vectors.indptr)
        )
        twin.dual_coef_ = _every_entry(dense(model.dual_coef_))
    else:
        twin.dual_coef_ = np.ascontiguousarray(twin.dual_coef_)

    classes = len(getattr(model, "classes_", ()))
    sign = -1 if classes == 2 else 1
    twin._dual_coef_, twin._intercept_ = sign * twin.dual_coef_, sign * twin.intercept_
    twin._n_support = np.resize(model.n_support_, classes or 2).astype(np.int32)
    twin._num_iter = np.atleast_1d(model.n_iter_).astype(np.int32)
    twin._probA, twin._probB = (np.array(getattr(model, name, ())) for name in ("probA_", "probB_"))
    twin._effective_probability = bool(twin._probA.size)
    if twin._effective_probability:
        twin.probability = True
    if isinstance(twin, svm.OneClassSVM):
        twin.offset_ = model.offset_
    return twin


def from_sklearn(model: Any) -> Any:
    """The fitted gpusvm estimator that predicts as this `sklearn.svm` one does."""
    from sklearn import svm

    name = next((name for name in ESTIMATORS if isinstance(model, getattr(svm, name))), None)
    if name is None:
        kinds = ", ".join(ESTIMATORS)
        raise TypeError(f"from_sklearn takes sklearn.svm's {kinds}, not {type(model).__name__}.")
    check_is_fitted(model)
    if callable(model.kernel):
        raise ValueError("from_sklearn cannot convert a callable kernel. Fit with gpusvm instead.")

    twin, fitted = _twin(model, ESTIMATORS[name]), _shared(model)
    fitted["n_support_"] = np.array([len(model.support_)], np.int32)
    if "classes_" in fitted:
        fitted["n_support_"] = model.n_support_.copy()
        twin.probability = bool(model._probA.size)
        fitted |= {"probA_": model._probA.copy(), "probB_": model._probB.copy()}
    else:
        fitted.pop("class_weight_", None)
    if not len(model.support_):
        fitted["dual_coef_"] = np.empty((1, 0))
        if model.kernel != "precomputed":
            fitted["support_vectors_"] = np.empty((0, model.n_features_in_))
    return assemble(twin, gamma_=float(model._gamma), **fitted)
