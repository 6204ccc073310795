"""Files, which are compressed if their names say so, and the limits on reading them."""

import bz2
import gzip
import lzma
import math
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any

from .output import PathLike, writing

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ZIP = b"PK\x03\x04"
"""How an .npz archive starts, and so a model in our own format."""

PIECE = 1_000_000
LONGEST_LINE = 100_000_000
"""Bytes. The `rho` line of a model of 2,000 classes has about 40 million."""
FREELY_UNPACKED = 250_000_000
MOST_GROWTH = 200
"""A file may unpack to so many bytes, or to so many times its size if that is more."""


@contextmanager
def writing_text(path: PathLike) -> Iterator[IO[bytes]]:
    """`writing`, in the form that `read_text` expects of this name."""
    with writing(path) as file:
        if (suffix := Path(path).suffix) in OPENERS:
            with OPENERS[suffix](file, "wb") as packed:
                yield packed
        else:
            yield file


def _gather(file: IO[bytes], path: PathLike, most: float = math.inf) -> bytes:
    """Read a piece at a time, so as to stop as soon as a limit is passed."""
    contents, unbroken = BytesIO(), 0
    piece = file.read(PIECE)
    is_text = not piece.startswith(ZIP)
    while piece:
        contents.write(piece)
        if contents.tell() > most:
            raise ValueError(
                f"{path} unpacks to over {most / 1e6:,.0f} MB, which is the limit for a file of "
                "its size. If that is intended, unpack it first."
            )
        unbroken = 0 if b"\n" in piece or b"\r" in piece else unbroken + len(piece)
        if is_text and unbroken > LONGEST_LINE:
            line = contents.getvalue().count(b"\n") + 1
            limit = f"{LONGEST_LINE / 1e6:,.0f} MB"
            raise ValueError(f"{path}, line {line}: it is longer than the limit of {limit}.")
        piece = file.read(PIECE)
    return contents.getvalue()


def read_bytes(path: PathLike) -> bytes:
    """A file, unpacked if its name says so. `save` packs nothing, whatever the name."""
    with Path(path).open("rb") as file:
        contents = _gather(file, path)
    opener = OPENERS.get(Path(path).suffix)
    if opener is None or contents.startswith(ZIP):
        return contents
    try:
        with opener(BytesIO(contents)) as file:
            return _gather(file, path, max(FREELY_UNPACKED, MOST_GROWTH * len(contents)))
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


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    number, counted = 1, 0
    for found in re.finditer(r"\S.*", text, re.ASCII):
        number += text.count("\n", counted, found.start())
        counted = found.end()
        yield number, found[0]


def words_of(line: str) -> list[str]:
    """What lies between the spaces that C knows."""
    return re.findall(r"\S+", line, re.ASCII)


def warn_if_unended(text: str, path: PathLike) -> None:
    """Editors drop a final newline, and LIBSVM reads such files. But a cut would look the same."""
    if not text.rstrip(" \t").endswith("\n"):
        warnings.warn(f"{path} has no final newline, so it may be cut short.", stacklevel=4)
