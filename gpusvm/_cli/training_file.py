"""A training file and its flags, read as `svm-train` reads them."""

import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.input.limits import MOST_FOLDS
from .._estimators.model import FittedModel, HostMatrix, as_csr
from .._io.columns import narrow, pick, shift, used_columns, widen
from .._io.estimators import ESTIMATORS, constant, imported
from .._io.files import writing_text
from .._io.libsvm import ModelFile, check_labels
from .._io.native import Archive
from .._io.output import PathLike
from .._io.rows import read_data
from .._io.scaling import Scaling
from .._io.table import Table, as_number, delimiter_of
from .._kernels.formulas import KERNELS, Kernel, Precomputed
from . import tables
from .reporting import about
from .spread import standardisation, unequal_columns


def _read_table(
    table: Table, options: Namespace
) -> tuple[sparse.csr_matrix, np.ndarray, list[str], str]:
    """The rows, their targets, and the names of both."""
    if options.kernel == Precomputed.name:
        raise ValueError(f"{table.path} is a table, but -t 4 takes LIBSVM data")
    if options.model_file and delimiter_of(options.model_file):
        raise ValueError(f"the model would be written to {options.model_file}, a table's name")
    label, names = tables.split_names(table, options.label)
    remedy = "If this is the label, name it with --label." if options.label is None else ""
    X = tables.features(table, names, remedy)
    if options.type == 2:
        if options.label is None:
            message = f"the column {label!r} is left out as the label. --label '' keeps it."
            warnings.warn(message, stacklevel=1)
        return X, np.ones(X.shape[0]), names, label
    if not label:
        raise ValueError("only -s 2 can train without a label")
    y = table.classes(label) if options.type < 2 else table.numbers([label])[:, 0]
    return X, y, names, label


def _integers(labels: np.ndarray) -> np.ndarray:
    try:
        return check_labels(labels)
    except ValueError as error:
        raise ValueError(f"{error} For regression, use -s 3.") from error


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
    """Rows and their targets. Classes are numbered by their places in `labels`."""

    options: Namespace
    X: HostMatrix
    y: np.ndarray
    labels: np.ndarray
    columns: np.ndarray  # the file's index of each column of X
    names: list[str] | None = None  # a table's, of indices 1, 2, 3 and so on
    label: str | None = None
    scaling: Scaling | None = None  # which X has been through
    unscaled: sparse.csr_matrix | None = None  # X before that

    @classmethod
    def read(cls, options: Namespace) -> Self:
        """Read the file that the options name."""
        path, names, label = options.training_file, None, None
        if table := tables.open_table(path, options.label):
            X, y, names, label = _read_table(table, options)
        else:
            X, y = read_data(path)
        with about(path):
            if options.kernel == Precomputed.name:
                columns = X[:, :1].toarray().ravel().astype(np.int64)
                if columns.min() < 1 or columns.max() >= X.shape[1]:
                    raise ValueError("each row must start with 0:n, where n is a kernel column")
                X = pick(X, columns).toarray()
            else:
                X = narrow(X, columns := np.arange(X.shape[1]) if table else used_columns(X))
            data = cls(options, X, y, np.empty(0, np.int64), columns, names, label or None)
            data = data._numbered() if options.type < 2 else data
            data._warn_if_regression()
            if options.scale:
                return replace(data, unscaled=X).scaled_by(slice(None))
        if data.kernel.translation_invariant:
            data._warn_if_unequal()
        return data

    @property
    def kernel(self) -> type[Kernel]:
        """The kernel that -t names."""
        return KERNELS[self.options.kernel]

    @property
    def suits_libsvm(self) -> bool:
        """Whether LIBSVM's model file can hold all that `predict` will need."""
        return bool(self.kernel.libsvm_name) and not self.options.scale and self.names is None

    def _numbered(self) -> Self:
        """LIBSVM puts labels in order of first appearance, but +1 before -1. We sort them."""
        labels, first, y = np.unique(self.y, return_index=True, return_inverse=True)
        data = replace(self, y=y, labels=labels if self.names else _integers(labels))
        if not self.suits_libsvm:
            return data
        return data.with_classes([1, -1] if labels.tolist() == [-1, 1] else labels[first.argsort()])

    def with_classes(self, labels: Sequence[object] | np.ndarray) -> Self:
        """The same rows, with their classes numbered in this order."""
        number_of = {label: number for number, label in enumerate(self.labels.tolist())}
        order = np.array([number_of[label] for label in labels])
        return replace(self, y=np.argsort(order)[self.y], labels=self.labels[order])

    def scaled_by(self, rows: np.ndarray | slice) -> Self:
        """Under --scale, all rows standardised by the figures of these alone."""
        if self.unscaled is None:
            return self
        if self.kernel is Precomputed:
            raise ValueError("--scale needs features, but -t 4 takes kernel values")
        one_class = self.options.type == 2
        scaling = standardisation(self.unscaled[rows], self.columns, self.kernel, one_class)
        return replace(self, X=scaling.apply(self.unscaled), scaling=scaling)

    def _warn_if_regression(self) -> None:
        """Measurements such as prices repeat too, but unlike classes many of them are rare."""
        if len(self.labels) <= 20 or self.labels.dtype == object:
            return
        if np.quantile(np.bincount(self.y), 0.25) < 4:
            warnings.warn(
                f"{self.options.training_file} has {len(self.labels)} classes in {len(self.y)} "
                "rows. If its labels are measurements, use -s 3 for regression.",
                stacklevel=1,
            )

    def _warn_if_unequal(self) -> None:
        if found := unequal_columns(self.X):
            wide, drowned = (
                f"column {self.names[index - 1]!r}" if self.names else f"feature {index}"
                for index in self.columns[list(found[:2])]
            )
            warnings.warn(
                f"{wide} spans {found[2]:.0f} times the range of {drowned}, which the "
                f"{self.kernel.name} kernel will hardly see. Add --scale, unless that is intended.",
                stacklevel=1,
            )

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
            named = self.labels == (label if self.labels.dtype == object else as_number(label))
            if not named.any():
                warnings.warn(f"class label {label} of a -w flag is not in the data", stacklevel=1)
            weights[named] *= weight
        return dict(enumerate(weights))

    def estimator(self) -> BaseSVM:
        """The unfitted estimator that the flags describe."""
        return self.configure(list(ESTIMATORS.values())[self.options.type]())

    def take(self, rows: np.ndarray, fitted_on: np.ndarray) -> HostMatrix:
        """Some rows of X, for a model that is fitted on others."""
        return self.X[np.ix_(rows, fitted_on)] if self.kernel is Precomputed else self.X[rows]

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

    def splits(self, folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Shuffled folds, stratified where the classes are large enough. Each is made when due."""
        if (folds := min(folds, len(self.y))) < 2:
            raise ValueError("cross-validation needs at least 2 folds and 2 rows")
        if folds > MOST_FOLDS:
            raise ValueError(f"-v asks for {folds:,} folds, but the limit is {MOST_FOLDS:,}")
        stratify = len(self.labels) and np.bincount(self.y).max() >= folds
        splitter = (StratifiedKFold if stratify else KFold)(folds, shuffle=True, random_state=0)
        fold_of = np.empty(len(self.y), np.intp)
        with warnings.catch_warnings(action="ignore"):  # A class may have fewer rows than folds.
            for fold, (_, held_out) in enumerate(splitter.split(self.y, self.y)):
                fold_of[held_out] = fold
        for fold in range(folds):
            yield np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)

    def write(self, estimator: BaseSVM, path: PathLike) -> None:
        """Write a model that was fitted on these rows, in the file's own numbering."""
        model = model_of(estimator)
        if self.kernel is Precomputed:
            model = replace(model, support=self.columns[model.support] - 1)
        else:
            vectors = widen(as_csr(model.support_vectors), self.columns)
            model = replace(model, support_vectors=vectors)
        labels = self.labels if model.classes is None else self.labels[model.classes]
        if self.suits_libsvm:
            ModelFile(with_model(estimator, model), labels, first_index=0).write(path)
            return
        # The packers cannot seek, as an archive's writer does.
        self._archive(estimator, model, labels).write(contents := BytesIO())
        with writing_text(path) as file:
            file.write(contents.getbuffer())

    def _archive(self, estimator: BaseSVM, model: FittedModel, labels: np.ndarray) -> Archive:
        """The model as Python would have fitted it: on labels, with feature 1 as column 0."""
        centred = self.scaling is not None and self.scaling.mean[0] != 0
        first = 0 if centred or as_csr(self.X[:, :1]).nnz or len(self.columns) == 1 else 1
        vectors = shift(model.support_vectors, -first)
        model = replace(
            model,
            support_vectors=vectors,
            n_features_in=vectors.shape[1],
            shape_fit=(model.shape_fit[0], vectors.shape[1]),
            feature_names_in=np.array(self.names, object) if self.names else None,
            classes=labels if len(labels) else None,
        )
        estimator = with_model(estimator, model)
        if weights := getattr(estimator, "class_weight", None):
            estimator.class_weight = {self.labels[at]: weights[at] for at in weights}
        archive = Archive(estimator, label=self.label, first_index=first)
        if not self.scaling:
            return archive
        columns, mean, scale = (part[first:] for part in self.scaling)
        return archive._replace(steps=(Scaling(columns - first, mean, scale),))
