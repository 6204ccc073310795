"""Quicker compilation and a checksummed disk cache, by overriding Numba's private classes.

Only jit.py imports this, and only under the versions of Numba that it lists.
"""

import gc
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

UNUSED_PASSES = InlineClosureLikes, NopythonRewrites
"""The loops define no functions and have no array expressions."""

WRAPPER = "_ZN7cpython"
"""Starts the name of the code that unpacks a call's arguments. It is long, and runs only once."""


class _Loop(JITCodeLibrary):
    """An entry point's code, which is optimised once. Numba would do it three times."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith(WRAPPER):
                function.attributes.update({"noinline", "optnone"})
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self.codegen._module_pass_manager(opt=2)
        passes.run(self._final_module, builder)


class _Helper(_Loop):
    """A helper's code, which only its callers optimise and turn into instructions."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Callers get this copy.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _Compiler(Compiler):
    """Numba's compiler, less the work that the loops do not need."""

    def define_pipelines(self) -> list[PassManager]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in UNUSED_PASSES]
        return [pipeline]

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        state = self.state
        kind = _Helper if state.flags.forceinline else _Loop
        state.library = kind(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        collects = gc.isenabled()
        gc.disable()  # Collecting would take a tenth of the time.
        try:
            return super().compile_extra(function)
        finally:
            if collects:
                gc.enable()


OPTIONS: dict[str, Any] = {
    "_nrt": False,  # The loops never allocate, so reference counting would be pure overhead.
    "no_cfunc_wrapper": True,
    "pipeline_class": _Compiler,
}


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
        return numba.__version__, self._source_stamp, key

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
    def __init__(self, function: Callable[..., None], sources: int) -> None:
        super().__init__(function)
        name = f"{self._impl.filename_base}.crc"
        stamp = self._impl.locator.get_source_stamp(), sources
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def cache_on_disk(dispatcher: Any, sources: int) -> None:
    """Like `cache=True`, until the checksum `sources` changes. It too may raise `RuntimeError`."""
    dispatcher._cache = _Cache(dispatcher.py_func, sources)
