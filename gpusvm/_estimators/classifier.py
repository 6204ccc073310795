"""What SVC and NuSVC share: labels, multiclass layout, voting and probabilities."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils._param_validation import Hidden, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.extmath import row_norms
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted

from .._backends.types import Array
from .._kernels.jobs import offsets_of, ranges
from .._solvers.engine import Engine
from .._solvers.feasible import restart
from .._solvers.problem import Problems
from .._solvers.solution import Solution, WarmStart
from .._solvers.tasks import Tasks, class_pairs, one_vs_one, one_vs_rest
from . import platt, probability
from .arrays import home_of, like, to_host
from .base import BaseSVM
from .decisions import Predictor
from .fitted import dense
from .reporting import complaints

NEVER = -1e30
"""The one-vs-rest discriminant of a class that has no weight."""


class BaseSVC(ClassifierMixin, BaseSVM):
    """A support vector classifier."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSVM._parameter_constraints,
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
        "multi_class": [StrOptions({"ovo", "ovr"})],
    }

    probability: bool | str
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    multi_class: str

    @property
    def _wants_probability(self) -> bool:
        return self.probability != "deprecated" and bool(self.probability)

    def _refuse_pair_output(self) -> None:
        if self.decision_function_shape == "ovo":
            raise ValueError(
                "decision_function_shape='ovo' needs class pairs, but multi_class='ovr' trains "
                "none. Set decision_function_shape='ovr' or multi_class='ovo'."
            )

    def _refuse_lone_class(self) -> None:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class."
        )

    def _tasks(self, y: Any, weights: np.ndarray) -> Tasks:
        if self.multi_class == "ovr":
            self._refuse_pair_output()
        if type(y) is not np.ndarray or y.shape != weights.shape or y.dtype.kind not in "biu":
            y = column_or_1d(y, warn=True)
            assert_all_finite(y, input_name="y")
            check_consistent_length(weights, y)
            check_classification_targets(y)
        self.classes_ = np.unique(y)
        labels = np.searchsorted(self.classes_, y)  # `return_inverse` is slow on so many ties.
        if (classes := len(self.classes_)) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class")

        self.class_weight_ = np.ones(classes)
        if self.class_weight is not None:
            self.class_weight_ = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
            assert_all_finite(self.class_weight_, input_name="class_weight")
        weights = weights * np.maximum(self.class_weight_, 0)[labels]
        if np.count_nonzero(np.bincount(labels, weights)) < 2:
            self._refuse_lone_class()
        split = one_vs_rest if self.multi_class == "ovr" and classes > 2 else one_vs_one
        return split(labels, classes, weights)

    def _adopt(self, rows: Any, tasks: Tasks, solution: Solution, engine: Engine) -> None:
        super()._adopt(rows, tasks, solution, engine)
        self.n_iter_ = solution.steps
        squared_norm = np.maximum(solution.squared_norm, 0) / solution.scale**2
        if self.kernel == "linear" and not tasks.are_pairs:
            squared_norm = row_norms(self.coef_, squared=True)  # bᵀKb loses a w of nearly zero.
        with np.errstate(divide="ignore"):
            self.margin_ = 1 / np.sqrt(squared_norm)
        if len(tasks) > 1 and not self._form["pairs"]:
            self.intercept_[tasks.total(tasks.weights * (tasks.targets > 0)) == 0] = NEVER
        self.probA_, self.probB_ = np.empty(0), np.empty(0)

    def _formulate_folds(self, tasks: Tasks) -> Problems:
        return self._formulate(tasks)

    def _after_solving(self, engine: Engine, tasks: Tasks, solution: Solution) -> list[Warning]:
        """Fit the sigmoids, for as many tasks at a time as keep their folds' arrays small."""
        if not self._wants_probability:
            return []
        random = check_random_state(0 if self.random_state is None else self.random_state)
        folds, lines = platt.assign_folds(tasks, random), []
        said: dict[type, Warning] = {}
        class_weights = np.where(self.class_weight_ > 0, self.class_weight_, 1.0)
        for run in platt.runs(tasks, engine.backend.tuning.wave_bytes):
            some = tasks.part(*run)
            decisions, solved = self._cross_validate(engine, some, solution.part(*run), folds)
            weights = some.weights / class_weights[some.labels[some.rows]]
            lines.append(platt.fit_sigmoids(engine.backend, some, decisions, weights))
            said |= {type(warning): warning for warning in complaints(solved, engine.settings)}
        self.probA_, self.probB_ = np.hstack(lines)
        if len(self.classes_) == 2:
            self.probB_ *= -1  # LIBSVM's sigmoid is the first class's, of the negated decision.
        return list(said.values())

    def _cross_validate(
        self, engine: Engine, tasks: Tasks, solution: Solution, folds: np.ndarray
    ) -> tuple[np.ndarray, Solution]:
        """Each position's decision when held out, and the folds' solution.

        The folds are one batch, which starts from the full solution. A held-out row stays in its
        fold's problem at zero weight. Its coefficient is then zero, so its label cannot reach
        that model, and its score is its decision value.
        """
        copies, held_out = tasks.folded(folds, platt.FOLDS)
        known = (solution.net, solution.scores, solution.near_margin())
        net, scores, focus = (tasks.repeat(array, platt.FOLDS) for array in known)
        start = WarmStart(net, scores, float(solution.error.max()), focus)
        solved = engine.solve(restart(self._formulate_folds(copies), net), start)
        order, decisions = np.argsort(held_out), np.empty(len(held_out))
        decisions[order] = engine.decisions(solved, held_out[order])
        return decisions, solved

    def _coefficient_rows(self) -> Any:
        if not self._form["pairs"]:
            return self.dual_coef_
        pairs = class_pairs(len(self.classes_))
        counts = self.n_support_[pairs.ravel()]
        columns = ranges(offsets_of(self.n_support_)[pairs.ravel()], counts)
        values = dense(self.dual_coef_)[
            np.repeat((pairs[:, ::-1] - [1, 0]).ravel(), counts), columns
        ]
        shape = (len(pairs), len(self.support_))
        return sparse.csr_array((values, columns, offsets_of(counts)[::2]), shape)

    def _rank(self, predictor: Predictor, decisions: Array) -> Array:
        """`decision_function` of a tile."""
        if predictor.pairs is not None and self.decision_function_shape == "ovr":
            return predictor.pairs.ranking(decisions)
        if decisions.shape[0] == 1:
            return decisions[0, :]
        if predictor.pairs is None:
            self._refuse_pair_output()
        return decisions

    def _choose(self, predictor: Predictor, decisions: Array) -> Array:
        """The index of each row's class."""
        xp, pairs = predictor.backend.xp, predictor.pairs
        if decisions.shape[0] == 1:
            return xp.astype(decisions[0, :] >= 0, xp.int64)
        if pairs is not None:
            decisions = pairs.ranking(decisions) if self.break_ties else pairs.votes(decisions > 0)
        return xp.argmax(decisions, axis=0)

    def _probabilities(self, predictor: Predictor, decisions: Array) -> Array:
        """`predict_proba` of a tile."""
        xp, lone = predictor.backend.xp, decisions.shape[0] == 1
        line = predictor.backend.asarray(np.stack([self.probA_, self.probB_])[..., None])
        wins = probability.sigmoid(
            xp, line[0, ...] * (-decisions if lone else decisions) + line[1, ...]
        )
        if lone:
            return xp.concat([wins, 1 - wins])
        if predictor.pairs is None:
            return wins / xp.sum(wins, axis=0)
        with predictor.backend.serial_blas(decisions.size * len(self.classes_)):
            return probability.couple(predictor.pairs, wins)

    def decision_function(self, X: Any) -> Any:
        """Decision values: (n_samples,) for two classes, else a column per class or per pair."""
        return like(X, self._evaluate(X, self._rank))

    def predict(self, X: Any) -> Any:
        """The class of each row."""
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self.classes_.dtype.kind not in "biuf":
            return self.classes_[to_host(self._evaluate(X, self._choose))]

        def label(predictor: Predictor, decisions: Array) -> Array:
            classes = predictor.backend.asarray(self.classes_)
            return predictor.backend.xp.take(classes, self._choose(predictor, decisions))

        return like(X, self._evaluate(X, label))

    def _check_probability(self) -> bool:
        if not self._wants_probability:
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    def _predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        if not self.probA_.size:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._evaluate(X, self._probabilities)

    @available_if(_check_probability)
    def predict_proba(self, X: Any) -> Any:
        """(n_samples, n_classes): each class's probability. Needs `probability=True`."""
        return like(X, self._predict_proba(X))

    @available_if(_check_probability)
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        home = home_of(chances := self._predict_proba(X))
        with home.active():
            return like(X, home.xp.log(chances))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`. Each argument may be on any device."""
        y, predicted, sample_weight = map(to_host, (y, self.predict(X), sample_weight))
        plain = sample_weight is None and type(y) is np.ndarray and y.shape == predicted.shape
        # Known labels need none of scikit-learn's checks, which would be a tenth of a search.
        if plain and np.isin(y, self.classes_).all():
            return float(np.mean(y == predicted))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
