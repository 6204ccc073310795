"""Small folds whose kernels differ only by a scaling of the rows, as one batch.

Stratified splits change with each permutation, and so do gamma="scale" and a StandardScaler.
Such folds share no kernel value. But with their scaled rows end to end, they share every call.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy.linalg import blas, lapack
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array

from .._backends import cpu_backend
from .._backends.types import Term
from .._containers import Input
from .._estimators.base import BaseSVM
from .._estimators.fitting.fit import Fit
from .._estimators.input.dataset import Dataset
from .._estimators.kernels import gamma_for
from .._kernels.formulas import Formula, Linear, Precomputed, kind_of
from .._kernels.layout import spans
from .._solvers.engine import Engine
from .._solvers.problem.tasks import Tasks
from .folds import Fold
from .rescaling import RescalingEngine, TooFarError, in_tiles
from .views import Transformer

FEWEST_FOLDS, MOST_ROWS = 10, 1000
"""With fewer folds or more rows, the calls that a stack saves are little of the time."""

RESCALED_FOLDS = 60
"""So many folds can be rescaled in the time that one takes to get a kernel matrix of its own."""

MOST_FOLDS, STACK_BYTES = 32, 16 << 20
"""The size of one stack. Its audit takes time by the square of its folds."""

LARGEST = 1e100
"""The largest value whose sums of squares are safe."""

CANCELLATION = 1e4
"""The ratio of a squared mean to a variance up to which sums of squares give that variance."""


def _rounding(count: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The variance of so many values up to which StandardScaler takes it for mere rounding."""
    return np.asarray((count * np.finfo(float).eps * mean) ** 2)


def _is_standard_scaler(steps: Transformer) -> bool:
    if type(steps) is Pipeline and len(steps) == 1:
        steps = steps[0]
    return type(steps) is StandardScaler and steps.with_mean is True and steps.with_std is True


def _narrowed(rows: np.ndarray) -> np.ndarray:
    """Rows with the same dot products, and no more columns than there are rows."""
    if rows.shape[1] <= len(rows):
        return rows
    products = blas.dsyrk(1.0, rows.T, trans=1)
    # The factor drops what is small beside the longest row, so all rows must be equally long.
    lengths = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    factor, pivots, rank, _ = lapack.dpstrf(products / lengths / lengths[:, None])
    narrow = np.zeros((len(rows), len(rows)))
    narrow[pivots - 1, :rank] = np.triu(factor[:rank]).T
    return np.asarray(narrow * lengths[:, None])


class Stacked(NamedTuple):
    """Each fold's own rows. Its gamma has gone into them."""

    rows: np.ndarray  # (folds, rows, columns)

    def of(self, fold: int) -> "Stacked":
        return Stacked(self.rows[fold : fold + 1])

    def engine(self, fit: Fit, tasks: Tasks, **options: Any) -> AbstractContextManager[Engine]:
        data = replace(fit.data, rows=Input(self.rows.reshape(-1, self.rows.shape[2]), None))
        return replace(fit.with_params(gamma=1.0), data=data).engine(tasks, **options)


class Rescaled(NamedTuple):
    """Each fold's kernel as Z D Zᵀ: see rescaling.py."""

    rows: np.ndarray  # Z
    products: np.ndarray  # Z Zᵀ
    diagonals: np.ndarray  # (folds, columns)

    def of(self, fold: int) -> "Rescaled":
        return self._replace(diagonals=self.diagonals[fold : fold + 1])

    @contextmanager
    def engine(self, fit: Fit, tasks: Tasks, **options: Any) -> Iterator[Engine]:
        data = replace(fit.data, rows=Input(self.products, None))
        fit = replace(fit.with_params(kernel=Precomputed.name), data=data)
        # The folds are then left unreported, for another kind of batch.
        with suppress(TooFarError), fit.engine(tasks, **options) as shared:
            yield RescalingEngine(shared, self.rows, self.diagonals)


Stack: TypeAlias = Stacked | Rescaled


class Moments(NamedTuple):
    """(folds, columns) arrays, of the folds' centred training rows."""

    means: np.ndarray
    variances: np.ndarray  # 0 where StandardScaler would take the column for a constant


@dataclass(frozen=True)
class Stacker:
    """Makes the stacks of some data."""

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

    @property
    def is_wide_and_linear(self) -> bool:
        """Whether the folds suit `rescaled`."""
        count, width = self.centred.shape
        return self.standardises and self.template.kernel == Linear.name and width > count

    def runs(self, folds: list[Fold], *, rescaled: bool) -> Iterator[list[Fold]]:
        """The folds of each stack."""
        count, width = self.centred.shape
        each = 8 * width
        if not rescaled:
            each = max(each, 8 * count * min(count, width), STACK_BYTES // MOST_FOLDS)
        return (folds[span] for span in spans(len(folds), each, STACK_BYTES))

    @cached_property
    def _squares(self) -> np.ndarray:
        return self.centred**2

    @cached_property
    def _reach(self) -> np.ndarray:
        """How far each column's values go from its centre."""
        return np.asarray(np.abs(self.centred).max(axis=0))

    @cached_property
    def _unscaled(self) -> np.ndarray:
        is_movable = kind_of(self.template.kernel).translation_invariant
        return _narrowed(self.centred if is_movable else self.centred + self.centre)

    @cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns' variances over all rows, those rows standardised, and their dot products."""
        variances = self.centred.var(axis=0)
        scales = np.sqrt(np.where(variances > 0, variances, 1.0))
        rows = (self.centred - self.centred.mean(axis=0)) / scales
        return variances, rows, rows @ rows.T

    def _moments(self, folds: list[Fold]) -> Moments:
        uses = np.stack([fold.uses for fold in folds])
        counts = uses.sum(axis=1, keepdims=True)
        means = uses / counts @ self.centred
        variances = uses / counts @ self._squares
        variances -= means**2
        # In most columns, no fold's variance is small enough to be in doubt.
        largest = np.abs(self.centre) + self._reach
        doubt = np.maximum(self._reach**2 / CANCELLATION, _rounding(counts.max(), largest))
        (columns,) = (variances.min(axis=0) <= doubt).nonzero()
        centred, own_means, own = self.centred[:, columns], means[:, columns], variances[:, columns]
        for at in np.flatnonzero((own_means**2 > CANCELLATION * own).any(axis=1)):
            rows = centred[folds[at].train]
            own[at] = (rows - rows[0]).var(axis=0)  # So a constant has exactly none.
        varies = own > _rounding(counts, own_means + self.centre[columns])
        variances[:, columns] = np.where(varies, own, 0.0)
        return Moments(means, variances)

    def stacked(self, folds: list[Fold]) -> Stack:
        """All rows as each fold sees them."""
        means, variances = self._moments(folds)
        if not self.standardises:
            spreads = variances.mean(axis=1) + (means + self.centre).var(axis=1)
            return Stacked(np.stack([self._unscaled * self._root_of_gamma(s) for s in spreads]))
        squared_scales = np.where(variances > 0, variances, 1.0)
        spreads, parts = (variances / squared_scales).mean(axis=1), []
        for mean, scale, spread in zip(means, np.sqrt(squared_scales), spreads, strict=True):
            rows = self.centred - mean
            rows *= self._root_of_gamma(spread) / scale
            parts.append(_narrowed(rows))
        return Stacked(np.stack(parts))

    def rescaled(self, folds: list[Fold]) -> Stack:
        """The same kernels, as corrections to one. A constant column has no weight in any model."""
        overall, rows, products = self._standard

        def diagonals(span: slice) -> np.ndarray:
            variances = self._moments(folds[span]).variances
            return np.asarray(np.divide(overall, variances, out=variances, where=variances > 0))

        parts = in_tiles(cpu_backend(), diagonals, len(folds), len(overall))
        return Rescaled(rows, products, np.concatenate(parts))

    def _root_of_gamma(self, spread: float) -> float:
        if "gamma" not in kind_of(self.template.kernel).parameters:
            return 1.0
        return float(np.sqrt(gamma_for(self.template.gamma, len(self.centre), lambda: spread)))
