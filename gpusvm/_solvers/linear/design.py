"""The rows of each problem of a batch, and products with them.

A value for each row of each problem is a (problems, places) array. Problems that have fewer rows
than others end in vacant places, where every value is zero. Weights are (problems, width).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from ..._backends import Backend
from ..._backends.protocol import LinearMap
from ..._backends.types import Array, Csr, Matrix


class Selection(NamedTuple):
    """Some places of each problem, moved to the front."""

    backend: Backend
    places: Array  # (problems, most) in the flattened whole; any valid one where vacant
    filled: Array | None  # (problems, most), or None if no place is vacant

    @classmethod
    def where(cls, backend: Backend, mask: Array) -> Self:
        """The places of a mask. If there are none, each problem has one vacant place."""
        xp, (count, length) = backend.xp, mask.shape
        (chosen,) = xp.nonzero(xp.reshape(mask, (-1,)))
        if not chosen.shape[0]:
            return cls(backend, xp.zeros((count, 1), dtype=xp.int64), mask[:, :1])
        if count == 1:
            return cls(backend, chosen[None, :], None)
        edges = xp.searchsorted(chosen, xp.arange(count + 1, dtype=xp.int64) * length)
        most = int(xp.max(edges[1:] - edges[:-1]))
        ranks = edges[:-1, None] + xp.arange(most, dtype=xp.int64)
        filled = ranks < edges[1:, None]
        places = xp.take(chosen, xp.reshape(ranks * filled, (-1,)))
        return cls(backend, xp.reshape(places, ranks.shape), filled)

    def of(self, values: Array, vacant: float = 0) -> Array:
        """The values at these places."""
        xp = self.backend.xp
        taken = xp.take(xp.reshape(values, (-1,)), xp.reshape(self.places, (-1,)))
        return self.with_vacancies(xp.reshape(taken, self.places.shape), vacant)

    def with_vacancies(self, values: Array, vacant: float) -> Array:
        xp = self.backend.xp
        return values if self.filled is None else xp.where(self.filled, values, vacant)


@dataclass(frozen=True)
class Design:
    """Rows of X, each followed by some columns for intercepts."""

    backend: Backend
    products: LinearMap
    features: int
    row_entries: float  # of an average row of X
    rows: Array | None = None  # (problems, places), -1 where vacant; None is all rows of X
    intercepts: tuple[Array | float, ...] = ()  # each one's column: a constant, or one a place

    @classmethod
    def of(cls, backend: Backend, matrix: Matrix) -> Self:
        """All rows of a matrix, with no intercept."""
        height, width = matrix.shape
        entries = matrix.values.shape[0] / height if isinstance(matrix, Csr) else width
        return cls(backend, backend.linear_map(matrix), width, entries)

    @property
    def width(self) -> int:
        """The weights of a problem."""
        return self.features + len(self.intercepts)

    def at(self, some: Selection, length: int) -> Self:
        """Some of the `length` places of each problem."""
        if self.rows is None:
            corners = self.backend.xp.arange(some.places.shape[0])[:, None] * length
            rows = some.with_vacancies(some.places - corners, -1)
        else:
            rows = some.of(self.rows, -1)
        columns = (c if isinstance(c, float) else some.of(c) for c in self.intercepts)
        return replace(self, rows=rows, intercepts=tuple(columns))

    def of_problems(self, kept: Array) -> Self:
        """The design of the problems with these numbers."""

        def part(values: Array | float | None) -> Array:
            shared = values is None or isinstance(values, float)
            return values if shared else self.backend.xp.take(values, kept, axis=0)

        return replace(self, rows=part(self.rows), intercepts=tuple(map(part, self.intercepts)))

    def _add_intercepts(self, scores: Array, weights: Array) -> Array:
        for number, column in enumerate(self.intercepts, self.features):
            scores += weights[:, number : number + 1] * column
        return scores

    def _with_intercepts(self, sums: Array, coefficients: Array, power: int = 1) -> Array:
        xp = self.backend.xp
        for number, column in enumerate(self.intercepts, self.features):
            if isinstance(column, float):
                sums[:, number] = column**power * xp.sum(coefficients, axis=1)
            else:
                sums[:, number] = xp.vecdot(coefficients, column**power)
        return sums

    def scores(self, weights: Array) -> Array:
        """Xw. It means nothing at a vacant place."""
        return self._add_intercepts(self.products.dots(weights, self.rows), weights)

    def combine(self, coefficients: Array, *, squared: bool = False) -> Array:
        """Xᵀb, or the same with each entry of X squared."""
        sums = self.products.sums(coefficients, self.rows, self.width, squared)
        return self._with_intercepts(sums, coefficients, 2 if squared else 1)

    def curve(self, factors: Array, weights: Array) -> Array:
        """Xᵀ diag(factors) Xw."""
        coefficients = self._add_intercepts(self.backend.xp.zeros_like(factors), weights)
        coefficients *= factors
        sums = self.products.sums_of_dots(weights, self.rows, factors, coefficients)
        return self._with_intercepts(sums, coefficients)

    def gram(self, factors: Array) -> Array:
        """(problems, width, width): Xᵀ diag(factors) X. No factor is negative."""
        xp, features = self.backend.xp, self.features
        gram = xp.empty((factors.shape[0], self.width, self.width), dtype=xp.float64)
        gram[:, :features, :features] = self.products.outer_sums(factors, self.rows)
        for number, column in enumerate(self.intercepts, features):
            gram[:, number, :] = gram[:, :, number] = self.combine(factors * column)
        return gram
