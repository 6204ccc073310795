"""Uninitialised memory as poison, so that reading it spoils an answer instead of passing by luck.

Call `install()` for the host, and `install_on_gpu(cupy)` for a real GPU. Neither needs pytest.
"""

import sys
from functools import cache, wraps

import numpy as np

MOST_BYTES = 32 << 20  # of one array, so that a large cache does not have to be paged in
BYTES = {"f": 0xFF, "c": 0xFF, "i": 0x7F, "u": 0x7F, "b": 1}
ANY_TYPE = 0x7FFF  # Repeated, these two bytes are NaN, huge or true, whatever reads them.
CALLERS = {"gpusvm", "array_api_compat", "array_api_strict"}  # The last two allocate for it.


def fill(array):
    """Fill a new NumPy array with NaN, huge integers or True."""
    if array.dtype.kind in BYTES:
        np.asarray(array).ravel("K").view(np.uint8)[:MOST_BYTES] = BYTES[array.dtype.kind]
    return array


def poisoning(allocate):
    @wraps(allocate)
    def call(*args, **kwargs):
        array, caller = allocate(*args, **kwargs), sys._getframe(1).f_globals.get("__name__", "")
        return fill(array) if caller.partition(".")[0] in CALLERS else array

    return call


@cache
def install():
    """Poison what gpusvm gets from `np.empty` and `np.empty_like`, in this process."""
    np.empty, np.empty_like = poisoning(np.empty), poisoning(np.empty_like)


@cache
def install_on_gpu(cupy):
    """Poison all that CuPy allocates, in this process."""
    allocate = cupy.cuda.get_allocator()

    def poisoned(size):
        memory = allocate(size)
        cupy.ndarray((min(size, MOST_BYTES) // 2,), np.uint16, memory).fill(ANY_TYPE)
        return memory

    cupy.cuda.set_allocator(poisoned)
