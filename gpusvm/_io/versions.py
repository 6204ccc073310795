"""What is installed, and which devices work."""

import platform
from importlib import metadata

from .._backends import DeviceUnavailableError, choose_backend, cuda_backend
from .._backends.cpu.threads import thread_limit
from .._backends.self_test import FULL_TEST, first_fault
from .._estimators.models import SVC
from .._version import __version__

PACKAGES = ("numpy", "scipy", "scikit-learn", "numba", "array-api-compat")


def _status(device: str) -> str:
    try:
        if device != "cpu":
            fault = first_fault(choose_backend(device, None, 0), FULL_TEST)
            if fault is not None:
                return f"fails: {device} {fault}"
        SVC(device=device).fit([[0.0], [1.0]], [0, 1]).predict([[1.0]])
    except Exception as error:  # Whatever went wrong is the answer.
        return f"fails: {type(error).__name__}: {error}"
    return "works"


def show_versions() -> None:
    """Print versions, and give each device a small fit and each GPU the full self-test.

    If CUDA is unusable, say why.
    """
    print(f"gpusvm {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES))
    print(f"cpu: {thread_limit()} threads, {_status('cpu')}")
    try:
        runtime = cuda_backend().cupy.cuda.runtime  # type: ignore[attr-defined]
    except DeviceUnavailableError as error:
        print(f"cuda: {error}")
        return
    for index in range(runtime.getDeviceCount()):
        name = runtime.getDeviceProperties(index)["name"].decode()
        print(f"cuda:{index}: {name}, {_status(f'cuda:{index}')}")
