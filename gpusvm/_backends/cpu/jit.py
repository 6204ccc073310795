"""How the CPU loops are compiled: lazily, without the GIL, and cached on disk where possible."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

# The loops never allocate, so Numba's reference counting would be pure overhead.
OPTIONS: dict[str, bool | str] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Unoptimised(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        pass


class _HelperCompiler(Compiler):
    """Leaves optimising to the caller. Numba would do it again at each level of inlining."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), "helper")


inlined = register_jitable(forceinline=True, pipeline_class=_HelperCompiler, **OPTIONS)
"""Marks a helper that only compiled code calls."""

SOURCES = [zlib.crc32(f.read_bytes()) for f in sorted(Path(__file__).parents[1].rglob("*.py"))]
"""Part of each entry's key, because Numba notices no edit to a helper in another file."""


class _CheckedFiles(IndexDataCacheFile):
    """Numba's cache files, in which whatever is damaged or cannot be written is a miss.

    Damaged machine code would crash, so an entry has a checksum. It also says what it was compiled
    from, because after a failed write the index points at whichever entry had that name before.
    """

    def _load_index(self) -> dict[object, str]:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}

    def _origin(self, key: object) -> tuple[object, ...]:
        return numba.__version__, self._source_stamp, SOURCES, key

    def save(self, key: object, data: object) -> None:
        entry = self._dump((self._origin(key), data))
        super().save(key, (zlib.crc32(entry), entry))

    def load(self, key: object) -> object:
        with suppress(Exception):
            checksum, entry = super().load(key)
            if checksum == zlib.crc32(entry):
                origin, data = pickle.loads(entry)
                return data if origin == self._origin(key) else None
        return None


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function)
        name, stamp = f"{self._impl.filename_base}.crc", self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def compiled(function: Callable[..., None]) -> Callable[..., None]:
    """Marks an entry point that Python calls."""
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # Nowhere is writable: compile in each process.
        dispatcher._cache = _Cache(function)
    return dispatcher
