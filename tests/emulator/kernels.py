"""Building a CUDA kernel for the fiber emulator, and calling it with CuPy's conventions."""

import ctypes
import hashlib
import os
import struct
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("cuda_on_cpu.hpp")
BUILDS = Path(__file__).parents[2] / "build" / "emulator"
FLAGS = ["-std=c++17", "-O2", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-gnu-unique"]
FLAGS += ["-fno-strict-aliasing"]
DEADLOCK = "a barrier was not reached by all"
FAULTS = [None, DEADLOCK, "wrong argument count", "wrong argument type"]
SCALAR_CODES = {np.int32: "i", np.int64: "q", np.float32: "f", np.float64: "d", np.uint64: "P"}
ONE_LAUNCH_AT_A_TIME = threading.Lock()


@cache
def build(code, expression):
    """The launch function of one instantiation, compiled once for each version of the source."""
    program = f"""{HEADER.read_text()}\n{code}
    extern "C" int launch(unsigned blocks, unsigned threads, int schedule, char* codes, char* slots)
    {{ return emulator::launch({expression}, blocks, threads, schedule, codes, slots); }}"""
    library = BUILDS / f"{hashlib.sha256(f'{FLAGS}{program}'.encode()).hexdigest()[:20]}.so"
    if not library.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILDS) as folder:
            command = ["g++", *FLAGS, "-x", "c++", "-", "-o", f"{folder}/kernel.so"]
            subprocess.run(command, input=program, text=True, check=True)
            os.replace(f"{folder}/kernel.so", library)
    return ctypes.CDLL(str(library)).launch


def run(function, blocks, threads, schedule, arguments):
    """Launch with NumPy arrays as pointers. As in CuPy, Python numbers are passed as 64 bits."""
    if not (0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0):
        raise RuntimeError(f"invalid launch of {blocks} blocks of {threads} threads")
    codes, slots = "", b""
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            argument = np.uint64(argument.ctypes.data if argument.size else 0)
        code = SCALAR_CODES[np.asarray(argument).dtype.type]
        codes += code
        slots += struct.pack(code, argument).ljust(8, b"\0")
    with ONE_LAUNCH_AT_A_TIME:
        status = function(int(blocks), int(threads), schedule, codes.encode(), slots)
    if status:
        raise RuntimeError(FAULTS[status])
