"""Putting rows into the form in which a device computes kernel values best."""

import numpy as np

from .._backends import Backend, fault_of
from .._backends.types import Array, Computed, Csr, DType, Features, Matrix
from .formulas import Formula
from .layout import densify, density, sparsify, take_rows

SURVEY_ROWS = 256
FAR = 100.0
"""The gamma * |x|² beyond which the RBF expansion needs centred rows."""


class RowFormat:
    """A layout and an origin, chosen from some rows and then applied to any others.

    The layout follows the density, whatever the container. The RBF kernel is computed as
    |x|² + |z|² - 2 x·z, which cancels badly far from the origin, so its dense rows are centred.
    """

    def __init__(self, backend: Backend, kernel: Formula, matrix: Matrix) -> None:
        self.backend, self.kernel = backend, kernel
        xp, (height, width) = backend.xp, matrix.shape
        self.centre: Array | None = None
        self.far = False
        self.sparse = isinstance(matrix, Csr) and (
            density(xp, matrix) < backend.tuning.sparse_below
            and (density(xp, matrix) < 0.1 or not self._is_far(matrix))
        )
        if self.sparse or height == 0:
            return

        stride = -(-height // SURVEY_ROWS)
        survey = densify(backend, take_rows(backend, matrix, np.arange(0, height, stride)))
        if kernel.translation_invariant:
            self.centre = xp.mean(xp.astype(survey, xp.float64), axis=0)
            self.far = not kernel.gamma * float(xp.sum(self.centre * self.centre)) < FAR
        thin = not isinstance(matrix, Csr) and width > 16 and stride > 1
        self.sparse = thin and not self.far and density(xp, survey) < backend.tuning.sparse_below
        if self.sparse and not backend.shares_host_memory:  # Dense input has not tested that code.
            self.sparse = fault_of(backend, kernel.term, sparse=True) is None

    def _is_far(self, matrix: Csr) -> bool:
        if not self.kernel.translation_invariant or matrix.shape[0] == 0:
            return False
        xp = self.backend.xp
        _, norms = self.backend.convert(matrix, None, xp.float64)
        return not self.kernel.gamma * float(xp.min(norms)) < FAR

    def lay_out(self, matrix: Matrix) -> Matrix:
        """Rows in this layout."""
        return (sparsify if self.sparse else densify)(self.backend, matrix)

    def prepare(self, matrix: Matrix, dtype: DType) -> tuple[Features, Array]:
        """Rows as `Features` of the given type, and their squared lengths."""
        backend, xp = self.backend, self.backend.xp
        # Near the origin float64 has digits to spare, and uncentred rows need no copy.
        centred = not self.sparse and (self.far or dtype == xp.float32)
        rows, norms = backend.convert(self.lay_out(matrix), self.centre if centred else None, dtype)
        return Features(rows, xp.astype(self.kernel.shift(norms), dtype)), norms

    def source(self, left: Features, right: Features) -> Computed:
        """The kernel between two sets of prepared rows."""
        kernel = self.kernel
        return Computed(left, right, kernel.link, kernel.scale, kernel.degree, kernel.term)
