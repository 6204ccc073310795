"""Opening a GPU, or saying why that cannot be done."""

import os
import warnings
from functools import cache
from types import ModuleType

from ..errors import DeviceUnavailableError, UnusableDeviceError
from ..types import Namespace
from . import kernel_cache
from .backend import CudaBackend
from .errors import is_exhaustion
from .launch import OPTIONS

INSTALL = (
    "Install cupy-cuda12x[ctk] or cupy-cuda13x[ctk] to match your driver, but not both; "
    "gpusvm's extras cuda12 and cuda13 do that."
)
NO_GPU = ("cudaErrorNoDevice", "cudaErrorStubLibrary")


class Unusable(str):
    """A reason that is not just that there is no GPU, or no CuPy."""


def load_cupy() -> tuple[ModuleType, Namespace]:
    """CuPy and its array-API namespace."""
    import cupy  # isort: skip
    import array_api_compat.cupy

    return cupy, array_api_compat.cupy


def _why_no_count(cupy: ModuleType, error: RuntimeError) -> str:
    """Why CuPy could not count the GPUs. It blames an old driver even where there is none."""
    driver = cupy.cuda.runtime.driverGetVersion()
    if not driver or str(error).startswith(NO_GPU):
        return (
            f"CuPy finds no GPU ({error if driver else 'there is no NVIDIA driver'}). Check the "
            "driver with nvidia-smi, and CUDA_VISIBLE_DEVICES; a container needs --gpus all."
        )
    if str(error).startswith("cudaErrorInsufficientDriver"):
        return Unusable(
            f"The NVIDIA driver, for CUDA {driver // 1000}.{driver % 1000 // 10}, is too old for "
            f"this CuPy ({error}). Update it or, if it is for CUDA 12, use the extra cuda12."
        )
    return Unusable(f"CUDA cannot start ({error}). Check the NVIDIA driver with nvidia-smi.")


@cache
def _runtime() -> tuple[ModuleType, Namespace] | str:
    """What `load_cupy` returns, or why CUDA is unusable. A failure is slow, so it is kept too."""
    try:
        with kernel_cache.made_optional() as complaint:
            cupy, xp = load_cupy()
    except Exception as error:  # The import reads settings, makes folders and loads libraries.
        reason = f"CuPy cannot be imported ({str(error).strip()}). {INSTALL}"
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        return reason if absent else Unusable(reason)
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return _why_no_count(cupy, error)
    try:
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # Each CuPy version has its own type for a missing library.
        return Unusable(f"CuPy cannot load the NVRTC compiler ({error}). {INSTALL}")
    if complaint:
        warnings.warn(complaint, RuntimeWarning, stacklevel=2)
    return cupy, xp


@cache
def _first_process() -> int:
    """The process that started CUDA. A forked child inherits this answer."""
    return os.getpid()


def _cause_and_remedy(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:  # Its file has a new name each time.
        return f"{error.strerror}. Set CUPY_CACHE_DIR and TMPDIR to folders that it can write."
    busy = is_exhaustion(error) or "cudaErrorDevicesUnavailable" in str(error)
    remedy = "See with nvidia-smi what else is using it." if busy else INSTALL
    return f"{str(error).strip().rstrip('.')}. {remedy}"


@cache
def _try_out(cupy: ModuleType, index: int) -> None:
    """Load an empty kernel. That needs a context, CUDA's headers and an NVRTC that fits the GPU."""
    try:
        with cupy.cuda.Device(index):
            cupy.RawModule(code="__global__ void nothing() {}", options=OPTIONS).compile()
    except Exception as error:  # The driver, the runtime and the compiler share no error type.
        raise UnusableDeviceError(
            f"CuPy cannot run kernels on cuda:{index}: {_cause_and_remedy(error)}"
        ) from error


def _usable_runtime() -> tuple[ModuleType, Namespace]:
    runtime = _runtime()
    if isinstance(runtime, str):
        kind = UnusableDeviceError if isinstance(runtime, Unusable) else DeviceUnavailableError
        raise kind(f"CUDA is unavailable: {runtime}")
    if _first_process() != os.getpid():
        raise UnusableDeviceError(
            "CUDA is unavailable: this process was forked from one that had already started it. "
            'Start workers with the "spawn" method.'
        )
    return runtime


def owner_of(pointer: int) -> int:
    """The GPU that holds an address. An empty array has none, and counts as the current GPU's."""
    cupy, _ = _usable_runtime()
    if not pointer:
        return int(cupy.cuda.runtime.getDevice())
    index = cupy.cuda.UnownedMemory(pointer, 0, None).device_id
    if index < 0:
        raise ValueError("The input's __cuda_array_interface__ does not point to a GPU's memory.")
    return int(index)


def open_device(index: int | None) -> CudaBackend:
    """The backend of a GPU, by default the current one."""
    cupy, xp = _usable_runtime()
    count = cupy.cuda.runtime.getDeviceCount()
    if count <= (index or 0):
        raise DeviceUnavailableError(f"There is no cuda:{index or 0}: CuPy finds {count} GPUs.")
    if index is None:
        index = cupy.cuda.runtime.getDevice()
    _try_out(cupy, index)
    return CudaBackend(cupy, xp, index)
