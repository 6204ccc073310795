"""The rows' side of the solver: each one's residual r = target - x·w, and its multiplier b.

A loss is the largest b·r over the multipliers that it allows. The augmented Lagrangian smooths it:
its slope becomes the allowed multiplier nearest to anchor + σr, where the *anchor* is an earlier
multiplier and σ is the row's *stiffness*. Only *free* rows, whose multiplier is off its bounds,
have curvature.

Whatever a method returns is a sum over rows, or a maximum, so rows can be in shards.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Protocol

import numpy as np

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
        """Find the multipliers and the free rows, which hold until the next `move`."""

    def tighten(self, growth: Array) -> Array:
        """Where the growth is not zero, make the multipliers the anchors, and raise the stiffness.

        Return what that adds to the pull, if the same rows stay free. Many would pass a bound,
        but the next step brings them back, and is far better for knowing that.
        """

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

    def retire(self, ended: list[bool]) -> None:
        """Take some problems out of the batch, and keep their multipliers."""


@dataclass
class _Smoothed:
    """What the losses share. Arrays are (problems, places), and a vacant place has no stiffness."""

    design: Design
    residuals: Array
    upper: Array
    stiffness: Array
    anchors: Array

    def __post_init__(self) -> None:
        self.xp = self.design.backend.xp
        self.multipliers = self.anchors
        self.retired = np.zeros(self.residuals.shape)  # the multipliers, on the host
        self._curvature: Array = None  # the free rows' stiffness

    def _unbounded(self) -> Array:
        """The multipliers as they would be with no bounds."""
        values = self.stiffness * self.residuals
        values += self.anchors
        return values

    def _tighten(self, growth: Array, free_residuals: Array) -> None:
        chosen = growth[:, None] > 0
        factor = self.xp.where(chosen, growth[:, None], 1.0)
        self.anchors = self.xp.where(chosen, self.multipliers, self.anchors)
        self.multipliers = self.multipliers + growth[:, None] * self.stiffness * free_residuals
        self.stiffness = factor * self.stiffness
        self._curvature = factor * self._curvature

    def _aim(self, direction: Array) -> None:
        self._scores = self.design.scores(direction)
        self._start = self._unbounded()
        self._rate = self.stiffness * self._scores

    def _along(self, length: Array) -> Array:
        """`_unbounded`, so far along the line."""
        values = self._rate * -length[:, None]
        values += self._start
        return values

    def move(self, length: Array) -> None:
        # Residuals are never computed afresh. A free row's is tiny, and so keeps far more digits.
        self._scores *= length[:, None]
        self.residuals -= self._scores
        del self._scores, self._start, self._rate


@dataclass
class Clipped(_Smoothed):
    """A loss whose multipliers lie between bounds: the hinge, or an edge of a tube."""

    lower: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self._numbers = np.arange(len(self.retired))  # of the problems that are left

    def _clip(self, values: Array) -> Array:
        return self.xp.minimum(self.xp.maximum(values, self.lower), self.upper)

    def _terms(self, free: Selection) -> tuple[Array, Array, Array]:
        """The loss, the gap, and how far each free row is from where its multiplier belongs."""
        xp, b, r = self.xp, self.multipliers, free.of(self.residuals)
        gap = xp.vecdot(xp.where(r > 0, free.of(self.upper), free.of(self.lower)) - free.of(b), r)
        return xp.vecdot(b, self.residuals) + gap, gap, r

    def read(self) -> Reading:
        xp, unbounded = self.xp, self._unbounded()
        b = self.multipliers = self._clip(unbounded)
        self._is_free = (b == unbounded) & (self.stiffness > 0)
        free = Selection.where(self.design.backend, self._is_free)
        self._free = self.design.at(free, b.shape[1])
        self._curvature = free.of(self.stiffness)
        loss, gap, r = self._terms(free)
        self._free_residuals = r
        return Reading(
            pull=self.design.combine(b),
            loss=loss,
            gap=gap,
            shift=xp.vecdot(self._curvature * r, r),
            violation=xp.max(xp.abs(r), axis=1),
            free=xp.sum(xp.astype(self._curvature > 0, xp.float64), axis=1),
        )

    def tighten(self, growth: Array) -> Array:
        change = self._free.combine(growth[:, None] * self._curvature * self._free_residuals)
        self._tighten(growth, self.residuals * self._is_free)
        return change

    def curve(self, vectors: Array) -> Array:
        return self._free.curve(self._curvature, vectors)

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
        b -= self.multipliers
        return xp.stack([-xp.vecdot(b, self._scores), curvature])

    def retire(self, ended: list[bool]) -> None:
        backend = self.design.backend
        self.retired[self._numbers[ended]] = backend.download(self.multipliers)[0][ended]
        kept = np.flatnonzero(np.logical_not(ended))
        self._numbers = self._numbers[kept]
        places = backend.asarray(kept)
        self.design = self.design.of_problems(places)
        for name in (field.name for field in fields(self) if field.name != "design"):
            setattr(self, name, self.xp.take(getattr(self, name), places, axis=0))


@dataclass
class Squared(Clipped):
    """cost·r², on the sides of zero where the bounds are infinite.

    It is smooth already, with a stiffness of twice the cost. If that is too much to begin with, it
    has a `share` of that, and an anchor is the rest of an earlier multiplier.
    """

    share: Array  # (problems, 1)

    def _terms(self, free: Selection) -> tuple[Array, Array, Array]:
        xp = self.xp
        if xp.all(self.share == 1):
            loss = xp.vecdot(self.multipliers, self.residuals) / 2
            return loss, xp.zeros_like(loss), xp.zeros_like(self._curvature)
        b, r = free.of(self.multipliers), free.of(self.residuals)
        full = self._curvature / self.share
        error = free.of(self._clip(self.residuals))
        due = b / xp.where(full > 0, full, 1.0)
        gap = xp.vecdot(full, (error - due) ** 2) / 2 + xp.vecdot(b, error - r)
        return xp.vecdot(full, error**2) / 2, gap, r - due

    def tighten(self, growth: Array) -> Array:
        xp, b, chosen = self.xp, self.multipliers, growth[:, None] > 0
        share = xp.minimum(xp.maximum(growth[:, None], 1.0) * self.share, 1.0)
        factor, self.share = share / self.share, share
        self.stiffness = factor * self.stiffness
        self._curvature = factor * self._curvature
        self.anchors = xp.where(chosen, (1 - share) * b, self.anchors)
        self.multipliers = xp.where(chosen & self._is_free, self._unbounded(), b)
        return self._free.combine(chosen * self._curvature * self._free_residuals)


@dataclass
class Simplex(_Smoothed):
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
            is_free = 1 - xp.astype(room < level, xp.float64)
            before, count = count, xp.sum(is_free, axis=0)
            if before is not None and xp.all(count >= before):
                return self.upper - (room - level) * is_free, is_free
            level = xp.maximum(level, (xp.sum(room * is_free, axis=0) - cost) / count)

    def _centred(self, values: Array, is_free: Array) -> Array:
        """The projection's derivative: free values, less their mean in each row."""
        xp, own = self.xp, values * is_free
        return own - is_free * (xp.sum(own, axis=0) / xp.sum(is_free, axis=0))

    def read(self) -> Reading:
        xp, r = self.xp, self.residuals
        b, is_free = self.multipliers, self._is_free = self._project(self._unbounded())
        is_tied = (xp.sum(is_free, axis=0) > 1) & (self.stiffness[0, :] > 0)
        free = Selection.where(self.design.backend, is_tied[None, :])
        rows = free.places[0, :]
        self._tied = xp.take(is_free, rows, axis=1)  # the classes that compete for each free row
        self._free = replace(self.design, rows=xp.where(self._tied > 0, rows, -1))
        self._curvature = free.of(self.stiffness)
        apart = self._free_residuals = self._centred(xp.take(r, rows, axis=1), self._tied)
        excess = r - xp.min(r, axis=0)
        return Reading(
            pull=self._joined(self.design.combine(b)),
            loss=self._dot(self.upper, excess),
            gap=self._dot(self.upper - b, excess),
            shift=self._dot(self._curvature * apart, apart),
            violation=xp.max(xp.abs(self._joined(apart)), axis=1),
            free=xp.sum(self._joined(self._tied), axis=1),
        )

    def tighten(self, growth: Array) -> Array:
        self._tighten(growth, self._centred(self.residuals, self._is_free))
        return self._joined(self._free.combine(self._curvature * self._free_residuals))

    def curve(self, vectors: Array) -> Array:
        scores = self._centred(self._free.scores(self._by_class(vectors)), self._tied)
        return self._joined(self._free.combine(self._curvature * scores))

    def _shares(self) -> Array:
        return self._tied / self.xp.sum(self._tied, axis=0)

    def diagonal(self) -> Array:
        factors = self._curvature * (self._tied - self._shares())
        return self._joined(self._free.combine(factors, squared=True))

    def hessian(self, first: int, end: int) -> Array:
        xp, classes, width = self.xp, self.upper.shape[0], self.design.width
        hessian = xp.empty((classes, width, classes, width), dtype=xp.float64)
        shares = self._curvature * self._shares()
        for own in range(classes):
            factors = shares * self._tied[own, :]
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

    def retire(self, ended: list[bool]) -> None:
        (self.retired,) = self.design.backend.download(self.multipliers)
