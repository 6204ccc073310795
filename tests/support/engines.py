"""Engines over small data, and counts of their work."""

import numpy as np

from gpusvm._kernels.formulas import Rbf
from gpusvm._kernels.layout import to_device
from gpusvm._kernels.training import FeatureSet
from gpusvm._solvers.engine import Engine
from gpusvm._solvers.plan.planner import Settings

from .oracle import kernel_values

GAMMA = 0.3


def engine_for(backend, X):
    data = FeatureSet(backend, Rbf(GAMMA), to_device(backend, X), None)
    return Engine(data, Settings(tol=1e-8))


def products(X, problems, weights):
    parts = (np.split(array, problems.offsets[1:-1]) for array in (problems.rows, weights))
    return np.concatenate(
        [kernel_values(X[rows], X[rows], "rbf", GAMMA) @ w for rows, w in zip(*parts, strict=True)]
    )
