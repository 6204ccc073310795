"""Converting one kernel model that LIBSVM can express, with its probabilities."""

from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV, _CalibratedClassifier, _SigmoidCalibration
from sklearn.utils.validation import check_is_fitted

from ..._estimators.base import BaseSVM
from ..._estimators.fitted import model_of
from ..._estimators.model import FittedModel, as_csr, dense
from ..._kernels.formulas import Precomputed, kind_of
from ..._kernels.layout import is_sparse
from ..estimators import ESTIMATORS, imported, libsvm_shaped_model, plain_copy
from .classes import copy_input_attributes, name_of, original, shared_parameters

SHARED = (
    *("support", "support_vectors", "dual_coef", "intercept", "fit_status", "n_iter"),
    *("shape_fit", "n_features_in", "feature_names_in", "classes", "class_weight"),
)
"""The fields of `FittedModel` that scikit-learn has as attributes too."""


def _every_entry(matrix: np.ndarray) -> sparse.csr_matrix:
    """CSR that stores zeros too, since scikit-learn reads its `data` as the dense table."""
    height, width = matrix.shape
    indices, indptr = np.tile(np.arange(width), height), np.arange(height + 1) * width
    return as_csr(sparse.csr_array((matrix.ravel(), indices, indptr), matrix.shape))


def exported(model: BaseSVM, said: set[str]) -> BaseEstimator:
    """scikit-learn's estimator of the same name. What it loses is added to `said`."""
    return _with_probabilities(_export(model), model, said)


def _export(model: BaseSVM) -> BaseEstimator:
    """Without probabilities."""
    ours, cls = libsvm_shaped_model(model, "scikit-learn's SVM"), original(type(model).__name__)
    twin, kernel = cls(**shared_parameters(model, cls)), ours.kernel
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
    twin._probA, twin._probB, twin._effective_probability = np.empty(0), np.empty(0), False
    if isinstance(twin, original("OneClassSVM")):
        twin.offset_ = -ours.intercept
    return twin


def _with_probabilities(twin: BaseEstimator, model: BaseSVM, said: set[str]) -> BaseEstimator:
    """Add the model's sigmoids in a form that this scikit-learn has, and note what is lost."""
    ours = model_of(model)
    if ours.probA is None or ours.probB is None or not ours.probA.size:
        return twin
    if "probability" in twin.get_params():
        twin._probA, twin._probB = np.array(ours.probA), np.array(ours.probB)
        twin.probability = twin._effective_probability = True
        return twin
    if not hasattr(model, "predict_proba"):
        return twin

    gone = f"This scikit-learn's {type(twin).__name__} has no probabilities"
    if ours.n_classes != 2:  # Its calibration is by class, and cannot couple pairs.
        said.add(f"{gone}, so they are left out. Calibrate the result, or use gpusvm.save.")
        return twin
    said.add(
        f"{gone}, so the result is a CalibratedClassifierCV, which predicts the likelier class. "
        "For the SVM's own predictions, set probability=False before converting."
    )
    sigmoid, outer = _SigmoidCalibration(), CalibratedClassifierCV(twin, ensemble=False)
    sigmoid.a_, sigmoid.b_ = ours.probA[0], -ours.probB[0]  # LIBSVM's is the first class's.
    outer.calibrated_classifiers_ = [_CalibratedClassifier(twin, [sigmoid], classes=twin.classes_)]
    outer.classes_ = twin.classes_
    copy_input_attributes(twin, outer)
    return outer


def _without_probabilities(model: BaseEstimator) -> tuple[BaseEstimator, np.ndarray, np.ndarray]:
    """The SVM itself, and its sigmoids' A and B as LIBSVM has them."""
    if not isinstance(model, CalibratedClassifierCV):
        return model, np.array(getattr(model, "_probA", ())), np.array(getattr(model, "_probB", ()))
    check_is_fitted(model)
    only, *others = model.calibrated_classifiers_
    if others or only.method != "sigmoid" or len(model.classes_) != 2:
        raise ValueError(
            "from_sklearn takes a CalibratedClassifierCV only with two classes, method='sigmoid' "
            "and ensemble=False."
        )
    (sigmoid,) = only.calibrators
    return only.estimator, np.array([sigmoid.a_], float), np.array([-sigmoid.b_], float)


def taken_in(given: BaseEstimator) -> BaseSVM:
    """Our estimator of the same name."""
    model, probA, probB = _without_probabilities(given)
    if (name := name_of(model)) not in ESTIMATORS:
        raise ValueError(f"from_sklearn takes a {name} alone or in a pipeline, but in no wrapper.")
    check_is_fitted(model)
    if callable(model.kernel):
        raise ValueError("from_sklearn cannot convert a callable kernel. Fit with gpusvm instead.")

    if isinstance(model, BaseSVM):  # It was made under `patch_sklearn`.
        sigmoids = {"probability": True, "probA_": probA, "probB_": probB}
        return plain_copy(model, name, {} if model is given else sigmoids)

    params = shared_parameters(model, ESTIMATORS[name])
    parts: dict[str, Any] = {field: deepcopy(getattr(model, f"{field}_", None)) for field in SHARED}
    kind = kind_of(model.kernel)
    parts["kernel"] = kind(float(model._gamma), int(model.degree), float(model.coef0))
    if parts["classes"] is None:
        parts |= {"n_support": np.array([len(model.support_)], np.int32), "class_weight": None}
    else:
        parts |= {"n_support": model.n_support_.copy(), "probA": probA, "probB": probB}
        params["probability"] = bool(probA.size)
    if not len(model.support_):
        parts["dual_coef"] = np.empty((1, 0))
        if not isinstance(parts["kernel"], Precomputed):
            parts["support_vectors"] = np.empty((0, model.n_features_in_))
    return imported(ESTIMATORS[name](**params), FittedModel(**parts))
