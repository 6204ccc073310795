"""The file that `predict` is given, as rows that suit a model."""

import reprlib
import warnings
from argparse import Namespace
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor

from .._io.columns import shift
from .._io.rows import check_no_line_is_blank, lacks_labels, parse_data, parse_label_lists
from .._io.tables import cells, labels
from .._io.tables.encoding import Encoding
from .._io.tables.files import check_no_row_is_empty
from .._io.tables.table import Table
from .tables import open_data, other_names
from .trained_model import TrainedModel


class Rows(NamedTuple):
    """Rows in which column i is a data file's index i."""

    X: sparse.csr_matrix
    y: np.ndarray | list[tuple[float, ...]] | None  # a target or a list of labels for each
    table: Table | None = None


def read_rows(trained: TrainedModel, options: Namespace) -> Rows:
    """A test file's rows, and their targets if it has any."""
    names = trained.names or []
    found = open_data(options.test_file, options, names[0] if len(names) == 1 else None)
    if not isinstance(found, Table):
        return _of_text(trained, found, options.test_file)
    if trained.encoding is not None:
        rows = _encoded(trained.encoding, found, trained, options.label)
    else:
        rows = _of_numbers(trained, found, options.label)
    check_no_row_is_empty(found)
    return rows


def _of_text(trained: TrainedModel, text: str, path: str) -> Rows:
    if trained.labels.dtype == object:
        raise ValueError(f"the model's labels are text, so {path} must be a table")
    if trained.encoding is not None and trained.encoding.categories:
        raise ValueError(f"the model has columns of text, so {path} must be a table")
    if not (trained.is_multilabel or lacks_labels(text)):
        return Rows(*parse_data(text, path))
    X, lists = parse_label_lists(text, path)
    check_no_line_is_blank(text, path)
    return Rows(X, lists if any(lists) else None)


def _label(table: Table, given: str | None, trained: str | None) -> str | None:
    if given is None:
        return trained if trained and table.places(trained) else None
    return given.strip() and labels.named(table, given)


def _encoded(encoding: Encoding, table: Table, trained: TrainedModel, given: str | None) -> Rows:
    if table.has_header and not any(map(table.places, encoding.kinds)):
        remedy = "If that is a row, pass --no-header."
        raise table.header_fault(f"It has none of the model's columns. {remedy}")
    table = encoding.aligned(table)
    X = shift(encoding.apply(table), trained.first_index)
    encoding.warn_of_novelties(table)
    return Rows(X, _targets(trained, table, _label(table, given, trained.label)), table)


def _of_numbers(trained: TrainedModel, table: Table, given: str | None) -> Rows:
    """For a model that knows neither medians nor categories."""
    if trained.names is not None and table.has_header:
        label, names = _label(table, given, trained.label), trained.names
        table.check_has(names)
    else:
        labels.check_header(table, given)
        label = labels.choose_label(table, given)
        names = other_names(table, label)
        _check_width(table, len(names), len(trained.indices))
    columns = [table.numbers(name) for name in names]
    for name, values in zip(names, columns, strict=True):
        table.refuse(name, np.isnan(values), "is missing, and the model has no median to fill in.")
    X = shift(sparse.csr_matrix(np.column_stack(columns)), trained.indices.start)
    return Rows(X, _targets(trained, table, label), table)


def _check_width(table: Table, features: int, needed: int) -> None:
    if features < max(needed, 1):
        raise table.header_fault(
            f"It has {features} features, but the model uses {needed}. "
            "If no column is the label, pass --label ''."
        )
    if features > needed > 0:
        message = f"{table.source} has {features} features, but the model uses only {needed}"
        warnings.warn(message, stacklevel=1)


def _targets(trained: TrainedModel, table: Table, label: str | None) -> np.ndarray | None:
    if not label or trained.is_multilabel:
        return None
    # Files whose labels are withheld often have ? in their place.
    withheld = set(table.texts(label)) <= cells.ABSENT - set(trained.labels.tolist())
    if withheld:
        return None
    if is_regressor(trained.estimator):
        return labels.targets(table, label)
    texts = labels.label_texts(table, label)
    if trained.labels.dtype == object:
        truths = {own.lower(): own for own in trained.labels if own.lower() in cells.TRUTHS}
        known = set(trained.labels.tolist())
        y = np.array([t if t in known else truths.get(t.lower(), t) for t in texts], object)
    else:
        known = set(trained.labels.tolist() or [1, -1])
        y = replace(table, decimal=table.notation.decimal or ".").read_numbers(label)
    if strange := [text for text, value in zip(texts, y, strict=True) if value not in known]:
        cause = f"{len(strange)} of {len(y)} labels, such as {reprlib.repr(strange[0])}"
        warnings.warn(f"{table.source}: the model never predicts {cause}", stacklevel=1)
    return y
