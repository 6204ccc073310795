"""Models of several problems over the same rows, as scikit-learn's wrappers of one SVM for each."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.validation import check_is_fitted

from ..._estimators.base import BaseSVM
from ..._estimators.fitted import model_of, with_model
from ..._estimators.model import FittedModel, HostMatrix, as_csr, dense
from ..._estimators.state import unfitted
from ..._kernels.formulas import Precomputed
from ..._kernels.layout import is_sparse
from ..estimators import imported
from . import kernel
from .classes import copy_input_attributes

WRAPPERS = (OneVsRestClassifier, MultiOutputRegressor)

CERTAIN = 40.0
"""An exponent at which a sigmoid is 0 or 1 to within rounding."""


def needs_wrapper(estimator: BaseSVM) -> bool:
    """Whether its problems are classes against the rest, labels or targets."""
    model = model_of(estimator)
    return len(model.intercept) > 1 and not model.pairs


def _vectors_at(model: FittedModel, places: np.ndarray) -> HostMatrix:
    vectors = model.support_vectors
    return vectors if isinstance(model.kernel, Precomputed) else vectors[places]


def _part(model: FittedModel, problem: int) -> FittedModel:
    """One problem as a model of its own: of the classes 0 and 1, or of one target."""
    coefficients = dense(model.dual_coef[[problem]])[0]
    negative, positive = np.flatnonzero(coefficients < 0), np.flatnonzero(coefficients > 0)
    if not negative.size + positive.size:  # ONNX has no kernel model without a vector.
        negative = np.arange(len(coefficients))[:1]
    used = np.concatenate([negative, positive])
    steps = np.broadcast_to(model.n_iter, model.intercept.shape)[[problem]]
    part = replace(
        model,
        support=model.support[used],
        support_vectors=_vectors_at(model, used),
        dual_coef=coefficients[None, used],
        intercept=model.intercept[[problem]],
    )
    if model.classes is None:
        return replace(part, n_support=np.array([len(used)]), n_iter=steps.item())
    if model.probA is not None and model.probB is not None and model.probA.size:
        # LIBSVM's sigmoid is the first class's, of the negated decision.
        part = replace(part, probA=model.probA[[problem]], probB=-model.probB[[problem]])
    return replace(
        part,
        classes=np.arange(2),
        class_weight=np.ones(2),
        multilabel=False,
        n_support=np.array([len(negative), len(positive)]),
        n_iter=steps,
    )


def exported(estimator: BaseSVM, said: set[str]) -> BaseEstimator:
    """The wrapper that predicts as this model does."""
    model = model_of(estimator)
    if is_classifier(estimator):  # The weights are for labels that the parts do not have.
        estimator = unfitted(estimator, class_weight=None)
    problems = range(len(model.intercept))
    parts = [kernel.exported(with_model(estimator, _part(model, at)), said) for at in problems]
    if model.classes is None:
        wrapper = MultiOutputRegressor(clone(parts[0]))
    else:
        wrapper = OneVsRestClassifier(clone(parts[0]))
        # Each class twice, or scikit-learn would warn that so many look like a regression.
        y = np.eye(len(parts), dtype=int) if model.multilabel else model.classes.repeat(2)
        wrapper.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(y)
        wrapper.classes_ = model.classes.copy()
    wrapper.estimators_ = parts
    copy_input_attributes(parts[0], wrapper)
    return wrapper


def _constant(like: FittedModel, label: int) -> FittedModel:
    """The part for a label that all rows have, or none. scikit-learn's decision is the label."""
    none = np.empty(0, int)
    return replace(
        like,
        support=like.support[none],
        support_vectors=_vectors_at(like, none),
        dual_coef=np.empty((1, 0)),
        intercept=np.array([float(label)]),
        n_iter=0,
        probA=np.zeros_like(like.probA),
        probB=np.full_like(like.probB, CERTAIN if label else -CERTAIN),
    )


def _distinct(support: np.ndarray, vectors: HostMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Where each vector first stands among those of all parts, and which of those each one is."""
    _, first, places = np.unique(support, return_index=True, return_inverse=True)
    # After weights of zero, scikit-learn's parts can give one number to different rows.
    if vectors.shape[0] and (vectors[first[places]] != vectors).sum():
        return np.arange(len(support)), np.arange(len(support))
    return first, places


def _stacked(matrices: list[HostMatrix]) -> HostMatrix:
    """Even after a sparse fit, a part without vectors has a dense matrix."""
    if any(map(is_sparse, matrices)):
        return sparse.vstack([as_csr(matrix) for matrix in matrices], format="csr")
    return np.vstack(matrices)


def _joined(parts: list[FittedModel]) -> FittedModel:
    """One model with a problem for each part, and each support vector once."""
    support = np.concatenate([part.support for part in parts])
    stacked = replace(parts[0], support_vectors=_stacked([part.support_vectors for part in parts]))
    first, places = _distinct(support, stacked.support_vectors)

    dual_coef = np.zeros((len(parts), len(first)))
    problems = np.repeat(np.arange(len(parts)), [len(part.support) for part in parts])
    coefficients = np.concatenate([dense(part.dual_coef)[0] for part in parts])
    np.add.at(dual_coef, (problems, places), coefficients)
    return replace(
        stacked,
        support=support[first],
        support_vectors=_vectors_at(stacked, first),
        n_support=np.array([len(first)], np.int32),
        dual_coef=dual_coef,
        intercept=np.concatenate([part.intercept for part in parts]),
        fit_status=max(part.fit_status for part in parts),
        n_iter=np.hstack([part.n_iter for part in parts]),
    )


def _as_classifier(parts: list[FittedModel], wrapper: OneVsRestClassifier) -> FittedModel:
    """The parts joined, with the wrapper's classes."""
    classes = wrapper.classes_.copy()
    if len(parts) == 1:
        return replace(parts[0], classes=classes)
    model = replace(
        _joined(parts),
        classes=classes,
        class_weight=np.ones(len(classes)),
        multilabel=wrapper.multilabel_,
        margin=None,
        probA=np.concatenate([np.asarray(part.probA) for part in parts]),
        probB=-np.concatenate([np.asarray(part.probB) for part in parts]),
    )
    if model.multilabel:
        return model
    # A vector's coefficient is positive only in its own class's problem, if anywhere.
    owners = model.dual_coef.argmax(axis=0)
    order = np.argsort(owners, kind="stable")
    return replace(
        model,
        support=model.support[order],
        support_vectors=_vectors_at(model, order),
        dual_coef=np.ascontiguousarray(model.dual_coef[:, order]),
        n_support=np.bincount(owners, minlength=len(classes)).astype(np.int32),
    )


def unwrapped(wrapper: BaseEstimator) -> BaseSVM:
    """The one gpusvm estimator that predicts as a wrapper of SVMs does."""
    check_is_fitted(wrapper)
    name = type(wrapper).__name__
    # For a label that is the same in all rows, scikit-learn keeps only its value, as `y_`.
    given = wrapper.estimators_
    svms = {at: kernel.taken_in(part) for at, part in enumerate(given) if not hasattr(part, "y_")}
    if not svms or (len(given) == 1 and not is_classifier(wrapper)):
        raise ValueError(f"This {name} has only one class or target, so there is none to convert.")
    estimator = next(iter(svms.values()))
    if is_classifier(estimator) != is_classifier(wrapper):
        raise ValueError(f"from_sklearn cannot convert a {name} of {type(estimator).__name__}.")

    like = model_of(estimator)
    parts = [
        model_of(svms[at]) if at in svms else _constant(like, part.y_.item())
        for at, part in enumerate(given)
    ]
    if any(part.kernel != like.kernel for part in parts):
        raise ValueError(f"The parts of this {name} have different kernels.")
    if is_classifier(wrapper):
        estimator.set_params(multi_class="ovr", class_weight=None, decision_function_shape="ovr")
        model = _as_classifier(parts, wrapper)
    else:
        model = _joined(parts)
    if is_sparse(model.support_vectors):
        vectors, dual_coef = as_csr(model.support_vectors), as_csr(model.dual_coef)
        model = replace(model, support_vectors=vectors, dual_coef=dual_coef)
    return imported(estimator, model)
