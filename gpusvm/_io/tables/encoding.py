"""From a table's columns to a model's: medians for missing numbers, and one-hot text."""

import math
import reprlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from . import cells
from .table import Notation, Table

NUMBER, DATE, TEXT = KINDS = "number", "date", "text"


def _are_texts(values: object) -> bool:
    """Whether this is a tuple of distinct texts."""
    return isinstance(values, tuple) and len({v for v in values if type(v) is str}) == len(values)


def _measures(table: Table, kinds: Mapping[str, str]) -> np.ndarray:
    """(rows, the columns that are not text), with NaN for what is missing."""
    read = {NUMBER: table.numbers, DATE: table.dates}
    columns = [read[kind](name) for name, kind in kinds.items() if kind != TEXT]
    return np.reshape(columns, (len(columns), len(table))).T


def _codes(values: np.ndarray, categories: Sequence[str], decimal: str | None) -> np.ndarray:
    """Each value's place among the categories, or -1."""
    code_of = {category: code for code, category in enumerate(categories)}
    # A frame has 7 for 007 and True for TRUE, if no other cell of the column is text.
    by_number = {cells.number(category, decimal or "."): code for category, code in code_of.items()}
    for value in set(values) - code_of.keys():
        number = cells.number(value)
        code_of[value] = by_number.get(number, -1) if math.isfinite(number) else -1
    return np.array([code_of[value] for value in values], np.intp)


class Encoding(NamedTuple):
    """What a training table taught. The model's columns are its numbers, then its categories."""

    kinds: dict[str, str]  # of each feature, by name
    medians: np.ndarray  # of each that is not text
    categories: tuple[tuple[str, ...], ...]  # of each that is. The empty one is a missing value.
    header: tuple[str, ...] = ()  # all the table's columns, by which others can be counted off
    label: str | None = None
    decimal: str | None = None
    day_first: bool | None = None

    @property
    def texts(self) -> dict[str, tuple[str, ...]]:
        """The categories of each column of text."""
        names = (name for name, kind in self.kinds.items() if kind == TEXT)
        return dict(zip(names, self.categories, strict=True))

    def names(self) -> list[str]:
        """Those of the model's columns."""
        measured = [name for name, kind in self.kinds.items() if kind != TEXT]
        return measured + [f"{name}={each}" for name, own in self.texts.items() for each in own]

    def aligned(self, table: Table) -> Table:
        """A table with this notation and, if it has no header, the names that fit its width."""
        table = replace(table, assumed=Notation(self.decimal, self.day_first))
        if table.has_header:
            table.check_has(self.kinds)
            return table
        if table.filled_width <= (width := len(self.header)) < len(table.names):
            table = replace(table, names=table.names[:width], columns=table.columns[:width])
        unlabelled = [name for name in self.header if name != self.label]
        layouts = {
            len(names): list(names) for names in (self.kinds, unlabelled, self.header) if names
        }
        if len(table.names) not in layouts:
            raise table.header_fault(
                f"it has {len(table.names)} columns and no header, but the model was trained on "
                f"{len(self.header)}, of which {len(self.kinds)} are features."
            )
        return replace(table, names=layouts[len(table.names)])

    def apply(self, table: Table) -> sparse.csr_matrix:
        """The model's columns. A category that training never saw has none of its own."""
        measures = _measures(table, self.kinds)
        blocks = [sparse.csr_matrix(np.where(np.isnan(measures), self.medians, measures))]
        for name, categories in self.texts.items():
            codes = _codes(table.categories(name), categories, self.decimal)
            rows = np.flatnonzero(codes >= 0)
            entries = np.ones(len(rows)), (rows, codes[rows])
            blocks.append(sparse.csr_matrix(entries, (len(table), len(categories))))
        return sparse.csr_matrix(sparse.hstack(blocks, "csr"))

    def missing(self, table: Table) -> dict[str, int]:
        """How many cells of each column take its median."""
        names = (name for name, kind in self.kinds.items() if kind != TEXT)
        counts = np.isnan(_measures(table, self.kinds)).sum(axis=0).tolist()
        return dict(zip(names, counts, strict=True))

    def warn_of_novelties(self, table: Table) -> None:
        """Say which categories are new."""
        found = []
        for name, categories in self.texts.items():
            values = table.categories(name)
            if len(new := values[(_codes(values, categories, self.decimal) < 0) & (values != "")]):
                found += [f"{len(new):,} in {table.called(name)}, such as {reprlib.repr(new[0])}"]
        if found:
            more = f"; and some in {len(found) - 3} more columns" * (len(found) > 3)
            cause = "values that training never saw count as no category"
            warnings.warn(f"{table.source}: {cause}: {'; '.join(found[:3])}{more}", stacklevel=2)

    def check(self, width: int) -> None:
        """Raise a ValueError unless this is whole, and gives so many columns."""
        kinds = list(self.kinds.values())
        if not (
            _are_texts(tuple(self.kinds))
            and set(kinds) <= set(KINDS)
            and self.medians.shape == (len(kinds) - kinds.count(TEXT),)
            and self.medians.dtype == float
            and np.isfinite(self.medians).all()
            and len(self.categories) == kinds.count(TEXT)
            and all(map(_are_texts, self.categories))
            and len(self.medians) + sum(map(len, self.categories)) == width
            and all(type(name) is str for name in self.header)
            and isinstance(self.label, str | None)
            and self.decimal in (None, *cells.NUMERALS)
            and self.day_first in (None, False, True)
        ):
            raise ValueError("the table's encoding is damaged, or not that of the model's columns")

    def as_transformer(self, width: int) -> "TableEncoder":
        """A fitted one."""
        encoder = TableEncoder(self.kinds, self.header, self.label, self.decimal, self.day_first)
        encoder.medians_, encoder.categories_ = self.medians, self.categories
        return encoder

    @classmethod
    def from_transformer(cls, transformer: object) -> "Encoding | None":
        """The inverse of `as_transformer`, if this is one."""
        return transformer.encoding() if type(transformer) is TableEncoder else None


def _as_table(X: Any) -> Table:
    if not isinstance(X, pd.DataFrame):
        if hasattr(X, "column_names") or hasattr(X, "columns"):  # pyarrow's and Polars'
            names = getattr(X, "column_names", None) or X.columns
            X = {name: np.asarray(X[name]) for name in names}
        X = pd.DataFrame(X.toarray() if sparse.issparse(X) else X).infer_objects()
    if X.empty:
        raise ValueError(f"X has no rows or no columns: its shape is {X.shape}.")
    return Table.of_frame(X, "X")


class TableEncoder(TransformerMixin, BaseEstimator):
    """The first step of a model that `gpusvm train` made from a table.

    It finds a data frame's columns by name, and an array's by position. A missing number takes
    the training median, and text is one-hot encoded. `handle_unknown` may be "warn" or "ignore".
    Pickles name this class.
    """

    def __init__(
        self,
        kinds: Mapping[str, str],
        header: tuple[str, ...] = (),
        label: str | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        *,
        handle_unknown: str = "warn",
        sparse_output: bool = False,
    ) -> None:
        self.kinds = kinds
        self.header = header
        self.label = label
        self.decimal = decimal
        self.day_first = day_first
        self.handle_unknown = handle_unknown
        self.sparse_output = sparse_output

    def _encoding(self, medians: np.ndarray, categories: tuple[tuple[str, ...], ...]) -> Encoding:
        origin = self.header, self.label, self.decimal, self.day_first
        return Encoding(dict(self.kinds), medians, categories, *origin)

    def encoding(self) -> Encoding:
        """All that a model file holds of it."""
        check_is_fitted(self)
        return self._encoding(self.medians_, self.categories_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns that it needs."""
        return np.array(list(self.kinds), object)

    @property
    def n_features_in_(self) -> int:
        """Their number."""
        return len(self.kinds)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Those of the model's columns. A category's is like `colour=red`."""
        return np.array(self.encoding().names(), object)

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the medians and the categories."""
        table = self._encoding(np.empty(0), ()).aligned(_as_table(X))
        measures = pd.DataFrame(_measures(table, self.kinds))
        texts = (table.categories(name) for name, kind in self.kinds.items() if kind == TEXT)
        self.categories_ = tuple(tuple(sorted(set(values))) for values in texts)
        self.medians_ = measures.median().fillna(0).to_numpy(float)
        return self

    def transform(self, X: Any) -> np.ndarray | sparse.csr_matrix:
        """The model's columns."""
        encoding = self.encoding()
        rows = encoding.apply(table := encoding.aligned(_as_table(X)))
        if self.handle_unknown == "warn":
            encoding.warn_of_novelties(table)
        return rows if self.sparse_output else rows.toarray()
