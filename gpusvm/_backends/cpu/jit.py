"""How the CPU loops are compiled: lazily, without the GIL, and cached on disk where possible."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.extending import register_jitable

# The loops never allocate, so Numba's reference counting would be pure overhead.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

inlined = register_jitable(forceinline=True, **OPTIONS)
"""Marks a helper that only compiled code calls."""


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks an entry point that Python calls."""
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # Nowhere is writable: compile in each process.
        dispatcher.enable_caching()
    return dispatcher
