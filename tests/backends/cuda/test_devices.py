"""Choosing a device, device input, and what crosses the bus."""

import gc
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVCCV, SVR, OneClassSVM, _backends, kernel_matrix
from gpusvm._backends import choose_backend, cuda
from gpusvm._backends.cpu import CpuBackend
from gpusvm._backends.cuda import CudaBackend, first_use, launch
from gpusvm._kernels.cache import CachedGram
from gpusvm._solvers.plan import costs
from gpusvm._solvers.smo import state as solver_state
from gpusvm._solvers.smo.convergence import Convergence
from gpusvm._solvers.smo.state import DeviceState

from ...conftest import emulation
from ...support.faults import WRONG_TILES
from ...support.oracle import assert_optimal, blobs, noisy_sign, noisy_wave, thinned
from ...support.transfers import fetch, send


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "_runtime", lambda: "CuPy finds no GPU.")


@pytest.fixture
def small_sets(monkeypatch):
    """Working sets far smaller than the problems, so that emulated fits select and shrink."""
    monkeypatch.setattr(costs, "LARGEST_SET", 32)
    for backend in (CpuBackend, CudaBackend):
        monkeypatch.setattr(
            backend, "tuning", backend.tuning._replace(largest_set=32, shrink_above=0)
        )
    monkeypatch.setattr(CudaBackend, "tuning", CudaBackend.tuning._replace(steps_per_wait=2))
    monkeypatch.setattr(costs, "CACHE_PLANNING", 0)
    monkeypatch.setattr(costs, "SCREEN_EVERY", 40)


@pytest.mark.parametrize(
    "form", [np.asarray, thinned, lambda X: (3 * X).astype(np.int32)], ids=["dense", "csr", "int"]
)
def test_device_input_stays_and_is_answered_there(gpu, form):
    X, y = blobs(45)
    X = form(X)
    rows, labels = send(gpu, X), send(gpu, y)
    model = SVC(probability=True).fit(rows, labels, send(gpu, np.ones(45)))
    assert model.device_ == gpu
    assert all(
        type(value).__module__.split(".")[0] in ("numpy", "scipy", "builtins")
        for value in vars(model).values()
    )
    on_cpu = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    for method in ("predict", "decision_function", "predict_proba", "predict_log_proba"):
        expected = getattr(on_cpu, method)(X)
        assert_allclose(fetch(gpu, getattr(model, method)(rows)), expected, atol=1e-9)
        assert_allclose(fetch(gpu, getattr(on_cpu, method)(rows)), expected, atol=1e-9)
        assert_allclose(getattr(model, method)(X), expected, atol=1e-9)
    assert model.score(rows, labels) == on_cpu.score(X, y)
    assert_optimal(model, X, y)


def test_other_device_input(gpu):
    X, y = blobs(45)
    rows, names = send(gpu, X), np.array(list("abc"))[y]
    assert_array_equal(SVC().fit(rows, names).predict(rows), SVC().fit(X, names).predict(X))
    assert SVC(device="cpu").fit(rows, y).device_ == "cpu"
    one_class = OneClassSVM().fit(rows)
    assert_allclose(fetch(gpu, one_class.score_samples(rows)), one_class.score_samples(X))

    K = kernel_matrix(rows)
    assert_allclose(fetch(gpu, K), kernel_matrix(X), atol=1e-13)
    assert_allclose(fetch(gpu, kernel_matrix(send(gpu, thinned(X)))), kernel_matrix(thinned(X)))
    expected = SVR(tol=1e-7).fit(X, y).predict(X)
    assert_allclose(
        fetch(gpu, SVR(kernel="precomputed", tol=1e-7).fit(K, y).predict(K)), expected, atol=1e-5
    )
    called = SVC(kernel=lambda a, b: a @ b.T, tol=1e-7).fit(rows, y)
    assert_array_equal(fetch(gpu, called.predict(rows)), SVC(kernel="linear").fit(X, y).predict(X))

    search = {"Cs": [0.1, 1], "gammas": 1, "cv": 2, "tol": 1e-6}
    on_device, on_host = SVCCV(**search).fit(rows, send(gpu, y)), SVCCV(**search).fit(X, y)
    assert on_device.best_estimator_.device_ == gpu
    assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (on_device, on_host)))


def test_auto_sends_only_large_host_input(emulated, monkeypatch):
    X, y = noisy_sign(40)
    assert SVC().fit(X, y).device_ == "cpu"
    monkeypatch.setattr(_backends, "WORTH_A_GPU", 1e4)
    assert SVC().fit(X, y).device_ == "cuda:0"


def test_auto_counts_starting_and_compiling(untested, monkeypatch, tmp_path):
    def chosen(work):
        first_use.VERDICTS.clear()  # as in a new process
        return choose_backend("auto", None, work * _backends.WORTH_A_GPU).name

    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    launch.leave_stamp.cache_clear()
    assert [chosen(2), chosen(50), chosen(500)] == ["cpu", "cpu", "cuda:0"]
    assert [chosen(2), chosen(50)] == ["cpu", "cuda:0"]
    assert choose_backend("auto", None, 2 * _backends.WORTH_A_GPU).name == "cuda:0"


def test_a_gpu_that_fails_does_not_count_as_compiled(untested, monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    launch.leave_stamp.cache_clear()
    untested.state.edit = lambda code: code.replace(*WRONG_TILES)
    with pytest.raises(RuntimeError, match="self-test"):
        choose_backend("cuda", None, 0)
    assert not launch.stamp().exists()


def test_explicit_cuda_never_falls_back(no_gpu, monkeypatch):
    X, y = noisy_sign(40)
    with pytest.raises(RuntimeError, match="CUDA is unavailable: CuPy finds no GPU"):
        SVC(device="cuda").fit(X, y)
    monkeypatch.setattr(_backends, "WORTH_A_GPU", 0)
    assert SVC().fit(X, y).device_ == "cpu"


def test_missing_device_is_named(emulated):
    with pytest.raises(RuntimeError, match="no cuda:7"):
        SVC(device="cuda:7").fit(*noisy_sign(40))


def test_a_gpu_model_predicts_on_the_cpu_with_one_warning(no_gpu):
    X, y = noisy_sign(40)
    with emulation():
        model = SVC(device="cuda").fit(X, y)
        expected = model.decision_function(X)
    with pytest.warns(RuntimeWarning, match="Predicting on the CPU"):
        assert_allclose(model.decision_function(X), expected, atol=1e-12)
    with warnings.catch_warnings(action="error"):
        model.predict(X)


def test_memory_is_returned_and_the_model_is_uploaded_once(emulated):
    X, y = blobs(60)
    gc.collect()
    state, before = emulated.state, emulated.state.used
    model = SVC(device="cuda:1").fit(X, y)
    assert state.counts["held at release"] == state.used == before
    assert emulated.machine.current == 0

    model.decision_function(X[:1])
    state.counts.clear()
    model.decision_function(X[:1])
    assert state.counts["uploads bytes"] < model.support_vectors_.nbytes / 2


def trace_steps(emulated, monkeypatch):
    """Counts from each burst to the next of the same batch, leaving out those that shrink."""
    steps, last, goals, shrunk = [], {}, Convergence.goals, DeviceState.shrunk

    def traced(self):
        now = emulated.state.counts.copy()
        if last.get("state") is self.state:
            steps.append((now - last["counts"], last["live"]))
        last.update(state=self.state, counts=now, live=len(self.unsolved))
        return goals(self)

    monkeypatch.setattr(Convergence, "goals", traced)
    monkeypatch.setattr(DeviceState, "shrunk", lambda *a, **k: last.clear() or shrunk(*a, **k))
    return steps


@pytest.mark.parametrize("features", [4, 120], ids=["computed", "cached"])
def test_a_fit_that_is_not_stiff_waits_once_a_burst(emulated, monkeypatch, small_sets, features):
    X, y = blobs(600, features, classes=3, spread=features**0.4)
    steps = trace_steps(emulated, monkeypatch)
    model = SVC(device="cuda", C=0.1, tol=0.05).fit(X, y)
    assert_optimal(model, X, y)
    assert len(steps) > 5
    assert any(counts["screen_rows"] for counts, _ in steps)
    assert any(counts["stored_tiles"] for counts, _ in steps) == (features == 120)
    for counts, _ in steps:
        assert counts["syncs"] == 1
        assert counts["solve_subproblems"] == (1 if features == 120 else 2)
        assert counts["launches"] <= 16
        assert counts["uploads"] <= 6
        # A few records and rows for each slot of three working sets, and nothing for each row.
        assert counts["uploads bytes"] + counts["downloads bytes"] <= 3 * (32 * 56 + 500)


@pytest.mark.parametrize("features", [10, 120], ids=["computed", "cached"])
def test_neighbourhoods_take_one_step_at_a_time(emulated, monkeypatch, small_sets, features):
    X, y = blobs(300, features, classes=2, spread=features**0.4)
    steps = trace_steps(emulated, monkeypatch)
    neighbourhoods = solver_state.neighbourhoods

    def counted(*arguments):
        emulated.state.counts["neighbourhoods"] += 1
        return neighbourhoods(*arguments)

    monkeypatch.setattr(solver_state, "neighbourhoods", counted)
    model = SVC(device="cuda", C=30, tol=0.01).fit(X, y)
    assert_optimal(model, X, y)
    local = [counts for counts, _ in steps if counts["neighbourhoods"]]
    assert len(local) >= costs.NEIGHBOURHOODS
    for counts in local:
        assert counts["neighbourhoods"] == counts["solve_subproblems"] == 1
        assert counts["syncs"] <= 9  # The host chooses the members.


def test_325_class_pairs_advance_together(emulated, monkeypatch, small_sets):
    monkeypatch.setattr(costs, "NEIGHBOURHOODS", 0)  # A few of the pairs are stiff.
    X, y = blobs(26 * 17, 3, classes=26, spread=0.2)
    steps = trace_steps(emulated, monkeypatch)
    SVC(device="cuda", tol=0.5).fit(X, y)
    assert steps[0][1] == 325
    assert all(counts["syncs"] == 1 and counts["launches"] <= 16 for counts, _ in steps)


def test_shrinking_on_a_device(gpu, small_sets, monkeypatch):
    (X, y), sizes = noisy_wave(300), []
    model = SVR(epsilon=0.3, device=gpu, precision="float32")
    model._fit(X, y, None, lambda now: sizes.append(now.active))
    assert min(sizes) < 150 and sizes[-1] == 300
    assert_optimal(model, X, y)


def test_folds_share_products_on_a_device(gpu, small_sets, monkeypatch):
    X, y = noisy_sign(130, 2, noise=0.2)
    params = {"Cs": [0.5, 1], "gammas": 1, "cv": 3, "scoring": "roc_auc", "refit": False}
    runs = (SVCCV(**params, device=device).fit(X, y).cv_results_ for device in (gpu, "cpu"))
    assert_allclose(*(results["mean_test_score"] for results in runs))


def test_device_input_is_never_copied_whole(emulated):
    X, y = blobs(300, 30, classes=2, spread=0.3)
    rows = emulated.asarray(X)
    emulated.state.reset()
    SVC().fit(rows, y).predict(rows)
    assert emulated.state.counts["downloads bytes"] < X.nbytes / 3


def test_a_device_too_small_for_the_cache(emulated, small_sets, monkeypatch):
    X, y = blobs(400, 100, classes=2, spread=5)
    caches, add = set(), CachedGram.add_products
    monkeypatch.setattr(
        CachedGram, "add_products", lambda s, *a: (add(s, *a), caches.add(s.hit_rate == 1))
    )
    roomy = SVC(device="cuda", tol=1e-4, cache_size=1e9).fit(X, y)
    assert caches == {True}

    monkeypatch.setattr(CudaBackend, "tuning", CudaBackend.tuning._replace(tile_bytes=1 << 16))
    emulated.state.limit = emulated.state.used + 2 * X.nbytes + 100_000
    cramped = SVC(device="cuda", tol=1e-4, cache_size=1e9).fit(X, y)
    assert False in caches
    assert_array_equal(cramped.support_, roomy.support_)
    assert_allclose(cramped.dual_coef_, roomy.dual_coef_, atol=1e-9)
    assert_allclose(cramped.decision_function(X), roomy.decision_function(X), atol=1e-9)


def test_a_device_too_small_even_for_a_fit_out_of_core(emulated):
    X, y = noisy_sign(2000)
    emulated.state.limit = emulated.state.used + 50_000
    with pytest.raises(MemoryError, match=r"[\d,]+ bytes free.*[\d,]+ bytes"):
        SVC(device="cuda").fit(X, y)
