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
    r"(?!.*(?:ac|a|b|br|cov|gr|hum|lip|liqu|flu|m|o|res|sol|val)id$).*id|(?-i:.*[a-z]I[dD])"
    r"|id[_ ].*|index|idx|rownames|#|unnamed: \d+",
    re.IGNORECASE,
)
"""Names such as id, sample_id and PassengerId, but not acid or paid."""
NEARLY_NUMBER = re.compile(
    rf"[<>≤≥~≈(']?=?\s?[-+]?{cells.CURRENCY}?(?:\d[\d,]*(?:\.\d+)?|\d[\d.]*,\d+)"
    r"\s?(?P<unit>[^\W\d_]{1,6}[²³]?|°\w?|[^\W\d_]{1,6}/\w{1,6})?[)']?"
)
"""Such as 12 kg, <0.5 and (1,200)."""
MOST_UNITS = 3
"""As in g, kg and lb. With more, the letters are part of a code."""
MOST_GRADES = 5
"""So few values with a unit, such as 36 months and 60 months, lose nothing as categories."""

NUMBERS_ROWS, MAY_NUMBER_ROWS = "numbers the rows", "may only number the rows"
REMEDY = "Or leave the column out with --ignore."


class Column(NamedTuple):
    """A column's kind and values. Those of text are objects, and the others floats."""

    kind: str
    values: np.ndarray


def _are_codes(texts: list[str], stray: np.ndarray) -> bool:
    """Whether a column with numbers in it is text all the same, rather than numbers with slips."""
    strays = Counter(compress(texts, stray))
    if all(map(cells.is_number, strays)):  # with another decimal mark or unit
        return False
    numbers = sum(not cells.is_missing(text) for text in set(texts) - strays.keys())
    is_few = numbers + len(strays) <= FEW and min(strays.values()) > 1  # 0, 1, 2 and 3+
    is_many = len(strays) > max(FEW, numbers / 10)  # tickets and part numbers
    return is_few or is_many or len(strays) > numbers


def read_column(table: Table, name: str) -> Column:
    """A column as what most of its cells are."""
    if not (stray := np.isinf(values := table.read_numbers(name))).any():
        return Column(NUMBER, values)
    strays = set(compress(texts := table.texts(name), stray))
    if 2 * sum(map(cells.is_date, strays)) > len(strays):
        return Column(DATE, table.dates(name, REMEDY))
    if _are_codes(texts, stray):
        return Column(TEXT, table.categories(name))
    return Column(NUMBER, table.numbers(name, REMEDY))


def _is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(values) >= LEAST_COUNTED and bool(np.all(steps > 0) or np.all(steps < 0))


def _serial(name: str, values: np.ndarray) -> str | None:
    """Whether these are serial numbers. Sorted or swept measurements can look the same."""
    values = values[~np.isnan(values)]
    if np.any(values % 1):
        return None
    count, distinct = len(values), len(np.unique(values))
    if IDENTIFIER.fullmatch(name) and distinct > min(max(count / 2, 2), FEW):
        return NUMBERS_ROWS
    if count < LEAST_COUNTED or "year" in name.lower():
        return None
    span = float(values.max()) - float(values.min()) + 1
    # Measurements that lie so densely would repeat, as birthdays do.
    expected_repeats = count + span * np.expm1(-count / span)
    if span == count == distinct or expected_repeats > SURE_REPEATS * (1 + count - distinct):
        return NUMBERS_ROWS if values.min() in (0, 1) else MAY_NUMBER_ROWS
    return MAY_NUMBER_ROWS if _is_monotonic(values) else None


def objection(name: str, column: Column) -> str | None:
    """Why a column is no feature unless the user says so."""
    kind, values = column
    if kind == NUMBER:
        return _serial(name, values)
    if kind == DATE:
        return "orders the rows" if _is_monotonic(values) else None
    distinct = len(set(values))
    is_many = distinct > FEW and (distinct > len(values) / 2 or IDENTIFIER.fullmatch(name))
    if is_many or distinct == len(values) > 2:
        return "names the rows"
    return f"text of over {MOST_CATEGORIES} values" if distinct > MOST_CATEGORIES else None


def _check_text(table: Table, name: str, values: np.ndarray, is_left_out: bool) -> None:
    """Refuse measurements that would pass for text, and warn of a slip among categories."""
    counts = Counter(filter(None, values))
    texts = list(filterfalse(cells.is_number, counts))
    if all(found := list(map(NEARLY_NUMBER.fullmatch, texts))):
        units = {match["unit"] for match in found if match}
        if texts and len(units) <= MOST_UNITS and (is_left_out or len(texts) > MOST_GRADES):
            remedy = "Write one like -1234.5, or pass --keep to take it as text, or --ignore."
            raise ValueError(f"{table.about(name, texts[0])} is not a number. {remedy}")
    for value, doubt in islice(misspellings(counts).items(), 0 if is_left_out else 1):
        about = table.about(name, value)
        warnings.warn(f"{about} is a category of its own, but {doubt}.", stacklevel=1)


def _row_names(table: Table) -> dict[str, str]:
    """What pandas and R write first and with no name. Any other column needs one."""
    filled = [at for at in range(len(table.names)) if table.names[at] or not table.is_empty(at)]
    for place in filled[1:]:
        if not table.names[place]:
            raise table.header_fault(f"Column {place + 1} has no name. Name it, or delete it.")
    return {} if table.names[filled[0]] else {"column 1": "has no name"}


@dataclass(frozen=True)
class Features:
    """The columns to learn from, and why each other one is left out."""

    columns: dict[str, Column]
    left_out: dict[str, str]

    @classmethod
    def of(cls, table: Table, names: list[str], kept: Collection[str]) -> Self:
        """Read these columns. Those that are `kept` are features whatever they look like."""
        columns, left_out = {}, _row_names(table)
        for name in names:
            if table.is_empty(table.place(name)):
                left_out[name] = "empty"
                continue
            column = read_column(table, name)
            reason = None if name in kept else objection(name, column)
            if reason == MAY_NUMBER_ROWS:
                raise ValueError(
                    f"{table.source}, {table.called(name)}: it {reason}, as its integers rise, "
                    "fall or hardly repeat. Pass --ignore if so, or --keep if it is a measurement."
                )
            if column.kind == TEXT and name not in kept:
                _check_text(table, name, column.values, is_left_out=bool(reason))
            if reason:
                left_out[name] = reason
            else:
                columns[name] = column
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
