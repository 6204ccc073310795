"""The rows' side of the solver: each one's residual r = target - x·w, and its multiplier b.

A loss is the largest b·r over the multipliers that it allows. The augmented Lagrangian smooths it:
its slope becomes the allowed multiplier nearest to anchor + σr, where the *anchor* is an earlier
multiplier and σ is the row's *stiffness*. Only *free* rows, whose multiplier is off its bounds,
have curvature. A squared loss is smooth already, and its anchor stays at zero.

Whatever a method returns is a sum over rows, or a maximum, so rows can be in shards.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from ..._backends.types import Array
from .design import Design, Selection


class Reading(NamedTuple):
    """Of each problem, at the present weights."""

    pull: Array  # (problems, width) Xᵀb
    loss: Array
    gap: Array  # the rows' part of the duality gap
    shift: Array  # Σσr² over the free rows: how far their multipliers are from the anchors
    violation: Array  # the largest residual of a free row, which should be zero
    free: Array  # the number of free rows


class Loss(Protocol):
    """The losses of a batch of problems, at weights that the solver moves."""

    def read(self) -> Reading:
        """Find the multipliers and the free rows. The next three methods need them."""

    def curve(self, vectors: Array) -> Array:
        """The Hessian times a vector for each problem."""

    def diagonal(self) -> Array:
        """The Hessian's diagonal."""

    def hessian(self, first: int, end: int) -> Array:
        """The Hessians of a run of the problems."""

    def aim(self, direction: Array) -> None:
        """Choose the line along which the next two methods work."""

    def slope(self, length: Array) -> Array:
        """(2, problems): so far along the line, how much the slope has risen, and the curvature."""

    def move(self, length: Array) -> None:
        """Go so far along the line."""

    def tighten(self, chosen: Array, growth: float) -> None:
        """In the problems of a mask, make the multipliers the anchors, and raise the stiffness."""

    def keep(self, kept: Array) -> None:
        """Set aside all problems but those with these numbers."""


@dataclass
class Smoothed:
    """What the losses share. Arrays are (problems, places), and a vacant place has no stiffness."""

    design: Design
    residuals: Array
    lower: Array
    upper: Array
    stiffness: Array
    anchors: Array

    def __post_init__(self) -> None:
        self.xp = self.design.backend.xp
        self.multipliers = self.anchors

    def _unbounded(self) -> Array:
        """The multipliers as they would be with no bounds."""
        values = self.stiffness * self.residuals
        values += self.anchors
        return values

    def _aim(self, direction: Array) -> None:
        self._scores = self.design.scores(direction)
        self._start, self._rate = self._unbounded(), self.stiffness * self._scores

    def _along(self, length: Array) -> Array:
        values = self._rate * -length[:, None]
        values += self._start
        return values

    def move(self, length: Array) -> None:
        # Residuals are never computed afresh. A free row's is tiny, and so keeps far more digits.
        self._scores *= length[:, None]
        self.residuals -= self._scores
        del self._scores, self._start, self._rate

    def tighten(self, chosen: Array, growth: float) -> None:
        self.anchors = self.xp.where(chosen[:, None], self.multipliers, self.anchors)
        self.stiffness = self.stiffness * self.xp.where(chosen, growth, 1.0)[:, None]


@dataclass
class Clipped(Smoothed):
    """A loss whose multipliers lie between bounds: the hinge, or one side of a tube."""

    squared: bool = False

    def _clip(self, values: Array) -> Array:
        return self.xp.minimum(self.xp.maximum(values, self.lower), self.upper)

    def read(self) -> Reading:
        xp, unbounded = self.xp, self._unbounded()
        b = self.multipliers = self._clip(unbounded)
        is_free = (b == unbounded) & (self.stiffness > 0)
        free = Selection.where(self.design.backend, is_free)
        self._free = self.design.at(free, b.shape[1])
        self._curvature = free.of(self.stiffness)
        pull, paid = self.design.combine(b), xp.vecdot(b, self.residuals)
        count = xp.sum(xp.astype(self._curvature > 0, xp.float64), axis=1)
        if self.squared:
            none = xp.zeros_like(paid)
            return Reading(pull, paid / 2, none, none, none, count)
        r = free.of(self.residuals)
        gap = xp.vecdot(xp.where(r > 0, free.of(self.upper), free.of(self.lower)) - free.of(b), r)
        shift = xp.vecdot(self._curvature * r, r)
        return Reading(pull, paid + gap, gap, shift, xp.max(xp.abs(r), axis=1), count)

    def curve(self, vectors: Array) -> Array:
        return self._free.combine(self._curvature * self._free.scores(vectors))

    def diagonal(self) -> Array:
        return self._free.combine(self._curvature, squared=True)

    def hessian(self, first: int, end: int) -> Array:
        run = self._free.of_problems(self.xp.arange(first, end))
        return run.gram(self._curvature[first:end, :])

    def aim(self, direction: Array) -> None:
        self._aim(direction)

    def slope(self, length: Array) -> Array:
        xp, unbounded = self.xp, self._along(length)
        b = self._clip(unbounded)
        curvature = xp.vecdot(self._rate * (b == unbounded), self._scores)
        return xp.stack([xp.vecdot(self.multipliers - b, self._scores), curvature])

    def tighten(self, chosen: Array, growth: float) -> None:
        if not self.squared:
            super().tighten(chosen, growth)

    def keep(self, kept: Array) -> None:
        self.design = self.design.of_problems(kept)
        for name in ("residuals", "lower", "upper", "stiffness", "anchors"):
            setattr(self, name, self.xp.take(getattr(self, name), kept, axis=0))


@dataclass
class Simplex(Smoothed):
    """Crammer and Singer's loss. A row's multipliers are below their bounds, and sum to zero.

    Here an array has a line for each class. To the solver that is one problem, whose weights are
    those of all classes, end to end.
    """

    def _by_class(self, vectors: Array) -> Array:
        return self.xp.reshape(vectors, (self.upper.shape[0], -1))

    def _joined(self, vectors: Array) -> Array:
        return self.xp.reshape(vectors, (1, -1))

    def _dot(self, left: Array, right: Array) -> Array:
        return self.xp.vecdot(self._joined(left), self._joined(right))

    def _project(self, values: Array) -> tuple[Array, Array]:
        """The nearest multipliers, and a 1 for each that is off its bound (Michelot, 1986)."""
        xp, room = self.xp, self.upper - values
        room -= xp.max(room, axis=0)
        cost = xp.sum(self.upper, axis=0)
        level, count = -cost, None  # The level rises until the room above it adds up to the cost.
        while True:
            is_free = xp.astype(room >= level, xp.float64)
            before, count = count, xp.sum(is_free, axis=0)
            if before is not None and xp.all(count == before):
                return self.upper - (room - level) * is_free, is_free
            level = xp.maximum(level, (xp.sum(room * is_free, axis=0) - cost) / count)

    def _centred(self, values: Array, is_free: Array) -> Array:
        """The projection's derivative: free values, less their mean in each row."""
        xp, own = self.xp, values * is_free
        return own - is_free * (xp.sum(own, axis=0) / xp.sum(is_free, axis=0))

    def read(self) -> Reading:
        xp = self.xp
        self.multipliers, is_free = self._project(self._unbounded())
        b, r = self.multipliers, self.residuals
        bends = (xp.sum(is_free, axis=0) > 1) & (self.stiffness[0, :] > 0)
        rows = Selection.where(self.design.backend, bends[None, :])
        chosen = rows.places[0, :]
        self._is_free = xp.take(is_free, chosen, axis=1)
        self._curvature = rows.of(self.stiffness)
        self._free = replace(self.design, rows=xp.where(self._is_free > 0, chosen, -1))
        excess = r - xp.min(r, axis=0)
        off = self._centred(xp.take(r, chosen, axis=1), self._is_free)
        return Reading(
            pull=self._joined(self.design.combine(b)),
            loss=self._dot(self.upper, excess),
            gap=self._dot(self.upper - b, excess),
            shift=self._dot(self._curvature * off, off),
            violation=xp.max(xp.abs(self._joined(off)), axis=1),
            free=xp.sum(self._joined(self._is_free), axis=1),
        )

    def curve(self, vectors: Array) -> Array:
        scores = self._centred(self._free.scores(self._by_class(vectors)), self._is_free)
        return self._joined(self._free.combine(self._curvature * scores))

    def _shares(self) -> Array:
        return self._is_free / self.xp.sum(self._is_free, axis=0)

    def diagonal(self) -> Array:
        factors = self._curvature * (self._is_free - self._shares())
        return self._joined(self._free.combine(factors, squared=True))

    def hessian(self, first: int, end: int) -> Array:
        xp, classes, width = self.xp, self.upper.shape[0], self.design.width
        hessian = xp.empty((classes, width, classes, width), dtype=xp.float64)
        shares = self._curvature * self._shares()
        for own in range(classes):
            factors = shares * self._is_free[own, :]
            factors[own, :] = 0.0
            blocks = self._free.gram(factors)
            hessian[own, ...] = -xp.permute_dims(blocks, (1, 0, 2))
            hessian[own, :, own, :] = xp.sum(blocks, axis=0)
        return xp.reshape(hessian, (1, classes * width, classes * width))

    def aim(self, direction: Array) -> None:
        self._aim(self._by_class(direction))

    def slope(self, length: Array) -> Array:
        b, is_free = self._project(self._along(length))
        curvature = self._dot(self._centred(self._rate, is_free), self._scores)
        return self.xp.stack([self._dot(self.multipliers - b, self._scores), curvature])

    def keep(self, kept: Array) -> None:
        """There is only one problem, and the solver ends with it."""
