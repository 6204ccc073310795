"""NVIDIA's own compiler, which needs no GPU. See the extra `test-cuda`."""

import ctypes
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple


class Compiled(NamedTuple):
    succeeded: bool
    log: str  # with ptxas's report


@cache
def _library():
    folder = Path(import_module("nvidia.cuda_nvrtc").__path__[0]) / "lib"
    ctypes.CDLL(str(max(folder.glob("libnvrtc-builtins.so*"))), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(max(folder.glob("libnvrtc.so*"))))


def compile_for(architecture, code, names, options):
    """Compile these instantiations as CuPy would."""
    nvrtc = _library()
    program = ctypes.c_void_p()
    status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), code.encode(), b"code", 0, None, None)
    assert status == 0
    for name in names:
        assert nvrtc.nvrtcAddNameExpression(program, name.encode()) == 0
    options = [*options, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), encoded)
    size = ctypes.c_size_t()
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return Compiled(status == 0, log.value.decode())
