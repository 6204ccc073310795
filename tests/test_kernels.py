"""The kernels, and `kernel_matrix`."""

import array_api_strict as xp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpusvm
from gpusvm import SVC, kernel_matrix
from gpusvm._backends.self_test import LINKS
from gpusvm._estimators import pairwise
from gpusvm._kernels.formulas import KERNELS, Formula, Polynomial

from .oracle import blobs, kernel_values, noisy_sign, thinned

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


@pytest.mark.parametrize("kind", [k for k in KERNELS.values() if issubclass(k, Formula)])
def test_a_formula_agrees_with_its_link_and_its_claims(kind):
    def values(X, **params):
        norms = (X * X).sum(axis=1)
        return kind(**given | params).values(np, X @ X.T, norms[:, None], norms)

    X, given = noisy_sign(20)[0], {"gamma": 0.3, "degree": 5, "coef0": 0.7}
    kernel = kind(**given)
    shift = kernel.shift((X * X).sum(axis=1))
    linked = LINKS[kernel.link](kernel.scale * X @ X.T + shift[:, None] + shift)
    assert_allclose(linked, values(X), atol=1e-12)
    assert np.allclose(values(X + 1), values(X)) == kind.translation_invariant
    used = {name for name in given if not np.allclose(values(X, **{name: 2}), values(X))}
    assert used == set(kind.parameters)


def test_a_new_kernel_is_one_class(monkeypatch, tmp_path):
    class Square(Polynomial):
        name, libsvm_name = "square", None

    monkeypatch.setitem(KERNELS, "square", Square)
    monkeypatch.setitem(SVC._parameter_constraints, "kernel", [str])
    X, y = blobs()
    gpusvm.save(SVC(kernel="square").fit(X, y), tmp_path / "model")
    model = gpusvm.load(tmp_path / "model")
    assert_allclose(model.decision_function(X), SVC(kernel="poly").fit(X, y).decision_function(X))
    with pytest.raises(ValueError, match="cannot express a model with kernel='square'"):
        gpusvm.to_sklearn(model)
