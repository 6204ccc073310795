"""LIBSVM's five models, each written as the one problem of `problems.py`.

r is a task's target and c its weight, at each position.
"""

from dataclasses import replace

import numpy as np

from .feasible import with_sums
from .problems import Problems
from .tasks import Tasks


def _problems(tasks: Tasks, linear: np.ndarray, bounds: np.ndarray, groups: int = 1) -> Problems:
    """Problems that start at zero, in which each variable lies between zero and its bound."""
    lower, upper, start = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0), np.zeros_like(bounds)
    return Problems(tasks.rows, tasks.offsets, linear, lower, upper, start, tasks.partition, groups)


def _caps(tasks: Tasks, C: float) -> np.ndarray:
    """C·c, which is zero for a weightless row even when C is infinite."""
    return np.asarray(np.where(tasks.weights > 0, C, 0.0) * tasks.weights)


def c_svc(tasks: Tasks, C: float) -> Problems:
    """min ½ bᵀKb - rᵀb, with 0 ≤ r·b ≤ C·c and Σb = 0."""
    return _problems(tasks, -tasks.targets[None], (tasks.targets * _caps(tasks, C))[None])


def epsilon_svr(tasks: Tasks, C: float, epsilon: float) -> Problems:
    """min ½ bᵀKb - rᵀb + ε|b|₁, with |b| ≤ C·c and Σb = 0; b is split by sign."""
    sides = np.array([[1.0], [-1.0]])
    return _problems(tasks, epsilon * sides - tasks.targets, sides * _caps(tasks, C))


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
    linear = -tasks.targets * tasks.spread(~contested)
    problems = _problems(tasks, linear[None], (tasks.targets * tasks.weights)[None], groups=2)
    half = nu * tasks.total(tasks.weights) / 2 * contested
    sums = np.column_stack([half, -half])
    return with_sums(replace(problems, rescaled=True), problems.start, sums)


def nu_svr(tasks: Tasks, C: float, nu: float) -> Problems:
    """min ½ bᵀKb - rᵀb, with b split by sign, |b| ≤ C·c and each sign's Σ|b| = C ν Σc / 2."""
    sides = np.array([[1.0], [-1.0]])
    problems = _problems(tasks, -np.stack([tasks.targets] * 2), sides * _caps(tasks, C), groups=2)
    half = C * nu * tasks.total(tasks.weights) / 2
    return with_sums(problems, problems.start, np.column_stack([half, -half]))


def one_class(tasks: Tasks, nu: float) -> Problems:
    """min ½ bᵀKb, with 0 ≤ b ≤ c and Σb = ν Σc."""
    problems = _problems(tasks, np.zeros((1, len(tasks.rows))), tasks.weights[None])
    return with_sums(problems, problems.start, nu * tasks.total(tasks.weights)[:, None])
