"""Compiling the .cu files, and launching their kernels with checked arguments.

CuPy checks nothing at a launch. It passes Python numbers as 64 bits whatever the kernel
declares, and ignores strides. So every launch is checked against the signature in the source.
"""

import re
from collections.abc import Callable
from functools import cache
from importlib import resources
from numbers import Integral, Real
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..types import JOB, REQUEST

OPTIONS = ("--std=c++17",)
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


@cache
def source(file: str) -> str:
    """A .cu file with its headers pasted in, so that CuPy's disk cache sees edits to them."""
    text = resources.files(__package__).joinpath(file).read_text("utf-8")
    return re.sub(r'#include "(.+)"', lambda header: source(header[1]), text)


@cache
def signature(file: str, expression: str) -> tuple[Parameter, ...]:
    """The parameters of an instantiation such as `stored_tiles<float>`."""
    name, *arguments = re.findall(r"\w+", expression)
    template, _, declared = next(k for k in KERNEL.findall(source(file)) if k[1] == name)
    bound = dict(zip(re.findall(r"\w+ (\w+)", template), arguments, strict=True))
    return tuple(
        Parameter(label, C_TYPES[bound.get(kind, kind)], bool(star))
        for kind, star, label in re.findall(r"(?:const )?(\w+)(\*?) (\w+)", declared)
    )


@cache
def _compiled(cupy: ModuleType, device: int, file: str, expression: str) -> Callable[..., None]:
    module = cupy.RawModule(code=source(file), options=OPTIONS, name_expressions=[expression])
    return module.get_function(expression)


class Launcher:
    """Launches kernels on one device, in its current stream."""

    def __init__(self, cupy: ModuleType, device: int) -> None:
        self.cupy, self.device = cupy, device

    def __call__(
        self, file: str, expression: str, blocks: int, threads: int, *values: object
    ) -> None:
        """A pointer takes a device array, a host table of records to upload, or None for null."""
        parameters = signature(file, expression)
        if len(values) != len(parameters):
            raise TypeError(f"{expression} takes {len(parameters)} arguments, not {len(values)}.")
        if blocks:
            arguments = tuple(map(self._argument, parameters, values))
            _compiled(self.cupy, self.device, file, expression)((blocks,), (threads,), arguments)

    def _argument(self, parameter: Parameter, value: object) -> object:
        name, dtype, is_pointer = parameter
        if not is_pointer:
            if dtype.kind == "f" and isinstance(value, Real):
                return dtype.type(float(value))
            if isinstance(value, Integral):
                return dtype.type(int(value))
            raise TypeError(f"{name} must be a {dtype} scalar, not {type(value).__name__}.")
        if value is None:
            return np.uintp(0)
        if getattr(value, "dtype", None) != dtype:
            found = getattr(value, "dtype", value)
            raise TypeError(f"{name} must be a {dtype} array, not {found}.")
        if dtype.names:
            return self.cupy.asarray(np.ascontiguousarray(value).view(np.uint8))
        if not isinstance(value, self.cupy.ndarray) or value.device.id != self.device:
            raise TypeError(f"{name} must be on cuda:{self.device}.")
        if not value.flags.c_contiguous:
            raise TypeError(f"{name} must be contiguous.")
        return value
