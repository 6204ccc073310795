"""A training file and its flags, read as `svm-train` reads them."""

import warnings
from argparse import Namespace
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from .._io.estimators import ESTIMATORS
from .._io.files import read_data
from .._io.libsvm import KERNELS, ModelFile, check_labels


def _number_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels in order of first appearance, but +1 before -1, and each row's place among them."""
    labels, first, numbers = np.unique(y, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(first)
    return check_labels(labels[order]), np.argsort(order)[numbers]


@dataclass(frozen=True)
class TrainingFile:
    """Index i of the file is column i of X. Classes are numbered in LIBSVM's order."""

    options: Namespace
    X: Any
    y: np.ndarray
    labels: np.ndarray
    serials: np.ndarray | None  # of the rows of a precomputed kernel

    @classmethod
    def read(cls, options: Namespace) -> Self:
        """Read the file that the options name."""
        X, y = read_data(path := options.training_file)
        labels, serials = np.empty(0, np.int64), None
        try:
            if options.type < 2:
                labels, y = _number_classes(y)
            if options.kernel == 4:
                serials = X[:, [0]].toarray().ravel().astype(np.int64)
                if serials.min() < 1 or serials.max() >= X.shape[1]:
                    raise ValueError("each row must start with 0:n, where n is a kernel column")
                X = X[:, serials].toarray()
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        return cls(options, X, y, labels, serials)

    def configure(self, estimator: Any) -> Any:
        """Give an estimator those flags that it takes."""
        given = vars(self.options) | {
            "kernel": list(KERNELS)[self.options.kernel],
            "gamma": getattr(self.options, "gamma", 0) or 1 / max(self.X.shape[1] - 1, 1),
            "shrinking": bool(self.options.shrinking),
            "probability": bool(getattr(self.options, "probability", 0)),
            "epsilons": [self.options.epsilon],
            "class_weight": self._class_weight() if self.options.type == 0 else None,
        }
        taken = estimator.get_params().keys()
        return estimator.set_params(**{k: given[k] for k in taken if given.get(k) is not None})

    def _class_weight(self) -> dict[int, float]:
        weights = np.ones(len(self.labels))
        for label, weight in self.options.weights:
            if label not in self.labels:
                warnings.warn(
                    f"class label {label:g} of a -w flag is not in the data", stacklevel=1
                )
            weights[self.labels == label] *= weight
        return dict(enumerate(weights))

    def estimator(self) -> Any:
        """The unfitted estimator that the flags describe."""
        return self.configure(list(ESTIMATORS.values())[self.options.type]())

    def splits(self, folds: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Shuffled folds, stratified where the classes are large enough."""
        if folds < 2:
            raise ValueError("-v needs at least 2 folds")
        folds = min(folds, len(self.y))
        stratify = len(self.labels) and np.bincount(self.y).max() >= folds
        splitter = (StratifiedKFold if stratify else KFold)(folds, shuffle=True, random_state=0)
        return list(splitter.split(self.X, self.y))

    def write(self, model: Any, path: str) -> None:
        """Write a model that was fitted on these rows."""
        if self.serials is not None:
            model = model._twin(support_=self.serials[model.support_] - 1)
        ModelFile(model, self.labels, first_index=0).write(path)
