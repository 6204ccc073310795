"""Arrays that allow only the array API."""

import array_api_strict as xp
import numpy as np

ELSEWHERE = xp.Device("device1")


def strict(array):
    return xp.asarray(array, device=ELSEWHERE)


def host(array):
    assert array.device == ELSEWHERE
    return np.from_dlpack(array.to_device(xp.Device("CPU_DEVICE")))
