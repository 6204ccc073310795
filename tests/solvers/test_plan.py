"""The plan of a fit: what is chosen, and what `verbose` says of it."""

import numpy as np
import pytest

import gpusvm
from gpusvm import SVC
from gpusvm._backends import cpu_backend, cuda
from gpusvm._backends.cpu import CpuBackend
from gpusvm._backends.cuda.tuning import H100
from gpusvm._kernels.formulas import Linear, Rbf
from gpusvm._kernels.training import FeatureSet, Storage
from gpusvm._solvers import engine
from gpusvm._solvers.clock import Clock
from gpusvm._solvers.plan import costs
from gpusvm._solvers.plan.planner import Method, Settings, make_plan
from gpusvm._solvers.problem.formulations import c_svc, epsilon_svr
from gpusvm._solvers.problem.tasks import columns, one_vs_one
from gpusvm._solvers.smo import state
from gpusvm._solvers.smo.pilot import pilot_loss

from ..support.oracle import assert_truthful, blobs, noisy_sign, noisy_wave


def plan(rows=3000, features=4, classes=2, C=1.0, kind=Rbf, cache_size=None, last=None, **asked):
    X, y = blobs(rows, features, classes)
    data = FeatureSet(cpu_backend(), kind(1 / features), X, cache_size)
    problems = c_svc(one_vs_one(y, classes, np.ones(rows)), C)
    return make_plan(data, problems, Settings(1e-3, **asked), last, pilot_loss)


@pytest.mark.parametrize(
    ("given", "dtype", "reason"),
    [
        ({}, np.float32, "errs by"),
        ({"rows": 2048}, np.float64, "at most 2048 rows"),
        ({"rows": 2048, "solves": 9}, np.float32, "errs by"),
        ({"C": 1e6}, np.float64, "errs by"),
        ({"C": 1e6, "precision": "float32"}, np.float32, "asked for"),
        ({"solver": "pg"}, np.float64, "projected gradient"),
    ],
)
def test_precision(given, dtype, reason):
    chosen = plan(**given)
    assert chosen.dtype is dtype and reason in chosen.reasons["precision"]


@pytest.mark.parametrize(
    ("given", "storage"),
    [
        ({}, Storage.NONE),
        ({"solves": 9}, Storage.NONE),
        ({"solves": 9, "rows": 1500}, Storage.MATRIX),
        ({"features": 200, "rows": 6000}, Storage.CACHE),
        ({"features": 200, "rows": 6000, "classes": 20}, Storage.MATRIX),
        ({"features": 200, "cache_size": 0.001}, Storage.NONE),
        ({"features": 200, "rows": 300}, Storage.MATRIX),
        ({"features": 200, "solves": 100}, Storage.MATRIX),
        ({"features": 200, "solves": 100, "cache_size": 5}, Storage.CACHE),
    ],
)
def test_storage(given, storage):
    chosen = plan(**given)
    assert chosen.storage is storage
    assert 4 * chosen.capacity <= given.get("cache_size", np.inf) * 2**20


@pytest.mark.parametrize(("epsilon", "storage"), [(0.1, Storage.MATRIX), (2.0, Storage.CACHE)])
def test_a_regression_stores_its_matrix_if_most_rows_will_be_support(epsilon, storage):
    X = np.random.default_rng(0).standard_normal((6000, 200))
    data = FeatureSet(cpu_backend(), Rbf(1 / 200), X, None)
    problems = epsilon_svr(columns(X[None, :, 0], np.ones(6000)), 1.0, epsilon)
    assert make_plan(data, problems, Settings(1e-3), None, pilot_loss).storage is storage


def test_stored_values_are_kept_only_in_their_own_precision():
    last = plan(6000, 200, solves=100)
    assert plan(6000, 200, last=last).storage is Storage.MATRIX
    assert plan(6000, 200, last=last, precision="float64").storage is Storage.CACHE


@pytest.mark.parametrize(
    ("given", "method"),
    [
        ({}, Method.SMO),
        ({"kind": Linear, "rows": 30_000}, Method.LINEAR),
        ({"kind": Linear, "rows": 200}, Method.SMO),
        ({"kind": Linear, "rows": 200, "C": 1e6}, Method.LINEAR),
        ({"kind": Linear, "rows": 200, "features": 300, "C": 1e6}, Method.SMO),
        ({"kind": Linear, "rows": 30_000, "max_iter": 10}, Method.SMO),
        ({"kind": Linear, "features": 600}, Method.SMO),
        ({"kind": Linear, "C": np.inf}, Method.SMO),
        ({"kind": Linear, "solver": "smo"}, Method.SMO),
        ({"solver": "pg"}, Method.GRADIENT),
    ],
)
def test_method(given, method):
    assert plan(**given).method is method


@pytest.mark.parametrize("overlapping", [False, True])
def test_newtons_method_is_left_only_the_classes_that_no_margin_separates(overlapping):
    X, y = noisy_sign(200)
    X = np.r_[X, X + 30]
    y = np.r_[y if overlapping else 0 * y, np.full(200, 2)]
    given = {"kernel": "linear", "C": 1e5}
    model, by_smo = SVC(**given).fit(X, y), SVC(**given, solver="smo", max_iter=2000)
    assert_truthful(model, X, y)
    if overlapping:
        assert model.n_iter_[0] < costs.FEWEST_NEWTON_STEPS
    else:
        assert np.array_equal(model.n_iter_, by_smo.fit(X, y).n_iter_)


def test_sizes():
    assert plan(rows=500).set_size == 512
    assert plan(rows=50_000).set_size == 960 > plan(rows=5000, features=500).set_size
    many = plan(rows=30_000, classes=100)
    assert 1 < many.sub_batch < 4950 and many.block_bytes <= CpuBackend.tuning.block_bytes


def test_verbose_prints_the_plan_from_two_on(capsys):
    X, y = blobs()
    SVC(verbose=True).fit(X, y)
    assert "precision" not in capsys.readouterr().err
    SVC(verbose=2).fit(X, y)
    assert "precision: float64, as there are at most 2048 rows" in capsys.readouterr().err


def test_the_working_set_is_the_planned_one(capsys, monkeypatch):
    sizes, solve = [], CpuBackend.solve_subproblems
    monkeypatch.setattr(
        CpuBackend, "solve_subproblems", lambda *a: sizes.append(a[2].members.shape[1]) or solve(*a)
    )
    SVC(verbose=2).fit(*blobs(3000, classes=2))
    assert f"up to {sizes[0]} variables" in capsys.readouterr().err


def strategy_of(model, X, y, monkeypatch):
    """The plans of a fit, and its bursts: each one's shape, kind of working set and length."""
    plans, bursts, make, solve = [], {}, engine.make_plan, state.DeviceState.solve_subproblems

    def planned(*given):
        plans.append(make(*given))
        return plans[-1]

    def stepped(self, sets, burst):
        local = self.subproblems.alternation.local
        bursts[burst] = int(self.batch.offsets[-1]), sets.members.shape, local, burst.length
        return solve(self, sets, burst)

    with monkeypatch.context() as patch:
        patch.setattr(engine, "make_plan", planned)
        patch.setattr(state.DeviceState, "solve_subproblems", stepped)
        assert assert_truthful(model.fit(X, y), X, y) <= 2
    return plans, list(bursts.values())


@pytest.mark.parametrize("sizes", [CpuBackend.tuning, H100], ids=["a CPU's", "a GPU's"])
@pytest.mark.parametrize(
    ("name", "data", "params"),
    [
        ("SVC", noisy_sign(90), {"C": 5}),
        ("SVC", blobs(90, 60, spread=3), {}),
        ("SVR", noisy_wave(60), {"C": 10}),
        ("NuSVC", noisy_sign(70), {}),
    ],
    ids=["two classes", "wide pairs", "regression", "two constraints"],
)
def test_devices_with_the_same_sizes_take_the_same_path(
    emulated, monkeypatch, sizes, name, data, params
):
    # Small sets and low thresholds, so that these few rows alternate and shrink.
    burst = min(sizes.steps_per_wait, 2)
    sizes = sizes._replace(largest_set=32, shrink_above=0, cache_above=50, steps_per_wait=burst)
    for key, value in {"LARGEST_SET": 32, "STIFF": 0, "MANY_FREE": -1}.items():
        monkeypatch.setattr(costs, key, value)
    monkeypatch.setattr(CpuBackend, "tuning", sizes)
    monkeypatch.setattr(cuda.backend, "scaled", lambda *_: sizes)
    (cpu_plans, cpu_steps), (gpu_plans, gpu_steps) = (
        strategy_of(getattr(gpusvm, name)(**params, device=device), *data, monkeypatch)
        for device in ("cpu", "cuda:1")
    )
    assert cpu_plans == gpu_plans
    assert any(local for _, _, local, _ in cpu_steps) == (name != "NuSVC")
    # Rounding breaks ties differently, so the two may part ways after some steps.
    assert cpu_steps[:3] == gpu_steps[:3]
    kinds = [
        {(local, burst > 1) for _, _, local, burst in steps} for steps in (cpu_steps, gpu_steps)
    ]
    assert kinds[0] == kinds[1]


@pytest.mark.parametrize(
    ("given", "fetches"),
    [
        ({"rows": 1500}, True),
        ({"rows": 3000}, False),  # too large to be whole
        ({"rows": 1500, "features": 30}, False),
        ({"rows": 6000, "features": 80, "classes": 10}, True),
        ({"rows": 6000, "features": 80, "classes": 10, "cache_size": 1}, False),
        ({"rows": 6000, "features": 200, "classes": 20}, True),  # from the stored matrix
        ({"rows": 60, "features": 200}, True),
    ],
)
def test_which_problems_fetch_their_rows(given, fetches):
    assert plan(**given).fetches_rows == fetches


@pytest.mark.parametrize(("classes", "storage"), [(100, Storage.MATRIX), (20, Storage.CACHE)])
def test_a_fit_without_time_stores_the_matrix_only_if_its_first_steps_would_cost_more(
    classes, storage
):
    late = Clock(1e-9)
    late.pace = 1.0
    assert plan(rows=6000, features=200, classes=classes, clock=late).storage is storage
