"""The audit that ends every solve: is the solution what the solver says it is?

A solver judges itself by running scores Kb, so a slip in those would certify itself. The audit
computes the scores of a sample of rows afresh, from the final coefficients and the caller's own
rows, in float64 and with none of the solver's code (see `_kernels/reference.py`).
"""

from functools import lru_cache

import numpy as np

from ..._kernels.jobs import grouped
from ..._kernels.textbook_sums import Terms, Wanted
from ..._kernels.training import TrainingSet
from ..problem.iterate import Iterate
from ..problem.solution import Findings
from .sampling import CANDIDATES, unlike

OF_EACH_KIND, ONE_IN = 10, 5000
"""The rows to draw of each kind: this many, or one in so many of the data's if that is more."""

FEW_VALUES = 1 << 13
"""All rows are audited if they need at most this many kernel values."""

FEW_TERMS = 256
"""Finding the rows that so few support vectors share takes longer than their kernel values."""

HARMLESS = 1 / 3
"""The error of the scores, in tolerances, under which the true violation is within two."""

DEVIATIONS = 3
"""The root-mean-square errors that the worst row outside the sample is taken to reach."""

SLACK = 16
"""How far an error may pass its usual size and still be put down to rounding."""

DRIFT_OF_SUMS = 1e-9
"""How far rounding may move a constraint's sum, relative to its terms."""

BLAME = "The hardware, its driver or gpusvm is at fault, or the data changed during the fit."


class AuditError(RuntimeError):
    """A solution failed its audit twice."""


class AuditWarning(RuntimeWarning):
    """A solution failed its audit, and passed after being solved again."""


def audit(
    data: TrainingSet, point: Iterate, steps: np.ndarray, tol: float, earlier: Findings | None
) -> Findings:
    """Check a point. An `earlier` audit's rows are checked again, within a larger sample."""
    p, support = point.problems, point.support
    is_sampled = _choose_rows(data, point, support, earlier)
    (sample,) = is_sampled.nonzero()
    (positions,) = is_sampled[p.rows].nonzero()
    owners = p.owners(positions)
    wanted = Wanted(positions.searchsorted(p.offsets), sample.searchsorted(p.rows[positions]))
    scores = _recompute(data, point, support, sample, wanted)
    errors = np.abs(point.scores[positions] - scores)
    harmless = HARMLESS * tol * p.unit[owners]

    fault = _infeasibility(point)
    if np.count_nonzero(point.summary["overflows"]):
        fault = "some scores are not finite"
    elif np.count_nonzero(errors <= harmless) < len(errors):
        allowed = np.maximum(harmless, _from_rounding(data, point, steps, positions))
        wrong = ~(errors <= allowed)
        if wrong.any():
            fault = f"a score is off by {errors[wrong].max():.3g}"
    error = largest_error(errors, owners, point.length)
    if np.count_nonzero(point.rounded) and data.rounding:
        # A row's value against itself rounds worst, and in a few rows far worse than in most.
        own = np.abs(point.dual_coef[support]) * point.rounded[support] * data.rounding.worst
        np.maximum.at(error, p.owners(support), own)
    return Findings(positions, scores, error, fault)


def _from_rounding(
    data: TrainingSet, point: Iterate, steps: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """The largest errors at these positions that rounding can explain."""
    p = point.problems
    # Errors add like a random walk, over the terms of a score and over the steps.
    terms = np.maximum(point.summary["support"], 1)
    walk = point.length * np.sqrt(1 + steps / terms)
    # Those of equal values and coefficients of one sign, as in a one-class model, add up.
    aligned = 2 * point.summary["total"]
    coarse, fine = data.resolution(np.float32), data.resolution(np.float64)
    epsilon = np.where(point.rounded[positions], coarse, fine)
    # Each addition also rounds the float64 total, which such terms make large.
    totals = fine * aligned * np.sqrt(terms + steps)
    owners = p.owners(positions)
    return np.asarray(epsilon * (SLACK * walk + aligned)[owners] + totals[owners])


def typical_error(errors: np.ndarray, owners: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Each problem's root-mean-square error, estimated from those on a sample.

    Errors grow with the `length` of a problem's coefficients. Scaled by that, the samples of all
    problems are taken together, since each of thousands of class pairs has only a few rows.
    """
    scaled = errors / np.maximum(length, 1e-100)[owners]
    return np.asarray(np.sqrt((scaled * scaled).sum() / len(scaled)) * length)


def largest_error(errors: np.ndarray, owners: np.ndarray, length: np.ndarray) -> np.ndarray:
    """The same for its largest error on any row."""
    largest = DEVIATIONS * typical_error(errors, owners, length)
    np.maximum.at(largest, owners, errors)
    return np.asarray(largest)


def _infeasibility(point: Iterate) -> str | None:
    p, summary = point.problems, point.summary
    if np.count_nonzero(summary["is_outside"]):
        return "a coefficient is outside its bounds"
    drift = summary["drift"] / DRIFT_OF_SUMS
    suspect = np.count_nonzero(drift > summary["total"])  # This nearly always settles it.
    if suspect and (drift > summary["total"] + p.reduce(np.add, np.abs(p.start))).any():
        return "the coefficients do not have the right sum"
    return None


@lru_cache(8)
def _draws(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1 << 62, size=count)


def _ranks(size: int, count: int) -> np.ndarray:
    """The candidates for a sample of `count` out of `size`."""
    candidates = CANDIDATES * count
    return np.arange(size) if size <= candidates else _draws(candidates) % size


def _choose_rows(
    data: TrainingSet, point: Iterate, support: np.ndarray, earlier: Findings | None
) -> np.ndarray:
    """A mask of rows that are free, at a bound, not support vectors or extreme, in all problems."""
    p, scores = point.problems, point.scores
    if data.size * min(len(support), data.size) <= FEW_VALUES:
        return np.ones(data.size, bool)
    b = point.dual_coef[support]
    free = (p.lower[-1, support] < b) & (b < p.upper[0, support])
    count = max(OF_EACH_KIND, data.size // ONE_IN) * (1 if earlier is None else 16)
    kinds = [kind[_ranks(len(kind), count)] for kind in (support[free], support[~free])]
    ranks = _ranks(len(p.rows) - len(support), count)  # The other rows are too many to list.
    kinds.append(ranks + (support - np.arange(len(support))).searchsorted(ranks, "right"))
    chosen = [kind[unlike(scores[kind], count)] for kind in kinds]
    chosen += [p.offsets[:-1], np.array([-1, scores.argmin(), scores.argmax()])]
    if earlier is not None:
        chosen.append(earlier.positions)
    taken = np.zeros(data.size, bool)
    taken[p.rows[np.concatenate(chosen)]] = True
    taken[data.longest[-OF_EACH_KIND:]] = True
    return taken


def _recompute(
    data: TrainingSet, point: Iterate, support: np.ndarray, rows: np.ndarray, wanted: Wanted
) -> np.ndarray:
    """The wanted scores of these data rows."""
    p = point.problems
    own_rows = p.rows[support]
    if len(p) == 1 or len(support) <= FEW_TERMS:  # Each term has a vector of its own.
        column, values = np.arange(len(support)), point.dual_coef[support]
        return data.textbook_sums(rows, Terms(own_rows, column, p.owners(support), values), wanted)
    uses = np.bincount(own_rows, minlength=data.size)
    (vectors,) = uses.nonzero()
    vectors = vectors[grouped(p.partition.of_row[vectors])]
    place = np.empty(data.size, np.int64)
    place[vectors] = np.arange(len(vectors))
    order = grouped(place[own_rows])
    column = np.arange(len(vectors)).repeat(uses[vectors])
    terms = Terms(vectors, column, p.owners(support)[order], point.dual_coef[support[order]])
    return data.textbook_sums(rows, terms, wanted)
