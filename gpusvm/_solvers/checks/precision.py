"""The precision rule: what follows from the error that the audit measures in the scores.

A worst-case bound would forbid float32 everywhere, and a full float64 pass costs as much as
the fit. So the plan tries float32 wherever it may do, and float64 redoes only what it spoilt.
"""

import numpy as np

from ..._backends.types import DType
from ..._kernels.jobs import offsets_of, product_jobs, ranges
from ..._kernels.training import TrainingSet
from ..clock import Clock
from ..plan import costs
from ..problem.iterate import Iterate
from ..problem.solution import Findings
from .audit import DEVIATIONS, HARMLESS, OF_EACH_KIND, typical_error

INHERITED = 0.1
"""The error of a warm start's scores, in tolerances, that a float64 fit accepts."""

SIX_DIGITS = 5e-7
"""The expected relative error over which a reported objective is computed again."""

SLIGHT = 3
"""The diagonal's errors are mended on their own up to so many times that. Rows that repeat have the
same errors off the diagonal, where they may cancel."""

PANEL = 128
"""Support vectors in a panel of the triangle of their kernel matrix."""


def can_inherit(error: float, dtype: DType, tol: float) -> bool:
    """Whether a fit can start from scores with this error. Only float32 fits are refined."""
    return error <= tol * (INHERITED if dtype == np.float64 else costs.HOPELESS)


def too_coarse(point: Iterate, error: np.ndarray, tol: float) -> np.ndarray:
    """The problems whose scores may be too far off for the model that is made of them."""
    return np.asarray(~(error <= HARMLESS * tol * point.unit))


def needs_refinement(point: Iterate, error: np.ndarray, tol: float) -> np.ndarray:
    """The coarse problems in which float32 has scored a row within its error of the margin."""
    p, coarse = point.problems, too_coarse(point, error, tol)
    if not coarse.any():
        return coarse
    near = point.rounded & (point.score_slack <= p.per_position(error))
    return np.asarray(coarse & p.reduce(np.logical_or, near[None]))


def suffices(point: Iterate, error: np.ndarray, tol: float) -> bool:
    """Whether any error is harmless, or is float32's and lies far from the margin."""
    if not (coarse := too_coarse(point, error, tol)).any():
        return True
    return (
        not (coarse & ~point.partly_rounded).any() and not needs_refinement(point, error, tol).any()
    )


def with_exact_norms(data: TrainingSet, point: Iterate, found: Findings, clock: Clock) -> Findings:
    """Mend bᵀKb in the problems where float32 would show, if there is time."""
    if not np.count_nonzero(point.rounded):
        return found
    support, count = point.support, len(point.problems)
    owners, b = point.problems.owners(support), point.dual_coef[support]
    starts = support.searchsorted(point.problems.offsets)
    is_filled = starts[1:] > starts[:-1]

    def total(values: np.ndarray) -> np.ndarray:
        sums = np.zeros(count)
        sums[is_filled] = np.add.reduceat(values, starts[:-1][is_filled], dtype=float)
        return sums

    # Independent errors add like a random walk. A common one cancels unless its rows' b has a sum.
    exposed = b * point.rounded[support]
    squares = exposed * exposed
    weight = (np.sqrt(total(squares)) + np.abs(total(exposed))) / 2
    allowed = SIX_DIGITS * np.abs(point.squared_norm / 2 + point.linear_term)
    if not (weight * found.error / DEVIATIONS > allowed).any():
        return found
    # The diagonal's errors are the largest, and have one sign. They are cheap to take out.
    lost = total(squares * _diagonal_errors(data, point.problems.rows[support]))
    is_slight = np.abs(lost) / 2 <= SLIGHT * allowed
    norms = point.squared_norm + lost * is_slight
    doubtful = (weight * _typical_error(point, found) > allowed) | ~is_slight
    values = total(b != 0) ** 2 @ doubtful / 2
    if doubtful.any() and clock.affords(values * data.gram(np.float64).cost):
        norms = np.where(doubtful, _squared_norms(data, point, support[doubtful[owners]]), norms)
    possible = DEVIATIONS * found.error * total(np.abs(b))
    if not (np.abs(norms - point.squared_norm) <= possible).all():
        return found._replace(fault="the objective does not agree with the scores")
    return found._replace(squared_norm=norms)


def _typical_error(point: Iterate, found: Findings) -> np.ndarray:
    """The root-mean-square error of each problem's float32 scores."""
    rounded = point.rounded[found.positions]
    if np.count_nonzero(rounded) < OF_EACH_KIND:
        return found.error / DEVIATIONS
    positions = found.positions[rounded]
    errors = point.scores[positions] - found.scores[rounded]
    owners, count = point.problems.owners(positions), len(point.problems)
    own = np.bincount(owners, errors**2, count) / np.maximum(np.bincount(owners, None, count), 1)
    return np.asarray(np.maximum(typical_error(errors, owners, point.length), np.sqrt(own)))


def _diagonal_errors(data: TrainingSet, rows: np.ndarray) -> np.ndarray:
    """What float32 takes from each of these rows' kernel value against itself."""
    (distinct,) = np.bincount(rows).nonzero()
    errors = np.empty(distinct[-1] + 1)
    errors[distinct] = data.gram(np.float64).diagonal(distinct)
    errors[distinct] -= data.gram(np.float32).diagonal(distinct)
    return errors[rows]


def _squared_norms(data: TrainingSet, point: Iterate, support: np.ndarray) -> np.ndarray:
    """bᵀKb from the exact scores there are, and one triangle of the matrix for the others."""
    p, send, exact = point.problems, data.backend.asarray, data.gram(np.float64)
    # In each problem, the support vectors with float32 scores come first, and are cut into panels.
    keys = 2 * p.owners(support) + ~point.rounded[support]
    support = support[keys.argsort(kind="stable")]
    edges = offsets_of(np.bincount(keys, minlength=2 * len(p)))
    firsts, middles, ends = edges[:-1:2], edges[1::2], edges[2::2]
    panels = -(-(middles - firsts) // PANEL)
    starts = firsts.repeat(panels) + PANEL * ranges(np.zeros_like(panels), panels)
    sizes = np.minimum(middles.repeat(panels) - starts, PANEL)
    later = ends.repeat(panels) - starts - sizes

    rows, b, rounded = send(p.rows[support]), point.dual_coef[support], point.rounded[support]
    sums = send(np.where(rounded, 0.0, point.scores[support]))
    diagonal = product_jobs(starts, sizes, starts, sizes)
    beyond = product_jobs(starts, sizes, starts + sizes, later)
    exact.add_products(rows, rows, send(b[None]), diagonal, sums)
    # A term beyond the diagonal also stands for its mirror image, unless that row's score is known.
    exact.add_products(rows, rows, send(np.where(rounded, 2 * b, b)[None]), beyond, sums)
    return np.bincount(p.owners(support), b * data.backend.download(sums)[0], len(p))
