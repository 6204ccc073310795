"""Fixtures that run a test on each backend: `cpu`, `emulated` and `cuda`."""

import hashlib
import importlib
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from .support import poison

poison.install()

# The tests compile into a cache of their own, which any edit to a backend replaces.
ROOT = Path(__file__).parents[1]
SOURCES = b"".join(path.read_bytes() for path in sorted(ROOT.glob("gpusvm/_backends/**/*.py")))
CACHE = ROOT / "build" / "numba" / hashlib.sha256(SOURCES).hexdigest()[:16]
os.environ["NUMBA_CACHE_DIR"] = str(CACHE)
os.environ["CUPY_CACHE_DIR"] = str(ROOT / "build" / "cupy")
os.environ["MPLBACKEND"] = "Agg"

from gpusvm import _backends  # noqa: E402
from gpusvm._backends import DeviceUnavailableError, cpu_backend, cuda  # noqa: E402
from gpusvm._backends.cuda import first_use  # noqa: E402
from gpusvm._solvers.plan import costs  # noqa: E402
from gpusvm._solvers.smo import convergence  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the tests that find no GPU")
    parser.addoption("--require-torch", action="store_true", help="fail if PyTorch is missing")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "torch" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def torch(request):
    """PyTorch. Tests must take it from here, so that `make test-all` cannot skip them."""
    if request.config.getoption("--require-torch"):
        return importlib.import_module("torch")
    return pytest.importorskip("torch", reason="PyTorch comes with the test-torch extra")


@contextmanager
def emulation():
    from .emulator import fake_cupy

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "_runtime", lambda: (fake_cupy, fake_cupy.xp))
        fake_cupy.state.reset()
        for index in range(fake_cupy.DEVICES):  # Once in a process, and outside any test's counts.
            first_use.verdict(cuda.open_device(index))
        fake_cupy.state.reset()
        yield fake_cupy


@pytest.fixture
def emulated():
    """The stand-in for CuPy, installed in the CUDA backend."""
    with emulation() as cupy:
        yield cupy


@pytest.fixture
def untested(emulated):
    """The stand-in, as a process first finds it."""
    with (
        mock.patch.dict(first_use.VERDICTS, clear=True),
        mock.patch.dict(_backends._REPORTED, clear=True),
    ):
        yield emulated


def open_device(request):
    if request.param == "emulated":
        request.getfixturevalue("emulated")
        return "cuda:1"  # Not the current one, so that a forgotten switch of device fails.
    if request.param == "cuda":
        try:
            backend = cuda.open_device(None)
        except DeviceUnavailableError as error:
            stop = pytest.fail if request.config.getoption("--require-gpu") else pytest.skip
            stop(str(error).partition(" (")[0])
        poison.install_on_gpu(backend.cupy)
        return backend.name
    return "cpu"


CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


@pytest.fixture(params=["cpu", "emulated", CUDA])
def device(request):
    """The `device` parameter for each backend."""
    return open_device(request)


@pytest.fixture(params=["cpu", CUDA])
def hardware(request):
    """Like `device`, for tests that are too large to emulate."""
    return open_device(request)


@pytest.fixture(params=["emulated", CUDA])
def gpu(request):
    """Like `device`, without the CPU."""
    return open_device(request)


@pytest.fixture
def backend(device):
    """Each backend, made current. One that fails its self-test is still given, to find out why."""
    chosen = cpu_backend() if device == "cpu" else cuda.open_device(int(device.partition(":")[2]))
    with chosen.active():
        yield chosen


@pytest.fixture
def card(gpu):
    """Like `backend`, without the CPU."""
    with (backend := cuda.open_device(int(gpu.partition(":")[2]))).active():
        yield backend


@pytest.fixture(params=["small", "large"])
def rows(request, device, monkeypatch):
    """A row count on each side of the float32 threshold, which is lowered for the emulator."""
    if device == "cuda:1" and "emulated" in request.node.name:
        monkeypatch.setattr(costs, "SMALL", 2048 if request.param == "small" else 0)
        monkeypatch.setattr(convergence, "PATIENCE", 5_000)
        monkeypatch.setattr(convergence, "PATIENCE_PER_ROW", 0)
        return 30
    return 200 if request.param == "small" else 2500
