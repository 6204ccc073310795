"""Text files, which are compressed if their names say so, and the rows that they hold."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from .output import PathLike, writing

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ZIP = b"PK\x03\x04"
"""How an .npz archive starts, and so a model in our own format."""


@contextmanager
def writing_text(path: PathLike) -> Iterator[IO[bytes]]:
    """`writing`, in the form that `read_text` expects of this name."""
    with writing(path) as file:
        if (suffix := Path(path).suffix) in OPENERS:
            with OPENERS[suffix](file, "wb") as packed:
                yield packed
        else:
            yield file


def read_bytes(path: PathLike) -> bytes:
    """A file, unpacked if its name says so. `save` packs nothing, whatever the name."""
    contents, opener = Path(path).read_bytes(), OPENERS.get(Path(path).suffix)
    if opener is None or contents.startswith(ZIP):
        return contents
    try:
        with opener(BytesIO(contents)) as file:
            return bytes(file.read())
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} cannot be unpacked: {error}") from error


def decode(contents: bytes, path: PathLike) -> str:
    """The text of a file's bytes."""
    try:
        return TextIOWrapper(BytesIO(contents), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        cause = f"line {line} has the byte {byte:#x}. Save it as plain text in UTF-8."
        raise ValueError(f"{path} cannot be read as text: {cause}") from error


def read_text(path: PathLike) -> str:
    """A text file, which may be compressed."""
    return decode(read_bytes(path), path)


def parse_rows(text: str) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Lines of `label index:value ...` as CSR rows, in which index i is column i, and labels."""
    from sklearn.datasets import load_svmlight_file  # It would be a third of `import gpusvm`.

    X, y = load_svmlight_file(BytesIO(text.encode()), zero_based=True)
    if not (np.isfinite(X.data).all() and np.isfinite(y).all()):
        raise ValueError("a value is NaN or infinite")
    return X, y


def read_data(path: PathLike) -> tuple[sparse.csr_matrix, np.ndarray]:
    """`parse_rows` of a data file."""
    text = read_text(path)
    try:
        X, y = parse_rows(text)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} is not LIBSVM data (label index:value ...): {error}") from error
    if not len(y):
        raise ValueError(f"{path} has no rows")
    return X, y
