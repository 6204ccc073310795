"""The CUDA backend's source and launcher, checked without a GPU."""

import inspect
import os
import re
from functools import reduce
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, NuSVR
from gpusvm._backends import DeviceUnavailableError, choose_backend, cuda, cuda_backend
from gpusvm._backends.cuda import launch
from gpusvm._backends.types import JOB, REQUEST, Epilogue, Report, Term

from ...emulator.nvrtc import compile_for
from ...support import primitive_checks as primitives
from ...support.instantiations import INSTANTIATIONS
from ...support.oracle import blobs, thinned

FOLDER = Path(launch.__file__).parent


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("file", INSTANTIATIONS)
def test_compiles_without_warnings_or_spills(file, architecture):
    pytest.importorskip("nvidia.cuda_nvrtc", reason="NVRTC comes with the test-cuda extra")
    names = INSTANTIATIONS[file]
    succeeded, log = compile_for(architecture, launch.source(file), names, launch.OPTIONS)
    assert succeeded and "warning" not in log, log
    spills = re.findall(r"(\d+) bytes spill stores", log)
    assert len(spills) >= len(names), log
    assert architecture != "sm_90" or set(spills) == {"0"}, log


@pytest.mark.slow
def test_tiles_compile_for_an_old_card():
    pytest.importorskip("nvidia.cuda_nvrtc", reason="NVRTC comes with the test-cuda extra")
    names = ["computed_tiles<float, false, 0>"]
    succeeded, log = compile_for("sm_60", launch.source("tiles.cu"), names, launch.OPTIONS)
    assert succeeded, log


def test_every_kernel_is_listed():
    declared = {
        (path.name, name)
        for path in FOLDER.glob("*.cu")
        for _, name, _ in launch.KERNEL.findall(path.read_text())
    }
    listed = {(file, n.partition("<")[0]) for file, names in INSTANTIATIONS.items() for n in names}
    assert declared == listed
    assert sum(path.read_text().count("__global__") for path in FOLDER.glob("*.cu")) == len(listed)


def test_structs_and_enums_mirror_python():
    code = launch.source("tiles.cu")
    for name, dtype in [("Job", JOB), ("Request", REQUEST)]:
        lines = re.findall(r"(\w+) (.*);", re.search(rf"struct {name} {{(.*?)}}", code, re.S)[1])
        fields = [(f, launch.C_TYPES[kind]) for kind, names in lines for f in names.split(", ")]
        assert np.dtype(fields) == dtype
    for enum in (Epilogue, Report, Term):
        body = re.search(rf"enum {enum.__name__} {{(.*?)}}", code)[1]
        assert {k: int(v) for k, v in re.findall(r"(\w+) = (\d+)", body)} == dict(enum.__members__)


@pytest.mark.slow
def test_cards_without_hardware_reductions_take_the_same_steps(emulated):
    for dtype in (np.float32, np.float64):
        emulated.state.reset()
        expected = primitives.check_subproblems(cuda_backend(), "nu", dtype)
        emulated.state.edit = lambda code: code.replace("__CUDA_ARCH__ >= 800", "0")
        assert_array_equal(primitives.check_subproblems(cuda_backend(), "nu", dtype), expected)


def test_a_wrong_scalar_type_is_caught(emulated, monkeypatch):
    """Without the launcher's conversion, a Python int reaches an `int` parameter as 64 bits."""
    checked = launch.Launcher._argument
    monkeypatch.setattr(
        launch.Launcher, "_argument", lambda s, p, v: checked(s, p, v) if p.is_pointer else v
    )
    with pytest.raises(RuntimeError, match="wrong argument type"):
        primitives.check_selection(cuda_backend())


def test_launcher_refuses_bad_arguments(emulated):
    backend = cuda_backend(0)
    values, norms = backend.asarray(np.ones((4, 2))), backend.asarray(np.zeros(4))
    with emulated.Device(1):
        elsewhere = emulated.asarray(np.ones((4, 2)))

    def convert(*arguments):
        backend.launch("conversion.cu", "convert_rows<double, double>", 1, 128, *arguments)

    convert(values, None, 4, 2, None, None, norms)
    assert_array_equal(backend.download(norms)[0], 2)
    for first, height, message in [
        (values.astype(np.float32), 4, "values must be a float64 array"),
        (np.ones((4, 2)), 4, "values must be on cuda:0"),
        (elsewhere, 4, "values must be on cuda:0"),
        (values.T, 4, "values must be contiguous"),
        (values, 4.0, "height must be a int64 scalar"),
    ]:
        with pytest.raises(TypeError, match=message):
            convert(first, None, height, 2, None, None, norms)
    with pytest.raises(TypeError, match="takes 7 arguments, not 1"):
        convert(values)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_a_row_beyond_float32_is_far_from_all_others(gpu):
    X, y = blobs(60)
    model = SVC(device=gpu, precision="float32").fit(X, y % 2)
    far = np.full((2, X.shape[1]), 1e39) * [[1], [-1]]
    assert_allclose(model.decision_function(far), model.intercept_[0], atol=1e-12)


def test_large_uploads_lock_no_host_memory(emulated):
    backend, host = cuda_backend(), np.arange(3e6).reshape(1000, -1).T
    sent = backend.asarray(host)
    assert sent.flags.c_contiguous and emulated.state.largest_staged == 0
    assert_array_equal(backend.download(sent)[0], host)


def test_download_of_empty_arrays(emulated):
    backend = cuda_backend()
    arrays = backend.download(backend.asarray(np.empty((0, 3))), backend.xp.arange(0))
    assert [(a.shape, a.dtype) for a in arrays] == [((0, 3), np.float64), ((0,), np.int64)]


def test_scatter_into_an_axis_too_long_for_cupy(emulated, monkeypatch):
    emulated.state.longest_scatter = 4
    monkeypatch.setattr(cuda.backend, "LONGEST_SCATTER", 4)
    backend, expected = cuda_backend(), np.zeros((2, 14))
    into, index = backend.asarray(expected), np.array([13, 0, 4, 3])
    expected[:, index] = values = np.arange(1.0, 9.0).reshape(2, 4)
    backend.scatter(into, backend.asarray(index), backend.asarray(values))
    assert_array_equal(backend.download(into)[0], expected)


def check_unavailable(message):
    with pytest.raises(DeviceUnavailableError, match=message):
        cuda_backend()
    with pytest.warns(RuntimeWarning, match=f"Using the CPU.*{message}"):
        assert choose_backend("auto", None, np.inf).name == "cpu"


def test_a_gpu_that_cannot_run_kernels_is_unavailable(untested, monkeypatch):
    def fail(module):
        raise RuntimeError("Failed to find CUDA headers.")

    cuda._try_out.cache_clear()
    monkeypatch.setattr(untested.RawModule, "compile", fail)
    check_unavailable("cuda:0: Failed to find CUDA headers")


def test_cuda_is_unavailable_in_a_forked_child(untested, monkeypatch):
    cuda_backend()
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    check_unavailable("forked")


def test_stand_in_arrays_are_answered_in_kind(emulated):
    X, y = blobs(30)
    assert isinstance(SVC().fit(X, y).predict(emulated.asarray(X)), emulated.ndarray)


def test_stand_in_is_strict(emulated):
    array = emulated.asarray(np.ones(3))
    for misuse in (
        lambda: array + np.ones(3),
        lambda: np.ones(3) * array,
        lambda: np.asarray(array),
    ):
        with pytest.raises(TypeError):
            misuse()
    with emulated.Device(1), pytest.raises(ValueError, match="on device 0"):
        array + 1


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("cupy"), reason="CuPy comes with the test-cuda extra")
def test_stand_in_matches_real_cupy(emulated):
    """Each name that the stand-in offers exists, and each call made of it fits the real one."""
    import array_api_compat.cupy as real_xp
    import cupy

    def names(namespace, path):
        for name, member in vars(namespace).items():
            yield (*path, name)
            if type(member) is type(namespace):
                yield from names(member, (*path, name))

    used = [
        "asarray",
        "asnumpy",
        "concatenate",
        "empty",
        "ndarray",
        "RawModule",
        "get_default_memory_pool",
    ]
    for path in [*names(emulated.cuda, ("cuda",)), *((name,) for name in used)]:
        assert callable(reduce(getattr, path, cupy)) or path[-1] in ("memory", "nvrtc", "runtime")
    assert all(hasattr(cupy.cuda.MemoryPool, name) for name in vars(emulated.pool))
    assert cupy.RawModule(code="", options=launch.OPTIONS, name_expressions=["f"]).compile
    assert cupy.ndarray.set and cupy.ndarray.strides and cupy.ndarray.flags
    assert cupy.cuda.UnownedMemory(8, 0, None, 1).device_id == 1
    with pytest.raises(RuntimeError, match="null pointer"):
        cupy.cuda.UnownedMemory(0, 0, None)

    X, y = blobs(45)
    SVC(device="cuda", probability=True).fit(thinned(X), y).predict_proba(thinned(X).toarray())
    SVC(device="cuda", precision="float32").fit(X, y).decision_function(X)
    cuda_backend().xp.repeat(emulated.asarray(X[:, 0]), emulated.asarray(y))
    NuSVR(device="cuda", solver="pg", tol=0.1).fit(X, y).predict(X)
    assert len(emulated.state.calls) > 40
    for name, positional, keywords in emulated.state.calls:
        owners = (real_xp, real_xp.linalg, cupy.ndarray)
        real = next((getattr(o, name) for o in owners if hasattr(o, name)), None)
        assert real is not None or name == "getitem", name
        if inspect.isfunction(real):
            inspect.signature(real).bind(*range(positional), **dict.fromkeys(keywords))
