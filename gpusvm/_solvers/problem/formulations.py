"""LIBSVM's five models, each written as the one problem of `problems.py`.

r is a task's target and c its weight, at each position.

LIBSVM's `tol` is absolute, which suits C-SVC, whose margin is 1. Other models' gradients are in
the units of their targets or weights, so each problem has a `unit` that multiplies `tol`.
"""

from dataclasses import replace

import numpy as np

from .feasible import with_sums
from .problems import Problems
from .tasks import Tasks

ORDINARY = 1024.0
"""From 1 up to this size `tol` stays absolute, so that such fits are as fine as LIBSVM's."""


def _unit(size: np.ndarray, least_size: np.ndarray | None = None) -> np.ndarray:
    """The unit for gradients of this size. It is over 1 only if the `least_size` is huge too."""
    huge = (size if least_size is None else least_size) / ORDINARY
    return np.where(size > 0, np.minimum(size, np.maximum(huge, 1.0)), 1.0)


def _deviation(targets: np.ndarray) -> float:
    """The standard deviation or, if outliers make most of that, four median deviations."""
    if not len(targets):
        return 0.0
    middle = np.partition(targets, len(targets) // 2)[len(targets) // 2]
    gaps = np.abs(targets - middle)
    gaps = gaps[gaps > 0]
    typical = np.partition(gaps, len(gaps) // 2)[len(gaps) // 2] if len(gaps) else 0.0
    rounding = min(2e-12 * abs(middle), 1.0)
    centred = targets - targets.sum() / len(targets)  # `std` would be a thirtieth of a small fit.
    deviation = (np.square(centred).sum() / len(targets)) ** 0.5
    return float(max(min(deviation, 4 * typical), rounding))


def _regression_unit(tasks: Tasks, C: float) -> np.ndarray:
    """It follows the targets' deviation. A model with a small C varies far less than they do."""
    spans = (tasks.span(number, number + 1) for number in range(len(tasks)))
    size = np.array([_deviation(tasks.targets[own][tasks.weights[own] > 0]) for own in spans])
    return _unit(size, np.fmin(size, C * tasks.mean_of_positive(tasks.weights)))


def _problems(
    tasks: Tasks, linear: np.ndarray, bounds: np.ndarray, unit: np.ndarray, constraints: int = 1
) -> Problems:
    """Problems that start at zero, in which each variable lies between zero and its bound."""
    lower, upper, start = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0), np.zeros(bounds.shape)
    arrays = tasks.rows, tasks.offsets, linear, lower, upper, start
    return Problems(*arrays, tasks.partition, unit, constraints)


def _caps(tasks: Tasks, C: float) -> np.ndarray:
    """C·c, which is zero for a weightless row even when C is infinite."""
    return np.asarray(C * tasks.weights) if np.inf > C else np.where(tasks.weights > 0, C, 0.0)


def c_svc(tasks: Tasks, C: float) -> Problems:
    """min ½ bᵀKb - rᵀb, with 0 ≤ r·b ≤ C·c and Σb = 0."""
    bounds = tasks.targets * _caps(tasks, C)
    return _problems(tasks, -tasks.targets[None], bounds[None], np.ones(len(tasks)))


def epsilon_svr(tasks: Tasks, C: float, epsilon: float) -> Problems:
    """min ½ bᵀKb - rᵀb + ε|b|₁, with |b| ≤ C·c and Σb = 0; b is split by sign."""
    sides = np.array([[1.0], [-1.0]])
    linear, bounds = epsilon * sides - tasks.targets, sides * _caps(tasks, C)
    return _problems(tasks, linear, bounds, _regression_unit(tasks, C))


def largest_nu(tasks: Tasks) -> np.ndarray:
    """The largest feasible ν of each two-class task; zero where a class has no weight."""
    total = tasks.total(tasks.weights)
    lighter = np.minimum(*(tasks.total(tasks.weights * (tasks.targets == r)) for r in (1, -1)))
    return np.asarray(2 * lighter / np.maximum(total, np.finfo(float).tiny))


def nu_svc(tasks: Tasks, nu: float | np.ndarray) -> Problems:
    """min ½ bᵀKb, with 0 ≤ r·b ≤ c and each class's Σ|b| = ν Σc / 2.

    Dividing by `Iterate.scale` then puts the margin at 1. A task with one class has no margin,
    and takes C-SVC's linear term so that its intercept favours that class.
    """
    contested = largest_nu(tasks) > 0
    linear = -tasks.targets * tasks.per_position(~contested)
    unit = np.where(contested, _unit(tasks.mean_of_positive(tasks.weights)), 1.0)
    bounds = tasks.targets * tasks.weights
    problems = _problems(tasks, linear[None], bounds[None], unit, constraints=2)
    half = nu * tasks.total(tasks.weights) / 2 * contested
    return with_sums(replace(problems, rescaled=True), half[:, None] * (1, -1))


def nu_svr(tasks: Tasks, C: float, nu: float) -> Problems:
    """min ½ bᵀKb - rᵀb, with b split by sign, |b| ≤ C·c and each sign's Σ|b| = C ν Σc / 2."""
    sides = np.array([[1.0], [-1.0]])
    linear, bounds = -tasks.targets[None].repeat(2, axis=0), sides * _caps(tasks, C)
    problems = _problems(tasks, linear, bounds, _regression_unit(tasks, C), constraints=2)
    half = C * nu * tasks.total(tasks.weights) / 2
    return with_sums(problems, half[:, None] * (1, -1))


def one_class(tasks: Tasks, nu: float) -> Problems:
    """min ½ bᵀKb, with 0 ≤ b ≤ c and Σb = ν Σc."""
    total = nu * tasks.total(tasks.weights)
    largest = np.minimum(tasks.mean_of_positive(tasks.weights), total)  # of any coefficient
    problems = _problems(tasks, np.zeros((1, len(tasks.rows))), tasks.weights[None], _unit(largest))
    return with_sums(problems, total[:, None])
