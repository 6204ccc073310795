"""A table's label: which column it is, and its classes or targets."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection
from itertools import filterfalse, islice, pairwise

import numpy as np

from . import cells
from .table import HEAD, Table, clean

NUMERAL = re.compile(r"[+-]?(0|[1-9]\d{0,14})(\.\d+([eE][+-]0\d)?)?", re.ASCII)
"""A label that loses nothing as a number, as a code like 007 or 1E5 would."""
FEW_CLASSES = 20
"""Up to so many, a class may be rare without a doubt about the column."""


def named(table: Table, given: str) -> str:
    """The column that a flag names, or numbers from 1 or from -1 if there is no header."""
    if table.has_header:
        return table.names[table.place(clean(given).strip())]
    width = table.filled_width
    if not re.fullmatch(r"[-+]?\d{1,9}", given.strip()) or not 0 < abs(int(given)) <= width:
        cause = f"with --no-header a column is a number from 1 to {width}, or -1 for the last"
        raise table.header_fault(f"{cause}, and {given!r} is not.")
    return table.names[int(given) - 1 if int(given) > 0 else width + int(given)]


def _header_is_a_row(table: Table, label: str | None) -> bool:
    """Whether the first line is like those below it, and no --label says otherwise."""
    recurs = {}
    for name, column in zip(table.names, table.columns, strict=True):
        below = list(filterfalse(cells.is_missing, column[:HEAD].tolist()))
        if cells.is_missing(name) or not below:
            continue
        if not all(map(cells.is_number, below)):
            recurs[name] = name in column.tolist()
        elif not cells.is_number(name):
            return False
    if not (numbers := [cells.number(name) for name in table.names if cells.is_number(name)]):
        return 2 * sum(recurs.values()) >= len(recurs) > 1
    # Names can be numbers, such as wavelengths or those that pandas gives an array's columns.
    if label in table.names and cells.is_number(label):
        return not all(a < b for a, b in pairwise(numbers))
    return not label or label not in table.names or recurs.get(label, False)


def check_header(table: Table, label: str | None) -> None:
    """Refuse to take a row for the names, or the names for a row."""
    if not table.header_line:
        return
    if not any(map(cells.is_number, table.names)):
        repeats = np.arange(len(table))
        for name, column in zip(table.names, table.columns, strict=True):
            repeats = repeats[column[repeats] == name] if name else repeats
        if len(repeats):
            line = table.lines[repeats[0]]
            raise table.header_fault(f"Line {line} repeats it. Delete that, or pass --no-header.")
    if _header_is_a_row(table, label and clean(label).strip()):
        remedy = "Pass --no-header, or, if these are the names, give the label's with --label."
        raise table.header_fault(f"That looks like a row. {remedy}")


def choose_label(table: Table, given: str | None, ignored: Collection[str] = ()) -> str:
    """The label's name, which is empty if there is none. By default it is the first column."""
    if given is not None:
        return given.strip() and named(table, given)
    for place, name in enumerate(table.names):
        if name and name not in ignored and (table.has_header or not table.is_empty(place)):
            return name
    raise table.header_fault("It leaves no column for the label.")


def misspellings(counts: Counter[str]) -> dict[str, str]:
    """Each value that may be a slip of the hand for a commoner one, and how they differ."""
    spellings: dict[str, str] = {}
    slips = {}
    for value, _ in counts.most_common():
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if (other := spellings.setdefault(key or value, value)) != value:
            how = "case" if other.casefold() == value.casefold() else "how it is typed"
            slips[value] = f"it differs from {other!r} only in {how}"
    return slips


def _doubts(counts: Counter[str]) -> dict[str, str]:
    """Text that may not be meant as a class, and why."""
    lone = {label: "no other row has it" for label in counts if counts[label] == 1}
    gaps = filter(cells.is_missing, (label for label in counts if label != "None"))
    return lone | dict.fromkeys(gaps, "it looks like a missing value") | misspellings(counts)


def label_texts(table: Table, name: str) -> list[str]:
    """A column of labels, as they are written."""
    labels = table.texts(name)
    cause = "is not a label. Give the row a label, or delete it."
    table.refuse(name, np.array([not label for label in labels]), cause)
    return labels


def targets(table: Table, name: str) -> np.ndarray:
    """A column of numbers to learn."""
    remedy = "Name the label's column with --label, or mend or delete the row."
    values = table.numbers(name, remedy)
    table.refuse(name, np.isnan(values), f"is not a number. {remedy}")
    return values


def classes(table: Table, name: str) -> np.ndarray:
    """A column of classes to learn: integers if all are, and otherwise text."""
    labels = label_texts(table, name)
    distinct = set(labels)
    remedy = "Name the label's column with --label, or use -s 3 for regression."
    if numeric := all(NUMERAL.fullmatch(label.replace(",", ".")) for label in distinct):
        # A list of classes, such as 1,3, is no fraction.
        numeric = all(map(NUMERAL.fullmatch, distinct)) or table.separator != ","
    if numeric:
        values = table.read_numbers(name)
        table.refuse(name, values % 1 != 0, f"is not a class. {remedy}")
    if len(distinct) > max(len(labels) / 2, FEW_CLASSES):
        cause = f"{len(distinct)} classes in {len(labels)} rows"
        raise ValueError(f"{table.source}, {table.called(name)}: it has {cause}. {remedy}")
    if numeric:
        return values.astype(np.int64)
    for label, doubt in islice(_doubts(Counter(labels)).items(), 3):
        about = table.about(name, label)
        warnings.warn(f"{about} is a class, but {doubt}.", stacklevel=1)
    return np.array(labels, object)
