"""The fitted model: one frozen value, which fits, searches, files and conversions all build.

An estimator publishes it as scikit-learn's attributes, where the field `x` is `x_`. Those are
also what pickles and model files hold, so they are the one copy, and may be edited.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn import get_config

from .._backends.types import Array
from .._containers import Data, Input
from .._kernels.formulas import KERNELS, Kernel
from .._kernels.jobs import offsets_of, ranges
from .._kernels.used_columns import is_wide
from .._solvers.problem.tasks import class_pairs
from .prediction.predictor import Predictor
from .state import PRIVATE

HostMatrix: TypeAlias = np.ndarray | sparse.csr_matrix


def dense(matrix: HostMatrix) -> np.ndarray:
    """A host matrix as an array."""
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def as_csr(matrix: HostMatrix) -> sparse.csr_matrix:
    """A matrix in the sparse class that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if arrays else sparse.csr_matrix)(matrix, dtype=float)


class HeldOut(NamedTuple):
    """Decisions that a search has already computed, for one very object."""

    X: Data
    predictor: Predictor
    decisions: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedModel:
    """See docs/api.md for the attributes. A field that is None is not published."""

    kernel: Kernel
    support: np.ndarray
    support_vectors: HostMatrix
    n_support: np.ndarray
    dual_coef: HostMatrix
    intercept: np.ndarray
    shape_fit: tuple[int, ...]
    n_features_in: int | None = None
    feature_names_in: np.ndarray | None = None

    dtype: str = "float64"  # of kernel values in prediction; float32 only if it passes a trial
    pairs: bool = False  # whether `dual_coef` is laid out by class pairs, as in LIBSVM
    multilabel: bool = False  # whether each problem is a label that a row has or lacks
    calibration: tuple[float, ...] | None = None  # LIBSVM's, for models that are not classifiers
    training_items: Data = None  # for a kernel function: all rows, or in their order the support
    checkpoint: tuple[str, np.ndarray, np.ndarray, float] | None = None  # see resuming.py
    held_out: HeldOut | None = None

    # Of classifiers
    classes: np.ndarray | None = None
    class_weight: np.ndarray | None = None
    probA: np.ndarray | None = None
    probB: np.ndarray | None = None
    margin: np.ndarray | None = None

    # How the fit went
    device: str = "cpu"
    fit_status: int = 0
    n_iter: np.ndarray | int = 0
    objective: np.ndarray | None = None
    kkt_violation: np.ndarray | None = None
    dual_gap: np.ndarray | None = None
    agreement: float | None = None  # with the model that this one was compressed from

    @classmethod
    def from_attributes(cls, state: Mapping[str, Any]) -> Self:
        """The model that an estimator's `__dict__` describes."""
        form = dict(state["_form"])
        kind = KERNELS[form.pop("kernel")]
        kernel = kind(state["gamma_"], form.pop("degree"), form.pop("coef0"))
        published = {name: state[key] for name, key in ATTRIBUTES.items() if key in state}
        return cls(kernel=kernel, **form, **published)

    def amended(self, **changes: object) -> Self:
        """`dataclasses.replace`, which for so many fields would be a thirtieth of a small fit."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **changes)
        return twin

    def attributes(self) -> dict[str, object]:
        """The inverse of `from_attributes`. `_form` holds what has no public name."""
        kernel, own = self.kernel, {k: v for k, v in vars(self).items() if v is not None}
        form = {"kernel": kernel.name, "degree": kernel.degree, "coef0": kernel.coef0}
        form |= {name: own[name] for name in FORM if name in own}
        published = {key: own[name] for name, key in ATTRIBUTES.items() if name in own}
        return published | {"gamma_": kernel.gamma, "_form": form}

    @property
    def n_classes(self) -> int:
        """Zero unless this is a classifier that gives each row one class."""
        return 0 if self.classes is None or self.multilabel else len(self.classes)

    def given_columns(self) -> tuple[np.ndarray, int]:
        """The support vectors' places in a row of given kernel values, and that row's length."""
        items, support = self.training_items, self.support
        if items is not None and Input.of(items).count == len(support):
            return np.sort(support).searchsorted(support), len(support)
        return support, self.shape_fit[0]

    def coefficient_rows(self) -> HostMatrix:
        """(problems, support vectors)."""
        if not self.pairs:
            return self.dual_coef
        pairs = class_pairs(self.n_classes)
        counts = self.n_support[pairs.ravel()]
        columns = ranges(offsets_of(self.n_support)[pairs.ravel()], counts)
        lines = np.repeat((pairs[:, ::-1] - [1, 0]).ravel(), counts)
        parts = dense(self.dual_coef)[lines, columns], columns, offsets_of(counts)[::2]
        return sparse.csr_array(parts, (len(pairs), len(self.support)))

    def linear_weights(self) -> HostMatrix:
        """(problems, features): each problem's w, if the kernel is linear."""
        rows, vectors = self.coefficient_rows(), self.support_vectors
        if isinstance(vectors, np.ndarray):
            return rows @ vectors
        if not is_wide(vectors.shape[1], vectors.nnz):
            return type(vectors)(rows @ vectors)
        # SciPy's product takes memory by the width.
        used, places = np.unique(vectors.indices, return_inverse=True)
        narrow = sparse.csr_array(
            (vectors.data, places, vectors.indptr), (rows.shape[1], len(used))
        )
        weights = sparse.csr_array(rows @ narrow)
        parts = weights.data, used[weights.indices], weights.indptr
        return type(vectors)(parts, (rows.shape[0], vectors.shape[1]))


FORM = ("dtype", "pairs", "multilabel", "calibration")
ATTRIBUTES = {
    field.name: f"{field.name}_"
    for field in fields(FittedModel)
    if field.name not in ("kernel", *FORM)
} | {name[1:]: name for name in PRIVATE}
