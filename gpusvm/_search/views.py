"""Which folds may share kernel values, and the rows as the SVM sees them in those folds."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from .._containers import Data, Input, to_host
from .._estimators.base import BaseSVM
from .._estimators.input import limits
from .._estimators.input.dataset import Dataset, read, read_whole
from .._estimators.input.validation import check_column, check_weights
from .._estimators.kernels import resolve_gamma
from .._kernels.formulas import Precomputed, kind_of
from .._kernels.layout import is_sparse, to_device
from .folds import Fold

Transformer: TypeAlias = TransformerMixin | Pipeline


class Case(NamedTuple):
    """A fold, in the numbering of its view's rows."""

    fold: Fold
    uses: np.ndarray
    test: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class View:
    """Rows under one kernel matrix: the caller's, or one split's training and then test rows."""

    data: Dataset
    cases: list[Case]
    params: dict[str, float] = field(default_factory=dict)  # that its training rows decide
    steps: Transformer | None = None  # that its rows have been through

    @classmethod
    def of_given_rows(cls, data: Dataset, folds: list[Fold]) -> Self:
        return cls(data, [Case(fold, fold.uses, fold.test, fold.labels(data.y)) for fold in folds])


class Group(NamedTuple):
    """Folds that may be able to share a view."""

    folds: list[Fold]
    is_own: bool  # whether they are of one split, whose training rows decide something


def unread(X: Data, y: Data, sample_weight: Data) -> Dataset:
    """Input for a preprocessor, which alone knows what X may hold."""
    X, y, sample_weight = read_whole(X, y, sample_weight)
    X = to_host(X)
    rows = Input.of(X.tocsr() if is_sparse(X) else X)
    if y is not None and y.shape[:1] != (rows.count,):
        raise ValueError(f"X has {rows.count} rows, but y has the shape {y.shape}.")
    weights = check_weights(check_column(sample_weight, "sample_weight"), rows.count)
    return Dataset(rows.data, rows, y, weights, None, None)


def gamma_on(rows: Input, gamma: str | float) -> float:
    """The number that `gamma` stands for on these rows."""
    with (home := rows.home).active():
        return resolve_gamma(gamma, home.xp, to_device(home, rows.data), home.tuning.tile_bytes)


def stored_bytes(rows: Input) -> int:
    """About the memory of checked rows."""
    return int(getattr(rows.data, "nbytes", 12 * getattr(rows.data, "size", 0)))


class _Tripwire:
    """Stands in for y, and notes any use of it. No tag says whether a step learns from labels."""

    def __init__(self, uses: list[object]) -> None:
        object.__setattr__(self, "uses", uses)

    def __getattribute__(self, name: object = None) -> None:
        object.__getattribute__(self, "uses").append(name)
        raise TypeError("The labels are withheld.")

    __len__ = __iter__ = __getitem__ = __eq__ = __hash__ = __getattribute__  # type: ignore[assignment]


def _end_to_end(train: Data, test: Data) -> Data:
    train, test = to_host(train), to_host(test)
    if is_sparse(train) or is_sparse(test):
        return sparse.vstack([sparse.csr_matrix(train), sparse.csr_matrix(test)], format="csr")
    return np.concatenate([train, test])


class _Transformed(NamedTuple):
    """A split's training and then test rows, after steps that were fitted on the former."""

    steps: Transformer
    rows: Input
    n_features: int | None
    feature_names: np.ndarray | None


@dataclass(frozen=True)
class Viewer:
    """Makes the views of folds."""

    steps: Transformer | None = None  # to be fitted on each fold's training rows
    last_step: str | None = None  # the SVM's name, if it came in a pipeline with those steps
    drops_classes: bool = False  # whether a fold forgets a class that it lacks, even without steps
    kept: dict[int, _Transformed] | None = None  # by fold, if there will be more calls

    def assembled(self, steps: Transformer | None, svm: BaseSVM) -> BaseEstimator:
        """A fold's fitted parts, in the form in which the caller knows them."""
        if self.last_step is not None:
            return Pipeline([*([] if steps is None else steps.steps), (self.last_step, svm)])
        return svm if steps is None else chained(steps, svm)

    def groups(self, template: BaseSVM, data: Dataset, folds: list[Fold]) -> list[Group]:
        """The folds that take the caller's rows as they are, and those of each other split."""
        all_own = self.steps is not None or _scales(template)
        codes = _class_codes(template, data.y) if all_own or self.drops_classes else None
        groups = defaultdict(list)
        for fold in folds:
            lacking = () if codes is None else _lacking(fold, codes)
            split = fold.uses if fold.shuffled is None else fold.shuffled, fold.test
            key = (lacking, *(part.tobytes() for part in split)) if all_own or lacking else None
            groups[key].append(fold)
        return [Group(group, is_own=key is not None) for key, group in groups.items()]

    def views(
        self, template: BaseSVM, data: Dataset, group: Group
    ) -> Iterator[tuple[list[Fold], Callable[[], View]]]:
        """The folds that share each view, and a function that makes it, or may fail."""
        folds = group.folds
        if not group.is_own:
            yield folds, partial(View.of_given_rows, data, folds)
        elif self.steps is None:
            yield folds, partial(_selected, template, data, folds)
        elif len(folds) > 1 and (blind := self._without_labels(template, data, folds[0])):
            yield folds, partial(_preprocessed, template, data, folds, blind)
        else:
            yield from (([fold], partial(self._alone, template, data, fold)) for fold in folds)

    def _without_labels(self, template: BaseSVM, data: Dataset, fold: Fold) -> _Transformed | None:
        """The transformed rows, if the steps do not so much as look at y."""
        uses: list[object] = []
        with suppress(Exception):  # A true fault comes again, when they are given the labels.
            transformed = self._transform(template, data, fold, _Tripwire(uses))
            return None if uses else transformed
        return None

    def _alone(self, template: BaseSVM, data: Dataset, fold: Fold) -> View:
        kept = {} if self.kept is None else self.kept
        if (transformed := kept.get(fold.number)) is None:
            transformed = self._transform(template, data, fold, fold.labels(data.y, fold.train))
            if (len(kept) + 1) * stored_bytes(transformed.rows) <= limits.SMALL_BYTES:
                kept[fold.number] = transformed
        return _preprocessed(template, data, [fold], transformed)

    def _transform(self, template: BaseSVM, data: Dataset, fold: Fold, y: object) -> _Transformed:
        steps = clone(self.steps)
        train = fitted_transform(steps, data.rows.take(fold.train).data, y)
        both = _end_to_end(train, steps.transform(data.rows.take(fold.test).data))
        if (count := len(fold.train) + len(fold.test)) != Input.of(both).count:
            raise ValueError("The preprocessor must give one row for each row that it is given.")
        with read(template, both, np.zeros(count), {}, whole=True) as checked:
            return _Transformed(steps, checked.rows, checked.n_features, _names(train))


def fitted_transform(steps: Transformer, X: Data, y: object) -> Data:
    """Fit the steps and transform X, as a pipeline would."""
    if hasattr(steps, "fit_transform"):
        return steps.fit_transform(X, y)
    return steps.fit(X, y).transform(X)


def takes_pairs(estimator: object) -> bool:
    """Whether X is a matrix between rows, whose columns must be split too."""
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise


def chained(steps: Transformer, svm: BaseSVM) -> Pipeline:
    """The model that a preprocessor and an SVM make together."""
    return Pipeline([("preprocessor", steps), ("svm", svm)])


def _names(X: Data) -> np.ndarray | None:
    names = list(getattr(X, "columns", ()))
    return np.array(names, object) if names and all(isinstance(n, str) for n in names) else None


def _scales(template: BaseSVM) -> bool:
    """Whether the training rows decide gamma."""
    return template.gamma == "scale" and "gamma" in kind_of(template.kernel).parameters


def _class_codes(template: BaseSVM, y: np.ndarray) -> np.ndarray | None:
    """The number of each row's class, if each has one."""
    if not is_classifier(template) or y.size != len(y):
        return None
    return np.asarray(np.unique(y.ravel(), return_inverse=True)[1])


def _lacking(fold: Fold, codes: np.ndarray) -> tuple[int, ...]:
    """The classes that have no training row."""
    sizes = np.bincount(fold.labels(codes), fold.uses)
    return () if sizes.all() else tuple(np.flatnonzero(sizes == 0).tolist())


def _own(template: BaseSVM, data: Dataset, folds: list[Fold]) -> View:
    """The view of one split. Only the rows of `data` are already the split's."""
    train, test = folds[0].train, folds[0].test
    origin, count = np.concatenate([train, test]), len(train)
    uses, places = (np.arange(len(origin)) < count).astype(np.uint8), count + np.arange(len(test))
    cases = [Case(f, uses, places, f.labels(data.y, origin)) for f in folds]
    if (codes := _class_codes(template, data.y)) is not None and _lacking(folds[0], codes):
        # Test rows weigh nothing, but their labels would still count as classes.
        for case in cases:
            case.y[count:] = case.y[0]
    params = {}
    if _scales(template):
        params["gamma"] = gamma_on(data.rows.take(slice(count)), "scale")
    return View(replace(data, y=cases[0].y, weights=data.weights[origin]), cases, params)


def take_rows(template: BaseSVM, rows: Input, chosen: np.ndarray) -> Input:
    """The X of a fit to some rows. A precomputed matrix loses the others' columns too."""
    rows = rows.take(chosen)
    if kind_of(template.kernel) is Precomputed:
        with rows.at_home():
            return replace(rows, data=rows.data[:, chosen])
    return rows


def _selected(template: BaseSVM, data: Dataset, folds: list[Fold]) -> View:
    origin = np.concatenate([folds[0].train, folds[0].test])
    rows = take_rows(template, data.rows, origin)
    if kind_of(template.kernel) is Precomputed:
        data = replace(data, X=rows.data, rows=rows, n_features=len(origin), feature_names=None)
    else:
        X = rows if data.feature_names is None else Input.of(data.X).take(origin)
        data = replace(data, X=X.data, rows=rows)
    return _own(template, data, folds)


def _preprocessed(
    template: BaseSVM, data: Dataset, folds: list[Fold], transformed: _Transformed
) -> View:
    steps, rows, n_features, names = transformed
    data = replace(data, X=rows.data, rows=rows, n_features=n_features, feature_names=names)
    return replace(_own(template, data, folds), steps=steps)
