"""A table's columns as the label and the numbered features of a LIBSVM file."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from .._io.columns import shift
from .._io.table import Table, as_number, delimiter_of


def open_table(path: str, label: str | None) -> Table | None:
    """None if the name is not that of a table."""
    if delimiter_of(path):
        return Table(path)
    if label is not None:
        raise ValueError(f"--label needs a name that ends in .csv or .tsv, and {path} does not")
    return None


def split_names(table: Table, label: str | None) -> tuple[str, list[str]]:
    """The label's name, which is empty if there is none, and the features'."""
    chosen = next(filter(None, table.names)) if label is None else label.strip()
    if chosen and chosen not in table.names:
        raise table.header_fault(f"It lacks the column {chosen!r}.")
    names = table.names_besides(chosen)
    if not label and not np.isnan(list(map(as_number, names))).any():
        raise table.header_fault(
            "That looks like a row. Add a line of names above it, or, if these are the names, "
            "give the label's with --label."
        )
    return chosen, names


def features(table: Table, names: Sequence[str], remedy: str = "") -> sparse.csr_matrix:
    """These columns as features 1, 2, 3 and so on."""
    return shift(sparse.csr_matrix(table.numbers(names, remedy)), 1)
