"""The table in a text. CleverCSV finds the separator, and a row that belies it is an error."""

import csv
import re
from collections.abc import Iterator
from io import BytesIO, TextIOWrapper
from itertools import islice
from statistics import multimode
from typing import NamedTuple

import clevercsv
import numpy as np

from .cells import is_missing, is_number
from .table import HEAD, Table, unnamed

SEPARATORS = "\t;|, "
"""Of two that split a text equally well the first wins, as the later ones also occur in cells."""
SAMPLE, MOST_SAMPLED = 20_000, 1_000_000
"""Characters for the sniffer, which is slow. A few long lines may need more than the first."""
CELLS_AT_ONCE = 20_000
"""Python's strings take four times the memory of NumPy's, so only so many are held."""
COMMENT = re.compile("#( +|$)")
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
        return any(is_number(c) or is_missing(c) for c in islice(filter(None, self.cells), HEAD))


def _lines(contents: bytes) -> Iterator[str]:
    return TextIOWrapper(BytesIO(contents), "utf-8")


def _separator(contents: bytes) -> str:
    lines = (line for line in _lines(contents) if line.strip() and not COMMENT.match(line))
    head = [line[:MOST_SAMPLED].strip(" \n") for line in islice(lines, HEAD)]
    sample = "\n".join(head[: max(SAMPLE // max([1, *map(len, head)]), 3)])
    dialect = clevercsv.Detector().detect(re.sub(" +", " ", sample), SEPARATORS)
    return (dialect and dialect.delimiter) or ","  # One column has none.


def _check_separator(head: list[Row], titles: int, separator: str, path: str) -> None:
    """Refuse to guess if every row has a mark that cells seldom hold, or the titles have it too."""
    for rival in SEPARATORS.strip(" ").replace(separator, ""):
        has_it = [rival in "".join(row.cells) for row in head]
        is_rarer = SEPARATORS.index(rival) < SEPARATORS.index(separator)
        if (is_rarer and all(has_it[titles:])) or (titles and all(has_it)):
            doubt = f"its cells may be separated by {separator!r} or by {rival!r}"
            raise ValueError(f"{path}: {doubt}. Say which with --separator.")


def _rows(contents: bytes, separator: str, path: str) -> Iterator[Row]:
    lines = _lines(contents)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, list(map(str.strip, cells)))
            line = reader.line_num + 1
    except csv.Error as error:
        remedy = f"Close each quote, or name another --separator than {separator!r}."
        raise ValueError(f"{path}, line {line}: {error}. {remedy}") from error


def _usual_width(rows: list[Row]) -> int:
    return max(multimode(len(row.cells) for row in rows), default=0)


def _is_title(rows: list[Row], has_header: bool) -> bool:
    """Whether the first of these rows lies above the table."""
    row, width = rows[0], _usual_width(rows)
    is_comment = bool(COMMENT.match(row.cells[0]))
    if not has_header:
        is_lone_text = row.filled == 1 < width and bool(row.cells[0]) and not row.has_numbers
        is_no_row = len(row.cells) != width or is_number(rows[1].cells[0])
        return is_comment or (is_lone_text and is_no_row)
    below = next((other for other in rows[1:] if len(other.cells) == width), rows[1])
    names_follow = not below.has_numbers and (is_comment or below.filled >= row.filled)
    names_the_rest = row.filled == width - 1 and not row.cells[0]  # as pandas and R write it
    if 2 * row.filled <= max(other.filled for other in rows) and not names_the_rest:
        return len(row.cells) == 1 or not row.has_numbers or names_follow
    stands_apart = is_comment or len(row.cells) != width or rows[1].line > row.line + 1
    # In a table that is all text, nothing shows that the next row is names.
    return stands_apart and names_follow and (is_comment or rows[-1].has_numbers)


def _are_row_names(cells: list[str], separator: str) -> bool:
    """Between commas, numbers must count the rows: else a decimal comma may have split a cell."""
    counts_rows = cells == [str(at + 1) for at in range(len(cells))]
    are_integers = separator != "," and all(map(str.isdigit, cells))
    are_names = are_integers or counts_rows or not any(map(is_number, cells))
    return are_names and len(set(cells)) == len(cells) > (separator == ",")


def _names(head: list[Row], separator: str) -> list[str]:
    """A name for each column, which is empty where the header gives none."""
    (_, names), *body = head
    names, width = [re.sub("^# +", "", names[0]), *names[1:]], _usual_width(body)  # as in NumPy's
    if names[0] == "#" and len(names) == width + 1:
        del names[0]
    is_one_short = len(names) == width - 1 and any(row.cells[-1] for row in body)
    if is_one_short and _are_row_names([row.cells[0] for row in body], separator):
        names.insert(0, "")  # R's write.table has no cell above its row names.
    return names[: max((at + 1 for at, name in enumerate(names) if name), default=1)]


def _stack(
    rows: Iterator[Row], width: int, path: str, top: int
) -> tuple[np.ndarray, list[int], dict[int, int]]:
    """The cells and lines of the rows that have a value, and the width of each other line."""
    blocks, lines, empty_lines = [np.empty((0, width), "T")], [], {}
    while some := list(islice(rows, 1 + CELLS_AT_ONCE // width)):
        block = []
        for line, cells in some:
            if not any(cells):
                empty_lines[line] = len(cells)
            elif len(cells) < width or any(cells[width:]):
                raise ValueError(
                    f"{path}, line {line} has {len(cells)} columns, but line {top} has {width}. "
                    "Mend or delete the line, or name another --separator."
                )
            else:
                block.append(cells[:width])
                lines.append(line)
        blocks.append(np.array(block, "T").reshape(-1, width))
    return np.concatenate(blocks), lines, empty_lines


def read_text_table(contents: bytes, path: str, has_header: bool, given: str | None) -> Table:
    """The table in a UTF-8 text, without its titles. The separator may be `given`."""
    separator = given or _separator(contents)
    head = list(islice((row for row in _rows(contents, separator, path) if row.filled), HEAD))
    if not head:
        raise ValueError(f"{path} has no rows")
    titles = 0
    while titles < len(head) - 1 and _is_title(head[titles:], has_header):
        titles += 1
    if not given:
        _check_separator(head, titles, separator, path)
    del head[:titles]
    top, width = head[0].line, min(len(head[0].cells), _usual_width(head))
    names = _names(head, separator) if has_header else list(map(unnamed, range(width)))
    rows = (row for row in _rows(contents, separator, path) if row.line >= top + has_header)
    grid, lines, empty_lines = _stack(rows, len(names), path, top)
    if not lines:
        raise ValueError(f"{path} has no rows below its header")
    if any(TOTALS.fullmatch(column[-1]) and column[-1] not in column[:-1] for column in grid.T[:2]):
        remedy = "Delete it or, if it is a row like the others, move it up."
        raise ValueError(f"{path}, line {lines[-1]}: it seems to hold totals. {remedy}")
    origin = separator, top if has_header else 0, lines, empty_lines
    return Table(path, names, list(grid.T), has_header, *origin)
