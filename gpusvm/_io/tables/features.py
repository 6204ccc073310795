"""Which of a training table's columns are features, and what each holds."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress, filterfalse, islice
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from . import cells
from .encoding import DATE, NUMBER, TEXT
from .labels import misspellings
from .table import Table

MOST_CATEGORIES = 100
"""Each is a column. Countries' states fit, but free text and addresses do not."""
FEW = 20
"""So many values are categories even in a short table, and even if some are numbers."""
LEAST_COUNTED = 10
"""The rows from which rising numbers are no longer chance."""
SURE_REPEATS = 14
"""Where so many repeats are expected, a measured column has none once in a million times."""

IDENTIFIER = re.compile(
    r"(?!.*(?:ac|a|b|gr|hum|lip|liqu|flu|m|o|sol|val)id$).*id|(?-i:.*[a-z]I[dD])"
    r"|index|idx|rows?|rownames|no\.?|nr\.?|#|unnamed: \d+",
    re.IGNORECASE,
)
"""Names such as id, sample_id and PassengerId, but not acid or paid."""
NEARLY_NUMBER = re.compile(
    rf"[<>≤≥~≈(]?=?\s?[-+]?{cells.CURRENCY}?(?:\d[\d,]*(?:\.\d+)?|\d[\d.]*,\d+)"
    r"\s?(?P<unit>[^\W\d_]{1,6}[²³]?|°\w?|[^\W\d_]{1,6}/\w{1,6})?\)?"
)
"""Such as 12 kg, <0.5 and (1,200)."""
MOST_UNITS = 3
"""As in g, kg and lb. With more, the letters are part of a code."""
MOST_GRADES = 5
"""So few values with a unit, such as 36 months and 60 months, lose nothing as categories."""

NUMBERS_ROWS, NAMES_ROWS = "numbers the rows", "names the rows"
REMEDY = "Or leave the column out with --ignore."


class Column(NamedTuple):
    """A column's kind and values. Those of text are objects, and the others floats."""

    kind: str
    values: np.ndarray


def _are_codes(texts: list[str], stray: np.ndarray) -> bool:
    """Whether a column with numbers in it is text all the same, rather than numbers with slips."""
    strays = Counter(compress(texts, stray))
    if all(map(cells.is_number, strays)):  # with the other decimal mark
        return False
    numbers = sum(not cells.is_missing(text) for text in set(texts) - strays.keys())
    is_few = numbers + len(strays) <= FEW and min(strays.values()) > 1  # 0, 1, 2 and 3+
    is_many = len(strays) > max(FEW, numbers / 10)  # tickets and part numbers
    return is_few or is_many or len(strays) > numbers


def read_column(table: Table, name: str) -> Column:
    """A column as what most of its cells are."""
    values = table.read_numbers(name)
    if not (stray := np.isinf(values)).any():
        table.check_numbers(name, values)
        return Column(NUMBER, values)
    texts = table.texts(name)
    strays = set(compress(texts, stray))
    if 2 * sum(map(cells.is_date, strays)) > len(strays):
        return Column(DATE, table.dates(name, REMEDY))
    if not _are_codes(texts, stray):
        table.check_numbers(name, values, REMEDY)
    return Column(TEXT, table.categories(name))


def _is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(values) >= LEAST_COUNTED and bool(np.all(steps > 0) or np.all(steps < 0))


def _numbers_rows(name: str, values: np.ndarray) -> bool:
    """Whether these are serial numbers, in any order and with any left out."""
    values = values[~np.isnan(values)]
    if len(values) < 2 or np.any(values % 1):
        return False
    count, distinct = len(values), len(np.unique(values))
    if IDENTIFIER.fullmatch(name) and distinct > max(count / 2, 2):
        return True
    if count < LEAST_COUNTED:
        return False
    span = float(values.max()) - float(values.min()) + 1
    if distinct == count and (span == count or _is_monotonic(values)):
        return True
    # Measurements that lie so densely would repeat, as birthdays do.
    expected_repeats = count + span * np.expm1(-count / span)
    return bool(expected_repeats > SURE_REPEATS * (1 + count - distinct))


def objection(name: str, column: Column) -> str | None:
    """Why a column is no feature unless the user says so."""
    kind, values = column
    if kind == NUMBER:
        return NUMBERS_ROWS if _numbers_rows(name, values) else None
    if kind == DATE:
        return "orders the rows" if _is_monotonic(values) else None
    distinct = len(set(values))
    if distinct == len(values) > 2 or distinct > max(len(values) / 2, FEW):
        return NAMES_ROWS
    if IDENTIFIER.fullmatch(name) and distinct > FEW:
        return NAMES_ROWS
    return f"text of over {MOST_CATEGORIES} values" if distinct > MOST_CATEGORIES else None


def _refuse_measurements(table: Table, name: str, values: np.ndarray, is_left_out: bool) -> None:
    """Numbers with a unit or the like would be taken for text, which nobody intends."""
    texts = set(filterfalse(cells.is_number, set(values) - {""}))
    found = [match for match in map(NEARLY_NUMBER.fullmatch, texts) if match]
    if len(found) < len(texts) or len({match["unit"] for match in found}) > MOST_UNITS:
        return
    if is_left_out or len(found) > MOST_GRADES:
        remedy = "Write one like -1234.5, or pass --keep to take the column as text, or --ignore."
        faulty = np.array([value in texts for value in values])
        table.refuse(name, faulty, f"is not a number. {remedy}")


def _warn_of_misspellings(table: Table, name: str, values: np.ndarray) -> None:
    for value, doubt in islice(misspellings(v for v, _ in Counter(values).most_common()), 1):
        about = table.about(name, values.tolist().index(value))
        warnings.warn(f"{about} is a category of its own, but {doubt}.", stacklevel=1)


def _check_unnamed(table: Table) -> bool:
    """Whether there are row names, which pandas and R write first and with no name."""
    filled = [at for at in range(len(table.names)) if table.names[at] or not table.is_empty(at)]
    for place in filled[1:]:
        if not table.names[place]:
            raise table.header_fault(f"Column {place + 1} has no name. Name it, or delete it.")
    return not table.names[filled[0]]


@dataclass(frozen=True)
class Features:
    """The columns to learn from, and why each other one is left out."""

    columns: dict[str, Column]
    left_out: dict[str, str]

    @classmethod
    def of(cls, table: Table, names: list[str], kept: Collection[str]) -> Self:
        """Read these columns. Those that are `kept` are features whatever they look like."""
        columns = {}
        left_out = {"column 1": "has no name"} if _check_unnamed(table) else {}
        for name in names:
            if table.is_empty(table.place(name)):
                left_out[name] = "empty"
                continue
            column = read_column(table, name)
            reason = None if name in kept else objection(name, column)
            if column.kind == TEXT and name not in kept:
                _refuse_measurements(table, name, column.values, is_left_out=bool(reason))
            if reason:
                left_out[name] = reason
                continue
            columns[name] = column
            if column.kind == TEXT:
                _warn_of_misspellings(table, name, column.values)
        if not columns:
            reasons = ", ".join(f"{name!r} ({reason})" for name, reason in left_out.items())
            remedy = f" Left out: {reasons}. --keep makes one a feature." if left_out else ""
            raise table.header_fault(f"It leaves no column for a feature.{remedy}")
        return cls(columns, left_out)

    @property
    def kinds(self) -> dict[str, str]:
        """That of each feature."""
        return {name: column.kind for name, column in self.columns.items()}

    def frame(self) -> pd.DataFrame:
        """The features, read but not yet encoded."""
        return pd.DataFrame({name: column.values for name, column in self.columns.items()})
