"""Putting rows into the form in which a device computes kernel values best."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends import Backend
from .._backends.types import Array, Computed, Csr, DType, Epilogue, Features, Matrix, Term
from .far_columns import FAR_REACHES, FarColumns
from .formulas import Decaying, Formula
from .layout import densify, density, sparsify, take_rows, unit_of
from .levels import FEWEST_FEATURES, Levels, levels_of
from .used_columns import UsedColumns

SURVEY_ROWS = 256
FAR = 100.0
"""The gamma * |x|² beyond which the RBF expansion needs centred rows."""


class RowFormat:
    """A layout and an origin, chosen from some rows and then applied to any others.

    The layout follows the density, whatever the container. The RBF kernel is computed as
    |x|² + |z|² - 2 x·z, which cancels badly far from the origin, so its dense rows are centred.
    If a kernel allows it, rows are also tried from their columns' medians. One-hot columns that
    have been standardised are sparse again from that `origin`. Each column is reflected so that its
    mean lies above the origin, which keeps binary data binary. Dense rows that take evenly spaced
    `levels` are centred on one of them, and so stay whole multiples of their unit.

    Before all that, far values may be moved and empty columns left out. Such a format
    `is_bound` to its rows: it serves only where one side of each kernel value is among them.
    """

    def __init__(
        self, backend: Backend, kernel: Formula, matrix: Matrix, moved: FarColumns | None = None
    ) -> None:
        self.backend, self.kernel = backend, kernel
        narrowed = UsedColumns.if_wide(backend, matrix, kernel.term)
        self._rewrites = [step for step in (moved, narrowed) if step is not None]
        matrix = self._rewritten(matrix)
        xp, (height, width) = backend.xp, matrix.shape
        self.width = width
        self.centre: Array | None = None
        self.origin: Array | None = None
        self.levels: Levels | None = None
        self.far = False
        self.sparse = isinstance(matrix, Csr) and self._pays(density(xp, matrix), lambda: matrix)
        if self.sparse or height == 0:
            return

        stride = math.ceil(height / SURVEY_ROWS)
        survey = densify(backend, take_rows(backend, matrix, np.arange(0, height, stride)))
        if kernel.translation_invariant:
            self.centre = xp.sum(survey, axis=0, dtype=xp.float64) / survey.shape[0]
            self.far = not self._is_near(self.centre)
        if stride == 1:  # So few rows are quick in any format.
            return
        if not isinstance(matrix, Csr) and width > 16:
            self._try_sparse(survey)
        if not self.sparse and kernel.term is Term.PRODUCT and width >= FEWEST_FEATURES:
            self._try_quantised(survey)

    def _try_quantised(self, survey: Array) -> None:
        xp = self.backend.xp
        self.levels = levels_of(xp, survey, with_zero=self.centre is None)
        if self.levels and self.centre is not None:
            self.centre = self.levels.nearest(xp, self.centre)

    def _try_sparse(self, survey: Array) -> None:
        backend, xp = self.backend, self.backend.xp
        origin = None
        if self.centre is not None:
            middle = survey.shape[0] // 2
            origin = xp.astype(xp.sort(survey, axis=0, stable=False)[middle, :], xp.float64)
        start = 0 if origin is None else origin
        share = density(xp, survey != start)
        if not self._pays(share, lambda: sparsify(backend, xp.abs(survey - start))):
            return
        if origin is not None and not self._is_near(self.centre - origin):
            return
        self.sparse = True
        self.origin = origin if origin is not None and xp.any(origin) else None

    def _pays(self, share: float, rows: Callable[[], Csr]) -> bool:
        """Whether CSR is the faster layout for these rows, of which this share is not zero."""
        tuning = self.backend.tuning
        if share < tuning.sparse_below:
            return True
        counts = self.kernel.term is Term.PRODUCT and share < tuning.binary_below
        return counts and unit_of(self.backend.xp, rows()) != 0

    def _is_near(self, row: Array) -> bool:
        return self.kernel.gamma * float(self.backend.xp.sum(row * row)) < FAR

    @property
    def is_bound(self) -> bool:
        return bool(self._rewrites)

    def leaves_far(self, norms: Array) -> bool:
        """Whether rows of these squared lengths, as `convert` gives them, need `FarColumns`."""
        if not isinstance(self.kernel, Decaying) or not norms.shape[0]:
            return False
        return float(self.backend.xp.max(norms)) ** 0.5 > FAR_REACHES * self.kernel.reach

    @property
    def densifies(self) -> bool:
        """Whether `lay_out` makes sparse rows dense, if only on the way."""
        return not self.sparse or self.origin is not None

    def lay_out(self, matrix: Matrix) -> Matrix:
        """Any rows in this layout."""
        return self.arrange(self._rewritten(matrix))

    def _rewritten(self, matrix: Matrix) -> Matrix:
        for step in self._rewrites:
            matrix = step.apply(matrix)
        return matrix

    def arrange(self, matrix: Matrix) -> Matrix:
        """`lay_out`, for rows that already have this format's columns."""
        backend, xp = self.backend, self.backend.xp
        if not self.sparse:
            return densify(backend, matrix)
        rows = sparsify(backend, matrix, self.origin)
        if self.origin is None:
            return rows
        signs = xp.where(self.centre < self.origin, -1.0, 1.0)
        return rows._replace(values=rows.values * xp.take(signs, rows.indices))

    def prepare(self, matrix: Matrix, dtype: DType) -> tuple[Features, Array]:
        """Any rows as `Features` of the given type, and their squared lengths."""
        return self.convert(self.lay_out(matrix), dtype)

    def convert(self, matrix: Matrix, dtype: DType) -> tuple[Features, Array]:
        """`prepare`, for rows that `lay_out` has given."""
        backend, xp = self.backend, self.backend.xp
        # Near the origin float64 has digits to spare, and uncentred rows need no copy.
        centred = not self.sparse and (self.far or dtype == xp.float32)
        centre = self.centre if centred else None
        spacing = self.levels.spacing(dtype) if self.levels else None
        rows, norms, codes = backend.prepare_rows(matrix, centre, dtype, spacing)
        shift = xp.astype(self.kernel.shift(norms), dtype)
        if self.levels and codes is not None and not self._would_lose_rows(norms, self.levels):
            return Features(rows, shift, self.levels.unit, codes), norms
        unit = unit_of(xp, rows) if backend.tuning.binary_below else 0.0
        return Features(rows, shift, unit), norms

    def _would_lose_rows(self, norms: Array, levels: Levels) -> bool:
        """Whether tiny rows would count as zeros, under a kernel for which size does not matter."""
        if self.kernel.epilogue is not Epilogue.RATIO:
            return False
        return bool(self.backend.xp.any((norms > 0) & (norms < levels.unit**2 / 4)))

    def source(self, left: Features, right: Features) -> Computed:
        """The kernel between two sets of prepared rows."""
        kernel = self.kernel
        return Computed(left, right, kernel.epilogue, kernel.scale, kernel.degree, kernel.term)


class Formatted(NamedTuple):
    """Rows in the format that was chosen from them."""

    format: RowFormat
    matrix: Matrix  # from `lay_out`
    features: Features
    norms: Array


def formatted(backend: Backend, kernel: Formula, matrix: Matrix, dtype: DType) -> Formatted:
    """Choose a format for these rows, and prepare them. Fits and predictions both choose here."""

    def attempt(moved: FarColumns | None) -> Formatted:
        form = RowFormat(backend, kernel, matrix, moved)
        laid_out = form.lay_out(matrix)
        return Formatted(form, laid_out, *form.convert(laid_out, dtype))

    rows = attempt(None)
    if isinstance(kernel, Decaying) and rows.format.leaves_far(rows.norms):
        moved = FarColumns(backend, matrix, kernel.reach)
        return attempt(moved) if moved else rows
    return rows
