"""`kernel_matrix` and projected gradient, in pure array API."""

import array_api_strict as xp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import brentq

from gpusvm import SVC, SVR, kernel_matrix
from gpusvm._estimators import pairwise
from gpusvm._solvers.gradient import ProjectedGradient
from gpusvm._solvers.projection import project

from .oracle import assert_optimal, audit, blobs, kernel_values, noisy_sign, noisy_wave, thinned

ELSEWHERE = xp.Device("device1")


def strict(array):
    return xp.asarray(array, device=ELSEWHERE)


def host(array):
    assert array.device == ELSEWHERE
    return np.from_dlpack(array.to_device(xp.Device("CPU_DEVICE")))


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_kernel_matrix(kernel, monkeypatch):
    monkeypatch.setattr(pairwise, "HOST_TILE_BYTES", 2000)
    X, Y = noisy_sign(33)[0], noisy_sign(20, seed=1)[0]
    params = {"kernel": kernel, "gamma": 0.3, "degree": 2, "coef0": 0.7}
    expected = kernel_values(X, Y, **params)
    for left, right in [
        (X, Y),
        (X.tolist(), Y),
        (thinned(X), thinned(Y)),
        (X, sparse.coo_array(Y)),
    ]:
        assert_allclose(kernel_matrix(left, right, **params), expected, atol=1e-13)
    assert_allclose(host(kernel_matrix(strict(X), strict(Y), **params)), expected, atol=1e-13)
    batched = kernel_matrix(X.reshape(3, 11, 5), Y, **params)
    assert_allclose(batched, expected.reshape(3, 11, 20), atol=1e-13)


def test_kernel_matrix_defaults_and_types():
    X, y = noisy_sign(40)
    K = kernel_values(X, X, "rbf", SVC().fit(X, y).gamma_)
    assert_allclose(host(kernel_matrix(strict(X))), K)
    assert_allclose(kernel_matrix(X[:3], X), K[:3])
    assert kernel_matrix(K, kernel="precomputed") is K
    assert_allclose(kernel_matrix(X, kernel=lambda a, b: a @ b.T), X @ X.T)
    far = (X + 1e4).astype(np.float32)
    assert kernel_matrix(far).dtype == np.float32
    assert_allclose(kernel_matrix(far, gamma=0.2), kernel_values(far, far, "rbf", 0.2), atol=1e-7)


def test_kernel_matrix_refuses_bad_input():
    X = noisy_sign(9)[0]
    for message, arguments, params in [
        ("5 features, but Y has 4", (X, X[:, :4]), {}),
        ("NaN", (X * np.nan,), {}),
        ("NaN", (strict(X * np.nan),), {}),
        ("'kernel' parameter", (X,), {"kernel": "cubic"}),
    ]:
        with pytest.raises(ValueError, match=message):
            kernel_matrix(*arguments, **params)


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
            patch.delattr("gpusvm._solvers.smo.Smo.descend")
            model.set_params(solver="pg", tol=1e-3, cache_size=cache_size, device=device)
            assert_optimal(model.fit(thinned(X), y), thinned(X), y)
        assert_allclose(audit(model, thinned(X), y)[0], expected, rtol=1e-5)
