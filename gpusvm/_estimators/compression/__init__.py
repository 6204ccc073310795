"""`compress`: a model with fewer vectors, which answers nearly as the original does.

`sample.py` deals the caller's rows into three parts. On the first, `approximation.py` fits the
original's decision values with ever more vectors. The second says when they are enough
(`sizes.py`), and the third measures the result. Both judge by `agreement.py`.
"""

from copy import copy, deepcopy
from numbers import Integral, Real

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils._param_validation import Interval, validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted

from ..._containers import Data
from ..._distributed.lazy import computed
from ..base import BaseSVM
from ..fitted import with_model
from .sizes import smallest_model

CONSTRAINTS = {
    "agreement": [Interval(Real, 0, 1, closed="right")],
    "max_support": [Interval(Integral, 1, None, closed="left"), None],
}


def compress(
    model: BaseEstimator, X: Data, *, agreement: float = 0.995, max_support: int | None = None
) -> BaseEstimator:
    """A new model of the same class, with as few vectors as agree that well with `model`.

    Parameters
    ----------
    model : fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM
        It is not changed. A search gives its best estimator, and a pipeline gives a copy whose
        last step is compressed.
    X : array-like, sparse matrix or tensor of shape (n_samples, n_features)
        Rows like those that the model will be asked about, as `predict` takes them. They may be
        its training rows, but new ones usually allow a smaller model.
    agreement : float, default=0.995
        The share of rows that must keep their label or, in regression, the R² against the
        model's own predictions.
    max_support : int, optional
        The most vectors to keep, even if `agreement` is then missed.

    Returns
    -------
    The new model, or a copy if nothing smaller is good enough. Its `agreement_` is what was
    reached, on rows of X that neither shaped it nor chose its size.
    """
    options = {"agreement": agreement, "max_support": max_support}
    validate_parameter_constraints(CONSTRAINTS, options, "compress")
    (X,) = computed(X)
    if isinstance(model, Pipeline):
        twin, (name, last) = copy(model), model.steps[-1]
        rows = model[:-1].transform(X) if len(model) > 1 else X
        small = compress(last, rows, agreement=agreement, max_support=max_support)
        twin.steps, twin.agreement_ = [*deepcopy(model.steps[:-1]), (name, small)], small.agreement_
        return twin
    if isinstance(model, BaseSVM):
        return deepcopy(with_model(model, smallest_model(model, X, agreement, max_support)))
    if not hasattr(model, "refit"):
        foreign = type(model).__module__.startswith("sklearn.svm")
        raise TypeError(
            "compress takes gpusvm's SVC, NuSVC, SVR, NuSVR or OneClassSVM, or a pipeline or "
            f"search that holds one, not {type(model).__module__}.{type(model).__name__}."
            + foreign
            * " Convert it with gpusvm.from_sklearn."
        )
    check_is_fitted(model, "cv_results_")
    if not hasattr(model, "best_estimator_"):
        raise ValueError("A search with refit=False holds no model to compress. Set refit=True.")
    return compress(model.best_estimator_, X, agreement=agreement, max_support=max_support)
