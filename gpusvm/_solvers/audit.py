"""The audit that ends every solve: is the solution what the solver says it is?

A solver judges itself by running scores Kb, so a slip in those would certify itself. The audit
computes the scores of a sample of rows afresh, from the final coefficients and the caller's own
rows, in float64 and with none of the solver's code (see `_kernels/reference.py`).
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._kernels.layout import spans
from .._kernels.training import TrainingSet
from .solution import Sample, Solution

OF_EACH_KIND, ONE_IN = 10, 5000
"""The rows to draw of each kind: this many, or one in so many of the data's if that is more."""

FEW_VALUES = 1 << 12
"""All rows are audited if they need at most this many kernel values."""

HARMLESS = 1 / 3
"""The error of the scores, in tolerances, under which the true violation is within two."""

DEVIATIONS = 3
"""The root-mean-square errors that the worst row outside the sample is taken to reach."""

SLACK = 16
"""How far an error may pass its usual size and still be put down to rounding."""

DRIFT_OF_SUMS = 1e-9
"""How far rounding may move a group's sum, relative to its terms."""


class AuditError(RuntimeError):
    """A solution failed its audit twice."""


class AuditWarning(RuntimeWarning):
    """A solution failed its audit, and passed after being solved again."""


class Findings(NamedTuple):
    """What an audit found."""

    sample: Sample
    error: np.ndarray  # (problems,) an estimate of the largest error of any score
    fault: str | None  # what is wrong, if rounding cannot explain it


def audit(
    data: TrainingSet, solution: Solution, tol: float, suspects: Sample | None = None
) -> Findings:
    """Check a solution. After a fault, `suspects` is checked again within a larger sample."""
    p, b = solution.problems, solution.coefficients
    support = np.flatnonzero(solution.net != 0)
    sample = _recompute(data, solution, support, _choose_rows(data, solution, support, suspects))
    owners, errors = (
        p.owners(sample.positions),
        np.abs(solution.scores[sample.positions] - sample.scores),
    )
    length = solution.length

    fault = _infeasibility(solution)
    if not np.isfinite(solution.scores).all():
        fault = "some scores are not finite"
    elif not errors.max() <= HARMLESS * tol:
        # Rounding errors add like a random walk, over the terms of a score and over the steps.
        walk = length * np.sqrt(1 + solution.steps / np.maximum(p.reduce(np.add, b != 0), 1))
        rounded = solution.rounded[sample.positions]
        usual = np.where(rounded, *map(data.resolution, (np.float32, np.float64))) * walk[owners]
        if (wrong := ~(errors <= np.maximum(HARMLESS * tol, SLACK * usual))).any():
            fault = f"a score is off by {errors[wrong].max():.3g}"
    return Findings(sample, largest_error(errors, owners, length), fault)


def largest_error(errors: np.ndarray, owners: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Each problem's largest error on any row, estimated from those on a sample.

    Errors grow with the `length` of a problem's coefficients. Scaled by that, the samples of all
    problems are pooled, since each of thousands of class pairs has only a few rows.
    """
    scaled = errors / np.maximum(length, 1e-100)[owners]
    largest = DEVIATIONS * np.sqrt(scaled @ scaled / len(scaled)) * length
    np.maximum.at(largest, owners, errors)
    return np.asarray(largest)


def _infeasibility(solution: Solution) -> str | None:
    p, b = solution.problems, solution.coefficients
    if not ((p.lower <= b) & (b <= p.upper)).all():
        return "a coefficient is outside its bounds"
    moved = b - p.start
    for own in (moved,) if p.groups == 1 else (moved * p.in_group(0), moved * p.in_group(1)):
        drift = np.abs(p.reduce(np.add, own)) / DRIFT_OF_SUMS
        # The first test is the cheaper, and nearly always settles it.
        if (drift > solution.length).any() and (
            drift > p.reduce(np.add, np.abs(b) + np.abs(p.start))
        ).any():
            return "the coefficients do not have the right sum"
    return None


@lru_cache(8)
def _draws(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1 << 62, size=count)


def _choose_rows(
    data: TrainingSet, solution: Solution, support: np.ndarray, suspects: Sample | None
) -> np.ndarray:
    """Data rows that are free, at a bound, not support vectors, or extreme, in every problem."""
    p, scores = solution.problems, solution.scores
    if data.size * min(len(support), data.size) <= FEW_VALUES:
        return np.arange(data.size)
    free = solution.free.any(axis=0)[support]
    kinds = support[free], support[~free], (solution.net == 0).nonzero()[0]
    count = max(OF_EACH_KIND, data.size // ONE_IN) * (1 if suspects is None else 16)
    chosen = [kind[_draws(count) % len(kind)] for kind in kinds if len(kind)]
    chosen += [p.offsets[:-1], np.array([-1, scores.argmin(), scores.argmax()])]
    chosen += [] if suspects is None else [suspects.positions]
    taken = np.zeros(data.size, bool)
    taken[p.rows[np.concatenate(chosen)]] = taken[data.longest[-OF_EACH_KIND:]] = True
    return taken.nonzero()[0]


def _recompute(
    data: TrainingSet, solution: Solution, support: np.ndarray, rows: np.ndarray
) -> Sample:
    """The scores of these data rows in each problem that has them.

    Each kernel value serves all problems. The support vectors go by in tiles, class by class, so
    that a tile has weights in only a few class pairs.
    """
    backend, p, reference = data.backend, solution.problems, data.reference(rows)
    keys = p.rows[support]
    keys += p.blocks.of_row[keys] * data.size
    order, opens = keys.argsort(kind="stable"), np.ones(len(keys), bool)
    keys, owners, terms = keys[order], p.owners(support)[order], solution.net[support][order]
    opens[1:] = keys[1:] != keys[:-1]
    vectors, column = keys[opens] % data.size, opens.cumsum() - 1

    scores = np.zeros((len(p), len(rows)))
    row_bytes = reference.row_bytes + 8 * len(rows)
    with backend.serial_blas(len(vectors) * len(rows) * (reference.row_bytes / 8 + len(p))):
        for span in spans(len(vectors), row_bytes, backend.tuning.tile_bytes / 2):
            own = slice(*column.searchsorted([span.start, span.stop]))
            problems = np.bincount(owners[own]).nonzero()[0]
            weights = np.zeros((len(problems), span.stop - span.start))
            weights[problems.searchsorted(owners[own]), column[own] - span.start] = terms[own]
            values = reference.values(vectors[span])
            scores[problems] += backend.download(backend.asarray(weights) @ values)[0]

    taken = np.zeros(data.size, bool)
    taken[rows] = True
    (positions,) = taken[p.rows].nonzero()
    return Sample(positions, scores[p.owners(positions), rows.searchsorted(p.rows[positions])])
