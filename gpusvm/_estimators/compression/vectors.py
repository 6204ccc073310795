"""Kernel values between some rows and a model's vectors, which may be fixed or free to move."""

import numpy as np

from ..._backends import cpu_backend
from ..._kernels.formulas import Formula, Rbf
from ..._kernels.gram import Gram
from ..._kernels.layout import is_sparse, to_device
from ..._kernels.row_format import formatted
from ..model import FittedModel, HostMatrix, as_csr, dense

THINNEST = 1 / 32
"""Vectors that move become dense, so those of a lower density stay where they are."""

WIDEST = 1000
"""So do sparse vectors of more columns: the rows would have to be made dense too."""

FARTHEST = 1e8
"""The gamma |x|² of a centred vector, beyond which distances cancel too badly to follow a slope."""


def rbf(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """exp(-|x - z|²), in place and in few passes, since a descent spends most of its time here."""
    exponents = left @ (2 * right.T)
    exponents -= np.vecdot(left, left)[:, None]
    exponents -= np.vecdot(right, right)
    # The floor keeps products of values from being subnormal, which is very slow.
    return np.asarray(np.exp(np.clip(exponents, -100, 0, out=exponents), out=exponents))


class FixedVectors:
    """The support vectors as they are. Without a formula, the rows hold their kernel values."""

    def __init__(self, model: FittedModel, X: HostMatrix) -> None:
        self.model, self.X, self._gram = model, X, None
        if isinstance(model.kernel, Formula):
            backend = cpu_backend()
            vectors = to_device(backend, model.support_vectors)
            form, _, columns, _ = formatted(backend, model.kernel, vectors, np.float64)
            rows, _ = form.prepare(to_device(backend, X), np.float64)
            self._gram = Gram(backend, form.source(columns, rows))

    def values(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """(rows, vectors), by their numbers."""
        if self._gram is None:
            return np.asarray(self.X[np.ix_(rows, vectors)])
        return np.asarray(self._gram.matrix(vectors.astype(np.int64), rows.astype(np.int64)))

    def taken(self, vectors: np.ndarray) -> HostMatrix:
        """These vectors, as a model's `support_vectors`."""
        every = self.model.support_vectors
        return every if self._gram is None else every[vectors]


class MovableVectors:
    """An RBF model's vectors. They and the rows are held centred, in units where gamma is 1."""

    def __init__(self, model: FittedModel, X: HostMatrix) -> None:
        self.sparse, vectors = is_sparse(model.support_vectors), dense(model.support_vectors)
        self.centre, self.scale = vectors.mean(axis=0), np.sqrt(model.kernel.gamma)
        self.originals = (vectors - self.centre) * self.scale
        self.points = self.originals.copy()
        self.rows = (dense(X) - self.centre) * self.scale

    @staticmethod
    def suits(model: FittedModel) -> bool:
        if not isinstance(model.kernel, Rbf):
            return False
        vectors = model.support_vectors
        count, width = vectors.shape
        if is_sparse(vectors) and (width > WIDEST or vectors.size < THINNEST * count * width):
            return False
        return bool(0 < model.kernel.gamma * np.sum(np.ptp(dense(vectors), axis=0) ** 2) < FARTHEST)

    def values(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """(rows, vectors), by their numbers."""
        return rbf(self.rows[rows], self.points[vectors])

    def taken(self, vectors: np.ndarray) -> HostMatrix:
        """These vectors, as a model's `support_vectors`."""
        found = self.points[vectors] / self.scale + self.centre
        return as_csr(found) if self.sparse else found
