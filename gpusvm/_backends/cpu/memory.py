"""Host memory: how much is really free, and arrays as the compiled loops like them."""

import math
import sys
from collections.abc import Callable
from ctypes import addressof, c_char
from pathlib import Path

import numpy as np
import psutil

from ..types import Array
from . import cgroups

LINE_BYTES = 64

CGROUP = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def aligned(size: int, dtype: np.dtype, make: Callable[..., np.ndarray]) -> np.ndarray:
    """An array from `np.empty` or `np.zeros` in which no vector load straddles two cache lines."""
    buffer = make(size + LINE_BYTES, dtype)
    start = -addressof(c_char.from_buffer(buffer.data)) % LINE_BYTES // dtype.itemsize
    return buffer[start : start + size]


def frozen(array: Array) -> np.ndarray:
    """A contiguous read-only view. Numba would compile again for each mix of writable inputs."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def flat(array: Array) -> np.ndarray:
    """`frozen`, with one axis."""
    return frozen(array).reshape(-1)


def _left_by_cgroups() -> float:
    return cgroups.bytes_left(CGROUP, MEMBERSHIP)


def left_by_ulimit() -> float:
    """What `ulimit -v` and `ulimit -d` leave. They count all that is mapped, used or not."""
    if sys.platform != "linux":  # Other systems lack these limits, or do not enforce them alike.
        return math.inf
    import resource

    left = math.inf
    for kind, use in [(resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")]:
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            left = min(left, limit - getattr(psutil.Process().memory_info(), use))
    return left


def left_by_dask() -> float:
    """What a task may take before its Dask worker is paused, and soon after killed."""
    try:
        worker = sys.modules["distributed"].get_worker()
    except (KeyError, AttributeError, ValueError):  # Dask is not loaded, or this is no worker.
        return math.inf
    manager = worker.memory_manager
    limit = (manager.memory_limit or math.inf) * (manager.memory_pause_fraction or 1)
    return float(limit - psutil.Process().memory_info().rss) / int(worker.state.nthreads)


def available_bytes() -> int:
    """The free memory of the machine, or what its control groups leave if that is less."""
    return int(max(min(psutil.virtual_memory().available, _left_by_cgroups()), 0))
