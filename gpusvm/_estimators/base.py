"""What all five estimators share: their parameters, and `fit`."""

from abc import ABCMeta, abstractmethod
from contextlib import nullcontext
from numbers import Integral, Real
from time import perf_counter
from typing import ClassVar, Self, TypeAlias

import numpy as np
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints

from .._backends import DEVICE_PATTERN
from .._containers import Data
from .._kernels.formulas import KERNELS, Function, Precomputed
from .._solvers.clock import Clock
from .._solvers.engine import Engine
from .._solvers.problem.problems import Problems
from .._solvers.problem.solution import Solution
from .._solvers.problem.tasks import Tasks
from .._solvers.progress import Observer
from .caller import warn
from .fitted import Fitted, model_of, with_model
from .fitting.callbacks import CallbackSupportMixin, calling_back, has_callbacks, with_callbacks
from .fitting.fit import Fit, Result, Targets
from .fitting.resuming import deferring_ctrl_c
from .input.dataset import Dataset, read
from .model import FittedModel
from .parameters import ModelParameters

Constraints: TypeAlias = dict[str, list[object]]

PENALTY: list[object] = [Interval(Real, 0.0, None, closed="right")]
FRACTION: list[object] = [Interval(Real, 0.0, 1.0, closed="right")]


def check_device(device: str, owner: str) -> None:
    """Refuse a `device` parameter that names none."""
    if not DEVICE_PATTERN.fullmatch(device):
        raise ValueError(
            f"The 'device' parameter of {owner} must be 'auto', 'cpu', 'cuda' or 'cuda:N'. "
            f"Got {device!r} instead."
        )


class BaseSVM(CallbackSupportMixin, Fitted, ModelParameters, metaclass=ABCMeta):
    """A subclass turns y into tasks, and tasks into problems. `Fit` does the rest."""

    _parameter_constraints: ClassVar[Constraints] = {
        "kernel": [StrOptions(KERNELS.keys() - {Function.name}), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [Interval(Real, 0.0, None, closed="neither")],
        "shrinking": ["boolean"],
        "cache_size": [Interval(Real, 0, None, closed="neither"), None],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "max_time": [Interval(Real, 0, None, closed="right"), None],
        "device": [str],
        "solver": [StrOptions({"auto", "smo", "pg"})],
        "precision": [StrOptions({"auto", "float32", "float64"})],
        "warm_start": ["boolean"],
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == Precomputed.name
        tags.input_tags.sparse = not tags.input_tags.pairwise
        kind = KERNELS.get(self.kernel) if isinstance(self.kernel, str) else None
        tags.input_tags.positive_only = kind is not None and kind.nonnegative
        return tags

    def _validate_params(self) -> None:
        # Checking the defaults too would be a seventh of a small fit.
        fields = self.__dataclass_fields__
        given = {
            k: v for k, v in vars(self).items() if k not in fields or v is not fields[k].default
        }
        validate_parameter_constraints(self._parameter_constraints, given, type(self).__name__)
        check_device(self.device, type(self).__name__)

    @abstractmethod
    def _targets(self, y: Data, weights: np.ndarray) -> Targets:
        """Check y, which is on the host, and lay out the tasks."""

    @abstractmethod
    def _formulate(self, tasks: Tasks) -> Problems:
        """The dual problems of these tasks."""

    def _doubt(self, targets: Targets) -> None:
        """Warn of targets that can be fitted, but may not be what the caller meant."""

    def _complete(
        self, model: FittedModel, targets: Targets, engine: Engine, solution: Solution
    ) -> Result:
        """Add what only this kind of model has, while the training data is still at hand."""
        return Result(model, [])

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model. If that fails, the estimator stays as it was.

        So it does after Ctrl-C, unless `warm_start` is set. Then it keeps the progress made.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_samples, n_features)
            On the host or a GPU. With kernel="precomputed" it is the square kernel matrix,
            and with a callable kernel any container that the function accepts. The chunks of a
            Dask array or frame stay on the workers of the current client, if there is one.
        y : array-like of shape (n_samples,)
            Labels or targets. Regressors also take (n_samples, n_targets).
        sample_weight : array-like of shape (n_samples,), optional
            Scales C for each row. A weight of zero or less drops the row.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Data, y: Data, sample_weight: Data, observer: Observer | None = None) -> Self:
        began, metadata = perf_counter(), {"sample_weight": sample_weight}
        with read(self, X, y, metadata, reread=has_callbacks(self)) as data:
            return self._fit_to(data, began, observer)

    @with_callbacks
    def _fit_to(self, data: Dataset, began: float, observer: Observer | None = None) -> Self:
        fit = Fit.of(self, data)
        self._doubt(fit.targets)
        clock = Clock(self.max_time, began)
        last = model_of(self) if self.warm_start and self.__sklearn_is_fitted__() else None
        deferring = deferring_ctrl_c(clock) if self.warm_start else nullcontext()
        with deferring, calling_back(self, data) as callbacks:
            model, complaints = fit.run(last, clock, observer, callbacks)
            for warning in complaints:
                warn(warning)
            self.__dict__ = with_model(self, model).__dict__
        return self
