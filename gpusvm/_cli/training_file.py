"""A training file and its flags, read as `svm-train` reads them."""

import warnings
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.model import HostMatrix, as_csr
from .._io.estimators import ESTIMATORS, constant, imported
from .._io.files import read_data
from .._io.libsvm import KERNEL_TYPES, ModelFile, check_labels
from .._kernels.formulas import Kernel
from .columns import narrow, used_columns, widen


def _number_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels in order of first appearance, but +1 before -1, and each row's place among them."""
    labels, first, numbers = np.unique(y, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(first)
    return check_labels(labels[order]), np.argsort(order)[numbers]


def _largest_nu(y: np.ndarray) -> float:
    sizes = np.unique(y, return_counts=True)[1]
    return float(2 * sizes.min() / (sizes.min() + sizes.max()))


def lone_class(model: BaseEstimator, y: np.ndarray) -> int | None:
    """The class that a classifier must always predict, if no other has both rows and weight."""
    if not is_classifier(model):
        return None
    present, weights = np.unique(y).tolist(), model.class_weight or {}
    weightless = {number for number in weights if weights[number] <= 0}
    contenders = [number for number in present if number not in weightless] or present[-1:]
    return int(contenders[0]) if len(contenders) == 1 else None


@dataclass(frozen=True)
class TrainingFile:
    """Rows and their targets. Classes are numbered in LIBSVM's order."""

    options: Namespace
    X: HostMatrix
    y: np.ndarray
    labels: np.ndarray
    columns: np.ndarray  # the file's index of each column of X

    @classmethod
    def read(cls, options: Namespace) -> Self:
        """Read the file that the options name."""
        X, y = read_data(path := options.training_file)
        labels = np.empty(0, np.int64)
        try:
            if options.type < 2:
                labels, y = _number_classes(y)
            if options.kernel == 4:
                columns = X[:, :1].toarray().ravel().astype(np.int64)
                if columns.min() < 1 or columns.max() >= X.shape[1]:
                    raise ValueError("each row must start with 0:n, where n is a kernel column")
                X = X[:, : columns.max() + 1][:, columns].toarray()
            else:
                X = narrow(X, columns := used_columns(X))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        return cls(options, X, y, labels, columns)

    @property
    def kernel(self) -> type[Kernel]:
        """The kernel that -t names."""
        return list(KERNEL_TYPES.values())[self.options.kernel]

    def configure(self, estimator: BaseEstimator) -> BaseEstimator:
        """Give an estimator those flags that it takes."""
        given = vars(self.options) | {
            "kernel": self.kernel.name,
            "gamma": getattr(self.options, "gamma", 0) or 1 / max(int(self.columns.max()), 1),
            "shrinking": bool(self.options.shrinking),
            "probability": bool(getattr(self.options, "probability", 0)),
            "epsilons": [self.options.epsilon],
            "class_weight": self._class_weight() if self.options.type == 0 else None,
        }
        unused = {"degree", "gamma", "coef0"} - set(self.kernel.parameters)
        taken = estimator.get_params().keys() - unused
        return estimator.set_params(**{k: given[k] for k in taken if given.get(k) is not None})

    def _class_weight(self) -> dict[int, float]:
        weights = np.ones(len(self.labels))
        for label, weight in self.options.weights or ():
            if label not in self.labels:
                warnings.warn(
                    f"class label {label:g} of a -w flag is not in the data", stacklevel=1
                )
            weights[self.labels == label] *= weight
        return dict(enumerate(weights))

    def estimator(self) -> BaseSVM:
        """The unfitted estimator that the flags describe."""
        return self.configure(list(ESTIMATORS.values())[self.options.type]())

    def take(self, rows: np.ndarray, fitted_on: np.ndarray) -> HostMatrix:
        """Some rows of X, for a model that is fitted on others."""
        return self.X[np.ix_(rows, fitted_on)] if self.options.kernel == 4 else self.X[rows]

    def fit(self, model: BaseSVM, rows: np.ndarray | None = None) -> BaseSVM:
        """A copy of the model, fitted on all rows or some. A lone class is always predicted."""
        X, y = (self.X, self.y) if rows is None else (self.take(rows, rows), self.y[rows])
        model = clone(model)
        if (winner := lone_class(model, y)) is not None:
            model._validate_params()
            kernel = self.kernel(**{name: getattr(model, name) for name in self.kernel.parameters})
            return imported(model, constant(kernel, winner, X.shape[1]))
        if self.options.type == 1 and model.nu <= _largest_nu(self.y):
            model.nu = min(model.nu, _largest_nu(y))  # A fold can be less balanced than the whole.
        return model.fit(X, y)

    def splits(self, folds: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Shuffled folds, stratified where the classes are large enough."""
        if (folds := min(folds, len(self.y))) < 2:
            raise ValueError("cross-validation needs at least 2 folds and 2 rows")
        stratify = len(self.labels) and np.bincount(self.y).max() >= folds
        splitter = (StratifiedKFold if stratify else KFold)(folds, shuffle=True, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # A class may have fewer rows than folds.
            return list(splitter.split(self.X, self.y))

    def write(self, estimator: BaseSVM, path: str) -> None:
        """Write a model that was fitted on these rows, in the file's own numbering."""
        model = model_of(estimator)
        if self.options.kernel == 4:
            model = replace(model, support=self.columns[model.support] - 1)
        else:
            vectors = widen(as_csr(model.support_vectors), self.columns)
            model = replace(model, support_vectors=vectors)
        labels = self.labels if model.classes is None else self.labels[model.classes]
        ModelFile(with_model(estimator, model), labels, first_index=0).write(path)
