"""Problems on which SVM libraries lose accuracy, overflow or never end."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVR, NuSVC, OneClassSVM
from gpusvm._solvers import precision, standing

from .oracle import assert_optimal, assert_truthful, audit, blobs, noisy_sign, noisy_wave


@pytest.fixture(params=["small", "large"])
def rows(request, device, monkeypatch):
    """A row count on each side of the float32 threshold, which is lowered for the emulator."""
    if device == "cuda:1" and "emulated" in request.node.name:
        monkeypatch.setattr(precision, "SMALL", 2048 if request.param == "small" else 0)
        monkeypatch.setattr(standing, "PATIENCE", 5_000)
        monkeypatch.setattr(standing, "PATIENCE_PER_ROW", 0)
        return 30
    return 200 if request.param == "small" else 2500


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_far_from_the_origin(device, rows, container):
    X, y = noisy_sign(rows)
    near, far = (SVC(gamma=0.2, device=device).fit(container(X + at), y) for at in (0, 1e4))
    assert_allclose(far.decision_function(X + 1e4), near.decision_function(X), atol=5e-3)
    assert_optimal(far, X + 1e4, y)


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
    assert_allclose(
        model.decision_function([[1e3] * 5, [1e30] * 5, [-1e200] * 5]), model.intercept_[0]
    )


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


@pytest.mark.parametrize("case", ["linear", "poly", "svr"])
def test_ill_conditioned_fits_end_and_tell_the_truth(device, rows, case):
    X, y = noisy_sign(rows)
    model, X, y = {
        "linear": (SVC(kernel="linear", C=100, solver="smo"), 1000 * X, y),
        "poly": (SVC(kernel="poly", C=1e5), X[:, :1] + 5, y),
        "svr": (SVR(kernel="poly", degree=10), np.arange(5.0)[:, None], np.arange(5.0)),
    }[case]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.set_params(device=device).fit(X, y)
    stalled = any("stalled" in str(warning.message) for warning in caught)
    assert stalled == (audit(model, X, y)[1][0] > 2e-3) == bool(model.fit_status_)


@pytest.mark.parametrize("cls", [SVC, SVR, NuSVC])
def test_unscaled_linear_problems_converge(hardware, cls):
    X, y = blobs(900, 6, spread=2)
    X *= [1, 0.01, 30, 1e3, 0.1, 300]
    weights = np.arange(900) % 4
    model = cls(kernel="linear", device=hardware, **({"nu": 0.8} if cls is NuSVC else {"C": 100}))
    model.fit(X, y, weights)
    assert model.kkt_violation_.max() <= 1e-3
    assert_optimal(model, X, y, weights)


def test_interior_point_on_a_device(gpu, monkeypatch):
    monkeypatch.setattr("gpusvm._solvers.interior.head_start", lambda *_: 50)
    X, y = noisy_sign(60)
    assert_optimal(SVC(kernel="linear", C=100, device=gpu).fit(1000 * X, y), 1000 * X, y)


@pytest.mark.parametrize("solver", ["smo", "pg"])
@pytest.mark.parametrize("count", [200, 2500])
def test_no_hard_solution(hardware, solver, count):
    count = 100 if solver == "pg" else count
    params = {"kernel": "linear", "C": np.inf, "device": hardware, "solver": solver}
    with pytest.raises(ValueError, match="No hard-margin solution exists"):
        SVC(**params).fit(*noisy_sign(count))
    with pytest.raises(ValueError, match="No hard-tube solution exists"):
        SVR(**params).fit(*noisy_wave(count))


def test_no_hard_solution_for_contradictory_rows(device):
    with pytest.raises(ValueError, match="No hard-margin solution exists"):
        SVC(C=np.inf, device=device).fit([[0], [0], [1]], [0, 1, 1])


def test_narrow_hard_margin_is_found(device):
    X, y = [[-5, 0], [-1e-3, 1], [1e-3, 1], [5, 2]], [0, 0, 1, 1]
    model = SVC(kernel="linear", C=np.inf, device=device).fit(X, y)
    assert model.margin_[0] == pytest.approx(1e-3, rel=1e-2)


def test_indefinite_kernel(device, rows):
    X, y = noisy_sign(rows)
    assert_optimal(SVC(kernel="sigmoid", gamma=1, coef0=1, device=device).fit(X, y), X, y)


@pytest.mark.parametrize("case", ["opposite duplicates", "zero rows", "constant"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_degenerate_rows(device, rows, case, container):
    X, y = noisy_sign(rows)
    if case == "opposite duplicates":
        X[1::2], y[1::2] = X[::2], -y[::2]
    else:
        X = np.full_like(X, 0.1) if case == "constant" else X * (np.arange(rows) % 10 == 0)[:, None]
    model = SVC(device=device).fit(container(X), y)
    assert np.isfinite(model.decision_function(X)).all()
    assert case != "constant" or model.gamma_ == 1
    assert_optimal(model, X, y)


def test_no_silent_stall_on_sparse_float32(hardware):
    """Binary rows, many of them empty or repeated with both labels, and a rare class."""
    random = np.random.default_rng(0)
    X = (random.random((6000, 300)) < 0.04 * random.random((6000, 1)) ** 3).astype(np.float32)
    y = X[:, :40].sum(axis=1) + random.normal(0, 0.6, 6000) > 1.5
    model = SVC(C=8, gamma=0.05, device=hardware).fit(sparse.csr_matrix(X), y)
    assert_optimal(model, X, y)


@pytest.mark.parametrize("solver", ["smo", "pg"])
def test_step_limit_warns(device, solver):
    X, y = blobs(60)
    with pytest.warns(ConvergenceWarning, match=r"max_iter=3\).*violation is \d"):
        model = SVC(max_iter=3, solver=solver, device=device).fit(X, y)
    assert model.n_iter_.tolist() == [3, 3, 3]
    assert model.fit_status_ == 1
    assert_allclose(model.kkt_violation_, audit(model, X, y)[1])


@pytest.mark.parametrize("nu", [1e-6, 1.0])
def test_extreme_nu(device, rows, nu):
    X, _ = noisy_sign(rows)
    model = OneClassSVM(nu=nu, device=device).fit(X)
    decisions = model.decision_function(X)
    assert np.isfinite(decisions).all()
    assert model.dual_coef_.sum() == pytest.approx(nu * rows)
    assert nu == 1 or decisions.min() > -2e-3 * nu * rows


def test_infeasible_nu_fails_before_any_kernel_work():
    X, y = noisy_sign(100)[0], np.array(["common"] * 90 + ["rare"] * 10)
    with pytest.raises(ValueError, match=r"'common' against 'rare', nu can be at most 0\.2,"):
        NuSVC(nu=0.21, kernel=lambda *_: pytest.fail("the kernel was called")).fit(X, y)
    assert len(NuSVC(nu=0.2).fit(X, y).support_) >= 20


def test_a_cached_fit_that_is_finished_in_float64(hardware):
    shape = {"n_informative": 5, "n_redundant": 195, "flip_y": 0.1}
    X, y = make_classification(4000, 200, **shape, random_state=16)
    model = SVC(C=100, device=hardware).fit(X, y)
    assert model.score(X, y) == pytest.approx(0.935, abs=1e-3)
    assert assert_truthful(model, X, y) <= 2


@pytest.mark.parametrize("setting", ["auto", "float32"])
def test_precision_is_judged_on_the_rescaled_model(hardware, setting):
    X, y = noisy_sign(2500)
    model = NuSVC(nu=0.3, gamma=0.01, precision=setting, device=hardware).fit(X, y)
    assert np.abs(model.dual_coef_).max() > 1e4
    assert assert_truthful(model, X, y) <= 2


def test_the_objective_has_six_digits_cold_and_resumed(hardware):
    random = np.random.default_rng(0)
    X = 1.0 * (random.random((5000, 40)) < 0.15)
    y, model = X[:, :8].sum(axis=1) + random.standard_normal(5000) > 1.5, SVC(C=100, gamma=0.03)
    for _ in range(2):
        model.set_params(warm_start=True, device=hardware).fit(X, y)
        assert_truthful(model, X, y, objective_rtol=1e-6)


def test_a_tolerance_finer_than_float64_is_not_claimed():
    X, y = noisy_sign(60)
    X[::2] += 1e5
    with pytest.warns(ConvergenceWarning):
        model = SVC(gamma=0.2, tol=1e-9).fit(X, y)
    assert model.kkt_violation_[0] > audit(model, X, y)[1][0] / 3 > 1e-9
