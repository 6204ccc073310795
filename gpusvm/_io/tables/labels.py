"""A table's label: which column it is, and its classes or targets."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import filterfalse, islice, pairwise

import numpy as np

from . import cells
from .layout import HEAD
from .table import Table, clean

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
        if cells.is_missing(name):
            continue
        if not (below := list(filterfalse(cells.is_missing, column[:HEAD].tolist()))):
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
    repeats = np.ones(len(table), bool)
    for name, column in zip(table.names, table.columns, strict=True):
        if name:
            repeats &= column == name
    if not repeats.any() or any(map(cells.is_number, table.names)):
        if _header_is_a_row(table, label and clean(label).strip()):
            raise table.header_fault(
                "That looks like a row. Pass --no-header, or, if these are the names, give the "
                "label's with --label."
            )
        return
    line = np.asarray(table.lines)[repeats.argmax()]
    raise table.header_fault(f"Line {line} repeats it. Delete that line, or pass --no-header.")


def choose_label(table: Table, given: str | None, ignored: Collection[str] = ()) -> str:
    """The label's name, which is empty if there is none. By default it is the first column."""
    if given is not None:
        return given.strip() and named(table, given)
    for place, name in enumerate(table.names):
        if name and name not in ignored and (table.has_header or not table.is_empty(place)):
            return name
    raise table.header_fault("It leaves no column for the label.")


def misspellings(values: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each value that may be a slip of the hand for an earlier one, and how they differ."""
    spellings: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".\0")
        if (other := spellings.setdefault(key or value, value)) != value:
            how = "case" if other.casefold() == value.casefold() else "how it is typed"
            yield value, f"it differs from {other!r} only in {how}"


def _doubts(labels: list[str]) -> Iterator[tuple[str, str]]:
    """Text that may not be meant as a class."""
    counts = Counter(labels)
    misspelled = dict(misspellings(label for label, _ in counts.most_common()))
    for label, count in counts.items():
        if label in misspelled:
            yield label, misspelled[label]
        elif cells.is_missing(label) and label != "None":
            yield label, "it looks like a missing value"
        elif count == 1:
            yield label, "no other row has it"


def label_texts(table: Table, name: str) -> list[str]:
    """A column of labels, as they are written."""
    labels = table.texts(name)
    cause = "is not a label. Give the row a label, or delete it."
    table.refuse(name, np.array([not label for label in labels]), cause)
    return labels


def targets(table: Table, name: str) -> np.ndarray:
    """A column of numbers to learn."""
    values = table.read_numbers(name)
    cause = "is not a number. Name the label's column with --label, or mend or delete the row."
    table.refuse(name, ~np.isfinite(values), cause)
    table.check_numbers(name, values)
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
    for label, doubt in islice(_doubts(labels), 3):
        about = table.about(name, labels.index(label))
        warnings.warn(f"{about} is a class, but {doubt}.", stacklevel=1)
    return np.array(labels, object)
