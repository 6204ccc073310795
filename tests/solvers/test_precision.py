"""The precision rule, on problems where SVM libraries lose accuracy or overflow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, NuSVC
from gpusvm._solvers.checks import precision

from ..support.oracle import assert_optimal, assert_truthful, audit, noisy_sign
from ..support.scenarios import Scenario


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_far_from_the_origin(device, rows, container):
    X, y = noisy_sign(rows)
    near, far = (SVC(gamma=0.2, device=device).fit(container(X + at), y) for at in (0, 1e4))
    assert_allclose(far.decision_function(X + 1e4), near.decision_function(X), atol=5e-3)
    assert_optimal(far, X + 1e4, y)


def test_an_enormous_sparse_row_does_not_hide_that_all_are_far(device):
    X, y = noisy_sign(50)
    X += 1e8
    X[0] = 1e60
    X = sparse.csr_matrix(np.pad(X, [(0, 0), (0, 6 * X.shape[1])]))
    assert assert_truthful(SVC(gamma=0.2, device=device).fit(X, y), X, y) <= 1


def test_clusters_far_from_each_other(device, rows):
    """No centre helps here, so only measuring the error can rule float32 out."""
    X, y = noisy_sign(rows)
    X[::2] += 3e3
    assert_optimal(SVC(gamma=0.2, device=device).fit(X, y), X, y)


def test_one_far_row(device, rows):
    X, y = noisy_sign(rows)
    X[7] *= 300
    assert_optimal(SVC(gamma=0.2, C=10, device=device).fit(X, y), X, y)


def test_unscaled_columns(device, rows):
    X, y = noisy_sign(rows)
    X = np.abs(X + 2) ** 3 * [1, 0.01, 30, 1e3, 0.1]
    ours, theirs = SVC(gamma="auto", device=device), svm.SVC(gamma="auto", tol=1e-6)
    assert_allclose(*(m.fit(X, y).decision_function(X) for m in (ours, theirs)), atol=3e-3)


def test_large_c(hardware):
    for count in (200, 2500):
        X, y = noisy_sign(count)
        model = SVC(C=1e5, gamma=1e-3, device=hardware).fit(X, y)
        exact = SVC(C=1e5, gamma=1e-3, precision="float64", device=hardware).fit(X, y)
        assert_allclose(model.decision_function(X), exact.decision_function(X), atol=5e-3)
        assert_optimal(model, X, y)


def test_float32_is_finished_in_float64_where_it_errs(hardware, monkeypatch):
    X, y = noisy_sign(4000)
    params = {"C": 100, "gamma": 0.05, "tol": 1e-4, "device": hardware}
    with monkeypatch.context() as patch:
        patch.setattr(precision, "too_coarse", lambda *_: np.zeros(1, bool))
        assert audit(SVC(**params).fit(X, y), X, y)[1][0] > 2e-4
    for setting in ("auto", "float32"):
        assert assert_truthful(SVC(**params, precision=setting).fit(X, y), X, y) <= 1


def test_prediction_far_from_the_training_rows(device):
    X, y = noisy_sign(40)
    model = SVC(precision="float32", device=device).fit(X, y)
    far = np.repeat([[1e3], [1e30], [-1e200]], 5, axis=1)
    for rows in (far, *far[:, None], np.tile(far, (5000 if device == "cpu" else 30, 1))):
        assert_allclose(model.decision_function(rows), model.intercept_[0])


def test_overflow(device, rows):
    X, y = noisy_sign(rows)
    model = SVC(kernel="poly", degree=200, gamma=1, device=device)
    with pytest.raises(ValueError, match=r"overflow.*[sS]cale"):
        model.fit(10 * X, y)
    assert model.set_params(degree=1).fit(X, y).score(X, y) > 0.7


def test_overflow_in_prediction(device):
    X, y = noisy_sign(40)
    model = SVC(kernel="poly", device=device).fit(X, y)
    with pytest.raises(ValueError, match="overflow"):
        model.predict(1e200 * X)


def test_no_silent_stall_on_sparse_float32(hardware):
    """Binary rows, many of them empty or repeated with both labels, and a rare class."""
    random = np.random.default_rng(0)
    X = (random.random((6000, 300)) < 0.04 * random.random((6000, 1)) ** 3).astype(np.float32)
    y = X[:, :40].sum(axis=1) + random.normal(0, 0.6, 6000) > 1.5
    model = SVC(C=8, gamma=0.05, device=hardware).fit(sparse.csr_matrix(X), y)
    assert_optimal(model, X, y)


def test_a_cached_fit_that_is_finished_in_float64(hardware):
    shape = {"n_informative": 5, "n_redundant": 195, "flip_y": 0.1}
    X, y = make_classification(4000, 200, **shape, random_state=16)
    model = SVC(C=100, device=hardware).fit(X, y)
    assert model.score(X, y) == pytest.approx(0.935, abs=1e-3)
    assert assert_truthful(model, X, y) <= 2


@pytest.mark.parametrize("setting", ["auto", "float32"])
def test_precision_is_judged_on_the_rescaled_model(hardware, setting):
    X, y = noisy_sign(2500)
    model = NuSVC(nu=0.3, gamma=0.04, precision=setting, device=hardware).fit(X, y)
    assert np.abs(model.dual_coef_).max() > 1e3
    assert assert_truthful(model, X, y) <= 2


def test_the_objective_has_six_digits_cold_and_resumed(hardware):
    random = np.random.default_rng(0)
    X = 1.0 * (random.random((5000, 40)) < 0.15)
    y, model = X[:, :8].sum(axis=1) + random.standard_normal(5000) > 1.5, SVC(C=100, gamma=0.03)
    for _ in range(2):
        model.set_params(warm_start=True, device=hardware).fit(X, y)
        assert_truthful(model, X, y, objective_rtol=1e-6)


def test_the_objective_has_six_digits_where_smooth_errors_would_add_up(hardware):
    params = {"kernel": "sigmoid", "tol": 1e-4, "gamma": 0.025, "nu": 0.3}
    X, y, _ = Scenario("NuSVC", "cold", params, 8009, 4, 50, 4, 1.5, "bytes", False, 936).data(1000)
    X, y = X[:8009], y[:8009]
    assert_truthful(NuSVC(**params, device=hardware).fit(X, y), X, y, objective_rtol=1e-6)


def test_a_tolerance_finer_than_float64_is_not_claimed():
    X, y = noisy_sign(60)
    X[::2] += 200  # Rounding shows, but the clusters are too near for their gap to be narrowed.
    with pytest.warns(ConvergenceWarning):
        model = SVC(gamma=0.2, tol=1e-14).fit(X, y)
    assert model.kkt_violation_[0] > audit(model, X, y)[1][0] / 3 > 1e-14
