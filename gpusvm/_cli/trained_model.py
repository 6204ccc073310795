"""A model file of either format, and its answers for rows in a data file's numbering."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.preprocessing import MinMaxScaler

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.model import FittedModel, HostMatrix, as_csr
from .._io.columns import narrow, pick, shift, used_columns
from .._io.files import ZIP, decode, read_bytes
from .._io.libsvm import ModelFile
from .._io.native import Archive
from .._io.scaling import Scaling, scale_wide_rows
from .._io.steps import LEFT_OUT
from .._io.tables.encoding import Encoding
from .._kernels.formulas import Precomputed


def _needs_dense(scaler: BaseEstimator) -> bool:
    centres = getattr(scaler, "with_mean", False) or getattr(scaler, "with_centering", False)
    return bool(centres) or isinstance(scaler, MinMaxScaler)


def _with_width(X: sparse.csr_matrix, least: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((X.data, X.indices, X.indptr), (X.shape[0], max(X.shape[1], least)))


@dataclass(frozen=True)
class TrainedModel:
    """An estimator, and all that comes before it."""

    estimator: BaseEstimator
    labels: np.ndarray  # of its `classes_`, which may be only their numbers
    first_index: int = 0  # a data file's index of its column 0
    encoding: Encoding | None = None
    scalers: tuple[Scaling | BaseEstimator, ...] = ()
    names: list[str] | None = None  # of the columns that it takes from a table
    label: str | None = None
    is_libsvm: bool = False

    @classmethod
    def read(cls, path: str) -> Self:
        """Read a file once, since it may be a pipe."""
        if not (contents := read_bytes(path)).startswith(ZIP):
            file = ModelFile.from_text(decode(contents, path), path, first_index=0)
            return cls(file.estimator, file.labels, is_libsvm=True)
        archive = Archive.from_bytes(contents, path)
        steps = [step for step in archive.steps if step not in LEFT_OUT]
        encoding = next((step for step in steps if isinstance(step, Encoding)), None)
        scalers = tuple(step for step in steps if step is not encoding)
        # The rows that these are given have no names, and they would warn of that.
        parts = [part for part in (*steps, archive.estimator) if isinstance(part, BaseEstimator)]
        all_names = [vars(part).pop("feature_names_in_", None) for part in parts]
        names = None if all_names[0] is None else all_names[0].tolist()
        labels = getattr(archive.estimator, "classes_", np.empty(0, int))
        labels = labels if labels.dtype.kind in "iuf" else labels.astype(str).astype(object)
        label = archive.label
        if encoding is not None:
            names, label = list(encoding.kinds), encoding.label
        first = archive.first_index
        return cls(archive.estimator, labels, first, encoding, scalers, names, label)

    @property
    def kernel_model(self) -> FittedModel | None:
        """None for a linear model, which has weights instead."""
        return model_of(self.estimator) if isinstance(self.estimator, BaseSVM) else None

    @property
    def is_multilabel(self) -> bool:
        """Whether it gives a row any number of labels."""
        return self.kernel_model is not None and self.kernel_model.multilabel

    @property
    def marks(self) -> tuple[float, ...]:
        """What -b 1 gave a model that is no classifier."""
        return () if self.kernel_model is None else self.kernel_model.calibration or ()

    @property
    def has_probabilities(self) -> bool:
        """Whether it can answer -b 1."""
        return bool(self.marks) or hasattr(self.estimator, "predict_proba")

    @property
    def indices(self) -> range:
        """Those of a data file that it is known to have been trained on."""
        first, model = self.first_index, self.kernel_model
        if self.is_libsvm and model is not None:
            vectors = as_csr(model.support_vectors)
            return range(0 if 0 in vectors.indices else 1, vectors.shape[1])
        return range(first, first + self.estimator.n_features_in_)

    def _scaled(self, X: sparse.csr_matrix, scaler: Scaling | BaseEstimator) -> sparse.csr_matrix:
        """Features that training did not have stay as they are."""
        first, X = self.first_index, _with_width(X, self.indices.stop)
        if isinstance(scaler, Scaling):
            return scale_wide_rows(X, scaler.columns + first, scaler.mean, scaler.scale)
        known = pick(X, np.array(self.indices))
        others = X - _with_width(shift(known, first), X.shape[1])
        scaler.set_output(transform="default")
        scaled = scaler.transform(known.toarray() if _needs_dense(scaler) else known)
        return others + _with_width(shift(sparse.csr_matrix(scaled), first), X.shape[1])

    def align(self, X: sparse.csr_matrix) -> tuple[BaseEstimator, HostMatrix]:
        """The estimator and a file's rows with the same columns, scaled as in training."""
        for scaler in self.scalers:
            X = self._scaled(X, scaler)
        if (model := self.kernel_model) is None:
            return self.estimator, pick(X, np.array(self.indices))
        if isinstance(model.kernel, Precomputed):
            if X.shape[1] <= (needed := model.support.max(initial=-1) + 1):
                raise ValueError(f"kernel column {needed} of the model is missing")
            rows = np.union1d([0], model.support)
            support, count = np.searchsorted(rows, model.support), len(rows)
            model = replace(model, support=support, shape_fit=(count, count), n_features_in=count)
            return with_model(self.estimator, model), pick(X, rows + 1).toarray()
        vectors = shift(as_csr(model.support_vectors), self.first_index)
        columns = used_columns(X, vectors)
        model = replace(model, support_vectors=narrow(vectors, columns), n_features_in=len(columns))
        return with_model(self.estimator, model), narrow(X, columns)
