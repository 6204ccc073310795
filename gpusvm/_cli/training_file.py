"""A training file and its flags, read as `svm-train` reads them."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MultiLabelBinarizer

from .._estimators.base import BaseSVM
from .._estimators.model import HostMatrix
from .._io.columns import narrow, pick, used_columns
from .._io.estimators import ESTIMATORS
from .._io.libsvm import check_labels
from .._io.rows import has_label_lists, parse_data, parse_label_lists
from .._io.tables.cells import number
from .._io.tables.files import has_table_name
from .._io.tables.labels import FEW_CLASSES
from .._io.tables.table import Table, clean
from .._kernels.formulas import KERNELS, Kernel, Precomputed
from .reporting import about
from .scaled_target import STANDARDISED
from .spread import Standardiser
from .tables import TrainingTable, open_data

NONE = np.empty(0, np.int64)


def _integers(labels: np.ndarray) -> np.ndarray:
    try:
        return check_labels(labels)
    except ValueError as error:
        raise ValueError(f"{error} For regression, use -s 3.") from error


@dataclass(frozen=True)
class TrainingFile:
    """Rows and their targets. Classes are numbered by their places in `labels`.

    If a row may have several labels, y has a column for each.
    """

    options: Namespace
    X: HostMatrix | pd.DataFrame  # before the `preprocessor`
    y: np.ndarray
    labels: np.ndarray
    columns: np.ndarray  # of LIBSVM data: the file's index of each column of X
    table: TrainingTable | None = None

    @classmethod
    def read(cls, options: Namespace) -> Self:
        """Read the file that the options name."""
        if options.scale and options.kernel == Precomputed.name:
            raise ValueError("--scale needs features, but -t 4 takes kernel values")
        found = open_data(options.training_file, options)
        if isinstance(found, Table):
            data = cls._of_table(found, options)
        else:
            data = cls._of_text(found, options)
        if options.type < 2 and not data.is_multilabel:
            with about(options.training_file):
                data = data._numbered()
            data._warn_if_regression()
        return data

    @classmethod
    def _of_table(cls, table: Table, options: Namespace) -> Self:
        if options.kernel == Precomputed.name:
            raise ValueError(f"{table.source} is a table, but -t 4 takes LIBSVM data")
        if options.model_file and has_table_name(options.model_file):
            raise ValueError(f"the model would be written to {options.model_file}, a table's name")
        chosen = TrainingTable.of(table, options)
        return cls(options, chosen.features.frame(), chosen.y, NONE, NONE, chosen)

    @classmethod
    def _of_text(cls, text: str, options: Namespace) -> Self:
        path, labels = options.training_file, NONE
        if options.type < 2 and has_label_lists(text):
            X, lists = parse_label_lists(text, path)
            y = (binarizer := MultiLabelBinarizer()).fit_transform(lists)
            with about(path):
                labels = _integers(binarizer.classes_.astype(float))
            if options.weights:
                raise ValueError(f"-w weighs classes, but rows of {path} have several labels")
        else:
            X, y = parse_data(text, path)
        if options.kernel != Precomputed.name:
            return cls(options, narrow(X, columns := used_columns(X)), y, labels, columns)
        columns = X[:, :1].toarray().ravel().astype(np.int64)
        if columns.min() < 1 or columns.max() >= X.shape[1]:
            raise ValueError(f"{path}: each row must start with 0:n, where n is a kernel column")
        return cls(options, pick(X, columns).toarray(), y, labels, columns)

    @property
    def kernel(self) -> type[Kernel]:
        """The kernel that -t names."""
        return KERNELS[self.options.kernel]

    @property
    def is_multilabel(self) -> bool:
        """Whether a row may have several labels."""
        return self.y.ndim == 2

    @property
    def suits_libsvm(self) -> bool:
        """Whether LIBSVM's model file can hold all that `predict` will need."""
        lacks = self.options.scale or self.table or self.is_multilabel
        return bool(self.kernel.libsvm_name) and not lacks

    def _numbered(self) -> Self:
        """LIBSVM puts labels in order of first appearance, but +1 before -1. We sort them."""
        labels, first, y = np.unique(self.y, return_index=True, return_inverse=True)
        data = replace(self, y=y, labels=labels if self.table else _integers(labels))
        if not self.suits_libsvm:
            return data
        return data.with_classes([1, -1] if labels.tolist() == [-1, 1] else labels[first.argsort()])

    def with_classes(self, labels: Sequence[object] | np.ndarray) -> Self:
        """The same rows, with their classes numbered in this order."""
        number_of = {label: at for at, label in enumerate(self.labels.tolist())}
        order = np.array([number_of[label] for label in labels])
        return replace(self, y=np.argsort(order)[self.y], labels=self.labels[order])

    def _warn_if_regression(self) -> None:
        """Measurements such as prices repeat too, but unlike classes many of them are rare."""
        if len(self.labels) <= FEW_CLASSES or self.labels.dtype == object:
            return
        if np.quantile(np.bincount(self.y), 0.25) < 4:
            warnings.warn(
                f"{self.options.training_file} has {len(self.labels)} classes in {len(self.y)} "
                "rows. If its labels are measurements, use -s 3 for regression.",
                stacklevel=1,
            )

    def preprocessor(self) -> Pipeline | None:
        """The unfitted steps that make the model's columns of X, if it needs any."""
        steps = [("encoder", clone(self.table.encoder))] if self.table else []
        measured = self.table.measured if self.table else len(self.columns)
        if self.options.scale and measured:
            steps.append(("scaler", Standardiser(self.kernel, self.options.type == 2, measured)))
        return Pipeline(steps) if steps else None

    def configure(self, estimator: BaseEstimator) -> BaseEstimator:
        """Give an estimator those flags that it takes."""
        # A column of text adds about as much to a distance as one standardised number does.
        features = self.X.shape[1] if self.table else max(int(self.columns.max()), 1)
        given = vars(self.options) | {
            "gamma": getattr(self.options, "gamma", 0) or 1 / features,
            "shrinking": bool(self.options.shrinking),
            "probability": bool(self.options.probability),
            "epsilons": [self.options.epsilon],
            "class_weight": self._class_weight(),
            "multi_class": "ovr" if self.is_multilabel else None,
        }
        unused = {"degree", "gamma", "coef0"} - set(self.kernel.parameters)
        taken = estimator.get_params().keys() - unused
        return estimator.set_params(**{k: given[k] for k in taken if given.get(k) is not None})

    def _class_weight(self) -> dict[int, float] | None:
        if self.options.type != 0 or self.is_multilabel:
            return None
        weights = np.ones(len(self.labels))
        for label, weight in self.options.weights or ():
            named = self.labels == (clean(label) if self.labels.dtype == object else number(label))
            if not named.any():
                warnings.warn(f"class label {label} of a -w flag is not in the data", stacklevel=1)
            weights[named] *= weight
        return dict(enumerate(weights))

    def kind(self, plain: type[BaseEstimator]) -> type[BaseEstimator]:
        """A class or, under --scale, its like that standardises a regression's target."""
        return STANDARDISED.get(plain, plain) if self.options.scale else plain

    def estimator(self) -> BaseSVM:
        """The unfitted estimator that the flags describe."""
        return self.configure(self.kind(list(ESTIMATORS.values())[self.options.type])())
