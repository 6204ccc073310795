"""Tables in files: which names they have, and reading and writing them."""

import csv
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from io import BytesIO, StringIO
from pathlib import Path

import numpy as np
import pandas as pd

from ..files import FREELY_UNPACKED, MOST_GROWTH, OPENERS, decode, writing_text
from ..output import PathLike
from .layout import read_grid
from .table import Table, clean, unnamed

SEPARATORS = {".csv": ",", ".tsv": "\t"}
"""Those that are written. A file that is read may have any."""
PARQUET = ".parquet"
NO_PYARROW = "Parquet needs pyarrow. Install gpusvm[parquet]."


def _suffix(path: PathLike) -> str:
    return Path(Path(path).stem if Path(path).suffix in OPENERS else path).suffix.lower()


def has_table_name(path: PathLike) -> bool:
    """Whether the name alone says that a file is a table, which may be compressed."""
    return _suffix(path) in (*SEPARATORS, PARQUET)


def is_parquet(contents: bytes) -> bool:
    """Whether a file has that format's mark at both ends."""
    return contents[:4] == contents[-4:] == b"PAR1"


def _parquet_frame(contents: bytes) -> pd.DataFrame:
    from pyarrow import parquet

    shape = parquet.read_metadata(BytesIO(contents))
    # As text, a cell and its separator would take at least two bytes.
    most = max(FREELY_UNPACKED, MOST_GROWTH * len(contents)) // 2
    if shape.num_rows * shape.num_columns > most:
        raise ValueError(f"it has over {most:,} cells, which is the limit for a file of its size")
    return pd.read_parquet(BytesIO(contents), engine="pyarrow")


def _read_parquet(contents: bytes, path: str) -> Table:
    try:
        frame = _parquet_frame(contents)
    except ImportError as error:
        raise ValueError(f"{path}: {NO_PYARROW}") from error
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
    contents: bytes, path: str, has_header: bool, decimal: str | None, sole_name: str | None = None
) -> Table:
    """The table in a file's contents. No library sees the path, which it might take for a URL."""
    if _suffix(path) == PARQUET or is_parquet(contents):
        return replace(_read_parquet(contents, path), has_header=has_header, decimal=decimal)
    grid = read_grid(clean(decode(contents, path)).encode(), path, has_header, sole_name)
    return Table(
        path,
        grid.header.cells if grid.header else list(map(unnamed, range(grid.cells.shape[1]))),
        list(grid.cells.T),
        has_header,
        decimal,
        separator=grid.separator,
        header_line=grid.header.line if grid.header else 0,
        lines=grid.lines,
        empty_rows=grid.empty_rows,
    )


def check_no_row_is_empty(table: Table) -> None:
    """For a table whose rows each get an answer, where passing over one would shift the rest.

    A blank line is a row only in a table of one column, and then only above another row.
    """
    lone = len(table.names) == 1
    for line, cells in table.empty_rows:
        is_above_a_row = table.lines is not None and line < table.lines[-1]
        if (lone and len(cells) == 1) or (is_above_a_row and (lone or len(cells) > 1)):
            cause = "the row is empty, so it cannot get an answer. Fill it, or delete it."
            raise ValueError(f"{table.source}, line {line}: {cause}")
    # Spreadsheets end a table so, and no answer shifts.
    if padding := [line for line, cells in table.empty_rows if len(cells) > 1]:
        cause = "the rows from here on are empty, and get no answer"
        warnings.warn(f"{table.source}, line {padding[0]}: {cause}", stacklevel=1)


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-=+@]", cell) else cell


def _as_text(columns: Mapping[str, np.ndarray], separator: str) -> bytes:
    text = StringIO()
    writer = csv.writer(
        text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    writer.writerow(columns)
    cells = (map(_inert, column.tolist()) for column in columns.values())
    writer.writerows(zip(*cells, strict=True))
    # Without a byte-order mark, Excel reads the file in a local code page.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def write_table(path: PathLike, columns: Mapping[str, np.ndarray], separator: str | None) -> None:
    """Write numbers and quoted text, in the form that the name asks for or with this separator."""
    if (suffix := _suffix(path)) == PARQUET:
        try:
            contents = pd.DataFrame(columns).to_parquet(engine="pyarrow", index=False)
        except ImportError as error:
            raise ValueError(f"{path}: {NO_PYARROW}") from error
    else:
        contents = _as_text(columns, SEPARATORS.get(suffix) or separator or ",")
    with writing_text(path) as file:
        file.write(contents)
