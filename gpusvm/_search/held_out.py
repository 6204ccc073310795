"""The decision values of many folds' test rows, kept up to date along a path of C."""

from itertools import pairwise

import numpy as np

from .._backends import serial_blas
from .._backends.types import Array
from .._estimators.fitted import with_model
from .._estimators.fitting.fit import Fit
from .._estimators.model import FittedModel, HeldOut
from .._estimators.prediction.predictor import TILES, Pairs, Predictor
from .._kernels.expansion import TrainingExpansion
from .._kernels.jobs import grouped, offsets_of
from .._kernels.layout import spans
from .._solvers.engine import Engine
from .._solvers.problem.solution import Solution
from .fold_tasks import Chosen, FoldTasks
from .starts import Step


class _ByClass(TrainingExpansion):
    """A matrix product for each class. With tens of them, that is far quicker than a fused one."""

    def row_bytes(self, X: Array) -> float:
        return 8.0 * (self.outputs + self.sources.shape[0])

    def sums(self, X: Array) -> Array:
        xp = self.backend.xp
        if not self.sources.shape[0]:
            return super().sums(X)
        values = xp.astype(self.gram.matrix(self.sources, X), xp.float64, copy=False).T
        classes = pairwise(offsets_of(self.counts).tolist())
        with serial_blas(values.size * self.weights.shape[0]):
            return xp.concat([self.weights[:, a:b] @ values[a:b, :] for a, b in classes])


class HeldOutRows:
    """A column for each test row of each fold, and a line for each task that the row is in.

    Among class pairs, those are only the pairs of the row's own class. If it wins them all, it is
    the prediction, since no other class can have as many votes. Only the other rows need a model.
    """

    def __init__(self, engine: Engine, fit: Fit, folds: FoldTasks, tests: list[np.ndarray]) -> None:
        self.engine, self.fit, self.folds, self.tests = engine, fit, folds, tests
        whole, (count, rows) = folds.whole, folds.weights.shape
        self.lines, height = whole.layout(np.arange(len(whole.rows)))
        # A class pair's values are kept as margins: positive for the row's own class.
        self.signs = whole.targets if whole.are_pairs else np.ones(len(whole.rows))

        cells = np.concatenate([fold * rows + test for fold, test in enumerate(tests)])
        self.cells, self.listed = np.unique(cells, return_inverse=True)  # A row may be named twice.
        self.column_of_cell = np.full(count * rows, -1)
        self.column_of_cell[self.cells] = np.arange(len(self.cells))
        self.ends = np.cumsum([len(test) for test in tests])[:-1]
        self.values = np.empty((height, len(self.cells)))

        self.intercepts = np.zeros((count, len(whole)))
        self.pairs = Pairs(engine.backend, height + 1) if whole.are_pairs else None
        if self.pairs is not None:  # Each fold's `dual_coef_`, with a column for every row.
            self.by_class = grouped(whole.labels)
            self.entries = self.lines * rows + self.by_class.argsort()[whole.rows]
            self.tables = np.zeros((count, height, rows))
        self.latest: Solution

    def update(self, step: Step) -> None:
        """Take in what is new."""
        if step.of_all_rows is not None:
            self._take_for_all(step.of_all_rows)
        if step.chosen is not None and step.solution is not None:
            self._take(step.chosen, step.solution)

    def _take_for_all(self, solution: Solution) -> None:
        whole, rows = self.folds.whole, self.folds.weights.shape[1]
        by_row = np.empty((len(self.values), rows))
        decisions = self.engine.decisions(solution, np.arange(len(whole.rows)))
        by_row[self.lines, whole.rows] = self.signs * decisions
        self.values[:] = by_row[:, self.cells % rows]
        self.latest = solution
        if self.pairs is not None:
            self.tables.reshape(len(self.tables), -1)[:, self.entries] = solution.point.dual_coef
            self.intercepts[:] = solution.point.intercept

    def _take(self, chosen: Chosen, solution: Solution) -> None:
        columns = self.column_of_cell[chosen.cells]
        (held,) = (columns >= 0).nonzero()
        origin, decisions = chosen.origin[held], self.engine.decisions(solution, held)
        self.values[self.lines[origin], columns[held]] = self.signs[origin] * decisions
        self.latest = solution
        if self.pairs is not None:
            starts = chosen.tasks.per_position(chosen.fold * self.tables[0].size)
            self.tables.ravel()[starts + self.entries[chosen.origin]] = solution.point.dual_coef
            self.intercepts[chosen.fold, chosen.task] = solution.point.intercept

    def answers(self, method: str) -> list[np.ndarray]:
        """What that method of each fold's model would return for its test rows."""
        if self.pairs is None:
            decisions = self.engine.backend.asarray(self.values.take(self.listed, axis=1))
            idle = self._predictor(np.empty((1, 0)), np.empty(0), np.zeros(1, np.int64), 0)
            return np.split(self._ask(method, idle, decisions), self.ends)
        if method != "predict":
            return [self._of_pairs(method, fold, test) for fold, test in enumerate(self.tests)]

        classes, found = np.asarray(self.fit.targets.classes), []
        is_open = np.split(self.values.min(axis=0)[self.listed] <= 0, self.ends)
        for fold, test in enumerate(self.tests):
            found.append(classes[self.folds.labels(fold)[test]])
            if is_open[fold].any():
                found[fold][is_open[fold]] = self._of_pairs(method, fold, test[is_open[fold]])
        return found

    def _of_pairs(self, method: str, fold: int, rows: np.ndarray) -> np.ndarray:
        """The answers for some rows, by all of a fold's pairs."""
        folds, backend, first = self.folds, self.engine.backend, fold * self.folds.stride
        is_used = self.tables[fold].any(axis=0)
        table, support = self.tables[fold].compress(is_used, axis=1), self.by_class[is_used]
        sizes = np.bincount(folds.whole.labels[support], minlength=len(table) + 1)
        support = folds.stand_ins[fold][support] if folds.is_permuted else support
        predictor = self._predictor(table, first + support, sizes, fold)
        row_bytes, budget = predictor.expansion.row_bytes(rows), TILES * backend.tuning.tile_bytes
        tiles = (rows[span] for span in spans(len(rows), row_bytes, budget))
        decisions = (predictor.decisions(backend.asarray(first + tile)) for tile in tiles)
        return np.concatenate([self._ask(method, predictor, own) for own in decisions])

    def _predictor(
        self, table: np.ndarray, support: np.ndarray, sizes: np.ndarray, fold: int
    ) -> Predictor:
        intercept = self.engine.backend.asarray(self.intercepts[fold][:, None])
        expansion = _ByClass(self.engine.gram_of(self.latest), table, sizes, support)
        return Predictor(expansion, intercept, self.pairs)

    def _ask(self, method: str, predictor: Predictor, decisions: Array) -> np.ndarray:
        """Let the estimator itself turn decision values into answers. It needs no true model."""
        nothing = np.empty((0, 0))
        model = FittedModel(
            kernel=self.engine.data.kernel,
            support=nothing,
            support_vectors=nothing,
            n_support=nothing,
            dual_coef=nothing,
            intercept=nothing,
            shape_fit=(),
            classes=self.fit.targets.classes,
            held_out=HeldOut(nothing, predictor, decisions),
        )
        return np.asarray(getattr(with_model(self.fit.estimator, model), method)(nothing))
