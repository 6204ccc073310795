"""The small self-test that a GPU takes, once in a process, before it computes for anyone."""

import threading

from ..errors import SelfTestError
from ..protocol import Backend
from ..self_test import SMALL_TEST, Fault, first_fault
from .launch import leave_stamp

VERDICTS: dict[tuple[object, str], Fault | None] = {}
"""By array library and device."""

_TESTING = threading.Lock()


def verdict(gpu: Backend) -> Fault | None:
    """What the test found. Running out of memory is no verdict, so the test then runs again."""
    key = gpu.xp, gpu.name
    with _TESTING:
        if key not in VERDICTS:
            with gpu.active(release=True):
                pass  # This empties CuPy's memory pool, from which loading a kernel cannot draw.
            VERDICTS[key] = first_fault(gpu, SMALL_TEST)
            if VERDICTS[key] is None:
                leave_stamp()
    return VERDICTS[key]


def tested(gpu: Backend) -> Backend:
    """The GPU, unless it fails."""
    if (fault := verdict(gpu)) is not None:
        raise SelfTestError(f"{gpu.name} {fault}")
    return gpu
