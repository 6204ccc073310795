"""A table's columns, by name, as numbers, dates or text. Errors name the cell at fault."""

import re
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, takewhile
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from . import cells

HEAD = 100
"""So many rows decide a text's layout, and so many cells with a point or comma its decimal mark."""


class Notation(NamedTuple):
    """What a cell like 1,234 or 01/02/2024 does not show by itself. None is unknown."""

    decimal: str | None = None
    day_first: bool | None = None


def clean(text: str) -> str:
    """One spelling for each accent, since macOS and Windows differ."""
    return unicodedata.normalize("NFC", text)


def unnamed(place: int) -> str:
    """What a column is called in a table with no header."""
    return f"column {place + 1}"


def _spelled(value: object) -> str:
    is_float = isinstance(value, float)
    return str(value).removesuffix(".0") if is_float else clean(str(value)).strip()


def _as_text(column: pd.Series) -> np.ndarray:
    return np.where(column.isna(), "", np.array(list(map(_spelled, column.tolist())), object))


def _gist(name: str) -> str:
    """A name without what programs change: its case, and what joins its words."""
    return re.sub(r"[\s_.]+(?!\d)", "", unicodedata.normalize("NFKC", name).casefold())


def _agreed(found: Iterable[Any]) -> Any:
    known = set(found) - {None}
    return known.pop() if len(known) == 1 else None


def _mark_clue(column: Iterable[str]) -> tuple[str, str | None]:
    marked = (cell for cell in column if "." in cell or "," in cell)
    return cells.clue(islice(marked, HEAD), cells.NUMERALS)


def _order_clue(column: Iterable[str]) -> tuple[str, bool | None]:
    dated = takewhile(lambda cell: cells.is_date(cell) or cells.is_missing(cell), column)
    return cells.clue(dated, cells.ORDERS)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text as a file spells them, or of floats where a frame has numbers."""

    source: str
    names: list[str]
    columns: Sequence[np.ndarray]
    has_header: bool = True

    # Of a text
    separator: str | None = None
    header_line: int = 0
    lines: Sequence[int] = ()  # of each row
    empty_lines: Mapping[int, int] = field(default_factory=dict)  # and the cells that each has

    decimal: str | None = None  # the mark, if the user has named it
    assumed: Notation = field(default_factory=Notation)  # where the table itself shows none

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, source: str) -> Self:
        """A frame whose columns are called 0, 1, 2 and so on has no header."""
        is_numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes], bool)
        numeric = iter(frame.loc[:, is_numeric].to_numpy(float, na_value=np.nan).T)
        columns = [
            next(numeric) if plain else _as_text(frame.iloc[:, at])
            for at, plain in enumerate(is_numeric)
        ]
        if frame.columns.tolist() == list(range(len(columns))):
            return cls(source, list(map(unnamed, frame.columns)), columns, has_header=False)
        return cls(source, [clean(str(name)).strip() for name in frame.columns], columns)

    def __len__(self) -> int:
        return len(self.columns[0])

    @cached_property
    def _places(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        by_name, by_gist = defaultdict(list), defaultdict(list)
        for place, name in enumerate(self.names):
            by_name[name].append(place)
            by_gist[_gist(name)].append(place)
        return by_name, by_gist

    def places(self, name: str) -> list[int]:
        """The columns of this name or, if there is none, of one that differs as `_gist` allows."""
        by_name, by_gist = self._places
        return by_name.get(name) or by_gist.get(_gist(name), [])

    def place(self, name: str) -> int:
        """The position of the one column of this name."""
        if not (places := self.places(name)):
            raise self.header_fault(f"It lacks the column {name!r}.")
        if len(places) > 1:
            raise self.header_fault(f"It has {name!r} {len(places)} times. Rename the others.")
        return places[0]

    def check_has(self, names: Iterable[str]) -> None:
        """Raise an error unless each name has a column of its own."""
        taken: dict[int, str] = {}
        for name in names:
            if (other := taken.setdefault(self.place(name), name)) != name:
                raise self.header_fault(f"It has one column for both {other!r} and {name!r}.")

    def is_empty(self, place: int) -> bool:
        """Whether no row has a value in a column."""
        if (column := self.columns[place]).dtype == float:
            return bool(np.isnan(column).all())
        return all(cell in cells.ABSENT for cell in column)

    @property
    def filled_width(self) -> int:
        """The columns but those at the end that are empty, as a trailing separator leaves one."""
        places = reversed(range(len(self.names)))
        return next((place + 1 for place in places if not self.is_empty(place)), 0)

    def header_fault(self, cause: str) -> ValueError:
        """An error about the header, which shows how it was read."""
        if not self.has_header:
            return ValueError(f"{self.source}: {cause}")
        line = f", line {self.header_line}" if self.header_line else ""
        return ValueError(f"{self.source}{line}: the header is {reprlib.repr(self.names)}. {cause}")

    def called(self, name: str) -> str:
        """A column, in a message."""
        return f"column {name!r}" if self.has_header else unnamed(self.place(name))

    def about(self, name: str, cell: str) -> str:
        """Where a column first has this cell, in a message."""
        row = self.texts(name).index(cell)
        value = reprlib.repr(cell) if cell else "the empty cell"
        where = f"line {self.lines[row]}" if self.lines else f"row {row + 1}"
        return f"{self.source}, {where}, {self.called(name)}: {value}"

    def refuse(self, name: str, faulty: np.ndarray, cause: str) -> None:
        """Raise an error for the first faulty cell of a column, if there is one."""
        if faulty.any():
            raise ValueError(f"{self.about(name, self.texts(name)[faulty.argmax()])} {cause}")

    def texts(self, name: str) -> list[str]:
        """A column's cells, as they are written."""
        column = self.columns[self.place(name)]
        return list((_as_text(pd.Series(column)) if column.dtype == float else column).tolist())

    def categories(self, name: str) -> np.ndarray:
        """A column of text, in which all ways to mark a missing value are the empty text."""
        return np.array(["" if text in cells.ABSENT else text for text in self.texts(name)], object)

    @cached_property
    def notation(self) -> Notation:
        """What the columns show, if they agree. 192.168.100.200 shows no decimal mark."""
        texts = [column for column in self.columns if column.dtype != float]
        marks = (mark for cell, mark in map(_mark_clue, texts) if mark and mark in cell)
        orders = (order for _, order in map(_order_clue, texts))
        return Notation(self.decimal or _agreed(marks), _agreed(orders))

    def _decimal(self, name: str, texts: list[str]) -> str:
        cell, mark = _mark_clue(texts)
        if self.decimal or mark or not cell:
            return self.decimal or mark or "."
        shown, assumed = self.notation.decimal, self.assumed.decimal
        if "." in cell and self.separator == ",":
            if shown != ",":  # Such a file's "1,2" may as well be a list.
                return "."
        elif shown or assumed == ",":
            return shown or ","
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        elif self.separator != ";" and ("." in cell or assumed):
            return "."
        raise ValueError(
            f"{self.about(name, cell)} may have a decimal mark or a thousands mark. "
            "Say which with --decimal point or --decimal comma."
        )

    def read_numbers(self, name: str) -> np.ndarray:
        """A column's numbers, with NaN for a missing one and infinity for any other cell."""
        if (column := self.columns[self.place(name)]).dtype == float:
            return column
        return cells.numbers(texts := column.tolist(), self._decimal(name, texts))

    def numbers(self, name: str, remedy: str = "") -> np.ndarray:
        """A column that must hold numbers. A missing one is NaN."""
        values, cause = self.read_numbers(name), "is not a number. Write one like -1234.5."
        if (stray := np.isinf(values)).any() and cells.is_number(self.texts(name)[stray.argmax()]):
            cause = "has another decimal mark or unit than its column. Write the numbers alike."
        self.refuse(name, stray, f"{cause} {remedy}")
        return values

    def dates(self, name: str, remedy: str = "") -> np.ndarray:
        """Like `numbers`, for dates as days."""
        if (column := self.columns[self.place(name)]).dtype == float:
            return column
        cell, own = _order_clue(texts := column.tolist())
        known = own, self.notation.day_first, self.assumed.day_first
        day_first = next((order for order in known if order is not None), None)
        advice = f"Write dates like 2024-01-31. {remedy}"
        if cell and day_first is None:
            cause = "may start with the day or the month"
            raise ValueError(f"{self.about(name, cell)} {cause}. {advice}")
        values = cells.dates(texts, bool(day_first))
        self.refuse(name, np.isinf(values), f"is not a date. {advice}")
        return values
