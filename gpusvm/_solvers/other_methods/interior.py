"""An interior-point method for the linear kernel with few features, in the array API.

SMO crawls on badly scaled linear problems. There K = Z Zᵀ has low rank, so a Newton step is a
system only as large as the features, and the predictor-corrector method of Mehrotra (1992) needs a
few dozen whatever the scaling. Its answer is moved onto exact bounds, and SMO has the last word.
"""

import numpy as np

from ..._backends.types import Array, Namespace
from ..._kernels.layout import densify, take_rows
from ..._kernels.training import FeatureSet
from ..clock import Clock
from ..problem.feasible import restart
from ..problem.iterate import Iterate
from ..problem.problems import Problems
from ..problem.warm_start import WarmStart

MOST_STEPS = 120
TO_BOUNDARY = 0.99
"""The share of the way to the nearest bound that a step goes."""


def _central_path(
    xp: Namespace, Y: Array, ridge: Array, linear: Array, width: Array, target: Array, clock: Clock
) -> tuple[Array, Array]:
    """Minimise over 0 ≤ x ≤ width. Return x, and the multipliers of its (lower, upper) bounds.

    Y is the features beside the constraint indicators, and θ is w beside the constraints' rho. The
    conditions are ridge·θ = Yᵀx + target and Yθ + linear = lower multiplier - upper multiplier.
    """
    sign = xp.stack([xp.ones_like(width), -xp.ones_like(width)])
    slack, dual, theta = xp.stack([width, width]) / 2, xp.abs(sign), xp.zeros_like(ridge)
    dual, identity = dual * (1 + xp.max(xp.abs(linear))), xp.eye(ridge.shape[0], dtype=Y.dtype)
    finest = 1e-13 * float(xp.mean(slack * dual))

    def direction(aim: Array) -> tuple[Array, Array, Array, float]:
        """The Newton step toward slack·dual = aim, and how much of it stays in bounds."""
        pull = xp.sum(sign * aim / slack, axis=0) - (Y @ theta + linear)
        residual = (slack[0, :] + give * pull) @ Y + target - ridge * theta
        turn = unit * xp.linalg.solve(system, unit * residual)
        move = sign * (give * (pull - Y @ turn))
        change = (aim - dual * move) / slack - dual
        fastest = float(xp.max(xp.maximum(-move / slack, -change / dual)))
        return move, change, turn, 1 / max(fastest, TO_BOUNDARY)

    for _ in range(MOST_STEPS):
        if not (gap := float(xp.mean(slack * dual))) > finest or clock.check():
            break
        give = 1 / xp.sum(dual / slack, axis=0)
        system = (Y.T * give) @ Y + identity * ridge
        unit = 1 / xp.sqrt(xp.sum(system * identity, axis=0))
        system = system * unit * unit[:, None] + 1e-15 * identity

        move, change, _, length = direction(xp.zeros_like(slack))
        hoped = float(xp.mean((slack + length * move) * (dual + length * change)))
        move, change, turn, length = direction(gap * min(abs(hoped / gap), 1) ** 3 - move * change)
        if not bool(xp.all(xp.isfinite(turn))):
            break
        length *= TO_BOUNDARY
        slack, dual, theta = slack + length * move, dual + length * change, theta + length * turn
    return slack[0, :], dual * width > slack * (1 + xp.max(xp.abs(linear)))


def _equalise_free_set(xp: Namespace, Z: Array, A: Array, gradient: Array, missing: Array) -> Array:
    """The least change in free variables that restores the sums and equalises their gradients."""
    mean = A / xp.maximum(xp.sum(A, axis=0), xp.ones_like(missing))
    even = mean @ missing
    u, s, _ = xp.linalg.svd(Z - mean @ (A.T @ Z), full_matrices=False)
    gradient = gradient + Z @ (even @ Z)
    along = (gradient - mean @ (gradient @ A)) @ u
    kept = s > 1e-11 * xp.max(xp.abs(Z))
    return even - u @ xp.where(kept, along / xp.where(kept, s * s, 1.0), 0.0)


def _solve_one(data: FeatureSet, p: Problems, clock: Clock) -> tuple[np.ndarray, np.ndarray] | None:
    """Nearly optimal coefficients of one problem and their scores, unless the clock stops."""
    backend, xp, send = data.backend, data.backend.xp, data.backend.asarray
    rows = xp.astype(densify(backend, take_rows(backend, data.matrix, p.rows)), xp.float64)
    movable = p.lower < p.upper
    constraints = np.stack(
        [(movable & p.in_constraint(g))[movable] for g in range(p.constraints)], axis=1
    )
    Z, A = xp.take(rows, send(np.nonzero(movable)[1]), axis=0), send(constraints.astype(float))
    linear, lower, upper = (send(a[movable]) for a in (p.linear, p.lower, p.upper))
    sums = send(p.start[movable] @ constraints)

    ridge = send(np.repeat([1.0, 0.0], [Z.shape[1], p.constraints]))
    target = xp.concat([lower @ Z, lower @ A - sums])
    Y = xp.concat([Z, A], axis=1)
    x, bound = _central_path(xp, Y, ridge, linear, upper - lower, target, clock)
    if clock.stopped:
        return None
    b = xp.where(bound[0, :], lower, xp.where(bound[1, :], upper, lower + x))

    for _ in range(4):
        (free,) = xp.nonzero((lower < b) & (b < upper))
        if free.shape[0]:
            own, members = xp.take(Z, free, axis=0), xp.take(A, free, axis=0)
            gradient = own @ (b @ Z) + xp.take(linear, free)
            change = _equalise_free_set(xp, own, members, gradient, sums - b @ A)
            backend.scatter(b, free, xp.take(b, free) + change)
            b = xp.minimum(xp.maximum(b, lower), upper)

    coefficients = np.zeros_like(p.start)
    coefficients[movable], scores = backend.download(b, rows @ (b @ Z))
    return coefficients, scores


def improve(
    data: FeatureSet, point: Iterate, late: np.ndarray, clock: Clock
) -> tuple[Problems, WarmStart]:
    """A start for SMO that is the point so far, with the `late` problems solved afresh."""
    p, b, scores = point.problems, point.coefficients.copy(), point.scores.copy()
    for number in np.flatnonzero(late).tolist():
        if (solved := _solve_one(data, p.subrange(number, number + 1), clock)) is None:
            break
        span = p.span(number, number + 1)
        b[:, span], scores[span] = solved
    return restart(p, b), WarmStart(b.sum(axis=0), scores)
