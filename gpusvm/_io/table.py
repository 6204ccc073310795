"""CSV and TSV files: a header, and then a row of cells for each sample."""

import csv
import math
import re
import reprlib
import warnings
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from itertools import islice
from pathlib import Path

import numpy as np

from .files import OPENERS, read_text, writing_text
from .output import PathLike

DELIMITERS = {".csv": ",", ".tsv": "\t"}
NUMERAL = re.compile(r"[+-]?(0|[1-9]\d{0,14})(\.\d+([eE][+-]0\d)?)?", re.ASCII)
"""A label that loses nothing as a number, as a code like 007 or 1E5 would."""
NO_VALUE = re.compile(r"n/?a|nan|null|[-?]|#n/a|#[a-z/0]+[!?]")
"""How programs and people mark a missing or failed cell."""


def delimiter_of(path: PathLike) -> str | None:
    """None unless the name is that of a table, which may be compressed."""
    name = Path(Path(path).stem if Path(path).suffix in OPENERS else path)
    return DELIMITERS.get(name.suffix.lower())


def as_number(text: str) -> float:
    """NaN unless the text is a finite number."""
    try:
        return value if math.isfinite(value := float(text)) else math.nan
    except ValueError:
        return math.nan


def _doubts(labels: list[str]) -> Iterator[tuple[str, str]]:
    """Text that may not be meant as a class, such as a slip of the hand or a row of totals."""
    spellings: dict[str, str] = {}
    for label, count in Counter(labels).items():
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            yield label, f"it differs from {other!r} only in case"
        elif NO_VALUE.fullmatch(label.casefold()):
            yield label, "it looks like a missing value"
        elif count == 1:
            yield label, "no other row has it"


class Table:
    """A file's columns, by name. Each request parses the text again, so no cell is kept."""

    def __init__(self, path: PathLike) -> None:
        self.path, self._text, self._delimiter = path, read_text(path), delimiter_of(path) or ","
        if not (head := list(islice(self._records(), 2))):
            raise ValueError(f"{path} has no rows")
        self._header_line, self.names = head[0][0], [name.strip() for name in head[0][1]]
        while not self.names[-1]:
            self.names.pop()
        if len(head) == 1:
            raise ValueError(f"{path} has no rows below its header")

    def _all_records(self) -> Iterator[tuple[int, list[str]]]:
        """The line on which each record starts, and its cells."""
        lines, line = StringIO(self._text), 1
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            cause = f"{error}. Close each quote, and separate cells by {self._delimiter!r}."
            raise ValueError(f"{self.path}, line {line}: {cause}") from error

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Those that have a value."""
        return ((line, cells) for line, cells in self._all_records() if any(map(str.strip, cells)))

    def check_no_row_is_empty(self) -> None:
        """For a table whose rows each get an answer, where passing over one would shift the rest.

        A blank line is a row only in a table of one column, and then only above another row.
        """
        lone, gap, padding = len(self.names) == 1, 0, 0
        for line, cells in self._all_records():
            if line <= self._header_line:
                continue
            filled = any(map(str.strip, cells))
            if filled and gap:
                raise self._empty_row(gap)
            if not filled and lone and len(cells) == 1:
                raise self._empty_row(line)
            if not filled and (lone or len(cells) > 1):
                gap = gap or line
                padding += len(cells) > 1
        if padding:  # Spreadsheets end a table so, and no answer shifts.
            message = f"{self.path}, line {gap}: the rows from here on are empty, and get no answer"
            warnings.warn(message, stacklevel=1)

    def _empty_row(self, line: int) -> ValueError:
        cause = "the row is empty, so it cannot get an answer. Fill it, or delete it."
        return ValueError(f"{self.path}, line {line}: {cause}")

    def header_fault(self, cause: str) -> ValueError:
        """An error about the header, which shows how it was read."""
        if len(self.names) == 1:
            cause += f" The first line must hold the names, separated by {self._delimiter!r}."
        header = f"the header is {reprlib.repr(self.names)}"
        return ValueError(f"{self.path}, line {self._header_line}: {header}. {cause}")

    def _about(self, line: int, name: str, cell: str) -> str:
        value = reprlib.repr(cell) if cell.strip() else "the empty cell"
        return f"{self.path}, line {line}, column {name!r}: {value}"

    def _cells(self, names: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
        counts, width = Counter(self.names), len(self.names)
        for name in names:
            if not counts[name]:
                raise self.header_fault(f"It lacks the column {name!r}.")
            if counts[name] > 1:
                raise self.header_fault(f"It has {name!r} {counts[name]} times. Rename the others.")
        place_of = {name: place for place, name in enumerate(self.names)}
        places = [place_of[name] for name in names]
        for line, cells in islice(self._records(), 1, None):
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise self.header_fault(
                    f"It names {width}, but line {line} has {len(cells)} columns. "
                    "Give each row one cell for each name."
                )
            yield line, [cells[place] for place in places]

    def names_besides(self, label: str) -> list[str]:
        """All other columns, but for those that have neither a name nor a value."""
        unnamed = [place for place, name in enumerate(self.names) if not name]
        for _, cells in self._records() if unnamed else ():
            for place in unnamed[: bisect_left(unnamed, len(cells))]:
                if cells[place].strip():
                    cause = f"Column {place + 1} has no name. Name it, or delete it."
                    raise self.header_fault(cause)
        if not (names := [name for name in self.names if name not in ("", label)]):
            raise self.header_fault("It leaves no column for a feature.")
        return names

    def numbers(self, names: Sequence[str], remedy: str = "") -> np.ndarray:
        """(rows, names)."""
        values = array("d")
        for line, cells in self._cells(names):
            values.extend(row := list(map(as_number, cells)))
            if True in (faulty := list(map(math.isnan, row))):
                at = faulty.index(True)
                raise ValueError(
                    f"{self._about(line, names[at], cells[at])} is not a number. Write one like "
                    f"-1234.5, or delete the row or the column. {remedy}"
                )
        return np.frombuffer(values).reshape(-1, len(names))

    def is_empty(self, name: str) -> bool:
        """Whether no row has a value in this column."""
        return not any(cell.strip() for _, (cell,) in self._cells([name]))

    def _labels(self, name: str) -> tuple[list[str], dict[str, int]]:
        """Each row's label, and the first line of each."""
        labels, lines = [], dict[str, int]()
        for line, (cell,) in self._cells([name]):
            if not (label := cell.strip()):
                remedy = "Give the row a label, or delete it."
                raise ValueError(f"{self._about(line, name, cell)} is not a label. {remedy}")
            labels.append(label)
            lines.setdefault(label, line)
        return labels, lines

    def texts(self, name: str) -> np.ndarray:
        """A column of labels, as they are written."""
        return np.array(self._labels(name)[0], object)

    def classes(self, name: str) -> np.ndarray:
        """A column of classes to learn: integers if all are, and otherwise text."""
        labels, lines = self._labels(name)
        remedy = "Name the label's column with --label, or use -s 3 for regression."
        if numeric := all(map(NUMERAL.fullmatch, lines)):
            for label, line in lines.items():
                if not float(label).is_integer():
                    raise ValueError(f"{self._about(line, name, label)} is not a class. {remedy}")
        if len(lines) > max(len(labels) / 2, 20):
            cause = f"{len(lines)} classes in {len(labels)} rows"
            raise ValueError(f"{self.path}, column {name!r}: it has {cause}. {remedy}")
        if numeric:
            return np.array(labels, float).astype(np.int64)
        for label, doubt in islice(_doubts(labels), 3):
            about = self._about(lines[label], name, label)
            warnings.warn(f"{about} is a class, but {doubt}.", stacklevel=1)
        return np.array(labels, object)


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-=+@]", cell) else cell


def write_table(path: PathLike, delimiter: str, rows: Iterable[Iterable[object]]) -> None:
    """Write rows of numbers and text. All text is quoted."""
    text = StringIO()
    writer = csv.writer(
        text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    writer.writerows(map(_inert, row) for row in rows)
    # Without a byte-order mark, Excel reads the file in a local code page.
    encoding = "utf-8" if text.getvalue().isascii() else "utf-8-sig"
    with writing_text(path) as file:
        file.write(text.getvalue().encode(encoding))
