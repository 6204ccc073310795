"""Projected gradient, in pure array API."""

import array_api_strict as xp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from gpusvm import SVC, SVR, kernel_matrix
from gpusvm._solvers.other_methods.gradient import ProjectedGradient
from gpusvm._solvers.other_methods.projection import project

from ..support.oracle import assert_optimal, audit, blobs, noisy_wave, thinned
from ..support.strict_arrays import host, strict


@pytest.mark.parametrize("seed", range(10))
def test_projection_is_exact(seed):
    random = np.random.default_rng(seed)
    lower, upper = random.choice([-np.inf, -1, 0], (3, 30)), random.choice([0, 2, np.inf], (3, 30))
    inside, point = np.clip(random.normal(size=(3, 30)), lower, upper), random.normal(0, 3, (3, 30))
    arrays = (point, inside, lower, upper, inside.sum(axis=1, keepdims=True))
    for got, v, _, low, high, total in zip(
        host(project(xp, *map(strict, arrays))), *arrays, strict=True
    ):
        shift = brentq(lambda t: np.clip(v - t, low, high).sum() - total[0], -99, 99, xtol=1e-15)  # noqa: B023
        assert_allclose(got, np.clip(v - shift, low, high), atol=1e-11)


def test_projected_gradient_on_a_strict_device():
    X, y = blobs(60)
    K, products = kernel_matrix(strict(X)), []
    signs = np.where(y == np.arange(3)[:, None], 1.0, -1.0)
    arrays = map(strict, (-signs, np.minimum(signs, 0), np.maximum(signs, 0), 0 * signs))
    method = ProjectedGradient(xp, lambda b: products.append(b.shape) or b @ K, *arrays)
    for _ in range(400):
        method.step((method.violation() > 1e-7)[:, None])
    assert host(method.violation()).max() <= 1e-7
    assert products == [(3, 60)] * 401

    model = SVC(multi_class="ovr", tol=1e-8).fit(X, y)
    assert_allclose(host(method.b)[:, model.support_], model.dual_coef_, atol=1e-4)


@pytest.mark.parametrize("cache_size", [None, 0.01], ids=["held", "tiled"])
def test_projected_gradient_reaches_tol_alone(device, cache_size, monkeypatch):
    for model, (X, y) in [(SVC(), blobs(70)), (SVR(), noisy_wave(50))]:
        expected = model.set_params(tol=1e-6).fit(thinned(X), y).objective_
        with monkeypatch.context() as patch:
            patch.delattr("gpusvm._solvers.smo.loop.Smo.solve")
            model.set_params(solver="pg", tol=1e-3, cache_size=cache_size, device=device)
            assert_optimal(model.fit(thinned(X), y), thinned(X), y)
        assert_allclose(audit(model, thinned(X), y)[0], expected, rtol=1e-5)
