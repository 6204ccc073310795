"""Folds: reading them from `cv` within the limits, and holding them compactly."""

from collections.abc import Iterable, Mapping, Sized
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from sklearn.model_selection import check_cv

from .._containers import Data, Input
from .._estimators.input import limits


class Fold(NamedTuple):
    """One split of the rows."""

    number: int
    uses: np.ndarray  # how often each row is a training row: mostly a byte, where an index is 8
    test: np.ndarray
    shuffled: np.ndarray | None = None  # the training rows, if the splitter's order is not theirs
    permutation: np.ndarray | None = None  # for each row, the row whose label it takes

    @classmethod
    def of(cls, number: int, train: Data, test: Data, everyone: np.ndarray) -> Self:
        """The fold of a splitter's indices or masks into `everyone`, the numbers of all rows."""
        train = everyone[train]
        uses = np.bincount(train, minlength=len(everyone))
        uses = uses.astype(np.min_scalar_type(uses.max()))
        in_order = (train[:-1] <= train[1:]).all()
        shuffled = None if in_order else train.astype(np.min_scalar_type(len(everyone)))
        return cls(number, uses, everyone[test], shuffled)

    @property
    def train(self) -> np.ndarray:
        """The training rows, as the splitter gave them."""
        if self.shuffled is not None:
            return self.shuffled.astype(np.int64)
        return np.repeat(np.arange(len(self.uses)), self.uses)

    @property
    def nbytes(self) -> int:
        arrays = self.uses, self.test, self.shuffled
        return sum(array.nbytes for array in arrays if array is not None)

    def labels(self, y: Data, rows: np.ndarray | slice = slice(None)) -> Data:
        """Some rows' labels or targets in this fold. A one-class model may have no y."""
        if y is None:
            return None
        return y[rows if self.permutation is None else self.permutation[rows]]


def _splits(
    cv: Data, X: Data, y: Data, params: Mapping[str, Data], classifier: bool
) -> tuple[Iterable, int]:
    """The splits, none of them made yet, and how many are promised: zero if `cv` does not say."""
    if isinstance(cv, Iterable) and not hasattr(cv, "split"):  # `check_cv` would list them all.
        return cv, len(cv) if isinstance(cv, Sized) else 0
    splitter, promised = check_cv(cv, y, classifier=classifier), 0
    with suppress(NotImplementedError, TypeError):
        promised = splitter.get_n_splits(X, y, **params) or 0
    return splitter.split(X, y, **params), promised


def read_folds(
    cv: Data, X: Data, y: Data, params: Mapping[str, Data], *, classifier: bool, candidates: int = 1
) -> list[Fold]:
    """All folds, unless there are too many for so many candidates. `params` are the splitter's."""
    splits, promised = _splits(cv, X, y, params, classifier)
    limits.check_folds(promised, candidates)
    count, folds = Input.of(X).count, []
    everyone = np.arange(count)
    for number, (train, test) in enumerate(splits):
        limits.check_folds(number + 1, candidates)
        folds.append(fold := Fold.of(number, train, test, everyone))
        if number.bit_count() <= 1:  # Whenever they have doubled, there must be room for as many.
            coming = promised - number if promised > number else number
            limits.check_memory(coming * fold.nbytes, f"{coming:,} more folds of {count:,} rows")
    if not folds:
        raise ValueError("cv gave no splits.")
    return folds
