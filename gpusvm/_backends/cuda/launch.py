"""Compiling the .cu files, and launching their kernels with checked arguments.

CuPy checks nothing at a launch. It passes Python numbers as 64 bits whatever the kernel
declares, and ignores strides. So every launch is checked against the signature in the source.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from hashlib import sha256
from importlib import resources
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..types import JOB, REQUEST, Array
from . import kernel_cache

OPTIONS = ("--std=c++17",)
KEPT_TABLES = 16
INTEGERS = (int, np.integer)
FLOATS = (*INTEGERS, float, np.floating)
C_TYPES: dict[str, np.dtype] = {
    "float": np.dtype("f4"),
    "double": np.dtype("f8"),
    "int": np.dtype("i4"),
    "i64": np.dtype("i8"),
    "bool": np.dtype(bool),
    "Job": JOB,
    "Request": REQUEST,
}
C_NAMES = {dtype: name for name, dtype in C_TYPES.items()}

KERNEL = re.compile(
    r"(?:template <([^>]*)>\n)?__global__ void (?:__launch_bounds__\([^)]*\) )?(\w+)\(([^)]*)\)"
)


class Parameter(NamedTuple):
    """One parameter of a kernel."""

    name: str
    dtype: np.dtype
    is_pointer: bool


def ceil_div(count: int, size: int) -> int:
    """The pieces of `size` that `count` things take."""
    return -(-count // size)


@cache
def source(file: str) -> str:
    """A .cu file with its headers pasted in, so that CuPy's disk cache sees edits to them."""
    text = resources.files(__package__).joinpath(file).read_text("utf-8")
    return re.sub(r'#include "(.+)"', lambda header: source(header[1]), text)


def stamp() -> Path:
    """A file among CuPy's compiled kernels, which says that this version of ours is there too."""
    files = sorted(file.name for file in resources.files(__package__).iterdir())
    digest = sha256("".join(source(name) for name in files if name.endswith(".cu")).encode())
    return Path(kernel_cache.folder(), f"gpusvm-{digest.hexdigest()[:16]}")


@cache
def leave_stamp() -> None:
    """Where that cannot be written, CuPy keeps no kernels either."""
    with suppress(OSError):
        stamp().touch()


@cache
def signature(file: str, expression: str) -> tuple[Parameter, ...]:
    """The parameters of an instantiation such as `stored_tiles<float, double>`."""
    name, *arguments = re.findall(r"\w+", expression)
    kernels = {
        own: (template, declared) for template, own, declared in KERNEL.findall(source(file))
    }
    template, declared = kernels[name]
    bound = dict(zip(re.findall(r"\w+ (\w+)", template), arguments, strict=True))
    return tuple(
        Parameter(label, C_TYPES[bound.get(kind, kind)], bool(star))
        for kind, star, label in re.findall(r"(?:const )?(\w+)(\*?) (\w+)", declared)
    )


@cache
def _compiled(cupy: ModuleType, device: int, file: str, expression: str) -> Callable[..., None]:
    module = cupy.RawModule(code=source(file), options=OPTIONS, name_expressions=[expression])
    return module.get_function(expression)


def _upload(cupy: ModuleType, table: bytes, stream: int) -> Array:
    """A copy on the device, which only work in the stream that made it may rely on."""
    return cupy.asarray(np.frombuffer(table, np.uint8))


class Launcher:
    """Launches kernels on one device, in its current stream."""

    def __init__(self, cupy: ModuleType, device: int) -> None:
        self.cupy, self.device = cupy, device
        self.recorded: list[Callable[[], None]] | None = None
        self._sent = lru_cache(KEPT_TABLES)(partial(_upload, cupy))

    def forget_tables(self) -> None:
        """Free the tables that were kept in case a later launch has the same."""
        self._sent.cache_clear()

    def repeat(self, step: Callable[[], None], times: int) -> None:
        """Call `step`, and then make its launches again. They keep their arguments alive."""
        launches = self.recorded = []
        try:
            step()
        finally:
            self.recorded = None
        for _ in range(times - 1):
            for launch in launches:
                launch()

    def __call__(
        self, file: str, expression: str, blocks: int, threads: int, *values: object
    ) -> None:
        """A pointer takes a device array, a host table of records to upload, or None for null."""
        parameters = signature(file, expression)
        if len(values) != len(parameters):
            raise TypeError(f"{expression} takes {len(parameters)} arguments, not {len(values)}.")
        if blocks:
            arguments = tuple(map(self._argument, parameters, values))
            kernel = _compiled(self.cupy, self.device, file, expression)
            launch = partial(kernel, (blocks,), (threads,), arguments)
            launch()
            if self.recorded is not None:
                self.recorded.append(launch)

    def _argument(self, parameter: Parameter, value: object) -> object:
        name, dtype, is_pointer = parameter
        if not is_pointer:
            if isinstance(value, FLOATS if dtype.kind == "f" else INTEGERS):
                return dtype.type(value)
            raise TypeError(f"{name} must be a {dtype} scalar, not {type(value).__name__}.")
        if value is None:
            return np.uintp(0)
        if getattr(value, "dtype", None) != dtype:
            found = getattr(value, "dtype", value)
            raise TypeError(f"{name} must be a {dtype} array, not {found}.")
        if dtype.names:
            return self._sent(np.asarray(value).tobytes(), self.cupy.cuda.get_current_stream().ptr)
        if not isinstance(value, self.cupy.ndarray) or value.device.id != self.device:
            raise TypeError(f"{name} must be on cuda:{self.device}.")
        if not value.flags.c_contiguous:
            raise TypeError(f"{name} must be contiguous.")
        return value
