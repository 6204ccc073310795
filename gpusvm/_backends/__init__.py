"""The backends, and the choice between them. Neither loads its compiler until it is used."""

import os
import re
import warnings
from functools import cache

import numpy as np

from .cpu import CpuBackend
from .cpu.summary import summarise as summarise
from .cpu.threads import serial_blas as serial_blas
from .cpu.threads import thread_limit
from .errors import DeviceUnavailableError, SelfTestError, UnusableDeviceError
from .protocol import Backend
from .types import Array, DType

DEVICE_PATTERN = re.compile(r"auto|cpu|cuda(:\d+)?")
DLPACK_CUDA = (2, 13)  # device memory and managed memory

WORTH_A_GPU = 1e10
"""Multiply-adds in the kernel matrix over which `auto` sends host data to a GPU.

This is about a tenth of a second of CPU work. It is an estimate that no GPU has confirmed.
"""

STARTING, COMPILING = 20, 100
"""What starting CUDA in a process, and compiling our kernels, add to that, in multiples of it."""

_REPORTED: dict[str, object] = {}


@cache
def cpu_backend() -> Backend:
    """The CPU backend."""
    return CpuBackend()


def cuda_backend(index: int | None = None) -> Backend:
    """The backend of one GPU, by default the current one. It can move data, but is untested."""
    from .cuda import open_device

    return open_device(index)


def is_cuda_buffer(array: object) -> bool:
    """Whether an object shares its memory only through `__cuda_array_interface__`."""
    return not hasattr(array, "__dlpack_device__") and hasattr(array, "__cuda_array_interface__")


def gpu_of(array: Array) -> int | None:
    """The GPU that holds a dense or CuPy sparse array, or None for host data."""
    if is_cuda_buffer(array):
        from .cuda import owner_of

        return owner_of(array.__cuda_array_interface__["data"][0])
    holder = array.data if hasattr(array, "tocsr") and hasattr(array, "data") else array
    if not hasattr(holder, "__dlpack_device__"):
        return None
    kind, index = holder.__dlpack_device__()
    return int(index) if kind in DLPACK_CUDA else None


def cpu_instead(error: UnusableDeviceError) -> Backend:
    """The CPU backend, with one warning in a process for each GPU that it stands in for."""
    claim = object()
    if _REPORTED.setdefault(str(error), claim) is claim:  # Only one thread wins.
        warnings.warn(f"Using the CPU. {error}", RuntimeWarning, stacklevel=2)
    return cpu_backend()


def _repays_a_gpu(work: float) -> bool:
    """Whether this work would take the CPU longer than it takes to get a GPU going."""
    if work < WORTH_A_GPU:
        return False
    from .cuda.first_use import VERDICTS
    from .cuda.launch import stamp

    if VERDICTS:  # This process has started CUDA already.
        return True
    compiling = 0 if os.path.exists(stamp()) else COMPILING
    return work >= WORTH_A_GPU * (1 + STARTING + compiling)


def _outruns_the_cpu(gpu: Backend, dtype: DType) -> bool:
    """Any GPU is taken to do so in float32, but many have few float64 units."""
    if dtype == np.float32:
        return True
    card, core = gpu.tuning, cpu_backend().tuning
    return card.speed / card.double_cost > thread_limit() * core.speed / core.double_cost


def choose_backend(
    device: str, home: int | None, work: float, dtype: DType = np.float32
) -> Backend:
    """The backend to compute on, given a `device` setting, the GPU of the data, and the work.

    `dtype` is float64 if the kernel values are known to need it.
    """
    if device == "cpu" or (device == "auto" and home is None and not _repays_a_gpu(work)):
        return cpu_backend()
    from .cuda.first_use import tested, verdict

    if device != "auto":
        index = home if device == "cuda" else int(device.removeprefix("cuda:"))
        return tested(cuda_backend(index))
    try:
        gpu = cuda_backend(home)
        if home is None and not _outruns_the_cpu(gpu, dtype):
            return cpu_backend()
        return tested(gpu)
    except SelfTestError as error:
        fault = verdict(gpu)
        if home is not None and fault is not None and fault.primitive == "transfers":
            raise  # The CPU could not be given the data intact.
        return cpu_instead(error)
    except DeviceUnavailableError as error:
        if home is not None:
            raise
        return cpu_instead(error) if isinstance(error, UnusableDeviceError) else cpu_backend()
