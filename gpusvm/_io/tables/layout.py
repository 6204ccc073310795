"""Where a text's table lies: what separates its cells, and which line names its columns.

The libraries that guess this drop rows in silence: they take whatever lies above an irregular
line for a title. They also split 5,5;3,1 at its commas. So `csv` is told the separator.
"""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO, TextIOWrapper
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from .cells import NUMERALS, is_missing, is_number, numbers

SEPARATORS = "\t;|, "
"""Of two that split a text equally well the first wins, as the later ones also occur in cells."""
HEAD = 100
"""The rows that decide the layout, and the cells of each that are looked at."""
TEXT_AS_FLAW = 0.1
"""Spaces are common in cells, so one that holds a space only counts as text. That breaks ties."""
CELLS_AT_ONCE = 100_000
"""Python's strings take four times the memory of NumPy's, so only so many are held."""
TOTALS = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class Row(NamedTuple):
    """A line's cells, or those of several lines if a quoted cell spans them."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return len(self.cells) - self.cells.count("")

    @property
    def has_numbers(self) -> bool:
        """Whether one of the first cells that have a value is a number, or marks one as missing."""
        values = islice(filter(None, self.cells), HEAD)
        return any(is_number(cell) or is_missing(cell) for cell in values)


class Grid(NamedTuple):
    """The cells of a text's table."""

    separator: str | None
    header: Row | None
    cells: np.ndarray  # (rows, columns)
    lines: np.ndarray  # of each row
    empty_rows: list[Row]  # below the header. They are not among the cells.


def _rows(contents: bytes, separator: str) -> Iterator[Row]:
    lines: Iterator[str] = TextIOWrapper(BytesIO(contents), "utf-8")
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, list(map(str.strip, cells)))
            line = reader.line_num + 1
    except csv.Error as error:
        remedy = f"Close each quote, and separate cells by {separator!r}."
        raise ValueError(f"line {line}: {error}. {remedy}") from error


def _head(contents: bytes, separator: str) -> list[Row]:
    """The first rows that have a value, up to any fault."""
    head: list[Row] = []
    with suppress(ValueError):
        head.extend(islice((row for row in _rows(contents, separator) if row.filled), HEAD))
    return head


def _usual_width(head: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in head)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _merit(head: list[Row], most_rows: int) -> float:
    """How well a separator splits the rows: into one width, and into cells that are whole."""
    if (width := _usual_width(head)) < 2:
        return 0
    titles = next(at for at, row in enumerate(head) if len(row.cells) > 1)
    regular = [row.cells[:HEAD] for row in head if len(row.cells) == width]
    cells = list(chain(*regular))
    texts = [cell for cell in cells if cell and not is_number(cell)]
    joined = sum(any(mark in text for mark in SEPARATORS if mark != " ") for text in texts)
    flaws = (joined + TEXT_AS_FLAW * len(texts)) / len(cells)
    return (titles + len(regular)) / most_rows + max(1 - flaws, 0)


def _separator(contents: bytes) -> str:
    heads = {separator: _head(contents, separator) for separator in SEPARATORS}
    most_rows = max(map(len, heads.values()))
    merits = {separator: _merit(head, most_rows) for separator, head in heads.items()}
    return max(merits, key=merits.__getitem__) if any(merits.values()) else ","


def _is_title(rows: list[Row], has_header: bool) -> bool:
    """Whether the first of these rows lies above the table."""
    row, width = rows[0], _usual_width(rows)
    is_comment = re.match(r"#( |$)", row.cells[0]) is not None
    if not has_header:
        is_lone_text = row.filled == 1 < width and bool(row.cells[0]) and not row.has_numbers
        is_no_row = len(row.cells) != width or is_number(rows[1].cells[0])
        return is_comment or (is_lone_text and is_no_row)
    below = next((other for other in rows[1:] if len(other.cells) == width), rows[1])
    names_follow = not below.has_numbers and below.filled >= row.filled
    names_the_rest = row.filled == width - 1 and not row.cells[0]  # as pandas and R write it
    if 2 * row.filled <= max(other.filled for other in rows) and not names_the_rest:
        return len(row.cells) == 1 or not row.has_numbers or names_follow
    stands_apart = is_comment or len(row.cells) != width or rows[1].line > row.line + 1
    # In a table that is all text, nothing shows that the next row is names.
    return stands_apart and names_follow and (is_comment or rows[-1].has_numbers)


def _are_row_names(cells: list[str], separator: str) -> bool:
    """Between commas, numbers must count the rows: else a decimal comma may have split a cell."""
    if len(set(cells)) < len(cells):
        return False
    if separator != "," and all(map(str.isdigit, cells)):
        return True
    counts_rows = cells == [str(at + 1) for at in range(len(cells))]
    return len(cells) > 1 and (counts_rows or not any(map(is_number, cells)))


def _names(header: Row, body: list[Row], separator: str) -> list[str]:
    """A name for each column, which is empty where the header gives none."""
    names, width = list(header.cells), _usual_width(body)
    names[0] = re.sub(r"^# +", "", names[0])  # as NumPy writes it
    if names[0] == "#" and len(names) == width + 1:
        del names[0]
    is_one_short = len(names) == width - 1 and any(row.cells[-1] for row in body)
    if is_one_short and _are_row_names([row.cells[0] for row in body], separator):
        names.insert(0, "")  # R's write.table has no cell above its row names.
    return names


def _width(cells: list[str]) -> int:
    """The cells up to the last that has a value."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1]), 0)


def _stack(rows: Iterator[Row], width: int, first: Row) -> tuple[np.ndarray, np.ndarray, list[Row]]:
    """The cells and lines of the rows that have a value, and the other rows."""
    blocks, lines, empty_rows = [np.empty((0, width), "T")], [], []
    while rows_at_once := list(islice(rows, 1 + CELLS_AT_ONCE // width)):
        block = []
        for row in rows_at_once:
            if not any(row.cells):
                empty_rows.append(Row(row.line, row.cells[:2]))
                continue
            if len(row.cells) < width or any(row.cells[width:]):
                raise ValueError(
                    f"line {row.line} has {len(row.cells)} columns, but line {first.line} has "
                    f"{width}. Give each row one cell for each column, or delete the line."
                )
            block.append(row.cells[:width])
            lines.append(row.line)
        blocks.append(np.array(block, "T").reshape(-1, width))
    return np.concatenate(blocks), np.array(lines), empty_rows


def _ends_in_sum(column: list[str]) -> bool:
    """To within the rounding of what a spreadsheet shows."""
    readings = (numbers(column, decimal) for decimal in NUMERALS)
    finite = (values for values in readings if not np.isinf(values).any())
    return any(
        values[-1] and np.isclose(np.nansum(values[:-1]), values[-1], 0.01) for values in finite
    )


def _ends_in_totals(cells: np.ndarray) -> bool:
    """Whether the last row says that it holds totals, and does."""
    says_so = any(map(TOTALS.fullmatch, cells[-1].tolist()))
    return says_so and any(_ends_in_sum(column.tolist()) for column in cells.T)


def read_grid(contents: bytes, path: str, has_header: bool, sole_name: str | None) -> Grid:
    """The table in a UTF-8 text, without its titles and totals.

    A first line that is just `sole_name` heads a table of one column, and so is no title.
    """
    if not contents.strip():
        raise ValueError(f"{path} has no rows")
    is_lone = sole_name and [row.cells for row in _head(contents, "\t")[:1]] == [[sole_name]]
    separator = "\t" if is_lone else _separator(contents)
    head, start = _head(contents, separator), 0
    while start < len(head) - 1 and _is_title(head[start:], has_header):
        start += 1
    top = head[start].line if head else 1
    rows: Iterator[Row] = (row for row in _rows(contents, separator) if row.line >= top)
    try:
        if (first := next((row for row in rows if row.filled), None)) is None:
            raise ValueError("line 1: no cell from here on has a value.")
        if has_header:
            names = _names(first, head[start + 1 :], separator)
            header = Row(first.line, names[: (width := _width(names))])
        else:
            header, rows = None, chain([first], rows)
            width = min(len(first.cells), _usual_width(head[start:]))
        cells, lines, empty_rows = _stack(rows, width, first)
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from error
    if not len(cells):
        raise ValueError(f"{path} has no rows below its header")
    if len(cells) > 2 and _ends_in_totals(cells):
        warnings.warn(f"{path}, line {lines[-1]}: left out, as it holds totals.", stacklevel=1)
        cells, lines = cells[:-1], lines[:-1]
    return Grid(None if is_lone else separator, header, cells, lines, empty_rows)
