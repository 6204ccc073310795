"""What the errors of CUDA's libraries mean. They share no type but `Exception`."""

import re

EXHAUSTED = re.compile(
    "out of memory"  # the driver and the runtime
    "|_OUT_OF_MEMORY|cudaErrorMemoryAllocation"  # their codes, and NVRTC's
    "|_ALLOC_FAILED"  # cuBLAS, cuSOLVER and cuSPARSE
    "|_STATUS_NOT_INITIALIZED"  # the same, when there is no memory for a handle
    "|bad_alloc",  # Thrust
    re.IGNORECASE,
)


def is_exhaustion(error: Exception) -> bool:
    """Whether the GPU was too full, which may pass and says nothing against it."""
    if isinstance(error, RuntimeError):
        return EXHAUSTED.search(str(error)) is not None
    return isinstance(error, MemoryError)
