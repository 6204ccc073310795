"""Size, memory, threads, signals and start-up."""

import multiprocessing
import shutil
import signal
import threading
import tracemalloc
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from gpusvm import SVC
from gpusvm._backends.cpu import memory, threads
from gpusvm._backends.cpu.pool import Pool
from gpusvm._cli import main

from ..conftest import ROOT
from ..support.oracle import assert_optimal, blobs, kernel_values, noisy_sign
from ..support.processes import python


@contextmanager
def allocating_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def test_wide_sparse_is_never_densified(hardware):
    random = np.random.default_rng(0)
    y, columns = np.arange(10_000) % 2, random.integers(2, 10**6, (10_000, 5))
    columns[:, 0] = y
    X = sparse.csr_array(
        (np.ones(50_000), columns.ravel(), np.arange(0, 50_001, 5)), (10_000, 10**6)
    )
    SVC(precision="float32", device=hardware).fit(X[:50], y[:50])
    with allocating_under(100e6):
        assert SVC(gamma=0.1, device=hardware).fit(X, y).score(X, y) == 1


@pytest.mark.slow
def test_millions_of_rows(hardware):
    random = np.random.default_rng(0)
    y = np.arange(2_100_000) % 2
    X = random.uniform(size=(len(y), 2)) + 3 * y[:, None]
    model = SVC(device=hardware).fit(X, y)
    assert len(model.support_) < 500
    assert ((2 * y - 1) * model.decision_function(X)).min() > 1 - 2e-3


@pytest.mark.slow
def test_large_prediction_goes_tile_by_tile(hardware, tmp_path):
    X, y = blobs(100, 3, classes=20, spread=0.05)
    X = (1000 * (X + 10)).astype(np.uint16)
    model = SVC(device=hardware).fit(X, y)
    np.save(tmp_path / "rows.npy", np.tile(X, (20_000, 1)))
    rows, expected = np.load(tmp_path / "rows.npy", mmap_mode="r"), model.predict(X)
    with allocating_under(8 * len(rows) + 64e6):
        predicted = model.predict(rows)
    assert_array_equal(predicted, np.tile(expected, 20_000))


def test_precomputed_matrix_is_not_copied(tmp_path):
    X, y = noisy_sign(4000)
    np.save(tmp_path / "K.npy", kernel_values(X, X, "rbf", 0.2).astype(np.float32))
    K = np.load(tmp_path / "K.npy", mmap_mode="r")
    SVC(kernel="precomputed").fit(K[:1500, :1500], y[:1500])
    with allocating_under(K.nbytes / 2):
        decisions = SVC(kernel="precomputed").fit(K, y).decision_function(K)
    assert_allclose(decisions, SVC(gamma=0.2).fit(X, y).decision_function(X), atol=5e-3)


@pytest.mark.parametrize(("cache_size", "free"), [(2, 1 << 40), (1e9, 4 << 20)])
def test_cache_keeps_within_its_bound_and_free_memory(monkeypatch, cache_size, free):
    X, y = blobs(4000, 130, spread=7)
    SVC(device="cpu").fit(X, y)
    monkeypatch.setattr(memory, "available_bytes", lambda: free)
    with allocating_under(4 * X.nbytes + 4e6):
        model = SVC(cache_size=cache_size, device="cpu").fit(X, y)
    assert_optimal(model, X, y)


def test_container_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    (tmp_path / "memory.current").write_text("400\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert memory.available_bytes() == 600
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.available_bytes() > 1e6


def fit_decisions(_=None):
    X, y = blobs(3000, spread=1.5)
    return SVC(device="cpu").fit(X, y).decision_function(X)


def test_thread_count_changes_no_bit(monkeypatch):
    expected = fit_decisions()
    with threadpool_limits(1):
        assert threads.thread_limit() == 1
        assert_array_equal(fit_decisions(), expected)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_limit() == 1


def test_many_threads_at_once(hardware):
    X, y = blobs(3000)
    model = SVC(device=hardware).fit(X, y)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(model.decision_function, [X] * 16))
        fits = list(pool.map(fit_decisions, range(4)))
    assert_array_equal(answers, [model.decision_function(X)] * 16)
    assert_array_equal(fits, [fit_decisions()] * 4)


LATE = """
import atexit, threading
from gpusvm import SVC
from tests.support.oracle import blobs

def fit():
    from gpusvm._backends.cpu import threads
    threads.thread_limit = lambda: 2
    X, y = blobs(3000, spread=1.5)
    print(SVC(device="cpu").fit(X, y).decision_function(X).sum())

def outlive():
    threading.main_thread().join()
    fit()
"""


@pytest.mark.parametrize("fits_before", [0, 1])
@pytest.mark.parametrize(
    "late", ["threading.Thread(target=outlive).start()", "atexit.register(fit)"]
)
@pytest.mark.slow
def test_a_fit_after_the_main_thread_has_ended(late, fits_before):
    expected = fit_decisions().sum()
    printed = python(LATE + "fit();" * fits_before + late)
    assert list(map(float, printed.split())) == [expected] * (fits_before + 1)


def test_the_first_use_of_a_name_after_the_main_thread_has_ended():
    late = "lambda: print(gpusvm.SVC(device='cpu').fit([[0], [1]], [0, 1]).predict([[2]]))"
    assert python(f"import atexit, gpusvm; atexit.register({late})") == "[1]\n"


@pytest.mark.parametrize("started", [0, 1])
def test_a_fit_where_no_more_threads_can_be_started(monkeypatch, started):
    expected, pool, refusals = fit_decisions(), Pool(7), []
    for _ in range(started):
        pool.offer(lambda: None)

    def refuse(thread):
        refusals.append(thread)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pool", lambda: pool)
    monkeypatch.setattr(threads, "thread_limit", lambda: 8)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_array_equal(fit_decisions(), expected)
    assert refusals


def test_the_pool_runs_tasks_together_passes_errors_on_and_keeps_nothing():
    pool, together, freed = Pool(3), threading.Barrier(4, timeout=120), threading.Event()
    array = np.ones(3)
    weakref.finalize(array, freed.set)

    def fail():
        together.wait()
        raise ZeroDivisionError

    tasks = together.wait, lambda kept=array: together.wait(), fail
    *sound, failing = [pool.offer(task) for task in tasks]
    del array, tasks
    ran = []
    pool.offer(lambda: ran.append(True)).withdraw_or_wait()  # All threads are busy.
    together.wait()
    for offer in sound:
        offer.withdraw_or_wait()
    with pytest.raises(ZeroDivisionError):
        failing.withdraw_or_wait()
    assert freed.wait(120) and not ran


def test_tiles_keep_their_order_and_settings_and_an_error_ends_them(monkeypatch):
    monkeypatch.setattr(threads, "thread_limit", lambda: 2)
    with np.errstate(over="raise"):
        found = threads.each(lambda k: (k, np.geterr()["over"]), range(200))
    assert found == [(k, "raise") for k in range(200)]
    with pytest.raises(ZeroDivisionError):
        threads.each(lambda k: 1 / (k - 7), range(200))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_after_a_fit():
    expected = fit_decisions()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_decisions).get(120), expected)


@pytest.mark.parametrize("workers", ["loky", "threading"])
@pytest.mark.slow
def test_grid_search_in_parallel(workers):
    X, y = blobs(3300, spread=1.5)
    serial = GridSearchCV(SVC(device="cpu"), {"C": [0.1, 1]}, cv=3).fit(X, y)
    with joblib.parallel_config(backend=workers):
        parallel = GridSearchCV(SVC(device="cpu"), {"C": [0.1, 1]}, cv=3, n_jobs=2).fit(X, y)
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))


def test_joblib_workers_share_the_cores():
    limits = joblib.Parallel(2)(joblib.delayed(threads.thread_limit)() for _ in range(2))
    assert max(limits) <= max(threads.cores() // 2, 1)


def test_ctrl_c_ends_a_fit_and_keeps_the_old_model(hardware, request):
    # A shell starts a background job with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    X, y = noisy_sign(5000)
    model, steps = SVC(device=hardware).fit(X[:100], y[:100]), []
    before = model.decision_function(X)

    def interrupt(now):
        steps.append(now)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        model._fit(X, y, None, interrupt)
    assert len(steps) == 1
    assert_array_equal(model.decision_function(X), before)


def test_long_products_return_to_python_between_slices():
    sizes = []
    threads.run(
        lambda queue: sizes.append(queue[1] - queue[0]), tuple, 1000, 100 * threads.SLICE_COST
    )
    assert max(sizes) == 10 * threads.thread_limit()


def test_progress_bar(capsys):
    X, y = noisy_sign(1500)
    model = SVC(verbose=True).fit(X, y)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "100%" in last
    assert f"violation {model.kkt_violation_[0]:.1e}, {len(model.support_)} support vectors" in last


def test_import_is_lazy():
    loaded = python("import sys; from gpusvm import *; print(*sys.modules)").split()
    assert not {"cupy", "numba", "llvmlite", "matplotlib", "torch"} & set(loaded)


FIT = "import gpusvm; print(gpusvm.SVC(device='cpu').fit([[0], [1]], [0, 1]).predict([[2]]));"


def test_compiled_code_is_cached_on_disk():
    SVC(device="cpu").fit([[0], [1]], [0, 1]).predict([[2]])
    report = "from gpusvm._backends.cpu.whole import solve;"
    report += "print(len(solve.stats.cache_hits), len(solve.stats.cache_misses))"
    assert python(FIT + report).split() == ["[1]", "1", "0"]


@pytest.mark.slow
def test_only_a_large_prediction_loads_the_compiler(tmp_path):
    X, y = blobs(3000)
    joblib.dump((model := SVC(device="cpu").fit(X, y), X), tmp_path / "model")
    code = f"import joblib, sys; model, X = joblib.load({str(tmp_path / 'model')!r});"
    for rows in ("X[:1]", "X[:50]", "X.repeat(1000, axis=0)"):
        code += f"print(model.decision_function({rows})[0, 0], 'numba' in sys.modules);"
    values, loaded = np.reshape(python(code).split(), (3, 2)).T
    assert list(loaded) == ["False", "False", "True"]
    assert_allclose(values.astype(float), model.decision_function(X[:1])[0, 0], atol=5e-4)


WARMED = """
from gpusvm import SVC, LinearSVC, LinearSVR, NuSVR
from numba.core import event
from gpusvm._backends.cpu import jit
from gpusvm._cli import main
from tests.support.oracle import blobs, kernel_values, thinned

assert main(["warmup", "--device", "cpu", "rbf"]) == 0
# Whatever is not loaded by now would be compiled.
jit.INTERNALS._Cache.load_overload = lambda *_: None
with event.install_recorder("numba:compile") as compiled:
    for rows, width in [(300, 4), (3000, 4), (3000, 200)]:
        X, y = blobs(rows, width)
        for given in (X, X.astype("f"), thinned(X), thinned(X > 0), X.round()):
            for model in (SVC(probability=True), NuSVR(), SVC(kernel="linear")):
                model.set_params(device="cpu").fit(given, y).predict(given)
        for given in (X, X.astype("f"), thinned(X), thinned(X).astype("f")):
            for model in (LinearSVC(), LinearSVR(epsilon=0.1)):
                model.set_params(device="cpu").fit(given, y).predict(given)
    SVC(kernel="precomputed", device="cpu").fit(kernel_values(X, X, "rbf", 0.01), y)
    for precision in ("float32", "float64"):
        SVC(C=1e3, precision=precision, device="cpu").fit(*blobs(300, spread=5))
print([(e.data["dispatcher"], e.data["args"]) for _, e in compiled.buffer])
"""


@pytest.mark.slow
def test_after_warmup_nothing_is_compiled():
    assert python(WARMED).splitlines()[1:] == ["[]"]


@pytest.mark.parametrize("collects", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was(collects):
    import gc

    from numba import TypingError, njit

    from gpusvm._backends.cpu import jit

    (gc.enable if collects else gc.disable)()
    try:
        assert njit(**jit.OPTIONS)(lambda x: x + 1)(1) == 2
        with pytest.raises(TypingError):
            njit(**jit.OPTIONS)(lambda x: x.missing)(1)
        assert gc.isenabled() == collects
    finally:
        gc.enable()


@pytest.mark.slow
def test_every_layouts_loop_is_found_on_disk_by_the_next_process():
    code = (
        "from numba.core import event; from gpusvm._cli import main\n"
        "with event.install_recorder('numba:compile') as compiled:\n"
        "    main(['warmup', '--device', 'cpu', 'linear'])\n"
        "print(len(compiled.buffer))"
    )
    python(code)
    assert python(code).splitlines()[-1] == "0"


def test_warmup_reaches_every_layout_of_a_gpu(emulated, monkeypatch, capsys):
    monkeypatch.setattr("gpusvm._solvers.plan.costs.SMALL", 20)
    monkeypatch.setattr("gpusvm._cli.commands.warmup.MOST_STEPS", 50)
    assert main(["warmup", "--device", "cuda:1", "linear"]) == 0
    assert capsys.readouterr().out.startswith("cuda:1 is ready")
    kernels = ["computed_tiles", "stored_tiles", "solve_subproblems"]
    assert all(emulated.state.counts[name] for name in kernels)


def test_warmup_names_what_it_does_not_know(capsys):
    assert main(["warmup", "gaussian"]) == main(["warmup", "--device", "tpu"]) == 1
    kernel, device = capsys.readouterr().err.splitlines()
    assert "'gaussian' is not one of the kernels linear, poly" in kernel and "'tpu'" in device


@pytest.mark.slow
def test_hot_loops_are_vector_code():
    import platform
    import re

    from gpusvm._backends.cpu import computed, jit, subproblem, whole

    if platform.machine() != "x86_64":
        pytest.skip("reads x86 assembly")
    for rows in (20, 5000):
        SVC(device="cpu", precision="float32").fit(*blobs(rows, classes=2))
    for loop, instruction in [
        (computed.evaluator(0, 2, False, False, False), "pslld"),
        (subproblem.solve, "divps"),
        (whole.solve, "divps"),
    ]:
        fresh = jit.numba.njit(**jit.OPTIONS)(loop.py_func)
        fresh.compile(signature := next(s for s in loop.signatures if "float32" in str(s)))
        assert len(re.findall(rf"{instruction}\s.*%[xyz]mm", fresh.inspect_asm(signature))) >= 1


@pytest.mark.slow
def test_wheel_runs_where_nothing_can_be_written(tmp_path):
    """Root can write anywhere, so plain files stand where the cache folders would be made."""
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT / "gpusvm", source / "gpusvm", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("from setuptools.build_meta import build_wheel; build_wheel('dist')", source)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    for pattern in ("**/*.cu*", "**/*.py"):
        assert len(list(site.glob(f"gpusvm/{pattern}"))) == len(
            list(ROOT.glob(f"gpusvm/{pattern}"))
        )

    (blocked := site / "gpusvm/_backends/cpu/__pycache__").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    output = python(FIT + "print(gpusvm.__file__)", site, **homes)
    assert output.split() == ["[1]", str(site / "gpusvm/__init__.py")]
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.slow
def test_tiles_are_right_on_a_processor_without_wide_registers(tmp_path):
    code = (
        "from gpusvm._backends.cpu import CpuBackend, simd;"
        "from tests.support.primitive_checks import check_tiles_and_products;"
        "layouts = 'dense', 'quantised', 'binary';"
        "[check_tiles_and_products(CpuBackend(), layout=x) for x in layouts];"
        "print(simd.BAND)"
    )
    assert python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) == "1\n"


def test_a_loop_that_pauses_is_resumed_until_ctrl_c():
    from gpusvm._backends.cpu import threads

    def one_item(queue, done, last):
        done.append(int(queue[0]))
        queue[0] += 1
        if len(done) == last:
            raise KeyboardInterrupt

    done = []
    threads.run(one_item, lambda: (done, None), 5, 0)
    assert done == [0, 1, 2, 3, 4]
    threads.run(lambda queue: done.clear(), tuple, 5, 0)  # One that claims nothing has given up.
    assert not done
    queue = np.array([0, 5])
    with pytest.raises(KeyboardInterrupt):
        threads._drain(one_item, queue, ([], 2))
    assert queue[0] >= queue[1]  # So no other thread would begin an item.
