"""What is to be learnt: runs of data rows with targets and weights, one run to a problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._kernels.cache import Partition
from ..._kernels.jobs import Runs, grouped, offsets_of, ranges


@dataclass(frozen=True)
class Tasks(Runs):
    """Tasks end to end. A row of zero weight takes no part, but still gets its score."""

    rows: np.ndarray
    offsets: np.ndarray
    targets: np.ndarray  # +1 and -1, or real values
    weights: np.ndarray
    partition: Partition
    labels: np.ndarray  # the class of each data row; zero where there are no classes

    @property
    def are_pairs(self) -> bool:
        """Whether these are the class pairs of three or more classes."""
        classes = self.partition.of_problem
        return classes.shape[1] == 2 and bool(classes.flat[classes.argmax()] > 1)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each position over each task."""
        return np.add.reduceat(values, self.offsets[:-1])

    def mean_of_positive(self, weights: np.ndarray) -> np.ndarray:
        """Each task's mean weight, over the positions that have any."""
        return np.asarray(self.total(weights) / np.maximum(self.total(1 * (weights > 0)), 1))

    def layout(self, positions: np.ndarray) -> tuple[np.ndarray, int]:
        """These positions' rows in LIBSVM's table of coefficients, and the table's height.

        A task has its own row, except that among class pairs a row stands for each rival class.
        """
        if not self.are_pairs:
            return self.owners(positions), len(self)
        own = self.labels[self.rows[positions]]
        rival = self.partition.of_problem.sum(axis=1)[self.owners(positions)] - own
        return rival - (rival > own), int(self.partition.of_problem.max())

    def subrange(self, first: int, end: int) -> Self:
        """A run of the tasks."""
        span, partition = self.span(first, end), self.partition.of(slice(first, end))
        rows, targets, weights = self.rows[span], self.targets[span], self.weights[span]
        offsets = self.offsets[first : end + 1] - span.start
        return type(self)(rows, offsets, targets, weights, partition, self.labels)

    def repeat(self, values: np.ndarray, copies: int) -> np.ndarray:
        """A value of each position, with each task's run so many times over."""
        runs = np.split(values, self.offsets[1:-1])
        return np.concatenate([run for run in runs for _ in range(copies)])

    def folded(self, folds: np.ndarray, count: int) -> tuple[Self, np.ndarray]:
        """Each task once for each fold, in which its rows weigh nothing, and where they do so.

        `folds` gives each data row's fold. A task's copies are neighbours, to share kernel values.
        """
        lengths, offsets = self.counts, offsets_of(self.counts.repeat(count))
        held_out = ranges(offsets[:-1:count], lengths) + folds[self.rows] * self.per_position(
            lengths
        )
        arrays = self.rows, self.targets, self.weights
        rows, targets, weights = (self.repeat(values, count) for values in arrays)
        weights[held_out] = 0.0
        partition = self.partition.of(np.arange(len(self)).repeat(count))
        return type(self)(rows, offsets, targets, weights, partition, self.labels), held_out


def join(parts: Sequence[Tasks]) -> Tasks:
    """Sets of tasks over the same data and labels, as one."""
    runs = ((part.rows, part.targets, part.weights) for part in parts)
    rows, targets, weights = map(np.concatenate, zip(*runs, strict=True))
    offsets = offsets_of(np.concatenate([part.counts for part in parts]))
    used = np.vstack([part.partition.of_problem for part in parts])
    partition = Partition(parts[0].partition.of_row, used)
    return Tasks(rows, offsets, targets, weights, partition, parts[0].labels)


def columns(targets: np.ndarray, weights: np.ndarray) -> Tasks:
    """A task for each row of `targets`, which is (tasks, data rows), over the weighted rows."""
    (rows,) = weights.nonzero()
    count, zeros = len(targets), np.zeros(len(weights), np.int64)
    offsets, whole = np.arange(count + 1) * len(rows), Partition(zeros, np.zeros((count, 1), int))
    in_all = rows[None].repeat(count, axis=0).ravel()
    return Tasks(in_all, offsets, targets[:, rows].ravel(), weights[in_all], whole, zeros)


def one_vs_rest(labels: np.ndarray, classes: int, weights: np.ndarray) -> Tasks:
    """Each class against all others."""
    signs = np.where(labels == np.arange(classes)[:, None], 1.0, -1.0)
    return replace(columns(signs, weights), labels=labels)


def class_pairs(classes: int) -> np.ndarray:
    """(pairs, 2), in LIBSVM's order: (0, 1), (0, 2), ... (1, 2), ..."""
    numbers = np.arange(classes)
    return np.array((numbers[:, None] < numbers).nonzero()).T.copy()


def one_vs_one(labels: np.ndarray, classes: int, weights: np.ndarray) -> Tasks:
    """Each pair of classes. The first is positive, except in a lone pair, as in scikit-learn."""
    used = weights > 0
    if not (sizes := np.bincount(labels[used], minlength=classes)).all():
        for absent in np.flatnonzero(sizes == 0):  # A weightless row keeps its pairs non-empty.
            used[np.argmax(labels == absent)] = sizes[absent] = 1
    members, pairs = used.nonzero()[0][grouped(labels[used])], class_pairs(classes)
    halves = sizes[pairs.ravel()]
    rows = members[ranges(offsets_of(sizes)[pairs.ravel()], halves)]
    signs = np.empty(pairs.shape)
    signs[:] = (1.0, -1.0) if classes > 2 else (-1.0, 1.0)
    offsets = offsets_of(halves)[::2].copy()
    partition = Partition(labels, pairs)
    return Tasks(rows, offsets, signs.repeat(halves), weights[rows], partition, labels)
