"""What SVC and NuSVC share: labels, multiclass layout, voting and probabilities."""

from typing import ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Hidden, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.extmath import row_norms
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import assert_all_finite

from .._backends.types import Array
from .._containers import Data, to_host
from .._kernels.formulas import Linear
from .._kernels.jobs import distinct
from .._solvers.engine import Engine
from .._solvers.problem.solution import Solution
from .._solvers.problem.tasks import one_vs_one, one_vs_rest
from .base import BaseSVM, Constraints
from .fitting.fit import Result, Targets
from .input import limits
from .input.dataset import read_predictions
from .input.labels import check_labels, doubt_classes, is_plainly_labels
from .input.multilabel import indicators, is_multilabel, label_factors, label_targets
from .model import FittedModel
from .parameters import ClassifierParameters
from .prediction.predictor import Predictor
from .probabilities import coupling
from .probabilities.calibration import calibrate

NEVER = -1e30
"""The one-vs-rest discriminant of a class that has no weight."""


class BaseSVC(ClassifierMixin, BaseSVM, ClassifierParameters):
    """A support vector classifier."""

    _parameter_constraints: ClassVar[Constraints] = {
        **BaseSVM._parameter_constraints,
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
        "multi_class": [StrOptions({"ovo", "ovr"})],
    }

    _sharpens: ClassVar[bool] = True  # the probabilities of several classes, as LIBSVM does not

    classes_: np.ndarray
    probA_: np.ndarray
    probB_: np.ndarray

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multi_class == "ovr"
        return tags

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

    def _targets(self, y: Data, weights: np.ndarray) -> Targets:
        if self.multi_class == "ovr":
            self._refuse_pair_output()
        if is_plainly_labels(y, len(weights)):
            names = distinct(y)
        elif (on := indicators(y, self.multi_class)) is not None:
            return label_targets(on, weights, label_factors(self.class_weight, on))
        else:
            y, names = check_labels(y, weights)
        limits.check_classes(len(names))
        labels = names.searchsorted(np.asarray(y))  # `return_inverse` is slow on so many ties.
        if (classes := len(names)) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class")

        factors = np.ones(classes)
        if self.class_weight is not None:
            factors = compute_class_weight(self.class_weight, classes=names, y=y)
            assert_all_finite(factors, input_name="class_weight")
        weights = weights * np.maximum(factors, 0)[labels]
        if np.count_nonzero(np.bincount(labels, weights)) < 2:
            self._refuse_lone_class()
        if self.multi_class == "ovr" and classes > 2:
            limits.check_columns(classes, len(labels), "classes")
            return Targets(one_vs_rest(labels, classes, weights), names, factors)
        limits.check_pairs(classes, int(np.count_nonzero(weights)))
        return Targets(one_vs_one(labels, classes, weights), names, factors)

    def _doubt(self, targets: Targets) -> None:
        if not is_multilabel(targets):
            doubt_classes(np.size(np.asarray(targets.classes)), len(targets.tasks.labels))

    def _complete(
        self, model: FittedModel, targets: Targets, engine: Engine, solution: Solution
    ) -> Result:
        tasks, intercept, lines = targets.tasks, model.intercept, np.empty((2, 0))
        said: list[Warning] = []
        squared_norm = np.maximum(solution.squared_norm, 0) / solution.point.scale**2
        if isinstance(model.kernel, Linear) and not model.pairs:  # bᵀKb loses a w of nearly zero.
            squared_norm = row_norms(model.linear_weights(), squared=True)
        with np.errstate(divide="ignore"):
            margin = 1 / np.sqrt(squared_norm)
        if is_multilabel(targets):
            on, off = (tasks.total(tasks.weights * (tasks.targets == r)) > 0 for r in (1, -1))
            intercept = np.where(on & off, intercept, np.where(on, 1.0, -1.0))
            model = model.amended(multilabel=True)
        elif len(tasks) > 1 and not model.pairs:
            intercept = np.where(tasks.total(tasks.weights * (tasks.targets > 0)), intercept, NEVER)
        if self._wants_probability:
            random = check_random_state(0 if self.random_state is None else self.random_state)
            lines, said = calibrate(
                self._formulate, model, targets, engine, solution, random, self._sharpens
            )
        added = {"probA": lines[0], "probB": lines[1], "margin": margin, "n_iter": solution.steps}
        return Result(model.amended(intercept=intercept, **added), said)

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
        if decisions.shape[0] == 1:
            return (decisions[0, :] >= 0).astype(np.int64)
        if (pairs := predictor.pairs) is not None:
            decisions = pairs.ranking(decisions) if self.break_ties else pairs.votes(decisions > 0)
        return predictor.backend.xp.argmax(decisions, axis=0)

    def _probabilities(self, predictor: Predictor, decisions: Array) -> Array:
        """`predict_proba` of a tile."""
        if not self.probA_.size:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        xp, lone = predictor.backend.xp, decisions.shape[0] == 1
        line = predictor.backend.asarray(np.stack([self.probA_, self.probB_])[..., None])
        exponents = line[0, ...] * (-decisions if lone else decisions) + line[1, ...]
        if not (lone or self._is_multilabel()):
            return coupling.chances(predictor.backend, predictor.pairs, exponents)
        wins = coupling.sigmoid(xp, exponents)
        return xp.concat([wins, 1 - wins]) if lone else wins

    def decision_function(self, X: Data) -> Data:
        """Decision values: (n_samples,) for two classes, else a column per class, pair or label."""
        return self._evaluate(X, self._rank)

    def predict(self, X: Data) -> Data:
        """The class of each row or, after a fit to several labels, a 0 or 1 for each label."""
        if self._is_multilabel():
            return self._evaluate(X, lambda on, d: on.backend.xp.astype(d > 0, on.backend.xp.int64))
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self.classes_.dtype.kind not in "biuf":
            return self.classes_[to_host(self._evaluate(X, self._choose))]

        def label(predictor: Predictor, decisions: Array) -> Array:
            return predictor.backend.asarray(self.classes_)[self._choose(predictor, decisions)]

        return self._evaluate(X, label)

    def _check_probability(self) -> bool:
        if not self._wants_probability:
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    @available_if(_check_probability)
    def predict_proba(self, X: Data) -> Data:
        """(n_samples, n_classes): each class's probability. Needs `probability=True`."""
        return self._evaluate(X, self._probabilities)

    @available_if(_check_probability)
    def predict_log_proba(self, X: Data) -> Data:
        """The logarithm of `predict_proba`."""
        return self._evaluate(X, lambda on, d: on.backend.xp.log(self._probabilities(on, d)))

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The share of rows that `predict` gets wholly right. Arguments may be on any device."""
        predicted, y, sample_weight = read_predictions(self.predict, X, y, sample_weight)
        plain = sample_weight is None and type(y) is np.ndarray and y.shape == predicted.shape
        # Known labels need none of scikit-learn's checks, which would be a tenth of a search.
        if plain and y.ndim == 1 and np.isin(y, self.classes_).all():
            return float(np.mean(y == predicted))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
