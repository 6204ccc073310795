"""A search's folds: reading them from `cv` within the limits, and holding them compactly."""

from collections.abc import Iterable, Sized
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch

from .._containers import Data
from .._estimators.input import limits
from .._estimators.input.dataset import Dataset


class Fold(NamedTuple):
    """One split, and the keyword arguments with which its test rows are scored."""

    number: int
    uses: np.ndarray  # how often each row is a training row: mostly a byte, where an index is 8
    test: np.ndarray
    score_arguments: dict[str, object]

    @property
    def train(self) -> np.ndarray:
        """The training rows, in order."""
        return np.repeat(np.arange(len(self.uses)), self.uses)


def _splits(cv: Data, data: Dataset, classifier: bool, params: Bunch) -> tuple[Iterable, int]:
    """The splits, none of them made yet, and how many are promised: zero if `cv` does not say."""
    if isinstance(cv, Iterable) and not hasattr(cv, "split"):  # `check_cv` would list them all.
        return cv, len(cv) if isinstance(cv, Sized) else 0
    splitter, promised = check_cv(cv, data.y, classifier=classifier), 0
    with suppress(NotImplementedError, TypeError):
        promised = splitter.get_n_splits(data.rows.data, data.y, **params) or 0
    return splitter.split(data.rows.data, data.y, **params), promised


def read_folds(
    cv: Data, data: Dataset, routed: Bunch, *, classifier: bool, candidates: int
) -> list[Fold]:
    """All folds, unless there are too many for so many candidates."""
    splits, promised = _splits(cv, data, classifier, routed.split)
    limits.check_folds(promised, candidates)
    everyone, folds = np.arange(count := data.rows.count), []
    per_row = {
        name: np.asarray(values)
        for name, values in routed.score.items()
        if np.shape(values)[:1] == (count,)
    }
    for number, (train, test) in enumerate(splits):
        limits.check_folds(number + 1, candidates)
        uses, test = np.bincount(everyone[train], minlength=count), everyone[test]
        uses = uses.astype(np.min_scalar_type(uses.max()))
        own = {name: values[test] for name, values in per_row.items()}
        if number.bit_count() <= 1:  # Whenever they have doubled, there must be room for as many.
            each = sum(array.nbytes for array in (uses, test, *own.values()))
            coming = promised - number if promised > number else number
            limits.check_memory(coming * each, f"{coming:,} more folds of {count:,} rows")
        folds.append(Fold(number, uses, test, routed.score | own))
    if not folds:
        raise ValueError("cv gave no splits.")
    return folds
