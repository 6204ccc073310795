"""A table's columns, by name, as numbers, dates or text. Errors name the cell at fault."""

import re
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from . import cells
from .layout import Row

UNIT = re.compile(f"%|{cells.CURRENCY}")


class Notation(NamedTuple):
    """What a cell like 1,234 or 01/02/2024 does not show by itself. None is unknown."""

    decimal: str | None = None
    day_first: bool | None = None


def clean(text: str) -> str:
    """One spelling for each accent, since macOS and Windows differ."""
    return unicodedata.normalize("NFC", text)


def spelled(value: float) -> str:
    """A number as a cell."""
    return "" if np.isnan(value) else repr(value).removesuffix(".0")


def unnamed(place: int) -> str:
    """What a column is called in a table with no header."""
    return f"column {place + 1}"


def _column(series: pd.Series) -> np.ndarray:
    """A frame's column that is not of numbers, as text."""
    try:
        codes, values = series.factorize()
    except TypeError:  # Its cells are lists or the like.
        codes, values = series.astype(str).factorize()
    texts = (spelled(value) if type(value) is float else str(value) for value in values.tolist())
    # The code of a missing value is -1.
    return np.array([*(clean(text).strip() for text in texts), ""], object)[codes]


def _gist(name: str) -> str:
    """A name without what programs change: its case, and what joins its words."""
    return re.sub(r"[\s_.]+(?!\d)", "", unicodedata.normalize("NFKC", name).casefold())


def _agreed(found: Iterable[Any]) -> Any:
    known = set(found) - {None}
    return known.pop() if len(known) == 1 else None


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text as a file spells them, or of floats where a frame has numbers."""

    source: str
    names: list[str]
    columns: Sequence[np.ndarray]
    has_header: bool = True
    decimal: str | None = None  # the mark, if the user has named it
    assumed: Notation = field(default_factory=Notation)  # where the table itself shows none

    # Of a text
    separator: str | None = None
    header_line: int = 0
    lines: np.ndarray | None = None
    empty_rows: Sequence[Row] = ()

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, source: str) -> Self:
        """A frame whose columns are called 0, 1, 2 and so on has no header."""
        is_numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes], bool)
        numeric = iter(frame.loc[:, is_numeric].to_numpy(float, na_value=np.nan).T)
        columns = [
            next(numeric) if plain else _column(frame.iloc[:, at])
            for at, plain in enumerate(is_numeric)
        ]
        if frame.columns.tolist() == list(range(len(columns))):
            return cls(source, list(map(unnamed, frame.columns)), columns, has_header=False)
        return cls(source, [clean(str(name)).strip() for name in frame.columns], columns)

    def __len__(self) -> int:
        return len(self.columns[0])

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, name in enumerate(self.names):
            places[name].append(place)
        return dict(places)

    @cached_property
    def _by_gist(self) -> dict[str, str]:
        spellings = defaultdict(list)
        for name in self._places:
            spellings[_gist(name)].append(name)
        return {key: names[0] for key, names in spellings.items() if len(names) == 1}

    def find(self, name: str) -> str | None:
        """The table's own spelling of a name, if just one differs only as `_gist` allows."""
        return name if name in self._places else self._by_gist.get(_gist(name))

    def place(self, name: str) -> int:
        """The position of the one column of this name."""
        if (own := self.find(name)) is None:
            raise self.header_fault(f"It lacks the column {name!r}.")
        if (count := len(self._places[own])) > 1:
            raise self.header_fault(f"It has {name!r} {count} times. Rename the others.")
        return self._places[own][0]

    def check_has(self, names: Iterable[str]) -> None:
        """Raise an error unless each name has a column of its own."""
        taken: dict[int, str] = {}
        for name in names:
            if (other := taken.setdefault(self.place(name), name)) != name:
                raise self.header_fault(f"It has one column for both {other!r} and {name!r}.")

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

    def about(self, name: str, row: int) -> str:
        """Where a cell is, and what it holds."""
        cell = self.texts(name)[row]
        value = reprlib.repr(cell) if cell else "the empty cell"
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.source}, {where}, {self.called(name)}: {value}"

    def called(self, name: str) -> str:
        """A column, in a message."""
        return f"column {name!r}" if self.has_header else unnamed(self.place(name))

    def _is_text(self, name: str) -> bool:
        return self.columns[self.place(name)].dtype.kind != "f"

    def texts(self, name: str) -> list[str]:
        """A column's cells, as they are written."""
        column = self.columns[self.place(name)].tolist()
        return column if self._is_text(name) else list(map(spelled, column))

    @cached_property
    def notation(self) -> Notation:
        """What the columns show, if they agree."""
        marks, orders = [], []
        for column in self.columns:
            if column.dtype.kind != "f":
                filled = list(filter(None, column.tolist()))
                cell, mark = cells.decimal_clue(filled)
                marks.append(mark if mark and mark in cell else None)  # 192.168.100.200 shows none.
                orders.append(cells.order_clue(filled)[1])
        return Notation(self.decimal or _agreed(marks), _agreed(orders))

    def _decimal(self, name: str, texts: list[str]) -> str:
        if self.decimal:
            return self.decimal
        cell, mark = cells.decimal_clue(texts)
        if mark or not cell:
            return mark or "."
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
            f"{self.about(name, texts.index(cell))} may have a decimal mark or a thousands mark. "
            "Say which with --decimal point or --decimal comma."
        )

    def _day_first(self, name: str, texts: list[str]) -> bool:
        cell, own = cells.order_clue(texts)
        if own is not None or not cell:
            return bool(own)
        for day_first in (self.notation.day_first, self.assumed.day_first):
            if day_first is not None:
                return day_first
        raise ValueError(
            f"{self.about(name, texts.index(cell))} may start with the day or the month. "
            "Write dates like 2024-01-31, or leave the column out with --ignore."
        )

    def read_numbers(self, name: str) -> np.ndarray:
        """A column's numbers, with NaN for a missing one and infinity for any other cell."""
        if not self._is_text(name):
            return self.columns[self.place(name)]
        texts = self.texts(name)
        return cells.numbers(texts, self._decimal(name, texts))

    def read_dates(self, name: str) -> np.ndarray:
        """Like `read_numbers`, for dates as days."""
        if not self._is_text(name):
            return self.columns[self.place(name)]
        texts = self.texts(name)
        return cells.dates(texts, self._day_first(name, texts))

    def refuse(self, name: str, faulty: np.ndarray, cause: str) -> None:
        """Raise an error for the first faulty cell of a column, if there is one."""
        if faulty.any():
            raise ValueError(f"{self.about(name, int(faulty.argmax()))} {cause}")

    def check_numbers(self, name: str, values: np.ndarray, remedy: str = "") -> None:
        """Raise an error unless each cell is missing or a number, all in the same unit."""
        if (stray := np.isinf(values)).any():
            cause = "is not a number. Write one like -1234.5, or leave the cell empty."
            if cells.is_number(self.texts(name)[stray.argmax()]):
                cause = f"does not have the decimal mark {self._decimal(name, self.texts(name))!r}."
            self.refuse(name, stray, f"{cause} {remedy}")
        if self._is_text(name) and UNIT.search("".join(texts := self.texts(name))):
            units = np.array(["".join(UNIT.findall(text)) for text in texts])
            usual = units[units != ""][0]
            # $5 and 5 are the same, but 5% and 5 may or may not be.
            odd = (units != usual) & (np.abs(values) > 0) & ((units != "") | (usual == "%"))
            self.refuse(name, odd, f"is not in {usual}, as other cells are. Use one unit.")

    def numbers(self, name: str, remedy: str = "") -> np.ndarray:
        """A column that must hold numbers. A missing one is NaN."""
        self.check_numbers(name, values := self.read_numbers(name), remedy)
        return values

    def dates(self, name: str, remedy: str = "") -> np.ndarray:
        """Like `numbers`, for dates as days."""
        values = self.read_dates(name)
        cause = f"is not a date. Write one like 2024-01-31, or leave the cell empty. {remedy}"
        self.refuse(name, np.isinf(values), cause)
        return values

    def categories(self, name: str) -> np.ndarray:
        """A column of text, in which all ways to mark a missing value are the empty text."""
        return np.array(["" if text in cells.ABSENT else text for text in self.texts(name)], object)

    def is_empty(self, place: int) -> bool:
        """Whether no row has a value in a column."""
        column = self.columns[place]
        if column.dtype.kind == "f":
            return bool(np.isnan(column).all())
        return cells.ABSENT.issuperset(column.tolist())
