"""Data files that are tables, as the flags ask for them to be read."""

import re
import warnings
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._io.files import decode, read_bytes
from .._io.rows import looks_like_libsvm
from .._io.tables import labels
from .._io.tables.cells import is_number
from .._io.tables.encoding import TEXT, TableEncoder
from .._io.tables.features import NUMBERS_ROWS, Features, objection, read_column
from .._io.tables.files import has_table_name, is_parquet, read_table
from .._io.tables.table import Table
from .options import DECIMALS, SEPARATORS, TABLE_FLAGS

ALONE = rb'(\xef\xbb\xbf)?\s*"?%b"? *[\r\n]'
"""A name that has the first line to itself, after any byte-order mark."""


def open_data(path: str, options: Namespace, sole_name: str | None = None) -> Table | str:
    """A table, or the text of LIBSVM data. The file is read once, since it may be a pipe.

    A first line that is just `sole_name` heads a table of one column, and so is no title.
    """
    contents = read_bytes(path)
    is_table = has_table_name(path) or is_parquet(contents)
    if is_table or not looks_like_libsvm(text := decode(contents, path)):
        flags = not options.no_header, DECIMALS.get(options.decimal)
        if sole_name and re.match(ALONE % re.escape(sole_name.encode()), contents):
            return replace(read_table(contents, path, *flags, "\t"), separator=None)
        return read_table(contents, path, *flags, SEPARATORS.get(options.separator))
    for flag, name in TABLE_FLAGS.items():
        if getattr(options, name, None) not in (None, False):
            raise ValueError(f"{flag} is for tables, but {path} is LIBSVM data")
    return text


def other_names(table: Table, *taken: str) -> list[str]:
    """The named columns but these."""
    return [name for name in table.names if name and name not in taken]


@dataclass(frozen=True)
class TrainingTable:
    """A table's label and features."""

    label: str  # empty if there is none
    y: np.ndarray
    features: Features
    encoder: TableEncoder  # unfitted

    @classmethod
    def of(cls, table: Table, options: Namespace) -> Self:
        """Choose the columns, and read them."""
        labels.check_header(table, options.label)
        _check_no_footnote(table)
        ignored = [labels.named(table, given) for given in options.ignored or ()]
        kept = [labels.named(table, given) for given in options.kept or ()]
        label = labels.choose_label(table, options.label, ignored)
        y = _targets(table, label, options)
        features = Features.of(table, other_names(table, label, *ignored), kept)
        header = table.names if table.has_header else table.names[: table.filled_width]
        origin = tuple(header), label or None, *table.notation
        encoder = TableEncoder(features.kinds, *origin, handle_unknown="ignore", sparse_output=True)
        return cls(label, y, features, encoder)

    @property
    def measured(self) -> int:
        """The number of features that are not text. They are the model's first columns."""
        return sum(kind != TEXT for kind in self.encoder.kinds.values())


def _check_no_footnote(table: Table) -> None:
    """A spreadsheet pads a note below the table, which would pass for a row of missing values."""
    first, *others = table.columns
    if not table.lines or not others or any(column[-1] for column in others):
        return
    if not is_number(note := first[-1]) and note not in first[:-1]:
        cause = "it seems to be a note, as only its first cell has a value. Delete it."
        raise ValueError(f"{table.source}, line {table.lines[-1]}: {cause}")


def _targets(table: Table, label: str, options: Namespace) -> np.ndarray:
    if options.type == 2:
        if options.label is None:
            message = f"the {table.called(label)} is left out as the label. --label '' keeps it."
            warnings.warn(message, stacklevel=1)
        return np.ones(len(table))
    if not label:
        raise ValueError("only -s 2 can train without a label")
    y = labels.classes(table, label) if options.type < 2 else labels.targets(table, label)
    is_assumed = options.label is None and y.dtype != object
    if is_assumed and objection(label, read_column(table, label)) == NUMBERS_ROWS:
        raise ValueError(
            f"{table.source}: the label is the first column by default, but "
            f"{table.called(label)} seems only to number the rows. Name the label with --label."
        )
    return y
