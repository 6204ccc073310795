"""Small folds whose kernels differ only by a scaling of the rows, as one batch.

Stratified splits change with each permutation, and so do gamma="scale" and a StandardScaler.
Such folds share no kernel value. But with their scaled rows end to end, they share every call.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array

from .._backends.types import Term
from .._estimators.base import BaseSVM
from .._estimators.input.dataset import Dataset
from .._estimators.kernels import gamma_for
from .._kernels.formulas import Formula, kind_of
from .._kernels.layout import spans
from .folds import Fold
from .views import Transformer

FEWEST_FOLDS, MOST_ROWS = 10, 1000
"""With fewer folds or more rows, the calls that a stack saves are little of the time."""

MOST_FOLDS, STACK_BYTES = 32, 16 << 20
"""The size of one stack. Its audit takes time by the square of its folds."""

LARGEST = 1e100
"""The largest value whose sums of squares are safe."""

CANCELLATION = 1e4
"""The ratio of a squared mean to a variance up to which sums of squares give that variance."""


def _is_standard_scaler(steps: Transformer) -> bool:
    if type(steps) is Pipeline and len(steps) == 1:
        steps = steps[0]
    return type(steps) is StandardScaler and steps.with_mean is True and steps.with_std is True


def _narrowed(rows: np.ndarray) -> np.ndarray:
    """Rows with the same dot products, and no more columns than there are rows."""
    if rows.shape[1] <= len(rows):
        return rows
    factor, pivots, rank, _ = lapack.dpstrf(blas.dsyrk(1.0, rows.T, trans=1), tol=0.0)
    narrow = np.zeros((len(rows), len(rows)))
    narrow[pivots - 1, :rank] = np.triu(factor[:rank]).T
    return narrow


@dataclass(frozen=True)
class Stacker:
    """Makes the rows of stacks. A fold's gamma goes into its rows, so the stack's own is 1."""

    template: BaseSVM
    centre: np.ndarray  # each column's median, so that a column which is nearly constant is zero
    centred: np.ndarray
    standardises: bool

    @classmethod
    def of(cls, template: BaseSVM, steps: Transformer | None, data: Dataset) -> Self | None:
        """None unless the rows are few and dense, and the kernel takes only their dot products."""
        kind = kind_of(template.kernel)
        if not issubclass(kind, Formula) or kind.term is not Term.PRODUCT or kind.needs_origin:
            return None
        if data.rows.count > MOST_ROWS or not (steps is None or _is_standard_scaler(steps)):
            return None
        with suppress(TypeError, ValueError):  # Sparse rows, or a fault that each fold will name
            rows = check_array(data.rows.on_host(), dtype="numeric").astype(float, order="C")
            if np.abs(rows).max() < LARGEST:
                centre = np.median(rows, axis=0)
                return cls(template, centre, rows - centre, steps is not None)
        return None

    def runs(self, folds: list[Fold]) -> Iterator[list[Fold]]:
        """The folds of each stack."""
        count, width = self.centred.shape
        each = 8 * max(count * min(count, width), width, STACK_BYTES // (8 * MOST_FOLDS))
        return (folds[span] for span in spans(len(folds), each, STACK_BYTES))

    @cached_property
    def _squares(self) -> np.ndarray:
        return self.centred**2

    @cached_property
    def _unscaled(self) -> np.ndarray:
        is_movable = kind_of(self.template.kernel).translation_invariant
        return _narrowed(self.centred if is_movable else self.centred + self.centre)

    def _moments(self, folds: list[Fold]) -> tuple[np.ndarray, np.ndarray]:
        """(folds, columns): the means and variances of the centred training rows."""
        shares = np.stack([fold.uses / fold.uses.sum() for fold in folds])
        means = shares @ self.centred
        variances = shares @ self._squares - means**2
        for at in np.flatnonzero((means**2 > CANCELLATION * variances).any(axis=1)):
            variances[at] = self.centred[folds[at].train].var(axis=0)
        return means, variances

    def rows(self, folds: list[Fold]) -> np.ndarray:
        """All rows as each fold sees them, one fold after another."""
        means, variances = self._moments(folds)
        if not self.standardises:
            spreads = variances.mean(axis=1) + (means + self.centre).var(axis=1)
            return np.concatenate([self._unscaled * self._root_of_gamma(s) for s in spreads])
        # As in StandardScaler, a column whose deviation may be mere rounding is left unscaled.
        rounding = np.array([fold.uses.sum() for fold in folds])[:, None] * np.finfo(float).eps
        squared_scales = np.where(variances > (rounding * (means + self.centre)) ** 2, variances, 1)
        spreads = (variances / squared_scales).mean(axis=1)
        parts = []
        for mean, scale, spread in zip(means, np.sqrt(squared_scales), spreads, strict=True):
            rows = self.centred - mean
            rows *= self._root_of_gamma(spread) / scale
            parts.append(_narrowed(rows))
        return np.concatenate(parts)

    def _root_of_gamma(self, spread: float) -> float:
        if "gamma" not in kind_of(self.template.kernel).parameters:
            return 1.0
        return float(np.sqrt(gamma_for(self.template.gamma, len(self.centre), lambda: spread)))
