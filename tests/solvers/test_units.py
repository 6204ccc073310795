"""Units of targets and weights, ν-SVC's own scale, and rows on a one-class boundary."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm import SVR, SVRCV, NuSVC, OneClassSVM

from ..support.oracle import assert_truthful, noisy_sign, noisy_wave
from ..support.round_trips import assert_predicts, copies
from ..support.scenarios import MODELS, in_units


@pytest.mark.parametrize("unit", [1e-20, 1e-6, 1e6, 1e15])
@pytest.mark.parametrize("name", MODELS)
def test_units_change_no_result(device, rows, name, unit):
    X, y = (noisy_wave if name.endswith("SVR") else noisy_sign)(rows)
    cls, params = getattr(gpusvm, name), {"device": device}
    params |= {"C": 1.0} if "C" in cls().get_params() else {}
    expected = cls(**params).fit(X, y)._decisions(X)
    params, y, weights = in_units(name, params, y, None, unit)
    model = cls(**params).fit(X, y, weights)
    size = 1 if name.endswith("SVC") else unit
    assert_allclose(model._decisions(X) / size, expected, atol=5e-3)


@pytest.mark.parametrize("solver", ["smo", "pg"])
def test_each_target_has_its_own_unit(device, solver):
    X, y = noisy_wave(30)
    params = {"C": 100, "epsilon": 0, "gamma": 1, "solver": solver, "device": device}
    predicted = SVR(**params).fit(X, np.column_stack([y, 1e-7 * y])).predict(X)
    assert_allclose(predicted / [1, 1e-7], np.column_stack([y, y]), atol=2e-3)


def test_a_search_has_the_same_scores_in_any_unit(hardware):
    X, y = noisy_wave(1200)
    scores = [
        SVRCV(Cs=unit * np.logspace(-1, 1, 3), gammas=[0.2], device=hardware)
        .fit(X, unit * y)
        .cv_results_["mean_test_score"]
        for unit in (1, 1e-6, 1e9)
    ]
    assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-3)


@pytest.mark.parametrize(("outlier", "offset"), [(-9999, 0), (1, 0), (1e3, 1e3)])
def test_an_outlier_or_an_offset_does_not_hide_a_small_unit(device, rows, outlier, offset):
    X, y = noisy_wave(rows)
    small = np.r_[outlier, 1e-6 * y[1:] + offset]
    model = SVR(C=1e-6, epsilon=1e-7, device=device).fit(X, small)
    expected = SVR(device=device).fit(X, (small - offset) * 1e6).predict(X)
    assert_allclose((model.predict(X) - offset) * 1e6, expected, atol=0.01)


@pytest.mark.parametrize(("nu", "gamma"), [(0.0005, 1.0), (0.001, 0.3), (0.1, 1e-6)])
def test_a_one_class_boundary_at_extremes_of_gamma(hardware, nu, gamma):
    X, new = np.split(noisy_sign(3300, 20)[0], [3000])
    model, tight = (
        OneClassSVM(nu=nu, gamma=gamma, tol=tol, device=hardware).fit(X) for tol in (1e-3, 1e-6)
    )
    assert (model.predict(new + 100) == -1).all()
    assert np.mean(model.predict(new) == tight.predict(new)) > 0.99


def test_weights_whose_squares_overflow_are_refused():
    with pytest.raises(ValueError, match="sample_weight is as large as 1e\\+200"):
        NuSVC().fit(*noisy_sign(), np.full(200, 1e200))


def test_small_kernel_values_do_not_end_a_one_class_fit(device):
    X = abs(noisy_sign(60)[0]) + 1
    large, small = (OneClassSVM(kernel="linear", device=device).fit(k * X) for k in (1, 1e-5))
    assert_allclose(1e10 * small.decision_function(1e-5 * X), large.decision_function(X), atol=0.05)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("step", [1, -1])
def test_nu_svc_says_when_it_has_not_converged_as_rescaled(hardware, kernel, step):
    X, y = noisy_sign(3000, 2, noise=2)
    with pytest.warns(ConvergenceWarning, match="leaves no margin"):
        model = NuSVC(kernel=kernel, device=hardware).fit(X[::step], y[::step])
    assert model.fit_status_ == 1


def test_nu_svc_with_a_thin_margin_converges_as_rescaled(device, rows):
    X, y = noisy_sign(rows, noise=2)
    params = {"gamma": 0.01 if rows < 100 else 0.3, "device": device}
    forward, backward = (NuSVC(**params).fit(X[::step], y[::step]) for step in (1, -1))
    assert np.abs(forward.dual_coef_).max() > 5
    assert assert_truthful(forward, X, y) <= 2
    assert_allclose(forward.decision_function(X), backward.decision_function(X), atol=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_a_linear_nu_svc_with_almost_no_margin_is_right_or_says_so(hardware, seed):
    X, y = noisy_sign(2000, 3, seed, noise=1)
    critical = NuSVC(kernel="linear", device=hardware)
    for nu in np.linspace(0.5, 0.62, 5):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            model = critical.set_params(nu=nu).fit(X, y)
        assert model.fit_status_ == bool(caught)
        if not caught:
            assert assert_truthful(model, X, y) <= 2
            assert_predicts(model, X[:50] + 0.1)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "tanimoto"])
@pytest.mark.parametrize("nu", [0.05, 0.3])
def test_at_most_nu_of_the_training_rows_are_outliers(device, rows, nu, kernel, layout):
    X = layout(1.0 * (np.random.default_rng(0).random((rows, 3)) < 0.1))
    model = OneClassSVM(nu=nu, kernel=kernel, device=device).fit(X)
    for _, copy in copies(model):
        assert np.mean(copy.predict(X) == -1) <= nu


@pytest.mark.parametrize("X", [[[0.0], [1.0]], [[2.0], [2.0]], [[0.3, 1e3]]])
def test_rows_that_all_lie_on_the_boundary_are_inside(device, X):
    assert (OneClassSVM(nu=0.1, device=device).fit_predict(X) == 1).all()
