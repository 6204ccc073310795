"""A GPU that is badly set up, full or slow in float64, and what CuPy has to compile for it."""

import errno
import itertools
import os
import re
import subprocess
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVR, _backends
from gpusvm._backends import choose_backend, cuda, cuda_backend
from gpusvm._backends.cuda import kernel_cache, tiles
from gpusvm._backends.cuda.tuning import describe
from gpusvm._backends.types import Computed, Epilogue, Features
from gpusvm._cli import main
from gpusvm._cli.commands import warmup
from gpusvm._kernels.gram import Gram, stored
from gpusvm._solvers.plan import costs

from ...conftest import ROOT
from ...support.faults import WRONG_TILES, raising
from ...support.oracle import blobs, thinned
from ...support.processes import python

RUNTIME = cuda._runtime.__wrapped__


@pytest.fixture
def unopened(untested, monkeypatch):
    """The stand-in, before CuPy has been imported. `auto` would choose it for any data."""
    monkeypatch.setattr(cuda, "_runtime", cache(RUNTIME))
    monkeypatch.setattr(cuda, "load_cupy", lambda: (untested, untested.xp))
    monkeypatch.setattr(_backends, "WORTH_A_GPU", 0)
    cuda._try_out.cache_clear()
    return untested


def two_fits():
    """The devices that `auto` takes, and all that it says."""
    X, y = blobs(30)
    with warnings.catch_warnings(record=True, action="always") as caught:
        models = [SVC().fit(X, y) for _ in range(2)]
        for model in models:
            assert_array_equal(model.predict(X), SVC(device="cpu").fit(X, y).predict(X))
    return {model.device_ for model in models}, [str(warning.message) for warning in caught]


def break_step(cupy, monkeypatch, step, error):
    owner = {
        "load_cupy": cuda,
        "getDeviceCount": cupy.cuda.runtime,
        "getVersion": cupy.cuda.nvrtc,
        "compile": cupy.RawModule,
    }
    monkeypatch.setattr(owner[step], step, raising(error))


@pytest.mark.parametrize(
    ("step", "error", "said"),
    [
        ("load_cupy", ValueError("Unknown accelerator: x"), "Unknown accelerator.*Install"),
        ("load_cupy", ImportError("libcudart.so.12"), "libcudart.*Install"),
        ("load_cupy", ModuleNotFoundError("no cuda", name="cuda"), "no cuda.*Install"),
        ("getDeviceCount", RuntimeError("cudaErrorInsufficientDriver"), "12.4, is too old.*Update"),
        ("getDeviceCount", RuntimeError("cudaErrorSystemDriverMismatch"), "Mismatch.*nvidia-smi"),
        ("getVersion", OSError("libnvrtc.so.12"), "NVRTC.*libnvrtc.*Install"),
        ("compile", RuntimeError("Failed to find CUDA headers."), "headers. Install"),
        ("compile", RuntimeError("cudaErrorMemoryAllocation"), "Allocation.*what else is using"),
    ],
)
def test_an_unusable_gpu_gives_one_warning(unopened, monkeypatch, step, error, said):
    break_step(unopened, monkeypatch, step, error)
    devices, (warning,) = two_fits()
    assert devices == {"cpu"} and re.match(f"Using the CPU.*{said}", warning)
    with pytest.raises(RuntimeError, match=said):
        SVC(device="cuda").fit(*blobs(30))


def test_a_new_file_name_makes_no_new_warning(unopened, monkeypatch):
    names = itertools.count()

    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device", f"tmp{next(names)}")

    monkeypatch.setattr(unopened.RawModule, "compile", fail)
    devices, (warning,) = two_fits()
    assert devices == {"cpu"} and "No space left on device. Set CUPY_CACHE_DIR" in warning


@pytest.mark.parametrize(
    ("step", "error", "driver"),
    [
        ("load_cupy", ModuleNotFoundError("No module named 'cupy'", name="cupy"), 12040),
        ("getDeviceCount", RuntimeError("cudaErrorInsufficientDriver: ..."), 0),
        ("getDeviceCount", RuntimeError("cudaErrorNoDevice: ..."), 12040),
    ],
    ids=["no CuPy", "no driver", "no GPU"],
)
def test_having_no_gpu_is_no_cause_for_a_warning(unopened, monkeypatch, step, error, driver):
    break_step(unopened, monkeypatch, step, error)
    monkeypatch.setattr(unopened.cuda.runtime, "driverGetVersion", lambda: driver)
    assert two_fits() == ({"cpu"}, [])


@pytest.mark.parametrize("asked", ["0", "1"])
def test_a_gpu_does_without_a_cache_that_cannot_be_written(unopened, monkeypatch, tmp_path, asked):
    (blocked := tmp_path / "file").touch()  # Root can write to any folder.
    monkeypatch.setattr(kernel_cache, "find_spec", lambda name: name)
    monkeypatch.setenv("CUPY_CACHE_DIR", folder := str(blocked / "cache"))
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", asked)
    devices, said = two_fits()
    assert devices == {"cuda:0"} and len(said) == (asked == "0")
    assert all(folder in warning and "Set CUPY_CACHE_DIR" in warning for warning in said)
    assert (os.environ["CUPY_CACHE_IN_MEMORY"], os.environ["CUPY_CACHE_DIR"]) == ("1", folder)


NO_HOME = """
import os, sys, warnings
from gpusvm import SVC, _backends
del os.environ["CUPY_CACHE_DIR"]
_backends.WORTH_A_GPU = 0
warnings.simplefilter("error", RuntimeWarning)
model = SVC().fit([[0], [1]], [0, 1])
print(model.predict([[2]]), model.device_, "cupy" in sys.modules, "CUPY_CACHE_DIR" in os.environ)
"""


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("cupy"), reason="CuPy comes with the test-cuda extra")
def test_real_cupy_is_imported_where_no_home_can_be_made(tmp_path):
    (blocked := tmp_path / "file").touch()
    printed = python(NO_HOME, HOME=str(blocked / "home"), CUDA_VISIBLE_DEVICES="")
    assert printed.split() == ["[1]", "cpu", "True", "False"]


@pytest.mark.filterwarnings("always::RuntimeWarning")
@pytest.mark.parametrize("cause", ["self-test in kernel_blocks", "NVRTC", None])
def test_warmup_says_why_it_leaves_a_gpu_out(unopened, monkeypatch, capsys, cause):
    for slow in ("_compile_kernel", "_compile_solver", "_compile_linear"):
        monkeypatch.setattr(warmup, slow, lambda *_: None)
    monkeypatch.setattr(_backends, "WORTH_A_GPU", 1)
    if cause == "NVRTC":
        break_step(unopened, monkeypatch, "getVersion", OSError("missing"))
    elif cause:
        unopened.state.edit = lambda code: code.replace(*WRONG_TILES)
    assert main(["warmup", "linear"]) == 0
    out, err = capsys.readouterr()
    assert re.findall(r"(\S+) is ready", out) == (["cpu"] if cause else ["cpu", "cuda:0"])
    assert [cause in line for line in err.splitlines()] == ([True] if cause else [])


EXHAUSTION = [
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUBLAS_STATUS_NOT_INITIALIZED",
    "CUSOLVER_STATUS_ALLOC_FAILED",
    "NVRTC_ERROR_OUT_OF_MEMORY (1)",
    "cudaErrorMemoryAllocation: out of memory",
    "std::bad_alloc",
]


@pytest.mark.parametrize("words", EXHAUSTION)
def test_a_gpu_that_was_full_is_tried_again(untested, monkeypatch, words):
    with monkeypatch.context() as patch:
        patch.setattr(untested.ndarray, "__matmul__", raising(RuntimeError(words)))
        with pytest.raises(MemoryError, match=rf"cuda:0 is too full \({re.escape(words)}"):
            choose_backend("auto", None, np.inf)
    assert choose_backend("auto", None, np.inf).name == "cuda:0"


def test_another_error_of_cublas_is_a_verdict(untested, monkeypatch):
    error = RuntimeError("CUBLAS_STATUS_EXECUTION_FAILED")
    monkeypatch.setattr(untested.ndarray, "__matmul__", raising(error))
    with pytest.raises(RuntimeError, match="self-test in matmul"):
        choose_backend("cuda", None, 0)


def test_our_tiles_stand_in_when_cublas_has_no_memory(emulated, monkeypatch):
    backend, (X, _) = cuda_backend(), blobs(40)
    monkeypatch.setattr(tiles, "WIDE", 1)
    monkeypatch.setattr(tiles, "LARGE", 1)
    monkeypatch.setattr(emulated.ndarray, "__matmul__", raising(RuntimeError(EXHAUSTION[0])))
    rows = Features(backend.asarray(X), backend.xp.zeros(40))
    gram = Gram(backend, Computed(rows, rows, Epilogue.IDENTITY, 1.0, 0))
    values = gram.matrix(backend.xp.arange(40), backend.xp.arange(40))
    assert_allclose(backend.download(values)[0], X @ X.T, atol=1e-12)


def become(cupy, monkeypatch, double_cost):
    """A card of a T4's size."""
    card = {"major": 7, "minor": 5, "multiProcessorCount": 40}
    card |= {"singleToDoublePrecisionPerfRatio": double_cost}
    monkeypatch.setattr(cupy, "PROPERTIES", cupy.PROPERTIES | card)
    monkeypatch.setattr(cuda.backend, "describe", describe.__wrapped__)


@pytest.mark.parametrize(
    ("double_cost", "cores", "expected"), [(32, 16, "cpu"), (32, 2, "cuda:0"), (2, 16, "cuda:0")]
)
def test_auto_weighs_the_cards_float64(emulated, monkeypatch, double_cost, cores, expected):
    become(emulated, monkeypatch, double_cost)
    monkeypatch.setattr(_backends, "thread_limit", lambda: cores)
    assert choose_backend("auto", None, np.inf, dtype=np.float64).name == expected
    assert choose_backend("auto", None, np.inf, dtype=np.float32).name == "cuda:0"
    assert choose_backend("auto", 0, np.inf, dtype=np.float64).name == "cuda:0"
    assert choose_backend("cuda", None, np.inf, dtype=np.float64).name == "cuda:0"


def test_float64_work_stays_off_a_card_that_is_slow_at_it(unopened, monkeypatch):
    become(unopened, monkeypatch, 64)
    monkeypatch.setattr(_backends, "thread_limit", lambda: 8)
    X, y = blobs(30)
    assert SVC(precision="float32").fit(X, y).device_ == "cuda:0"
    unopened.state.reset()
    for model in (SVC(precision="float64"), SVC(solver="pg")):
        assert model.fit(X, y).device_ == "cpu"
        model.predict(X)
    assert unopened.state.counts["launches"] == 0


@pytest.mark.parametrize("double_cost", [2, 32, 64])
def test_float64_values_cost_what_the_card_says(emulated, monkeypatch, double_cost):
    become(emulated, monkeypatch, double_cost)
    backend, cost = cuda_backend(), {}
    for dtype in (np.float32, np.float64):
        rows = Features(backend.xp.ones((4, 9), dtype=dtype), backend.xp.zeros(4, dtype=dtype))
        cost[dtype] = Gram(backend, Computed(rows, rows, Epilogue.IDENTITY, 1.0, 0)).cost
    assert cost[np.float64] == double_cost * cost[np.float32] > 0


@pytest.mark.parametrize("name", ["all", "any", "count_nonzero"])
@pytest.mark.parametrize("options", [{}, {"axis": 1}, {"axis": 0, "keepdims": True}], ids=str)
def test_quick_reductions_give_numpys_answers(card, name, options):
    mixed = np.array([[0, -0.0, 0], [np.nan, 256, -0.5], [0, 1, 0]])
    for x in (mixed, mixed != 0, mixed[:1], mixed[1:2], np.ones((2, 300), bool), mixed[:, :0]):
        for view in (lambda a: a, lambda a: a.T, lambda a: a[:, ::2]):
            (got,) = card.download(getattr(card.xp, name)(view(card.asarray(x)), **options))
            assert_array_equal(got, getattr(np, name)(view(x), **options), strict=True)


@pytest.mark.parametrize("counts", [[0, 2, 0, 0, 3, 0], [1], [0, 0], []], ids=str)
def test_repeat_gives_numpys_answer(card, counts):
    values, counts = np.arange(len(counts)) / 2, np.array(counts, np.int64)
    (got,) = card.download(card.xp.repeat(card.asarray(values), card.asarray(counts)))
    assert_array_equal(got, values.repeat(counts), strict=True)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::2, 1::3], np.s_[::-1], np.s_[:1], np.s_[:, 2:]])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_stored_matrix_may_be_any_view(card, view, order):
    host = np.arange(63.0).reshape(7, 9)
    on_device = card.asarray(host) if order == "C" else card.asarray(host.T).T
    for matrix in (on_device[view], np.asarray(host, order=order)[view]):
        values = Gram(card, stored(card, matrix)).matrix(*map(card.xp.arange, matrix.shape))
        assert_array_equal(card.download(values)[0].T, host[view])


def test_fits_and_predictions_need_no_reduction_that_is_slow_to_compile(emulated, monkeypatch):
    summed, add_up = set(), emulated.xp.sum

    def noting(x, **options):
        if options.get("axis") is None:
            summed.add(x.dtype.name)
        return add_up(x, **options)

    monkeypatch.setattr(emulated.xp, "sum", noting)
    monkeypatch.setattr(costs, "SMALL", 20)
    X, y = blobs(300, 20, spread=0.3)
    for rows in (X, thinned(X), emulated.asarray(X)):
        SVC(device="cuda", tol=0.5).fit(rows, y).predict(rows)
    SVR(device="cuda", solver="pg", tol=0.5).fit(X[:30], y[:30]).predict(X)
    assert {"all", "any", "count_nonzero"} & {name for name, *_ in emulated.state.calls} == set()
    assert "int64" in summed and summed <= {"int64", "float32", "float64"}


def test_each_cupy_has_an_environment_of_its_own():
    extras = {}
    for goal in (["test-all"], ["gpu-check", "CUDA=cuda12"], ["gpu-check", "CUDA=cuda13"]):
        plan = subprocess.check_output(["make", "-nB", *goal], cwd=ROOT, text=True)
        for pip, names in re.findall(r"(\S+/pip) install .*\[(.*)\]", plan):
            extras.setdefault(Path(pip), []).extend(re.findall(r"[\w-]*cuda\d*", names))
    assert sorted(extras.values()) == [["cuda12"], ["cuda13"], ["test-cuda"]]
