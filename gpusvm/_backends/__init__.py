"""The backends, and the choice between them. Neither is imported until it is used."""

import os
import re
import warnings
from functools import cache, partial

import numpy as np

from .protocol import Backend
from .types import Array, DType, Layout, Term
from .verdicts import (
    VERDICTS,
    DeviceUnavailableError,
    SelfTestError,
    UnusableDeviceError,
    fault_of,
    has_fitted,
    refuse,
    require,
)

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
    from .cpu import CpuBackend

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


def _tested(gpu: Backend, term: Term, sparse: bool, lazily: bool) -> Backend:
    if lazily:
        tester, gpu = gpu, cuda_backend(int(gpu.name.removeprefix("cuda:")))
        gpu.before_use = partial(require, tester)
    refuse(gpu, fault_of(gpu, term, Layout.CSR if sparse else Layout.DENSE))
    return gpu


def cpu_instead(error: UnusableDeviceError) -> Backend:
    """The CPU backend, with one warning in a process for each GPU that it stands in for."""
    if _REPORTED.setdefault(str(error), claim := object()) is claim:  # Only one thread wins.
        warnings.warn(f"Using the CPU. {error}", RuntimeWarning, stacklevel=2)
    return cpu_backend()


def _repays_a_gpu(work: float) -> bool:
    """Whether this work would take the CPU longer than it takes to get a GPU going."""
    if work < WORTH_A_GPU or has_fitted():
        return work >= WORTH_A_GPU
    from .cuda.launch import stamp

    extra = STARTING * (not VERDICTS) + COMPILING * (not os.path.exists(stamp()))
    return work >= WORTH_A_GPU * (1 + extra)


def _outruns_the_cpu(gpu: Backend, dtype: DType) -> bool:
    """Any GPU is taken to do so in float32, but many have few float64 units."""
    from .cpu.threads import thread_limit

    if dtype == np.float32:
        return True
    card, core = gpu.tuning, cpu_backend().tuning
    return card.speed / card.double_cost > thread_limit() * core.speed / core.double_cost


def choose_backend(
    device: str,
    home: int | None,
    work: float,
    term: Term = Term.PRODUCT,
    sparse: bool = False,
    *,
    dtype: DType = np.float32,
    lazily: bool = False,
) -> Backend:
    """The backend to compute on, given a `device` setting, the GPU of the data, and the work.

    `dtype` is float64 if the kernel values are known to need it.
    A GPU that is tested `lazily` may raise `SelfTestError` in any primitive: see `lazily_first`.
    """
    if device == "cpu":
        return cpu_backend()
    if device.startswith("cuda:"):
        return _tested(cuda_backend(int(device.removeprefix("cuda:"))), term, sparse, lazily)
    if device == "cuda":
        return _tested(cuda_backend(home), term, sparse, lazily)
    if home is None and not _repays_a_gpu(work):
        return cpu_backend()
    try:
        gpu = cuda_backend(home)
        if home is None and not _outruns_the_cpu(gpu, dtype):
            return cpu_backend()
        return _tested(gpu, term, sparse, lazily)
    except SelfTestError as error:
        if home is not None and (fault := fault_of(gpu)) and fault.primitive == "transfers":
            raise  # The CPU could not be given the data intact.
        return cpu_instead(error)
    except DeviceUnavailableError as error:
        if home is not None:
            raise
        return cpu_instead(error) if isinstance(error, UnusableDeviceError) else cpu_backend()
