"""A model file of either format, and the rows that it is applied to."""

import reprlib
import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.model import HostMatrix, as_csr
from .._io.columns import narrow, pick, shift, used_columns
from .._io.files import ZIP, decode, read_bytes
from .._io.libsvm import ModelFile
from .._io.native import Archive
from .._io.rows import read_data
from .._io.scaling import Scaling
from .._io.steps import LEFT_OUT
from .._io.table import Table, as_number
from .._kernels.formulas import Precomputed
from . import tables


@dataclass(frozen=True)
class TrainedModel:
    """An estimator whose classes are numbered, and whose column i is a data file's index i."""

    estimator: BaseSVM
    labels: np.ndarray
    scaling: Scaling | None = None
    names: list[str] | None = None  # of the features, if it was trained on a table
    label: str | None = None

    @classmethod
    def read(cls, path: str) -> Self:
        """Read a file once, since it may be a pipe."""
        if not (contents := read_bytes(path)).startswith(ZIP):
            file = ModelFile.from_text(decode(contents, path), path, first_index=0)
            return cls(file.estimator, file.labels)
        estimator, steps, _, label, first = Archive.from_bytes(contents, path)
        match [step for step in steps if step not in LEFT_OUT]:
            case []:
                scaling = None
            case [Scaling() as scaling]:
                pass
            case _:
                raise ValueError(f"{path} holds a pipeline, which only Python can apply")
        model = model_of(estimator)
        if len(model.intercept) > 1 and not model.n_classes:
            raise ValueError(f"{path} predicts several targets, which only Python can ask for")
        labels = np.empty(0, int) if model.classes is None else model.classes
        names = None if model.feature_names_in is None else list(model.feature_names_in)
        model = replace(
            model,
            classes=np.arange(len(labels)) if len(labels) else None,
            support_vectors=shift(as_csr(model.support_vectors), first),
            feature_names_in=None,
        )
        labels = labels if labels.dtype.kind in "iuf" else labels.astype(str).astype(object)
        scaling = scaling and scaling._replace(columns=scaling.columns + first)
        return cls(with_model(estimator, model), labels, scaling, names, label)

    def read_rows(
        self, path: str, label: str | None
    ) -> tuple[sparse.csr_matrix, np.ndarray | None]:
        """A test file's rows, and their targets if it has any."""
        if (table := tables.open_table(path, label)) is None:
            if self.labels.dtype == object:
                raise ValueError(f"the model's labels are text, so {path} must be a .csv or .tsv")
            return read_data(path)
        first = 1
        if (names := self.names) is None:
            label, names = tables.split_names(table, label)
            first = self._first_index(table, len(names))
        elif label is None and self.label in table.names:
            label = self.label
        X = shift(tables.features(table, names), first - 1)
        table.check_no_row_is_empty()
        return X, self._targets(table, label) if label and not table.is_empty(label) else None

    def _first_index(self, table: Table, features: int) -> int:
        """The index of a table's first feature, for a model that knows no names."""
        vectors = as_csr(model_of(self.estimator).support_vectors)
        scales_zero = self.scaling is not None and 0 in self.scaling.columns
        first = 0 if scales_zero or 0 in vectors.indices else 1
        if features < (needed := vectors.shape[1] - first):
            raise table.header_fault(
                f"It has {features} features, but the model uses {needed}. "
                "If no column is the label, pass --label ''."
            )
        if features > needed > 0:
            message = f"{table.path} has {features} features, but the model uses only {needed}"
            warnings.warn(message, stacklevel=1)
        return first

    def _targets(self, table: Table, label: str) -> np.ndarray | None:
        if is_regressor(self.estimator):
            return table.numbers([label])[:, 0]
        y = texts = table.texts(label)
        if self.labels.dtype != object:
            y = np.array(list(map(as_number, texts)))
        known = set(self.labels.tolist() or [1, -1])
        if strange := [text for text, value in zip(texts, y, strict=True) if value not in known]:
            cause = f"{len(strange)} of {len(y)} labels, such as {reprlib.repr(strange[0])}"
            warnings.warn(f"{table.path}: the model never predicts {cause}", stacklevel=1)
        return y

    def align(self, X: sparse.csr_matrix) -> tuple[BaseSVM, HostMatrix]:
        """The estimator and a file's rows with the same columns, scaled as in training."""
        model = model_of(self.estimator)
        if isinstance(model.kernel, Precomputed):
            if X.shape[1] <= (needed := model.support.max(initial=-1) + 1):
                raise ValueError(f"kernel column {needed} of the model is missing")
            rows = np.union1d([0], model.support)
            support, count = np.searchsorted(rows, model.support), len(rows)
            model = replace(model, support=support, shape_fit=(count, count), n_features_in=count)
            return with_model(self.estimator, model), pick(X, rows + 1).toarray()
        columns = used_columns(X, vectors := as_csr(model.support_vectors))
        if self.scaling:
            columns = np.union1d(columns, self.scaling.columns)
        X = narrow(X, columns)
        model = replace(model, support_vectors=narrow(vectors, columns), n_features_in=len(columns))
        X = self.scaling.over(columns).apply(X) if self.scaling else X
        return with_model(self.estimator, model), X
