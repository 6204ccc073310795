"""What LinearSVC and LinearSVR share: `fit`, and products with their weights."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from time import perf_counter
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted

from ..._backends.types import Array, Namespace
from ..._containers import Data, Input
from ..._distributed.chunks import answers, client_for
from ..._distributed.lazy import computed
from ..._kernels.formulas import Linear
from ..._kernels.layout import is_sparse, spans, to_device
from ..._solvers.clock import Clock
from ..._solvers.linear.objective import Objective
from ..base import BaseSVM, Constraints, check_device
from ..caller import warn
from ..input.dataset import read
from ..input.validation import check_rows
from ..parameters import LinearParameters
from ..state import Versioned, unfitted
from .fitting import complaints, minimise

POSITIVE: list[object] = [Interval(Real, 0.0, None, closed="neither")]

TILE_BYTES = 16 << 20
"""For the rows that a prediction converts at once, with their decision values."""


class BaseLinear(Versioned, LinearParameters, metaclass=ABCMeta):
    """A subclass turns y into an objective, and the weights that minimise it into attributes."""

    _parameter_constraints: ClassVar[Constraints] = {
        "C": POSITIVE,
        "dual": ["boolean", StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": POSITIVE,
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "random_state": ["random_state"],
        **{
            name: BaseSVM._parameter_constraints[name]
            for name in ("tol", "verbose", "max_time", "device")
        },
    }

    coef_: Data
    intercept_: np.ndarray | float

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate_params(self) -> None:
        given = self.get_params(deep=False)
        validate_parameter_constraints(self._parameter_constraints, given, type(self).__name__)
        check_device(self.device, type(self).__name__)

    @abstractmethod
    def _objective(self, y: Data, weights: np.ndarray) -> tuple[Objective, dict[str, Data]]:
        """Check y, which is on the host. Return the objective, and attributes that y decides."""

    @abstractmethod
    def _lay_out(self, objective: Objective, coef: np.ndarray, intercept: np.ndarray) -> None:
        """Set `coef_` and `intercept_`, from a line of each for every vector of weights."""

    @property
    def _constant(self) -> float:
        """The column whose weight makes the intercept, or zero for none."""
        return float(self.intercept_scaling) if self.fit_intercept else 0.0

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_samples, n_features)
            On the host or a GPU. The chunks of a Dask array or frame stay on the workers of the
            current client, if there is one.
        y : array-like of shape (n_samples,)
            Labels or targets.
        sample_weight : array-like of shape (n_samples,), optional
            Scales C for each row. A weight of zero or less drops the row.
        """
        began, reader = perf_counter(), unfitted(self, kernel=Linear.name)
        with read(reader, X, y, {"sample_weight": sample_weight}) as data:
            objective, attributes = self._objective(data.y, data.weights)
            answer, coef, device = minimise(self, data, objective, Clock(self.max_time, began))
        fitted = unfitted(
            self,
            n_features_in_=data.n_features,
            n_iter_=int(answer.steps.max()),
            fit_status_=int(answer.status.any()),
            objective_=-answer.dual,
            dual_gap_=np.maximum(answer.primal - answer.dual, 0.0),
            device_=device,
            **attributes,
        )
        if data.feature_names is not None:
            fitted.feature_names_in_ = data.feature_names
        fitted._lay_out(objective, coef, self._constant * answer.weights[:, -1])
        for warning in complaints(self, answer):
            warn(warning)
        self.__dict__ = fitted.__dict__
        return self

    def _evaluate(self, X: Data, finish: Callable[[Namespace, Array], Array]) -> Data:
        """`finish` of the decision values, which are (rows, vectors), in X's library.

        They are computed where X is, since moving a row costs more than multiplying it.
        """
        check_is_fitted(self)
        if (client := client_for(X)) is not None:
            return answers(client, X, partial(self._evaluate, finish=finish))[0]
        given = Input.of(*computed(X))
        rows = check_rows(given, unfitted(self, **self._columns()))
        coef = self.coef_ if is_sparse(self.coef_) else np.asarray(self.coef_)
        coef = coef.reshape(1, -1) if coef.ndim == 1 else coef
        if coef.shape[1] != rows.data.shape[1]:
            raise ValueError(f"X has {rows.data.shape[1]} features, but coef_ has {coef.shape[1]}.")
        decide = _on_host if rows.gpu is None else _on_gpu
        with rows.at_home():
            return given.answer(decide(rows, coef, np.asarray(self.intercept_), finish))

    def _columns(self) -> dict[str, Data]:
        return {name: value for name, value in vars(self).items() if name.endswith("_in_")}


def _on_host(
    rows: Input, coef: Data, intercept: np.ndarray, finish: Callable[[Namespace, Array], Array]
) -> np.ndarray:
    X, found = rows.data, []
    if is_sparse(X) and not is_sparse(coef) and X.nnz < coef.shape[1]:
        used, places = np.unique(X.indices, return_inverse=True)  # SciPy would copy all of coef.
        X, coef = (
            sparse.csr_array((X.data, places, X.indptr), (rows.count, len(used))),
            coef[:, used],
        )
    columns = coef.T if is_sparse(coef) or not is_sparse(X) else np.ascontiguousarray(coef.T)
    for run in spans(rows.count, 8 * (X.size / rows.count + coef.shape[0]), TILE_BYTES):
        values = (X if run.stop - run.start == rows.count else X[run]) @ columns
        found.append(finish(np, (values.toarray() if is_sparse(values) else values) + intercept))
    return found[0] if len(found) == 1 else np.concatenate(found)


def _on_gpu(
    rows: Input, coef: Data, intercept: np.ndarray, finish: Callable[[Namespace, Array], Array]
) -> Array:
    gpu = rows.home
    weights = gpu.asarray((coef.toarray() if is_sparse(coef) else coef).astype(float))
    values = gpu.linear_map(to_device(gpu, rows.as_floats().data)).dots(weights, None)
    return finish(gpu.xp, values.T + gpu.asarray(intercept))
