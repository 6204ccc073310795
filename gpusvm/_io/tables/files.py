"""Tables in files: which names they have, and reading and writing them."""

import csv
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from io import BytesIO
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd

from ..files import FREELY_UNPACKED, MOST_GROWTH, OPENERS, decode, writing_text
from ..output import PathLike
from .layout import read_text_table
from .table import Table, clean

SEPARATORS = {".csv": ",", ".tsv": "\t"}
"""Those that are written. A file that is read may have any."""
PARQUET = ".parquet"


def _suffix(path: PathLike) -> str:
    return Path(Path(path).stem if Path(path).suffix in OPENERS else path).suffix.lower()


def has_table_name(path: PathLike) -> bool:
    """Whether the name alone says that a file is a table, which may be compressed."""
    return _suffix(path) in (*SEPARATORS, PARQUET)


def is_parquet(contents: bytes) -> bool:
    """Whether a file has that format's mark at both ends."""
    return contents[:4] == contents[-4:] == b"PAR1"


def _pyarrow_parquet(path: PathLike) -> ModuleType:
    try:
        return import_module("pyarrow.parquet")
    except ImportError as error:
        raise ValueError(f"{path}: Parquet needs pyarrow. Install gpusvm[parquet].") from error


def _read_parquet(contents: bytes, path: str) -> Table:
    # As text, a cell and its separator would take at least two bytes.
    most = max(FREELY_UNPACKED, MOST_GROWTH * len(contents)) // 2
    parquet = _pyarrow_parquet(path)
    try:
        shape = parquet.read_metadata(BytesIO(contents))
        if shape.num_rows * shape.num_columns > most:
            raise ValueError(f"it has over {most:,} cells, which is the limit for its size")
        frame = pd.read_parquet(BytesIO(contents), engine="pyarrow")
    except MemoryError:
        raise
    except Exception as error:  # The bytes are in memory, so whatever fails is their fault.
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    if frame.empty:
        raise ValueError(f"{path} has no rows")
    return Table.of_frame(frame.rename(columns=str), path)


def read_table(
    contents: bytes, path: str, has_header: bool, decimal: str | None, separator: str | None = None
) -> Table:
    """The table in a file's contents. No library sees the path, which it might take for a URL."""
    if _suffix(path) == PARQUET or is_parquet(contents):
        return replace(_read_parquet(contents, path), has_header=has_header, decimal=decimal)
    contents = clean(decode(contents, path)).encode()
    if b"\0" in contents:
        line = contents.count(b"\n", 0, contents.index(b"\0")) + 1
        raise ValueError(f"{path}, line {line}: it has a NUL. Save it as plain text in UTF-8.")
    return replace(read_text_table(contents, path, has_header, separator), decimal=decimal)


def check_no_row_is_empty(table: Table) -> None:
    """For a table whose rows each get an answer, where passing over one would shift the rest.

    A blank line is a row only in a table of one column, and then only above another row.
    """
    lone = len(table.names) == 1
    for line, width in table.empty_lines.items():
        if (lone and width == 1) or (line < table.lines[-1] and (lone or width > 1)):
            cause = "the row is empty, so it cannot get an answer. Fill it, or delete it."
            raise ValueError(f"{table.source}, line {line}: {cause}")
    # Spreadsheets end a table so, and no answer shifts.
    if padding := [line for line, width in table.empty_lines.items() if width > 1]:
        cause = "the rows from here on are empty, and get no answer"
        warnings.warn(f"{table.source}, line {padding[0]}: {cause}", stacklevel=1)


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-=+@]", cell) else cell


def write_table(path: PathLike, columns: Mapping[str, np.ndarray], separator: str | None) -> None:
    """Write numbers and quoted text, in the form that the name asks for or with this separator."""
    frame = pd.DataFrame(columns)
    if (suffix := _suffix(path)) == PARQUET:
        _pyarrow_parquet(path)
        contents = frame.to_parquet(engine="pyarrow", index=False)
    else:
        separator = SEPARATORS.get(suffix) or separator or ","
        text = frame.map(_inert).to_csv(
            sep=separator, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
        )
        # Without a byte-order mark, Excel reads the file in a local code page.
        contents = text.encode("utf-8" if text.isascii() else "utf-8-sig")
    with writing_text(path) as file:
        file.write(contents)
