"""Accelerated projected gradient, for problems that share one kernel matrix. Pure array API.

This is FISTA (Beck and Teboulle, 2009) with the gradient restart of O'Donoghue and Candès
(2015). Each problem has its own step size. The objective is quadratic, so the one product that
a step needs also gives the exact curvature along it: a step that was too long is refused, and
the size creeps up again after each one that was safe. No eigenvalue is needed.
"""

from collections.abc import Callable

from ..._backends.types import Array, Namespace
from .projection import project

GROW, SHRINK = 1.05, 0.5
"""Factors on the step size after a safe step and after a refused one."""


class ProjectedGradient:
    """The iteration. Arrays are (problems, variables), and a problem's sides lie end to end.

    `multiply` maps (problems, rows) of coefficients to their products with the kernel.
    """

    def __init__(
        self,
        xp: Namespace,
        multiply: Callable[[Array], Array],
        linear: Array,
        lower: Array,
        upper: Array,
        start: Array,
        *,
        sides: int = 1,
        constraints: int = 1,
    ) -> None:
        self.xp, self.multiply, self.sides = xp, multiply, sides
        self.linear, self.lower, self.upper = linear, lower, upper
        self.constraints = [lower <= upper] if constraints == 1 else [lower >= 0, lower < 0]
        self.totals = [
            self._sum(xp.where(constraint, start, 0.0)) for constraint in self.constraints
        ]
        self.b, self.scores = start, self._product(start)
        self.last_move, self.last_product = xp.zeros_like(start), xp.zeros_like(start)
        self.size, self.run = xp.ones_like(start[:, :1]), xp.zeros_like(start[:, :1])

    def _sum(self, values: Array) -> Array:
        return self.xp.sum(values, axis=1, keepdims=True)

    def _product(self, b: Array) -> Array:
        summed = self.xp.sum(self.xp.reshape(b, (b.shape[0], self.sides, -1)), axis=1)
        return self.xp.concat([self.multiply(summed)] * self.sides, axis=1)

    def _project(self, point: Array) -> Array:
        xp, arrays = self.xp, (point, self.b, self.lower, self.upper)
        if len(self.constraints) == 1:
            return project(xp, *arrays, self.totals[0])
        return sum(
            project(xp, *(xp.where(constraint, array, 0.0) for array in arrays), total)  # type: ignore[call-arg]
            for constraint, total in zip(self.constraints, self.totals, strict=True)
        )

    def violation(self) -> Array:
        """(problems,): the same measure that SMO stops on."""
        xp, gradient = self.xp, self.scores + self.linear
        gaps = [
            xp.max(xp.where(constraint & (self.b > self.lower), gradient, -xp.inf), axis=1)
            - xp.min(xp.where(constraint & (self.b < self.upper), gradient, xp.inf), axis=1)
            for constraint in self.constraints
        ]
        return xp.max(xp.stack(gaps), axis=0)

    def step(self, live: Array) -> None:
        """Advance the problems where the (problems, 1) mask is set."""
        xp, momentum = self.xp, self.run / (self.run + 3)
        push, push_product = momentum * self.last_move, momentum * self.last_product
        gradient = self.scores + push_product + self.linear
        new = self._project(self.b + push - self.size * gradient)

        move = new - self.b
        product = self._product(move)
        descent = move - push
        curvature = self._sum(descent * (product - push_product))
        safe = live & (self.size * curvature <= self._sum(descent * descent))

        self.b = xp.where(safe, new, self.b)
        self.scores = xp.where(safe, self.scores + product, self.scores)
        self.last_move = xp.where(safe, move, self.last_move)
        self.last_product = xp.where(safe, product, self.last_product)
        self.size = xp.where(safe, GROW * self.size, SHRINK * self.size)
        uphill = self._sum(descent * move) < 0
        self.run = xp.where(safe, xp.where(uphill, 0.0, self.run + 1), self.run)
