"""Reading and writing files."""

import bz2
import gzip
import lzma
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

PathLike: TypeAlias = str | os.PathLike[str]

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    target = Path(path)
    if target.exists() and not target.is_file():  # A pipe or a device cannot be replaced.
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read_text(path: PathLike) -> str:
    """A text file, which may be compressed."""
    with OPENERS.get(Path(path).suffix, open)(path, "rt", encoding="utf-8-sig") as file:
        try:
            return str(file.read())
        except (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{path} cannot be read as text: {error}") from error


def parse_rows(text: str) -> tuple[Any, np.ndarray]:
    """Lines of `label index:value ...` as CSR rows, in which index i is column i, and labels."""
    from sklearn.datasets import load_svmlight_file  # It would be a third of `import gpusvm`.

    X, y = load_svmlight_file(BytesIO(text.encode()), zero_based=True)
    if not (np.isfinite(X.data).all() and np.isfinite(y).all()):
        raise ValueError("a value is NaN or infinite")
    return X, y


def read_data(path: PathLike) -> tuple[Any, np.ndarray]:
    """`parse_rows` of a data file."""
    text = read_text(path)
    try:
        X, y = parse_rows(text)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} is not LIBSVM data (label index:value ...): {error}") from error
    if not len(y):
        raise ValueError(f"{path} has no rows")
    return X, y
