"""The caller's rows in three parts: to shape a model, to choose its size, and to measure it."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._backends import cpu_backend
from ..._containers import Input
from ..._kernels.formulas import Formula, Function, Precomputed
from ..._kernels.layout import is_sparse, spans
from ..base import BaseSVM
from ..model import FittedModel, HostMatrix, dense
from .vectors import MovableVectors

HELD_OUT_SHARE = 5
"""One row in so many chooses the size, and another measures the result."""

MOST_SHAPING, MOST_HELD_OUT = 40_000, 10_000
"""More rows would take longer and change little."""

TELLING_MISSES = 50
"""For a high agreement more rows are held out, until so many of them may disagree."""

MOST_VALUES = 1 << 26
"""Very long rows are taken only until they hold so many numbers: half a gigabyte."""

MADE_UP, MADE_UP_VALUES = 4, 1 << 23
"""The rows that are made up for each real one, and the most numbers in those. The original model
can label any row, and more rows keep a fit from swinging between them."""

NUDGE = 0.3
"""The most that a made-up row lies from a real one, as a share of a distance between rows."""

TILE_BYTES = 32 << 20


class Part(NamedTuple):
    """Some rows of X."""

    X: HostMatrix
    vectors: np.ndarray  # the support vector that each row is, or -1

    def take(self, rows: np.ndarray | slice) -> "Part":
        return Part(self.X[rows], self.vectors[rows])


class Sample(NamedTuple):
    """The parts of X. Without a formula, rows are kernel values and `model` takes them as such."""

    model: FittedModel
    candidates: np.ndarray  # the support vectors that may be kept: those that are not held out
    shaping: HostMatrix
    real: int  # so many of those come first, and the rest are made up
    known: Part  # the shaping rows of X that are support vectors
    choosing: Part
    measuring: Part


def _held_out_count(rows: int, agreement: float) -> int:
    """The size of each held-out part, for an X of so many rows."""
    wanted = max(MOST_HELD_OUT, TELLING_MISSES / max(1 - agreement, 1 / rows))
    return int(min(rows // HELD_OUT_SHARE, wanted))


def _keys(X: HostMatrix) -> list[int]:
    """A hash of each row, which is the same whether it came in float32 or float64."""
    if isinstance(X, np.ndarray):
        return [hash((row.astype(np.float32) + 0).tobytes()) for row in X]
    X = X.astype(np.float32)
    X.eliminate_zeros()
    parts = (np.split(part, X.indptr[1:-1]) for part in (X.indices.astype(np.int64), X.data))
    return [hash(a.tobytes() + b.tobytes()) for a, b in zip(*parts, strict=True)]


@np.errstate(over="ignore")
def _equal_vectors(X: HostMatrix, vectors: HostMatrix) -> np.ndarray:
    """The vector that each row equals, or -1. No vector is given to two rows."""
    places = defaultdict(list)
    for place, key in enumerate(_keys(vectors)):
        places[key].append(place)
    return np.array([places[key].pop() if places.get(key) else -1 for key in _keys(X)])


def _stacked(*parts: HostMatrix) -> HostMatrix:
    return sparse.vstack(parts, "csr") if is_sparse(parts[0]) else np.vstack(parts)


def nudged(kernel: Formula, X: HostMatrix, rows: np.ndarray) -> HostMatrix:
    """Made-up rows: these of X, each moved along the difference of two others."""
    count, random = len(rows), np.random.default_rng(1)
    sources = np.column_stack([rows, random.integers(X.shape[0], size=(count, 2))]).ravel()
    nudges = NUDGE * random.random(count)
    shares = np.column_stack([np.ones(count), nudges, -nudges]).ravel()
    made = sparse.csr_matrix((shares, sources, 3 * np.arange(count + 1)), (count, X.shape[0])) @ X
    if is_sparse(made):
        made.sort_indices()
    return abs(made) if kernel.nonnegative else made


def _features(model: FittedModel, rows: Input) -> HostMatrix:
    """Rows on the host, in the layout of the support vectors."""
    X = rows.on_host()
    if is_sparse(model.support_vectors):
        return sparse.csr_matrix(X if is_sparse(X) else X.astype(float), dtype=float)
    return dense(X).astype(float, copy=False)


def _given_values(estimator: BaseSVM, model: FittedModel, rows: Input) -> np.ndarray:
    """(rows, support vectors), for a precomputed kernel or a function."""
    columns, width = model.given_columns()

    def values(tile: Input) -> np.ndarray:
        if not isinstance(model.kernel, Function):
            return np.asarray(tile.on_host())
        return np.asarray(estimator._call_kernel(model, tile, cpu_backend()))

    tiles = (rows.take(span) for span in spans(rows.count, 8 * width, TILE_BYTES))
    return np.vstack([values(tile)[:, columns] for tile in tiles], dtype=float)


def _over_own_columns(model: FittedModel) -> FittedModel:
    """The same model, for rows that are its `_given_values`."""
    count = len(model.support)
    given = replace(model, kernel=Precomputed(), training_items=None)
    return replace(given, support=np.arange(count), shape_fit=(count, count), n_features_in=count)


def _drawn(
    estimator: BaseSVM, model: FittedModel, rows: Input, chosen: np.ndarray
) -> tuple[FittedModel, Part]:
    """The chosen rows on the host, and the model in the form that takes them."""
    if isinstance(model.kernel, Formula):
        X = _features(model, rows.take(chosen))
        return model, Part(X, _equal_vectors(X, model.support_vectors))
    vectors = np.full(rows.count, -1)
    if rows.count == model.shape_fit[0]:  # Values cannot tell, so these are taken for the fit's.
        vectors[model.support] = np.arange(len(model.support))
    X = _given_values(estimator, model, rows.take(chosen))
    return _over_own_columns(model), Part(X, vectors[chosen])


def _enlarged(
    model: FittedModel, X: HostMatrix, vectors: np.ndarray, random: np.random.Generator
) -> tuple[HostMatrix, int]:
    """X with these support vectors and then with made-up rows, and the count of the real ones."""
    if not isinstance(model.kernel, Formula):
        return X, X.shape[0]
    real = _stacked(X, model.support_vectors[random.permutation(vectors)[:MOST_SHAPING]])
    width = real.shape[1] if MovableVectors.suits(model) else real.size / real.shape[0]
    count = int(min(MADE_UP * real.shape[0], MADE_UP_VALUES / (width + model.dual_coef.shape[0])))
    made_up = nudged(model.kernel, real, random.integers(real.shape[0], size=count))
    return _stacked(real, made_up), real.shape[0]


def deal(estimator: BaseSVM, model: FittedModel, rows: Input, agreement: float) -> Sample:
    """Deal checked rows at random, the same way each time."""
    random, count = np.random.default_rng(0), len(model.support)
    row_values = model.support_vectors.size / count if isinstance(model.kernel, Formula) else count
    usable = int(min(rows.count, max(MOST_VALUES / max(row_values, 1), MOST_HELD_OUT)))
    held = _held_out_count(usable, agreement)
    chosen = random.permutation(rows.count)[: min(usable, 2 * held + MOST_SHAPING)]
    model, drawn = _drawn(estimator, model, rows, chosen)
    choosing, measuring, rest = (
        drawn.take(slice(*ends)) for ends in pairwise([0, held, 2 * held, len(chosen)])
    )
    candidates = np.setdiff1d(np.arange(count), drawn.vectors[: 2 * held])
    shaping, real = _enlarged(model, rest.X, np.setdiff1d(candidates, rest.vectors), random)
    known = rest.take(rest.vectors >= 0)
    return Sample(model, candidates, shaping, real, known, choosing, measuring)
