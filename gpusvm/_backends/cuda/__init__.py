"""Opening a GPU, or saying why that cannot be done."""

import os
from functools import cache
from types import ModuleType

from ..types import Namespace
from ..verdicts import DeviceUnavailableError
from .backend import CudaBackend
from .launch import OPTIONS


def load_cupy() -> tuple[ModuleType, Namespace]:
    """CuPy and its array-API namespace."""
    import array_api_compat.cupy
    import cupy

    return cupy, array_api_compat.cupy


@cache
def _runtime() -> tuple[ModuleType, Namespace] | str:
    """What `load_cupy` returns, or why CUDA is unusable. A failure is slow, so it is kept too."""
    try:
        cupy, xp = load_cupy()
    except ImportError as error:
        return (
            f"CuPy cannot be imported ({str(error).strip()}). Install cupy-cuda12x or "
            "cupy-cuda13x to match your driver; gpusvm's extras cuda12 and cuda13 do that."
        )
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return (
            f"CuPy finds no GPU ({error}). Check the NVIDIA driver with nvidia-smi, and "
            "CUDA_VISIBLE_DEVICES; a container needs --gpus all."
        )
    try:
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # Each CuPy version has its own type for a missing library.
        return f"CuPy cannot load the NVRTC compiler ({error}). Install the CUDA Toolkit."
    return cupy, xp


@cache
def _first_process() -> int:
    """The process that started CUDA. A forked child inherits this answer."""
    return os.getpid()


@cache
def _try_out(cupy: ModuleType, index: int) -> None:
    """Load an empty kernel. That needs a context, CUDA's headers and an NVRTC that fits the GPU."""
    try:
        with cupy.cuda.Device(index):
            cupy.RawModule(code="__global__ void nothing() {}", options=OPTIONS).compile()
    except Exception as error:  # The driver, the runtime and the compiler share no error type.
        raise DeviceUnavailableError(f"CuPy cannot run kernels on cuda:{index}: {error}") from error


def _usable_runtime() -> tuple[ModuleType, Namespace]:
    if isinstance(runtime := _runtime(), str):
        raise DeviceUnavailableError(f"CUDA is unavailable: {runtime}")
    if _first_process() != os.getpid():
        raise DeviceUnavailableError(
            "CUDA is unavailable: this process was forked from one that had already started it. "
            'Start workers with the "spawn" method.'
        )
    return runtime


def owner_of(pointer: int) -> int:
    """The GPU that holds an address. An empty array has none, and counts as the current GPU's."""
    cuda = _usable_runtime()[0].cuda
    index = cuda.UnownedMemory(pointer, 0, None).device_id if pointer else cuda.runtime.getDevice()
    if index < 0:
        raise ValueError("The input's __cuda_array_interface__ does not point to a GPU's memory.")
    return int(index)


def open_device(index: int | None) -> CudaBackend:
    """The backend of a GPU, by default the current one."""
    cupy, xp = _usable_runtime()
    if (count := cupy.cuda.runtime.getDeviceCount()) <= (index or 0):
        raise DeviceUnavailableError(f"There is no cuda:{index or 0}: CuPy finds {count} GPUs.")
    index = cupy.cuda.runtime.getDevice() if index is None else index
    _try_out(cupy, index)
    return CudaBackend(cupy, xp, index)
