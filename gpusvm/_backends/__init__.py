"""The backends, and the choice between them. Neither is imported until it is used."""

import re
from functools import cache
from typing import Any

from .protocol import Backend

DEVICE_PATTERN = re.compile(r"auto|cpu|cuda(:\d+)?")
DLPACK_CUDA = (2, 13)  # device memory and managed memory

WORTH_A_GPU = 1e10
"""Multiply-adds in the kernel matrix over which `auto` sends host data to a GPU.

This is about a tenth of a second of CPU work. It is an estimate that no GPU has confirmed.
"""


class DeviceUnavailableError(RuntimeError):
    """The requested GPU cannot be used. The message says what is missing."""


@cache
def cpu_backend() -> Backend:
    """The CPU backend."""
    from .cpu import CpuBackend

    return CpuBackend()


def cuda_backend(index: int | None = None) -> Backend:
    """The backend of one GPU, by default the current one."""
    from .cuda import open_device

    return open_device(index)


def gpu_of(array: Any) -> int | None:
    """The GPU that holds a dense or CuPy sparse array, or None for host data."""
    holder = array.data if hasattr(array, "tocsr") and hasattr(array, "data") else array
    if not hasattr(holder, "__dlpack_device__"):
        return None
    kind, index = holder.__dlpack_device__()
    return int(index) if kind in DLPACK_CUDA else None


def choose_backend(device: str, X: Any, work: float) -> Backend:
    """The backend for a `device` setting, given the data and its kernel matrix's cost."""
    if device == "cpu":
        return cpu_backend()
    if device.startswith("cuda:"):
        return cuda_backend(int(device.removeprefix("cuda:")))
    if (home := gpu_of(X)) is not None or device == "cuda":
        return cuda_backend(home)
    if work >= WORTH_A_GPU:
        try:
            return cuda_backend()
        except DeviceUnavailableError:
            pass
    return cpu_backend()
