"""Several subproblems of a lone problem at once: what a step keeps true, and what it saves."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpusvm
from gpusvm._backends.cpu import CpuBackend
from gpusvm._backends.cuda import CudaBackend
from gpusvm._backends.types import Report
from gpusvm._kernels.formulas import Rbf
from gpusvm._kernels.layout import to_device
from gpusvm._kernels.training import FeatureSet
from gpusvm._solvers.checks.audit import AuditWarning
from gpusvm._solvers.plan import costs
from gpusvm._solvers.problem import formulations
from gpusvm._solvers.problem.feasible import restart
from gpusvm._solvers.problem.tasks import columns
from gpusvm._solvers.smo.batch import Batch
from gpusvm._solvers.smo.burst import Burst, Goals
from gpusvm._solvers.smo.cells import CellSteps

from .oracle import assert_truthful, blobs, kernel_values, noisy_sign, noisy_wave, thinned
from .test_properties import cut_into_cells


@pytest.fixture
def steps(monkeypatch):
    """Gains an item whenever the host takes a step in cells."""
    taken, step = [], CellSteps.step
    monkeypatch.setattr(CellSteps, "step", lambda *given: taken.append(step(*given)))
    return taken


@pytest.fixture
def small_cells(monkeypatch):
    cut_into_cells(monkeypatch, lambda options: options[0])


def check_steps(backend, dtype=np.float32):
    """Two steps from a random feasible point of a regression."""
    (X, y), random = noisy_wave(500), np.random.default_rng(0)
    p = formulations.epsilon_svr(columns(y[None], np.ones(500)), 2.0, 0.1)
    p, K = restart(p, random.normal(0, 2, p.start.shape)), kernel_values(X, X, "rbf", 0.5)
    batch, before = Batch.upload(backend, p, K @ p.start.sum(axis=0), 0), p.start
    gram = FeatureSet(backend, Rbf(0.5), to_device(backend, X), None).gram(dtype)
    burst = Burst(batch, Goals(np.array([0]), np.array([1e-3]), np.array([9999]), False), 1)

    def objective(b):
        return b.sum(axis=0) @ K @ b.sum(axis=0) / 2 + (b * p.linear).sum()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "CELL_SIZE", 160)
        patch.setattr(costs, "CHAIN", 4)
        stepper = CellSteps(batch, gram)
        for step in (1, 2):
            centres = backend.download(stepper.cells.centres)[0].copy()
            stepper.step(burst)
            members, report = backend.download(stepper.cells.sets.members, burst.report)
            after, scores = (array.copy() for array in batch.download())

            cell, dealt = (members >= 0).nonzero()[0], members[members >= 0]
            pool = backend.download(stepper.pool.members)[0][0]
            nearest = K[np.ix_(pool % 500, centres)].argmax(axis=1)
            expected = [pool[(pool >= 0) & (nearest == own)][:160] for own in range(8)]
            assert_array_equal(dealt, np.concatenate(expected))
            assert len(set(dealt)) == len(dealt)
            assert_allclose(np.bincount(cell, (after - before).take(dealt)), 0, atol=1e-12)
            assert ((p.lower <= after) & (after <= p.upper)).all()
            assert objective(after) < objective(before) - 1
            assert_allclose(scores, K @ after.sum(axis=0), atol=200 * np.finfo(dtype).eps)
            assert report[0, Report.STEPS] == 32 * step
            new = np.count_nonzero(after) - np.count_nonzero(p.start)
            assert report[0, Report.NEW_SUPPORT] == new
            before = after
    return after


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_step_descends_and_keeps_the_scores_true(backend, dtype):
    check_steps(backend, dtype)


@pytest.mark.parametrize(
    ("name", "layout", "params"),
    [
        ("SVC", thinned, {"C": 10, "precision": "float32"}),
        ("SVR", np.asarray, {"kernel": "laplacian"}),
        ("OneClassSVM", np.asarray, {}),
    ],
)
def test_fits_are_optimal_and_count_their_support(device, small_cells, steps, name, layout, params):
    X, y = blobs(90, classes=2, spread=3)
    model, seen = getattr(gpusvm, name)(gamma=0.2, device=device, **params), []
    assert assert_truthful(model._fit(layout(X), y, None, seen.append), layout(X), y) <= 2
    assert steps and not model.fit_status_
    assert (seen[-1].support, seen[-1].steps) == (len(model.support_), np.sum(model.n_iter_))


def test_a_tolerance_near_rounding_is_reached(hardware, small_cells, steps):
    X, y = noisy_wave(300)
    model = gpusvm.SVR(C=10, tol=1e-11, precision="float64", device=hardware).fit(X, y + 50)
    assert steps and model.kkt_violation_ <= 2e-11 and not model.fit_status_


def test_max_iter_is_met_exactly(device, small_cells, steps):
    with pytest.warns(Warning, match="max_iter=500"):
        model = gpusvm.SVR(C=100, max_iter=500, device=device).fit(*noisy_wave(100))
    assert steps and model.n_iter_ == 500


def test_replayed_steps_are_those_that_the_host_would_take(gpu, small_cells, steps, monkeypatch):
    (X, y), model = noisy_wave(100), gpusvm.SVR(device=gpu, tol=0.03)
    monkeypatch.setattr(costs, "CHAIN", 3)
    monkeypatch.setattr("gpusvm._solvers.smo.burst.STEPS_PER_SLOT", 3)
    replayed, recorded = model.fit(X, y).dual_coef_, len(steps)
    monkeypatch.setattr(CudaBackend, "repeat", CpuBackend.repeat)
    assert_array_equal(model.fit(X, y).dual_coef_, replayed)
    assert len(steps) - recorded == 4 * recorded > 0


def test_the_audit_finds_a_wrong_join(small_cells, monkeypatch):
    def once(backend, variables, cells, report):
        monkeypatch.setattr(CpuBackend, "join", staticmethod(join))
        cells.changes[...] *= 0.9
        join(variables, cells, report)

    (X, y), join = noisy_wave(300), CpuBackend.join
    monkeypatch.setattr(CpuBackend, "join", once)
    with pytest.warns(AuditWarning, match="score is off by"):
        assert assert_truthful(gpusvm.SVR(C=10, device="cpu").fit(X, y), X, y) <= 2


@pytest.fixture
def chains(monkeypatch):
    """Gains the longest subproblem of each launch, on a CPU that plans as a GPU does."""
    longest, solve = [], CpuBackend.solve_subproblems

    def watched(*arguments):
        before = arguments[-1][:, Report.STEPS].copy()
        solve(*arguments, 1 << 40)  # A GPU does not extrapolate.
        longest.append((arguments[-1][:, Report.STEPS] - before).max())

    monkeypatch.setattr(CpuBackend, "tuning", CudaBackend.tuning)
    monkeypatch.setattr(CpuBackend, "solve_subproblems", watched)
    return longest


def test_a_stiff_problem_takes_far_fewer_pair_updates_in_a_row(chains, monkeypatch):
    random, totals = np.random.default_rng(0), []
    X, y = random.standard_normal((2500, 4)), random.standard_normal(2500)
    for suits in (costs.suits_cells, lambda *_: False):
        monkeypatch.setattr(costs, "suits_cells", suits)
        assert assert_truthful(gpusvm.SVR(C=30, gamma=1, device="cpu").fit(X, y), X, y) <= 2
        totals.append(sum(chains) - sum(totals))
    assert totals[0] < 0.5 * totals[1]


@pytest.mark.parametrize(
    "model",
    [gpusvm.SVC(C=0.1), gpusvm.SVC(kernel="poly", C=10), gpusvm.NuSVC(nu=0.2)],
    ids=["not stiff", "no decay", "two groups"],
)
def test_other_problems_keep_to_spread_sets(chains, steps, model):
    with warnings.catch_warnings(action="error"):
        model.set_params(device="cpu").fit(*noisy_sign(3000))
    assert chains and not steps
