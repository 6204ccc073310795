"""The least-squares problems of a compression: which vectors must fit which decision values."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._kernels.layout import spans
from ..._solvers.problem.tasks import class_pairs
from ..model import HostMatrix
from ..prediction.predictor import Predictor
from .sample import TILE_BYTES, Sample

NEAR_SHARE = 0.1
"""The share of rows that count as near a boundary, and so have at least half the full weight."""

NEAR_MARGINS = 0.5
"""The same as a distance, for class pairs. Those need one scale, since they share vectors."""

MADE_UP_WEIGHT = 0.25
"""What a made-up row counts for, beside a real one."""


class Block(NamedTuple):
    """Problems that share their vectors: one class pair, or else all of a model's."""

    problems: slice
    vectors: np.ndarray  # those that it may use, as columns of `dual_coef`
    lines: np.ndarray  # (vectors, problems): the rows of their coefficients there
    rows: np.ndarray  # among the sample's shaping rows
    targets: np.ndarray  # (rows, problems): the decision values without their intercepts
    weights: np.ndarray  # of the rows
    importance: np.ndarray  # of each problem's squared errors

    def among(self, chosen: np.ndarray) -> "Block":
        """With only the vectors that a mask over all of the model's has chosen."""
        own = chosen[self.vectors]
        return self._replace(vectors=self.vectors[own], lines=self.lines[own])

    def sampled(self, count: int, lots: np.ndarray) -> "Block":
        """With at most so many rows, weighted to stand for all. Each row has a lot in (0, 1]."""
        if count >= len(self.rows):
            return self
        priorities = self.weights / lots[self.rows]
        order = np.argpartition(-priorities, count)
        own = order[:count]
        weights = np.maximum(self.weights[own], priorities[order[count]])
        return self._replace(rows=self.rows[own], targets=self.targets[own], weights=weights)


def _nearness(distances: np.ndarray, near: float) -> np.ndarray:
    """The weights of rows. Only an error as large as its distance from a boundary flips one."""
    return np.asarray(1 / (1 + (distances / (near or 1)) ** 2))


def _tiled_sums(predictor: Predictor, X: HostMatrix) -> Iterator[np.ndarray]:
    """(problems, rows of a tile)."""
    for span in spans(X.shape[0], predictor.expansion.row_bytes(X), TILE_BYTES):
        yield predictor.sums(X[span])


def _trust(sample: Sample, rows: np.ndarray) -> np.ndarray:
    return np.where(rows < sample.real, 1, MADE_UP_WEIGHT)


def _one_block(sample: Sample, predictor: Predictor, regression: bool) -> Block:
    model, vectors = sample.model, sample.candidates
    sums = np.hstack(list(_tiled_sums(predictor, sample.shaping))).T
    rows, problems = map(np.arange, sums.shape)
    weights, importance = _trust(sample, rows), np.ones(len(problems))
    if regression:  # Each target counts alike, whatever its unit.
        variances = sums[: sample.real].var(axis=0)
        importance /= np.where(variances > 0, variances, np.inf)
    else:
        decisions = np.sort(sums + model.intercept)
        is_contest = model.n_classes > 2
        distances = np.diff(decisions[:, -2:])[:, 0] if is_contest else abs(decisions).min(axis=1)
        weights *= _nearness(distances, np.quantile(distances[: sample.real], NEAR_SHARE))
    lines = np.broadcast_to(problems, (len(vectors), len(problems)))
    return Block(slice(None), vectors, lines, rows, sums, weights, importance)


def _contests(predictor: Predictor, X: HostMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Each row's two leading classes, and (rows, 2, rivals) the sums of those classes' pairs."""
    pairs, leaders, seated = predictor.pairs, [], []
    assert pairs is not None
    for sums in _tiled_sums(predictor, X):
        leaders.append(np.argsort(-pairs.ranking(sums + predictor.intercept).T)[:, :2])
        seated.append(pairs.by_class(sums)[leaders[-1], :, np.arange(sums.shape[1])[:, None]])
    return np.concatenate(leaders), np.concatenate(seated)


def _pair_blocks(sample: Sample, predictor: Predictor) -> Iterator[Block]:
    """A pair has the vectors of its two classes, and the rows on which either is a leader."""
    model, classes = sample.model, range(sample.model.n_classes)
    leaders, seated = _contests(predictor, sample.shaping)
    owners = np.repeat(classes, model.n_support)[sample.candidates]
    vectors = [sample.candidates[owners == one] for one in classes]
    led, ranks = zip(*(np.nonzero(leaders == one) for one in classes), strict=True)
    for pair, (i, j) in enumerate(class_pairs(len(classes))):
        both = np.concatenate([vectors[i], vectors[j]])
        lines = np.repeat([j - 1, i], [len(vectors[i]), len(vectors[j])])
        rows = np.concatenate([led[i], led[j]])
        sums = np.concatenate([seated[led[i], ranks[i], j - 1], seated[led[j], ranks[j], i]])
        weights = _trust(sample, rows) * _nearness(sums + model.intercept[pair], NEAR_MARGINS)
        yield Block(
            slice(pair, pair + 1), both, lines[:, None], rows, sums[:, None], weights, np.ones(1)
        )


def blocks_of(sample: Sample, predictor: Predictor, regression: bool) -> list[Block]:
    """The blocks of a sample's model, which this predicts."""
    if sample.model.pairs:
        return list(_pair_blocks(sample, predictor))
    return [_one_block(sample, predictor, regression)]
