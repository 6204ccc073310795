"""Fits whose rows lie in shards: on a Dask cluster on loopback, or out of core on one device."""

import os
import pickle
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm._backends.cpu import CpuBackend, threads
from gpusvm._distributed import cluster, engine, out_of_core
from gpusvm._distributed.kernel import ShardedSet
from gpusvm._distributed.shard import Shard
from gpusvm._estimators.fitting.fit import Fit
from gpusvm._solvers.checks.audit import AuditError
from gpusvm._solvers.plan import costs
from gpusvm._solvers.smo.batch import Batch

from ..conftest import emulation
from ..support.clusters import (
    LOOPBACK,
    assert_nothing_is_left,
    chunked,
    da,
    dask,
    distributed,
    threaded_client,
)
from ..support.oracle import assert_truthful, blobs, noisy_sign, noisy_wave, thinned
from ..support.scenarios import out_of_time_after


@pytest.fixture(scope="module")
def processes():
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as started:
        yield started


@pytest.fixture
def client(processes):
    with distributed.Client(processes) as connected:
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture(autouse=True)
def small_fits_are_sharded(monkeypatch):
    """A few hundred rows take many outer steps, and none of them on the client alone."""
    monkeypatch.setattr(engine, "WORTH_SHARDING", 0)
    monkeypatch.setattr(costs, "LARGEST_SET", 64)
    monkeypatch.setattr(costs, "WHOLE_SET_FACTOR", 4)
    monkeypatch.setattr(costs, "SMALL", 0)


def assert_same_optimum(model, X, y, weights=None):
    assert assert_truthful(model, X, y, weights) <= 2
    single = clone(model).set_params(device="cpu").fit(X, y, weights)
    assert_allclose(model.objective_, single.objective_, rtol=2e-6)
    assert_allclose(model.gamma_, single.gamma_, rtol=1e-12)


def at_step(number, action):
    """An observer that acts once, in mid-fit. Its `seen` counts the outer steps."""

    def observer(_):
        observer.seen += 1
        if observer.seen == number:
            action()

    observer.seen = 0
    return observer


@pytest.mark.parametrize("form", [np.asarray, thinned], ids=["dense", "csr"])
@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
def test_every_model_reaches_the_optimum_and_predicts_by_chunks(client, kind, form):
    X, y = blobs(500, classes=4) if kind in (SVC, NuSVC) else noisy_wave(300)
    X, weights = form(X), np.random.default_rng(0).choice([0, 0.5, 1, 2], len(y))
    rows, lazy_y, lazy_weights = chunked(X, 30, 30, 31, 250), *map(da.from_array, (y, weights))
    model = kind(tol=1e-4, device="cpu").fit(rows, lazy_y, lazy_weights)
    assert_same_optimum(model, X, y, weights)
    assert sparse.issparse(model.support_vectors_) == sparse.issparse(X)
    assert model.shape_fit_ == X.shape

    copy = pickle.loads(pickle.dumps(model))
    for method in filter(lambda name: hasattr(model, name), ("predict", "decision_function")):
        answer = getattr(model, method)(rows)
        assert type(answer) is np.ndarray
        assert_allclose(answer, getattr(copy, method)(X), atol=1e-6)
    if kind is not OneClassSVM:
        assert_allclose(model.score(rows, lazy_y, lazy_weights), copy.score(X, y, weights))
    assert_nothing_is_left(client)


def test_sorted_rows_and_a_class_that_one_shard_has(client):
    X, y = blobs(400)
    y[:7] = 3
    X, y = X[np.argsort(y)], np.array(list("abcd"))[np.sort(y)]
    model = SVC(tol=1e-4, probability=True).fit(rows := chunked(X), y)  # One chunk is shared out.
    assert_same_optimum(model, X, y)
    assert_array_equal(model.predict(rows), model.predict(X))
    assert_allclose(model.predict_proba(rows), clone(model).fit(X, y).predict_proba(X), atol=5e-3)


@pytest.mark.slow
def test_frames_unknown_lengths_and_chunks_of_columns(client):
    pd, dd = map(pytest.importorskip, ("pandas", "dask.dataframe"))
    X, y = noisy_sign(300)
    table = dd.from_pandas(pd.DataFrame(X, columns=list("abcde")).assign(y=y), npartitions=3)
    expected = SVC(tol=1e-5).fit(X, y).decision_function(X)
    for rows in (da.from_array(X, (70, 2)), table[list("abcde")].values, table[list("abcde")]):
        model = SVC(tol=1e-5).fit(rows, table["y"])
        assert_allclose(model.decision_function(rows), expected, atol=1e-4)
    assert list(model.feature_names_in_) == list("abcde")
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(table[list("edcba")])


def test_bad_input_gets_the_usual_errors(client):
    X, y = noisy_sign(200)
    spoilt, model = X.copy(), SVC().fit(X, y)
    spoilt[150, 1], before = np.nan, model.dual_coef_
    for method, arguments, message in [
        (model.fit, (chunked(spoilt, 100), y), "Input X contains NaN"),
        (model.predict, (chunked(spoilt, 100),), "Input X contains NaN"),
        (model.fit, (chunked(X, 100), y[:-1]), "inconsistent numbers of samples"),
        (model.fit, (chunked(X, 100), 0 * y), "greater than one"),
        (model.fit, (da.zeros((0, 5)), y[:0]), "0 sample"),
        (model.predict, (da.zeros((0, 5)),), "0 sample"),
        (model.predict, (chunked(X[:, :4], 100),), "has 4 features"),
        (SVC(kernel="chi2").fit, (chunked(X, 100), y), "Negative values"),
        (SVC(kernel="poly", degree=200, gamma=1).fit, (chunked(10 * X, 100), y), "overflow"),
    ]:
        with pytest.raises(ValueError, match=message) as raised:  # It keeps its traceback.
            method(*arguments)
        assert_nothing_is_left(client)
    assert raised.traceback and model.dual_coef_ is before


@pytest.mark.parametrize("kernel", ["precomputed", lambda a, b: a @ b.T])
def test_kernels_that_cannot_be_sharded_are_gathered(client, kernel):
    X, y = noisy_sign(100)
    X = X @ X.T if kernel == "precomputed" else X
    with pytest.warns(UserWarning, match="cannot be sharded") as caught:
        model = SVC(kernel=kernel).fit(chunked(X, 40), y)
    assert caught[0].filename == __file__
    expected = SVC(kernel=kernel).fit(X, y).decision_function(X)
    assert_allclose(model.decision_function(chunked(X, 40)), expected)


def test_without_a_client_or_within_a_task_the_array_is_gathered():
    X, y = noisy_sign(200)
    expected = SVC().fit(X, y).dual_coef_
    assert_array_equal(SVC().fit(da.from_array(X, 50), da.from_array(y)).dual_coef_, expected)
    with threaded_client(workers=1) as client:
        inner = client.submit(lambda: SVC().fit(da.from_array(X, 50), y).dual_coef_)
        assert_array_equal(inner.result(60), expected)


def test_progress_time_limits_and_warm_starts(client, capsys, monkeypatch):
    X, y = noisy_sign(500)
    rows, model = chunked(X, 200), SVC(tol=1e-4, max_time=1e9, warm_start=True, verbose=2)
    with out_of_time_after(2), pytest.warns(ConvergenceWarning, match="ran out of time"):
        model.fit(rows, y)
    assert assert_truthful(model, X, y) > 2
    assert "in 2 shards" in capsys.readouterr().err

    with monkeypatch.context() as patch:  # Its scores are taken over, and none is computed again.
        patch.setattr(Batch, "add_products", None)
        model = pickle.loads(pickle.dumps(model)).set_params(shrinking=False).fit(rows, y)
    assert "100%" in capsys.readouterr().err
    assert_same_optimum(model, X, y)
    with out_of_time_after(1), pytest.warns(ConvergenceWarning, match="ran out of time"):
        model.set_params(C=3, shrinking=True).fit(rows, y)
    assert_same_optimum(model.fit(chunked(X**3, 200), y), X**3, y)  # These are other rows.


def test_a_steps_messages_do_not_grow_with_the_rows(client, monkeypatch):
    exchange, fetch, trips, fetched = cluster.Cluster.exchange, ShardedSet.fetch, [], set()

    def counted(self, messages):
        replies = exchange(self, messages)
        trips[-1].append(sum(map(len, [*messages.values(), *replies])))
        return replies

    def noted(self, rows):
        fetched.update(rows.tolist())
        return fetch(self, rows)

    monkeypatch.setattr(cluster.Cluster, "exchange", counted)
    monkeypatch.setattr(ShardedSet, "fetch", noted)
    largest = []
    for count in (2_000, 32_000):
        X, y = noisy_sign(count)
        trips[:], model = [[]], SVC(shrinking=False)
        fetched.clear()
        with pytest.warns(ConvergenceWarning, match="stopped"):
            model._fit(chunked(X, 900), y, None, lambda _: trips.append([]) or len(trips) > 10)
        assert [len(step) for step in trips[1:10]] == [1] * 9
        assert len(fetched - set(model.support_)) < 100  # the audit's sample
        largest.append(np.max(trips[1:10]))
    assert largest[1] < 1.05 * largest[0] < 20_000


@pytest.mark.slow
def test_a_killed_worker_is_replaced(client, monkeypatch):
    monkeypatch.setattr(cluster, "REPLACEMENT", 120)  # A busy machine is slow to start a process.
    X, y = noisy_sign(600)
    before = client.run(os.getpid)
    observer = at_step(5, lambda: os.kill(min(before.values()), signal.SIGKILL))
    model = SVC(tol=1e-4)._fit(chunked(X, 150, 300, 450), y, None, observer)
    assert observer.seen > 10
    assert len(set(client.run(os.getpid).values()) - set(before.values())) == 1
    assert_same_optimum(model, X, y)
    assert_nothing_is_left(client)


def losing_a_worker(client, future=None):
    def close():
        address = client.who_has([future])[future.key][0] if future else min(client.nthreads())
        (worker,) = (w for w in client.cluster.workers.values() if w.address == address)
        client.sync(worker.close)

    return at_step(4, close)


def test_the_rows_of_a_worker_that_is_not_replaced_move(monkeypatch):
    monkeypatch.setattr(cluster, "REPLACEMENT", 0.01)
    X, y = noisy_wave(300)
    with threaded_client(workers=3) as client:
        model = NuSVR(tol=1e-4)._fit(chunked(X, 100, 200), y, None, losing_a_worker(client))
        assert len(client.nthreads()) == 2
        assert_nothing_is_left(client)
    assert_same_optimum(model, X, y)


@pytest.mark.parametrize("message", ["cannot be computed again", "held other rows"])
def test_rows_that_cannot_be_had_again(monkeypatch, message):
    monkeypatch.setattr(cluster, "REPLACEMENT", 0.01)
    X, y = noisy_sign(400)
    with threaded_client() as client:
        shuffled = dask.delayed(lambda: np.random.default_rng().permutation(X))()
        future = client.compute(shuffled) if "other" in message else client.scatter(X)
        rows = da.from_delayed(future, X.shape, float)
        with pytest.raises(RuntimeError, match=message) as raised:
            SVC()._fit(rows, y, None, losing_a_worker(client, future))
        future.release()
        assert_nothing_is_left(client)
        assert raised.traceback


@pytest.fixture
def interruptible():
    """A shell starts background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.filterwarnings("ignore:The solver was stopped")
@pytest.mark.parametrize("warm_start", [False, True])
def test_ctrl_c_leaves_nothing_on_the_cluster(client, interruptible, warm_start):
    X, y = noisy_sign(500)
    model = SVC(warm_start=warm_start)
    observer = at_step(3, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as raised:
        model._fit(chunked(X, 200), y, None, observer)
    assert_nothing_is_left(client)
    assert raised.traceback and hasattr(model, "dual_coef_") == warm_start


def test_ctrl_c_does_not_wait_for_a_busy_worker(interruptible, monkeypatch):
    (X, y), add, returned, waits = noisy_sign(400), Shard.add_products, threading.Event(), []

    def busy(self, *arguments):
        if X[0, 0] in self.rows and not returned.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            waits.append(returned.wait(30))
        add(self, *arguments)

    monkeypatch.setattr(Shard, "add_products", busy)
    with threaded_client() as client:
        with pytest.raises(KeyboardInterrupt) as raised:
            SVC().fit(chunked(X, 200), y)
        assert raised.traceback and not waits
        returned.set()
        assert_nothing_is_left(client)
        assert_same_optimum(SVC(tol=1e-4).fit(chunked(X, 200), y), X, y)


def test_the_audit_catches_a_shard_that_computes_wrongly(monkeypatch):
    X, y = noisy_sign(400)
    add = Shard.add_products

    def wrong(self, dtype, targets, sources, weights, *rest):
        add(self, dtype, targets, sources, weights * (1 + 0.05 * (X[0, 0] in self.rows)), *rest)

    monkeypatch.setattr(Shard, "add_products", wrong)
    with threaded_client() as client:
        with pytest.raises(AuditError, match="failed its audit twice"):
            SVC(max_iter=2000).fit(chunked(X, 200), y)
        assert_nothing_is_left(client)


def test_a_shard_uses_its_workers_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as Dask sets it
    run, limits = Shard.describe, []
    monkeypatch.setattr(Shard, "describe", noting_threads)
    monkeypatch.setattr(noting_threads, "to", (run, limits), raising=False)
    with threaded_client(workers=1, threads=2, set_as_default=False) as client, client.as_current():
        SVC().fit(chunked(noisy_sign()[0]), noisy_sign()[1])
        assert_nothing_is_left(client)
    assert limits == [min(2, threads.cores())] and threads.thread_limit() == 1


def noting_threads(shard):
    run, limits = noting_threads.to
    limits.append(threads.thread_limit())
    return run(shard)


@pytest.mark.parametrize("seed", range(20))
def test_shares_are_even_and_move_few_rows(seed):
    random, workers = np.random.default_rng(seed), list("abcde"[: 1 + seed % 5])
    counts = random.integers(1, 10 ** (1 + seed % 3), 1 + seed)
    holders = random.choice([*workers, "lost"], len(counts))
    shares, even = cluster.share_out(counts, holders, workers), -(-counts.sum() // len(workers))
    rows = [(w, k, row) for w, own in shares.items() for k, *run in own for row in range(*run)]
    assert sorted(row[1:] for row in rows) == [
        (k, r) for k, n in enumerate(counts) for r in range(n)
    ]
    for worker in workers:
        own = [holders[k] == worker for w, k, _ in rows if w == worker]
        assert len(own) <= cluster.SLACK * even
        assert sum(own) >= min(counts[holders == worker].sum(), even)


# CUDA shards, on the emulator


def emulate(dask_worker, free=None):
    """Give a worker process the stand-in for CuPy, or take it away. Return its launches."""
    if running := vars(dask_worker).pop("emulation", None):
        running[0].__exit__(None, None, None)
        return running[1].state.counts
    cupy = (context := emulation()).__enter__()
    cupy.state.limit, dask_worker.emulation = cupy.state.used + free, (context, cupy)
    return None


def to_gpu(rows):
    from ..emulator import fake_cupy

    return fake_cupy.csr_matrix(rows) if sparse.issparse(rows) else fake_cupy.asarray(rows)


def far_apart(count=2400, features=80):
    """Many rows, with so few support vectors that the emulator is soon done."""
    X, y = noisy_sign(count, features, noise=0)
    X[:, 0] += 12 * y
    return X, y


@pytest.mark.slow
def test_cuda_shards(client):
    client.run(emulate, free=1 << 30)
    try:
        for kind, (X, y), form in (SVC, blobs(150), np.asarray), (NuSVR, noisy_wave(70), thinned):
            rows = chunked(X := form(X), 40, make=to_gpu)
            model = kind().fit(rows, y)
            assert model.device_ == "cuda:0"
            predicted = model.predict(rows)
            assert assert_truthful(model.set_params(device="cpu"), X, y) <= 2
            assert_allclose(predicted, model.predict(X), atol=1e-4)
    finally:
        counts = client.run(emulate).values()
    assert all(own["select_sets"] and own["screen_rows"] for own in counts)


@pytest.mark.slow
def test_a_workers_share_that_is_too_large_for_its_gpu_goes_out_of_core(client):
    X, y = far_apart(4800)
    client.run(emulate, free=X.nbytes // 2 - 100_000)
    try:
        model = SVC(device="cuda").fit(chunked(X, 1000), y)
    finally:
        client.run(emulate)
    assert model.device_ == "cuda:0"
    assert assert_truthful(model.set_params(device="cpu"), X, y) <= 2
    assert_nothing_is_left(client)


# One device, out of core


@pytest.mark.parametrize("foreseen", [True, False])
def test_data_larger_than_the_gpu_goes_out_of_core(emulated, monkeypatch, foreseen):
    X, y = far_apart()
    if foreseen:
        monkeypatch.setattr(out_of_core, "LARGEST_SHARD", X.nbytes)
    attempts, run = [], Fit._run
    monkeypatch.setattr(Fit, "_run", lambda fit, *rest: attempts.append(1) or run(fit, *rest))
    emulated.state.limit = (used := emulated.state.used) + X.nbytes - 100_000
    model = SVC(device="cuda:1").fit(X, y)
    assert model.device_ == "cuda:1" and emulated.state.counts["uploads bytes"] > X.nbytes
    assert emulated.state.used == used
    assert len(attempts) == (1 if foreseen else 2)
    assert assert_truthful(model.set_params(device="cpu"), X, y) <= 2


def test_nan_in_a_late_shard(emulated):
    X, y = far_apart(14_000)
    X[-1, -1], emulated.state.limit = np.nan, emulated.state.used + X.nbytes // 4
    with pytest.raises(ValueError, match="Input X contains NaN"):
        SVC(device="cuda").fit(X, y)


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.int16, marks=pytest.mark.slow)])
def test_a_memory_map_that_is_too_large_is_not_copied(tmp_path, monkeypatch, dtype):
    X, y = far_apart(20_000, 400)
    X[:, 2:] *= 0.05
    monkeypatch.setattr(costs, "LARGEST_SET", 256)
    np.save(tmp_path / "X.npy", X := (30 * X).astype(dtype))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda _: X.size)
    monkeypatch.setattr(out_of_core, "LARGEST_SHARD", 1 << 20)
    SVC(device="cpu").fit(X[:3000], y[:3000])  # Compiling takes memory too.
    tracemalloc.start()
    try:
        model = SVC(device="cpu").fit(mapped, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * X.size  # A copy in float32 would be twice that.
    assert assert_truthful(model, X, y) <= 2


@pytest.mark.parametrize("count", [1, 65, 10_001, 50_000_000])
@pytest.mark.parametrize("free", [0, 1000, 1 << 26, 1 << 40])
def test_shards_are_even_and_never_tiny(count, free):
    runs, most_resident = out_of_core.plan_shards(count, 800, free)
    sizes = np.array([run.stop - run.start for run in runs])
    assert [run.start for run in runs] == [0, *sizes.cumsum()[:-1]]
    assert sizes.sum() == count and sizes.min() >= max(sizes.max() - 1, 1)
    assert len(runs) <= 128 or 800 * sizes.min() > 4 << 20
    assert 800 * sizes.max() <= 256 << 20
    assert 3 * 800 * sizes.max() <= max(free / 2, 16 << 20)
    assert 800 * most_resident * len(runs) <= free / 4


def test_workers_with_no_free_memory_take_few_more_round_trips(monkeypatch):
    X, y = noisy_sign(1500, 100)
    ask, trips = cluster.Cluster.ask, []
    monkeypatch.setattr(cluster.Cluster, "ask", lambda *given: trips.append(1) or ask(*given))
    with threaded_client():
        SVC(device="cpu").fit(chunked(X, 750), y)
        usual = len(trips)
        trips.clear()
        monkeypatch.setattr(CpuBackend, "free_bytes", lambda _: 0)
        model = SVC(device="cpu").fit(chunked(X, 750), y)
    assert len(trips) < 2 * usual
    assert assert_truthful(model, X, y) <= 2


def test_a_memory_map_on_workers_that_run_out_of_memory(tmp_path, monkeypatch):
    X, y = far_apart()
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    feature_set = Shard.feature_set

    def small_only(shard, rows):
        if rows.nbytes > X.nbytes // 4:
            raise MemoryError
        return feature_set(shard, rows)

    monkeypatch.setattr(Shard, "feature_set", small_only)
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda _: X.nbytes)
    with threaded_client() as client:
        model = SVC(device="cpu").fit(da.from_array(mapped, (500, -1)), y)
        assert_nothing_is_left(client)
    assert assert_truthful(model, X, y) <= 2
