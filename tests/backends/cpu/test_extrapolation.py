"""The CPU's long moves between pair updates: what they save, and what they must keep."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

import gpusvm
from gpusvm._backends import cpu_backend
from gpusvm._backends.cpu import solving
from gpusvm._backends.cpu.extrapolation import PERIOD
from gpusvm._backends.types import REQUEST, Report, Variables, WorkingSets, table
from gpusvm._kernels.gram import stored
from gpusvm._solvers.plan import costs

from ...support.oracle import assert_truthful, audit, blobs, kernel_values, noisy_sign, noisy_wave


def subproblem(kernel, dtype, constraints, C, size=256):
    """A stiff problem with vacant slots and repeated rows. Each constraint starts halfway up."""
    random = np.random.default_rng(0)
    X = random.standard_normal((size, 3))
    X[5:15] = X[:10]
    K = kernel_values(X, X, kernel, 0.3).astype(dtype)
    signs = np.where(np.arange(size) < size / 2, 1.0, -1.0)
    members = np.where(np.arange(size) % (size // 2) < size // 2 - 7, np.arange(size), -1)
    b = signs * (members >= 0) * C / 2 * (constraints == 2)
    bounds = np.minimum(C * signs, 0), np.maximum(C * signs, 0)
    variables = Variables(np.arange(size), K @ b, *(a[None] for a in (b, -signs, *bounds)))
    moves = np.zeros((1, size), int), np.zeros((1, size))
    return variables, WorkingSets(members[None], np.arange(size)[None], K[None], *moves)


@pytest.mark.parametrize("constraints", [1, 2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "sigmoid", "laplacian"])
def test_the_objective_falls_and_the_point_stays_feasible(kernel, dtype, constraints):
    objectives = []
    for steps in (0, 250, 400, 800, 3000, 20_000):
        variables, sets = subproblem(kernel, dtype, constraints, C=300.0)
        start, report = variables.coefficients[0].copy(), np.zeros((1, int(Report.WIDTH)))
        requests = table(REQUEST, 1, steps=steps, tol=1e-6)
        cpu_backend().solve_subproblems(variables, sets, requests, constraints, 0.0, 1.0, report)
        (b,), vacant = variables.coefficients, sets.members[0] < 0
        assert ((variables.lower <= b) & (b <= variables.upper)).all()
        assert_array_equal(b[vacant], start[vacant])
        assert_allclose((b - start).reshape(constraints, -1).sum(axis=1), 0, atol=1e-10)
        objectives.append(b @ sets.blocks[0] @ b / 2 + variables.linear[0] @ b)
    # Plain pair updates also wander by a rounding of all that they have gained.
    assert (np.diff(objectives) <= 1e-7 * np.ptp(objectives)).all()


@pytest.mark.parametrize("constraints", [1, 2])
@pytest.mark.parametrize("budget", [0, 1 << 30], ids=["none kept", "all kept"])
@pytest.mark.parametrize("period", [PERIOD, -250], ids=["as usual", "before most are fetched"])
def test_rows_that_are_fetched_as_needed_give_the_same_steps(
    monkeypatch, period, budget, constraints
):
    # New memory may hold anything, and a step of zero does not silence a NaN.
    monkeypatch.setattr(solving, "aligned", lambda size, dtype, _: np.full(size, np.nan, dtype))
    monkeypatch.setattr(solving, "PERIOD", period)
    found = []
    for fetching in (False, True):
        variables, sets = subproblem("rbf", np.float64, constraints, C=300.0)
        sets.members[0] = np.arange(256)
        requests = table(REQUEST, 1, count=256, steps=10**4, tol=1e-5)
        report = np.zeros((1, Report.WIDTH))
        if fetching:
            source = stored(cpu_backend(), sets.blocks[0].T.copy("F")), sets.blocks.dtype
            solving.solve_whole(*source, variables, requests, constraints, 1.0, budget, report)
        else:
            solving.solve_subproblems(
                variables, sets, requests, constraints, 0.0, 1.0, report, period
            )
        assert report[0, Report.STEPS] > sets.rows.size + PERIOD  # So it has extrapolated.
        found.append(variables.coefficients)
    assert np.array_equal(*found)


@pytest.mark.parametrize("constraints", [1, 2])
def test_plain_pair_updates_reach_the_same_optimum_later(constraints):
    found = []
    for period in (PERIOD, 1 << 40):
        variables, sets = subproblem("rbf", np.float64, constraints, C=300.0)
        requests, report = table(REQUEST, 1, steps=10**7, tol=1e-5), np.zeros((1, Report.WIDTH))
        solving.solve_subproblems(
            variables, sets, requests, constraints, 0.0, 1.0, report, period=period
        )
        (b,) = variables.coefficients
        found.append(
            (b @ sets.blocks[0] @ b / 2 + variables.linear[0] @ b, report[0, Report.STEPS])
        )
    (objective, steps), (expected, plain_steps) = found
    assert objective == pytest.approx(expected, rel=1e-7) and steps < plain_steps / 2


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR"])
def test_a_stiff_problem_takes_under_half_of_libsvms_pair_updates(name):
    X, y = blobs(400, classes=2, spread=2) if name == "SVC" else noisy_wave(400)
    params = {"C": 1000, "gamma": 0.1}
    model = getattr(gpusvm, name)(device="cpu", **params).fit(X, y)
    assert assert_truthful(model, X, y) <= 2
    assert model.n_iter_ < getattr(svm, name)(**params).fit(X, y).n_iter_ / 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The solver stalled")
def test_a_problem_that_stalls_plain_smo_is_solved_as_far_as_float64_resolves():
    X, y = noisy_sign(2500)
    model = gpusvm.SVC(kernel="poly", C=1e5, device="cpu").fit(X := X[:, :1] + 5, y)
    (violation,) = audit(model, X, y)[1]
    assert violation <= 2 * model.tol and model.kkt_violation_[0] < 5 * model.tol
    assert model.fit_status_ == (model.kkt_violation_[0] > model.tol)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("fetch_below", [0, np.inf], ids=["blocks", "rows"])
def test_no_result_depends_on_whether_the_loop_was_loaded(monkeypatch, precision, fetch_below):
    monkeypatch.setattr(solving, "_extrapolating", loaded := set())
    monkeypatch.setattr(costs, "FETCH_BELOW", fetch_below)
    monkeypatch.setattr(costs, "FETCH_IF_UNDER", 0)
    X, y = blobs(400, classes=4, spread=3)
    X[y == 0] += 50  # Half of the class pairs are easy.
    model = gpusvm.SVC(C=1e3, gamma=0.1, precision=precision, device="cpu")
    first = model.fit(X, y).dual_coef_, model.n_iter_
    assert loaded
    assert_array_equal(model.fit(X, y).dual_coef_, first[0])
    assert_array_equal(model.n_iter_, first[1])
