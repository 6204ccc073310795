"""CuPy's folder of compiled kernels, without which it can neither be imported nor compile."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

FOLDER, IN_MEMORY = "CUPY_CACHE_DIR", "CUPY_CACHE_IN_MEMORY"


def folder() -> str:
    """Where CuPy keeps compiled kernels."""
    return os.environ.get(FOLDER, os.path.expanduser("~/.cupy/kernel_cache"))


def _obstacle() -> str | None:
    """Why the folder cannot be written, if that is so."""
    try:
        os.makedirs(folder(), exist_ok=True)
        with tempfile.TemporaryFile(dir=folder(), buffering=0) as file:
            file.write(b"?")
    except OSError as error:
        return error.strerror
    return None


@contextmanager
def made_optional() -> Iterator[str | None]:
    """Import CuPy in this block, and it does without a folder that it cannot write.

    It yields what to tell the user then, unless they have asked for that themselves.
    """
    if find_spec("cupy") is None or (obstacle := _obstacle()) is None:
        yield None
        return
    complaint = (
        f"CuPy cannot write to {folder()} ({obstacle}), so each process compiles its kernels "
        f"again. Set {FOLDER} to a folder that it can write."
    )
    asked = os.environ.get(IN_MEMORY) == "1"
    before = os.environ.get(FOLDER)
    os.environ[IN_MEMORY] = "1"
    # The import still wants a folder that exists. Nothing is put there.
    os.environ[FOLDER] = folder() if os.path.isdir(folder()) else os.sep
    try:
        yield None if asked else complaint
    finally:
        del os.environ[FOLDER]
        if before is not None:
            os.environ[FOLDER] = before
