"""Regression under `--scale`, where the flags count in the target's deviations."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.models import SVR, NuSVR
from .._search.models import SVRCV
from .._solvers.problem.problems import Problems
from .._solvers.problem.tasks import Tasks


def _deviation(y: np.ndarray) -> float:
    return float(y.std()) if np.ptp(y) else 1.0


def _in_units(model: BaseSVM, unit: float) -> BaseSVM:
    """The plain regressor that does to a target what this one would do to target / unit."""
    params = model.get_params()
    params |= {name: unit * params[name] for name in ("C", "epsilon") if name in params}
    return (SVR if isinstance(model, SVR) else NuSVR)(**params)


class _OnStandardisedTarget:
    """A regressor whose C, epsilon and tol count in deviations of the rows that it is fitted on.

    That is the fit to a standardised target, but it predicts in the target's own units. Its rows
    may include held-out ones with no weight, but not those of several folds.
    """

    def _formulate(self: Any, tasks: Tasks) -> Problems:
        unit = _deviation(tasks.targets[tasks.weights > 0])
        problems = _in_units(self, unit)._formulate(tasks)
        return replace(problems, unit=np.maximum(problems.unit, unit))


class StandardisedSVR(_OnStandardisedTarget, SVR):
    """`SVR` under --scale."""


class StandardisedNuSVR(_OnStandardisedTarget, NuSVR):
    """`NuSVR` under --scale."""


class StandardisedSVRCV(SVRCV):
    """`SVRCV` under --scale, where the preprocessor makes each fold a batch of its own."""

    _plain = StandardisedSVR

    def _target_unit(self, y: np.ndarray) -> float:
        return 1.0


STANDARDISED = {SVR: StandardisedSVR, NuSVR: StandardisedNuSVR, SVRCV: StandardisedSVRCV}


def in_own_units(fitted: BaseSVM, y: np.ndarray) -> BaseSVM:
    """The same model, as one of the public classes."""
    if not isinstance(fitted, _OnStandardisedTarget):
        return fitted
    return with_model(_in_units(fitted, _deviation(y)), model_of(fitted))
