"""How a fit ends, on problems where SVM libraries never do."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

from gpusvm import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM

from ..support.oracle import assert_optimal, assert_truthful, audit, blobs, noisy_sign, noisy_wave


@pytest.mark.parametrize("case", ["linear", "poly", "svr"])
@pytest.mark.slow
def test_ill_conditioned_fits_end_and_tell_the_truth(device, rows, case):
    X, y = noisy_sign(rows)
    model, X, y = {
        "linear": (SVC(kernel="linear", C=100, solver="smo"), 1000 * X, y),
        "poly": (SVC(kernel="poly", C=1e8), X[:, :1] + 5, y),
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


def test_an_unscaled_linear_problem_on_a_device(gpu):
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


@pytest.mark.parametrize(
    "params", [{}, {"solver": "pg"}, {"kernel": "linear"}, {"C": np.inf}], ids=str
)
def test_an_observer_can_stop_a_fit(params):
    (X, y), seen = noisy_sign(2500), []
    with pytest.warns(ConvergenceWarning, match="was stopped"):
        model = SVC(**params)._fit(X, y, None, lambda now: seen.append(now) or len(seen) == 2)
    assert model.fit_status_ == 1 and model.n_iter_[0] == seen[1].steps > 0
    assert_truthful(model, X, y)


def test_a_nu_that_leaves_no_margin_is_reported():
    with pytest.warns(ConvergenceWarning, match="leaves no margin"):
        model = NuSVC(kernel="linear", nu=0.1, tol=1e-5).fit(*noisy_sign(2500, 2, noise=3))
    assert model.fit_status_ == 1


@pytest.mark.parametrize("cls", [SVC, SVR, NuSVC, NuSVR, OneClassSVM])
def test_newtons_method_leaves_smo_nothing_to_do(hardware, cls):
    X, y = blobs(400, 4, spread=2)
    X *= [1, 0.01, 1e3, 300]
    model = cls(kernel="linear", device=hardware, **{"nu": 0.9} if cls is NuSVC else {}).fit(X, y)
    assert 0 < np.max(model.n_iter_) < 100
    assert_optimal(model, X, y)


def test_a_search_of_unscaled_linear_problems(hardware):
    X, y = blobs(300, 4, spread=2)
    X *= [1, 0.01, 1e3, 300]
    given = {"kernel": "linear", "device": hardware}
    search = SVCCV(Cs=[0.1, 10], cv=3, **given).fit(X, y)
    apart = [cross_val_score(SVC(C=C, **given), X, y, cv=3).mean() for C in (0.1, 10)]
    assert_allclose(search.cv_results_["mean_test_score"], apart)
