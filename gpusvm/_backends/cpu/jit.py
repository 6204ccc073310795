"""How the CPU loops are compiled: lazily, without the GIL, and cached on disk where possible.

Under the versions of Numba that it is known to work with, numba_internals.py makes that quicker and
the cache safe from damage. Under any other, this uses Numba's public options alone.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.extending import overload, register_jitable

KNOWN_VERSIONS = {f"0.{minor}" for minor in range(63, 69)}
"""Add a version once `make test-all` passes with it here."""


def _internals() -> ModuleType | None:
    if ".".join(numba.__version__.split(".")[:2]) in KNOWN_VERSIONS:
        with suppress(ImportError):
            return import_module(".numba_internals", __package__)
    return None


INTERNALS = _internals()

OPTIONS: dict[str, Any] = {"error_model": "numpy"}
if INTERNALS:
    OPTIONS |= INTERNALS.OPTIONS

_FILES = sorted(Path(__file__).parents[1].rglob("*.py"))
SOURCES = zlib.crc32(b"".join(file.read_bytes() for file in _FILES))
"""Part of each cached loop's key, because Numba notices no edit to a helper in another file."""

inlined = register_jitable(forceinline=True, **OPTIONS)
"""Marks a helper that only compiled code calls."""


def by_type(cases: dict[type, Callable[..., Any]], inline: bool = True) -> Callable[..., Any]:
    """A helper that is compiled as the case for the class of its first argument, a NamedTuple."""

    def helper(*arguments: Any) -> Any:
        return cases[type(arguments[0])](*arguments)

    def choose(first: Any, *_: object) -> Callable[..., Any]:
        return cases[first.instance_class]

    overload(helper, jit_options={"forceinline": inline, **OPTIONS}, strict=False)(choose)
    return helper


def compiled(function: Callable[..., None]) -> Callable[..., None]:
    """Marks an entry point that Python calls."""
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # Nowhere is writable: compile in each process.
        if INTERNALS:
            INTERNALS.cache_on_disk(dispatcher, SOURCES)
        else:
            function.__qualname__ += f"_{SOURCES:x}"  # Numba names the cache's files after it.
            dispatcher = numba.njit(nogil=True, cache=True, **OPTIONS)(function)
    return dispatcher
