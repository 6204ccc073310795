"""Starting from an earlier solution: with `warm_start=True`, and along C in a search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm._backends.cpu import CpuBackend
from gpusvm._solvers.problem import formulations
from gpusvm._solvers.problem.tasks import columns
from gpusvm._solvers.problem.warm_start import widen

from ..support.engines import engine_for, products
from ..support.oracle import audit, blobs, noisy_sign, noisy_wave

ESTIMATORS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


def data_for(cls, rows, seed=0):
    return noisy_wave(rows, seed=seed) if cls in (SVR, NuSVR) else blobs(rows, seed=seed)


def assert_as_cold(model, X, y, weights=None):
    cold = clone(model).fit(X, y, weights)
    model.fit(X, y, weights)
    assert_allclose(model.objective_, cold.objective_, rtol=1e-8)
    assert_allclose(model._decisions(X), cold._decisions(X), atol=1e-4)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_every_change_reaches_the_cold_optimum(device, cls):
    X, y = data_for(cls, 30)
    model = cls(warm_start=True, tol=1e-7, device=device).fit(X[:21], y[:21])
    assert_as_cold(model, X, y)
    for change in ({"C": 3}, {"C": 0.5}, {"nu": 0.7}, {"nu": 0.3}, {"epsilon": 0.3}, {"gamma": 1}):
        if change.keys() <= model.get_params().keys():
            assert_as_cold(model.set_params(**change), X, y)
    assert_as_cold(model, X, y, np.arange(30) % 3)
    assert_as_cold(model, *data_for(cls, 24, seed=1))


@pytest.mark.parametrize("solver", ["smo", "pg"])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_solution_is_not_solved_again(cls, solver):
    X, y = data_for(cls, 150)
    model = cls(warm_start=True, solver=solver).fit(X, y)
    assert np.sum(model.n_iter_) > 0
    assert np.sum(model.fit(X, y).n_iter_) == 0


def test_other_classes_and_layouts():
    model = SVC(warm_start=True, tol=1e-7).fit(*blobs(classes=4))
    assert_as_cold(model.set_params(multi_class="ovr"), *blobs(classes=3))
    assert_as_cold(model, *blobs(60, 7, classes=2))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_stopped_fit_is_saved_and_continued(cls, tmp_path):
    X, y = data_for(cls, 300)
    cold = cls(tol=1e-7).fit(X, y)
    with pytest.warns(ConvergenceWarning):
        stopped = cls(tol=1e-7, max_iter=int(np.max(cold.n_iter_) * 0.6)).fit(X, y)
    gpusvm.save(stopped, tmp_path / "model")
    model = gpusvm.load(tmp_path / "model").set_params(warm_start=True, max_iter=-1)
    assert_as_cold(model, X, y)
    assert np.sum(model.n_iter_) < 0.7 * np.sum(cold.n_iter_)


def test_rounding_is_not_inherited_along_c(hardware):
    """The path starts in float32, and goes on in float64 where C has magnified its error."""
    (X, y), fold, violations = blobs(3000, classes=2, spread=1.5), np.arange(3000) % 3, []

    def score(model, *_):
        violations.append(audit(model, X, y, 1.0 * (fold != len(violations) % 3))[1].max())
        return 0.0

    splits = [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(3)]
    params = {"cv": splits, "scoring": score, "refit": False, "device": hardware}
    gpusvm.SVCCV(gammas=[0.2], tol=1e-4, **params).fit(X, y)
    assert len(violations) == 27 and max(violations) <= 2e-4


@pytest.mark.parametrize("ratio", [2, 3.7])
def test_widening_scales_only_where_that_starts_lower(ratio):
    X, noisy = noisy_sign(100, noise=3)
    separable = np.arange(100) % 2 * 2 - 1
    X = np.column_stack([X[:, 0], X[:, 1] + 10 * separable]) / 4
    tasks, C = columns(np.stack([noisy, separable]), np.ones(100)), 30.0
    last = engine_for(CpuBackend(), X).solve(formulations.c_svc(tasks, C))
    problems, start = widen(formulations.c_svc(tasks, C * ratio), last, ratio)

    assert_allclose(
        problems.start, last.point.coefficients * np.repeat([ratio, 1], 100), rtol=1e-12
    )
    assert_array_equal(
        problems.start == problems.upper, last.point.coefficients == last.point.problems.upper
    )
    assert_array_equal(start.dual_coef, problems.start[0])  # So no kernel row is needed to start.
    assert_allclose(start.scores, products(X, problems, start.dual_coef), atol=1e-8)
