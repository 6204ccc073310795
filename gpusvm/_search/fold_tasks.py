"""The tasks of many folds as arrays, so that a fold costs no call of its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._estimators.fitting.fit import Fit
from .._kernels.jobs import offsets_of, ranges
from .._solvers.problem.tasks import Tasks
from .batch import without_classes
from .views import Case


class Chosen(NamedTuple):
    """Some folds' copies of some tasks."""

    tasks: Tasks
    task: np.ndarray  # (problems,) which task each is a copy of
    fold: np.ndarray  # (problems,)
    origin: np.ndarray  # (positions,) each one's position in `FoldTasks.whole`
    cells: np.ndarray  # (positions,) each one's fold and row, as an index into flat (folds, rows)


@dataclass(frozen=True)
class FoldTasks:
    """Every task holds all of its rows in every fold. Held-out ones weigh nothing there.

    So no held-out label reaches a model, and yet the solver keeps those rows' scores.
    """

    whole: Tasks
    weights: np.ndarray  # (folds, rows)
    y: np.ndarray  # (folds, rows) numbers of classes, or (folds, rows, targets)
    is_permuted: bool  # If not, all folds share one line of y.
    stride: int = 0  # from one fold's rows to the next's, if each has its own: see stacks.py

    @classmethod
    def of(cls, fit: Fit, cases: list[Case]) -> tuple[Self, np.ndarray]:
        """The tasks of these folds, and which of the folds have rows of every class."""
        is_permuted = any(case.fold.permutation is not None for case in cases)
        y = np.stack([case.y for case in cases] if is_permuted else [fit.data.y])
        uses = np.stack([case.uses for case in cases])
        weights, classes = uses * fit.data.weights, fit.targets.classes
        unweighted = fit.with_targets(fit.data.y, np.ones(uses.shape[1]), class_weight=None)
        whole = unweighted.targets.tasks
        if classes is None:
            y = y.reshape(*y.shape[:2], -1).astype(float)
            return cls(whole, weights, y, is_permuted), weights.any(axis=1)

        labels = classes.searchsorted(y.reshape(y.shape[:2])).clip(max=len(classes) - 1)
        is_known = (classes[labels] == y.reshape(labels.shape)).all(axis=1)
        each = np.broadcast_to(labels, uses.shape)
        if getattr(fit.estimator, "class_weight", None) == "balanced":
            sizes = _by_class(each, uses, len(classes))
            factors = uses.sum(axis=1, keepdims=True) / (len(classes) * sizes.clip(1))
            weights *= np.take_along_axis(factors, each, axis=1)
        else:
            weights *= np.asarray(fit.targets.class_weight).clip(0)[labels]
        is_full = is_known & _by_class(each, weights, len(classes)).all(axis=1)
        if whole.are_pairs:  # A pair keeps its size in all folds.
            is_full &= (np.sort(labels) == np.sort(whole.labels)).all(axis=1)
        return cls(whole, weights, labels, is_permuted), is_full

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def are_alike(self) -> bool:
        """Whether the folds differ only in their weights."""
        return not (self.is_permuted or self.stride)

    def labels(self, fold: int) -> np.ndarray:
        """The number of each row's class in a fold."""
        return np.asarray(self.y[fold if self.is_permuted else 0])

    def take(self, folds: np.ndarray | slice) -> Self:
        """Those of some folds."""
        y = self.y[folds] if self.is_permuted else self.y
        return replace(self, weights=self.weights[folds], y=y)

    @cached_property
    def stand_ins(self) -> np.ndarray:
        """(folds, rows): the row that takes each row's place among the rows of its class."""
        places = np.empty_like(self.y)
        places[:, self.whole.labels.argsort(kind="stable")] = self.y.argsort(kind="stable")
        return places

    @cached_property
    def everything(self) -> Chosen:
        """All problems of all folds."""
        return self.choose(np.ones((len(self.whole), len(self)), bool))

    def choose(self, wanted: np.ndarray) -> Chosen:
        """The problems of a (tasks, folds) mask. A task's copies lie together, to share work."""
        whole, (task, fold) = self.whole, wanted.nonzero()
        counts = whole.counts[task]
        origin = ranges(whole.offsets[task], counts)
        rows, targets, folds = whole.rows[origin], whole.targets[origin], fold.repeat(counts)
        if self.is_permuted:
            if whole.are_pairs:
                rows = self.stand_ins[folds, rows]
            elif self.y.ndim == 3:
                targets = self.y[folds, rows, task.repeat(counts)]
            else:  # The positive class is the task's own, or the second of two.
                positive = task.repeat(counts) if len(whole) > 1 else 1
                targets = np.where(self.y[folds, rows] == positive, 1.0, -1.0)
        cells = folds * self.weights.shape[1] + rows
        weights, partition = self.weights.take(cells), whole.partition.of(task)
        tasks = Tasks(rows, offsets_of(counts), targets, weights, partition, whole.labels)
        if self.stride:
            tasks = replace(tasks, rows=cells, labels=np.zeros(self.weights.size, np.int64))
        tasks = tasks if self.are_alike else without_classes(tasks)
        return Chosen(tasks, task, fold, origin, cells)


def _by_class(labels: np.ndarray, values: np.ndarray, classes: int) -> np.ndarray:
    """(folds, classes): the sum of a value of each fold's rows."""
    cells = labels + classes * np.arange(len(labels))[:, None]
    return np.bincount(cells.ravel(), values.ravel(), classes * len(labels)).reshape(-1, classes)
