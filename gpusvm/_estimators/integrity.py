"""Checking that a model's parts agree with each other, before compiled code indexes by them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from .._kernels.formulas import Formula, Precomputed
from .._kernels.layout import is_sparse
from .model import FittedModel


def _faults(model: FittedModel) -> dict[str, bool | np.bool_]:
    support, counts, vectors = model.support, model.n_support, model.support_vectors
    classes, height = model.n_classes, model.dual_coef.shape[0]
    problems = classes * (classes - 1) // 2 if model.pairs else height
    weight_rows = classes - 1 if model.pairs or classes == 2 else classes or problems
    for matrix in (vectors, model.dual_coef):
        if not isinstance(matrix, np.ndarray):
            matrix.check_format(full_check=True)
    sigmoids = {(0,) if line is None else line.shape for line in (model.probA, model.probB)}
    return {
        "degree is negative": model.kernel.degree < 0,
        "the precision is unknown": model.dtype not in ("float32", "float64"),
        "support_ is not a list of training rows": support.ndim != 1
        or support.dtype.kind != "i"
        or not np.all((support >= 0) & (support < model.shape_fit[0])),
        "n_support_ does not count support_": counts.shape != (max(classes, 1),)
        or counts.dtype.kind != "i"
        or counts.min() < 0
        or counts.sum() != support.size,
        "dual_coef_ has the wrong shape": model.dual_coef.shape != (weight_rows, support.size),
        "intercept_ has the wrong shape": model.intercept.shape != (problems,),
        "classes_ does not list the labels": model.multilabel
        and np.shape(np.asarray(model.classes)) != (problems,),
        "support_vectors_ has the wrong shape or type": isinstance(model.kernel, Formula)
        and (vectors.shape != (support.size, model.n_features_in) or vectors.dtype != float),
        "support_vectors_ has unsorted indices": not isinstance(vectors, np.ndarray)
        and not vectors.has_canonical_format,
        "the kernel matrix is not square": isinstance(model.kernel, Precomputed)
        and model.shape_fit[0] != model.n_features_in,
        "probA_ or probB_ has the wrong shape": sigmoids not in ({(0,)}, {(problems,)}),
    }


def _weight_faults(estimator: BaseEstimator) -> dict[str, bool]:
    coef, intercept, width = estimator.coef_, estimator.intercept_, estimator.n_features_in_
    if is_sparse(coef):
        coef.check_format(full_check=True)
    classes = np.shape(estimator.classes_) if is_classifier(estimator) else (2,)
    vectors = (1,) if classes == (2,) else classes
    shape = (*vectors, width) if is_classifier(estimator) else (width,)
    return {
        "classes_ does not list the labels": len(classes) != 1 or classes < (2,),
        "coef_ has the wrong shape or type": np.shape(coef) != shape or not _is_numbers(coef),
        "intercept_ has the wrong shape or type": np.shape(intercept) not in ((), vectors)
        or not _is_numbers(intercept),
        "feature_names_in_ has the wrong shape": hasattr(estimator, "feature_names_in_")
        and np.shape(estimator.feature_names_in_) != (width,),
    }


def _is_numbers(values: Any) -> bool:
    return (values if is_sparse(values) else np.asarray(values)).dtype.kind in "iuf"


def _refuse(faults: Mapping[str, bool | np.bool_], name: str) -> None:
    if found := [fault for fault, is_found in faults.items() if is_found]:
        raise ValueError(f"The internal representation of {name} was altered: {'; '.join(found)}.")


def check_integrity(model: FittedModel, name: str) -> None:
    """Raise a ValueError that lists what is inconsistent in the model of a class of this name."""
    _refuse(_faults(model), name)


def check_weights(estimator: BaseEstimator) -> None:
    """`check_integrity` for a linear model."""
    check_is_fitted(estimator)
    _refuse(_weight_faults(estimator), type(estimator).__name__)
