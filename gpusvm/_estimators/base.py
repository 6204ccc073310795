"""The course of a fit, which all five estimators share."""

import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints

from .._backends import DEVICE_PATTERN, Backend, choose_backend
from .._kernels.formulas import LINKS, Kernel
from .._kernels.layout import is_sparse, to_device
from .._kernels.training import OVERFLOW, FeatureSet, PrecomputedSet, TrainingSet, from_function
from .._solvers.audit import largest_error
from .._solvers.engine import Engine, Settings
from .._solvers.feasible import restart
from .._solvers.problem import Problems
from .._solvers.progress import Observer
from .._solvers.solution import Solution
from .._solvers.tasks import Tasks
from .arrays import reachable, to_host, view_buffer
from .fitted import FittedModel
from .kernels import call_kernel, resolve_gamma, take_items
from .reporting import complaints, progress_bar, shortfall, violation
from .state import is_fitted_attribute
from .validation import as_floats, check_rows, check_weights, count_rows

PENALTY = [Interval(Real, 0.0, None, closed="right")]
FRACTION = [Interval(Real, 0.0, 1.0, closed="right")]


def as_csr(matrix: Any) -> Any:
    """A matrix in the sparse class that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if arrays else sparse.csr_matrix)(matrix, dtype=float)


class BaseSVM(FittedModel, metaclass=ABCMeta):
    """A subclass turns targets into tasks, and tasks into problems."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "kernel": [StrOptions({*LINKS, "precomputed"}), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [Interval(Real, 0.0, None, closed="neither")],
        "shrinking": ["boolean"],
        "cache_size": [Interval(Real, 0, None, closed="neither"), None],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "device": [str],
        "solver": [StrOptions({"auto", "smo", "pg"})],
        "precision": [StrOptions({"auto", "float32", "float64"})],
        "warm_start": ["boolean"],
    }

    degree: int
    gamma: str | float
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float | None
    verbose: bool | int
    max_iter: int
    solver: str
    precision: str
    warm_start: bool

    @property
    def _has_formula(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel in LINKS

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    @abstractmethod
    def _tasks(self, y: Any, weights: np.ndarray) -> Tasks:
        """Check the targets, record what they say about the model, and lay out the tasks."""

    @abstractmethod
    def _formulate(self, tasks: Tasks) -> Problems:
        """The dual problems of these tasks."""

    def _tolerance(self, tasks: Tasks) -> float:
        return float(self.tol)

    def _after_solving(self, engine: Engine, tasks: Tasks, solution: Solution) -> list[Warning]:
        """Further work that needs the training data. Returns the `complaints` of what it solved."""
        return []

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_samples, n_features)
            On the host or a GPU. With kernel="precomputed" it is the square kernel matrix,
            and with a callable kernel any container that the function accepts.
        y : array-like of shape (n_samples,)
            Labels or targets. Regressors also take (n_samples, n_targets).
        sample_weight : array-like of shape (n_samples,), optional
            Scales C for each row. A weight of zero or less drops the row.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, observer: Observer | None = None) -> Self:
        draft = self._blank()
        rows, tasks = draft._check(X, y, sample_weight)
        problems = draft._formulate(tasks)
        if self.warm_start and (guess := self._guess(draft, tasks, problems)) is not None:
            problems = restart(problems, guess)

        with draft._engine(rows, tasks, observer) as engine:
            solution = engine.solve(problems, reported=True)
            draft._adopt(rows, tasks, solution, engine)
            if draft._predicts_in_float32(engine, solution):
                draft._form["dtype"] = "float32"
            further = draft._after_solving(engine, tasks, solution)
            for warning in complaints(solution, engine.settings) + further:
                warnings.warn(warning, stacklevel=3)
            del engine  # Its memory must be free when the device is released.
        self.__dict__ = draft.__dict__
        return self

    def _blank(self) -> Self:
        """An unfitted twin, which shares this estimator's parameters."""
        twin = object.__new__(type(self))
        twin.__dict__ = {
            name: value for name, value in vars(self).items() if not is_fitted_attribute(name)
        }
        return twin

    def _twin(self, **changes: Any) -> Self:
        """A shallow copy, with some attributes changed."""
        twin = copy(self)
        twin.__dict__.update(changes)
        return twin

    def _check(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Tasks]:
        """Validate parameters and input. Return the rows to train on, and the tasks."""
        validate_parameter_constraints(self._parameter_constraints, vars(self), type(self).__name__)
        if not DEVICE_PATTERN.fullmatch(self.device):
            raise ValueError(
                f"The 'device' parameter of {type(self).__name__} must be 'auto', 'cpu', 'cuda' "
                f"or 'cuda:N'. Got {self.device!r} instead."
            )
        if y is None and self.__sklearn_tags__().target_tags.required:
            raise ValueError(
                f"This {type(self).__name__} estimator requires y to be passed, "
                "but the target y is None."
            )
        if self.kernel == "precomputed" and is_sparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        X = view_buffer(X)
        rows = X if callable(self.kernel) else as_floats(check_rows(X, self, reset=True))
        count = count_rows(rows)
        if count == 0:
            raise ValueError("Found array with 0 sample(s) while a minimum of 1 is required.")
        if self.kernel == "precomputed" and rows.shape != (count, count):
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {count}x{rows.shape[1]} matrix."
            )
        self.shape_fit_ = tuple(map(int, getattr(rows, "shape", (count,))))
        return rows, self._tasks(to_host(y), check_weights(sample_weight, count))

    @contextmanager
    def _engine(
        self, rows: Any, tasks: Tasks, observer: Observer | None = None
    ) -> Iterator[Engine]:
        """An engine over the rows, on the chosen device, for the length of a `with` block."""
        longest, tol = int(np.diff(tasks.offsets).max()), self._tolerance(tasks)
        width = rows.size / rows.shape[0] + 12 if self._has_formula else 0
        backend = choose_backend(self.device, rows, len(tasks.rows) * longest * width)
        self.device_ = backend.name
        with ExitStack() as stack:
            stack.enter_context(backend.active(release=True))
            stack.enter_context(np.errstate(over="ignore", invalid="ignore"))
            if self.verbose and observer is None:
                observer = stack.enter_context(progress_bar(type(self).__name__, tol))
            settings = Settings(
                tol, int(self.max_iter), self.solver, self.precision, self.shrinking, observer
            )
            yield Engine(self._training_set(backend, rows), settings)

    def _training_set(self, backend: Backend, rows: Any) -> TrainingSet:
        self.gamma_ = 0.0
        if callable(self.kernel):

            def piece(left: np.ndarray | None, right: np.ndarray | None) -> Any:
                return call_kernel(
                    self.kernel, take_items(rows, left), take_items(rows, right), backend
                )

            return from_function(backend, piece, count_rows(rows), self.cache_size)
        if self.kernel == "precomputed":
            return PrecomputedSet(backend, reachable(backend, rows), self.cache_size)
        matrix = to_device(backend, reachable(backend, rows))
        self.gamma_ = resolve_gamma(self.gamma, backend.xp, matrix, backend.tuning.tile_bytes)
        kernel = Kernel(self.kernel, self.gamma_, int(self.degree), float(self.coef0))
        return FeatureSet(backend, kernel, matrix, self.cache_size)

    def _guess(self, draft: Self, tasks: Tasks, problems: Problems) -> np.ndarray | None:
        """This model's coefficient at each position of new tasks, if it is of their kind."""
        lines, height = tasks.layout()
        if not self.__sklearn_is_fitted__() or self.dual_coef_.shape[0] != height:
            return None
        column = np.full(max(self.shape_fit_[0], draft.shape_fit_[0]), -1)
        column[self.support_] = np.arange(len(self.support_))
        padded = np.column_stack([as_csr(self.dual_coef_).toarray(), np.zeros(height)])
        return np.asarray(padded[lines, column[tasks.rows]])

    def _adopt(self, rows: Any, tasks: Tasks, solution: Solution, engine: Engine) -> None:
        """Set the fitted attributes from a solution."""
        scale = solution.scale
        with np.errstate(divide="ignore"):
            net, self.intercept_ = solution.net / tasks.spread(scale), solution.intercept / scale
        if not (np.isfinite(net).all() and np.isfinite(self.intercept_).all()):
            raise ValueError(OVERFLOW)

        groups, (lines, height) = tasks.labels, tasks.layout()
        used, is_support = np.flatnonzero(net != 0), np.zeros(len(groups), bool)
        is_support[tasks.rows[used]] = True
        support = np.flatnonzero(is_support)[np.argsort(groups[is_support], kind="stable")]
        column = np.empty(len(groups), np.int64)
        column[support] = np.arange(len(support))
        dual_coef = np.zeros((height, len(support)))
        dual_coef[lines[used], column[tasks.rows[used]]] = net[used]

        self.support_ = support.astype(np.int32)
        self.n_support_ = np.bincount(groups[support], minlength=groups.max() + 1).astype(np.int32)
        self.dual_coef_ = as_csr(dual_coef) if is_sparse(rows) and self._has_formula else dual_coef
        self._keep_support_vectors(rows, support)
        self.n_iter_: Any = solution.steps if len(tasks) > 1 else int(solution.steps[0])
        self.objective_, self.dual_gap_ = solution.objective, solution.dual_gap
        self.kkt_violation_ = violation(solution, engine.settings.tol)
        self.fit_status_ = int(shortfall(solution, engine.settings) is not None)
        self._form = {
            "kernel": "callable" if callable(self.kernel) else self.kernel,
            "degree": int(self.degree),
            "coef0": float(self.coef0),
            "dtype": "float64",
            "pairs": tasks.are_pairs,
        }

    def _predicts_in_float32(self, engine: Engine, solution: Solution) -> bool:
        """Whether this model, evaluated in float32, is within tol / 2 of what the audit found."""
        # Only the RBF kernel keeps its float32 error bounded on rows unlike the training rows.
        bounded = self.kernel == "rbf" or self.precision == "float32"
        if not bounded or not solution.rounded.any() or solution.sample is None:
            return False
        backend, p, (positions, scores) = engine.backend, solution.problems, solution.sample
        predictor = self._predictor(backend, engine.data.gram(backend.xp.float32))
        rows, column = np.unique(p.rows[positions], return_inverse=True)
        (found,) = backend.download(predictor.decisions(backend.asarray(rows)))
        owners, scale = p.owners(positions), solution.scale
        errors = np.abs(found[owners, column] - self.intercept_[owners] - scores / scale[owners])
        worst = largest_error(errors, owners, solution.length / np.abs(scale)).max()
        return bool(worst <= engine.settings.tol / 2)

    def _keep_support_vectors(self, rows: Any, support: np.ndarray) -> None:
        self.support_vectors_ = np.empty((0, 0))
        if callable(self.kernel):
            self._training_items = rows
        elif self.kernel != "precomputed":
            vectors = to_host(take_items(rows, support))
            self.support_vectors_ = (
                as_csr(vectors) if is_sparse(rows) else np.asarray(vectors, float, order="C")
            )
