"""The weights' side of the solver. Each penalty is smooth, or is smoothed as the losses are."""

from dataclasses import dataclass
from typing import TypeAlias

from ..._backends.types import Array, Namespace
from .losses import Reading

DAMPING = 1e-13
"""The curvature that stands in where a weight has none, as a share of a typical one."""


FIRST_STIFFNESS = 0.1
"""Of the smoothed L1 penalty, as a share of a typical curvature."""


@dataclass
class Ridge:
    """½|w|². The last weights may be free intercepts instead, which add only a linear term."""

    xp: Namespace
    sums: Array | None = None  # (problems, free intercepts) what the multipliers must add up to
    typical: Array | None = None  # (problems, 1) the curvature that one row gives such a weight

    diagonal_share = 0.005
    """See `Newton`. With all of the diagonal, the directions that no free row touches would no
    longer have one eigenvalue (Hsia, Chiang and Lin, 2018)."""

    @property
    def _free(self) -> slice:
        assert self.sums is not None
        return slice(-self.sums.shape[1], None)

    def read(self, weights: Array) -> None:
        """Set `gradient`."""
        self.gradient = weights
        if self.sums is not None:
            self.gradient = self.xp.concat([weights[:, : self._free.start], self.sums], axis=1)

    def curvature(self) -> Array:
        """The diagonal of the Hessian, which has nothing else."""
        ones = self.xp.ones_like(self.gradient)
        if self.typical is not None:
            ones[:, self._free] = DAMPING * self.typical
        return ones

    def slope(self, weights: Array, direction: Array, length: Array) -> Array:
        """As `Loss.slope`."""
        curvature = 2 * self.value(direction)
        return self.xp.stack([length * curvature, curvature])

    def value(self, weights: Array) -> Array:
        own = weights if self.sums is None else weights[:, : self._free.start]
        return self.xp.vecdot(own, own) / 2

    def completed(self, weights: Array, rows: Reading) -> Reading:
        """The rows' reading, with what the penalty adds to its gap and shift."""
        return rows

    def unsettled(self, weights: Array, rows: Reading) -> Array:
        """The part of the duality gap that Newton's steps alone would remove."""
        gradient = self.gradient - rows.pull
        return self.xp.vecdot(gradient, gradient) / 2

    def tighten(self, weights: Array, growth: Array) -> None:
        """It is smooth."""

    def keep(self, kept: Array) -> None:
        if self.sums is not None:
            self.sums, self.typical = (
                self.xp.take(values, kept, axis=0) for values in (self.sums, self.typical)
            )

    def final(self, weights: Array) -> Array:
        return weights


@dataclass
class Lasso:
    """|w|₁, under a squared loss. Each weight has a multiplier in [-1, 1], as each row has one."""

    xp: Namespace
    typical: Array  # (problems, width) the curvature that all rows would give each weight
    cost: float  # of a typical row

    diagonal_share = 1.0

    def __post_init__(self) -> None:
        # However large C is, a weight that is worth having is not far below 1 / |its column|.
        lengths = self.xp.sqrt(self.typical / (2 * self.cost))
        self.stiffness = self.xp.minimum(FIRST_STIFFNESS * self.typical, lengths)
        self.anchors = self.xp.zeros_like(self.typical)

    def _clipped(self, weights: Array) -> tuple[Array, Array]:
        """The multipliers, and which are free. The weights of those are to be zero."""
        xp, unbounded = self.xp, self.anchors + self.stiffness * weights
        multipliers = xp.minimum(xp.maximum(unbounded, -1.0), 1.0)
        return multipliers, multipliers == unbounded

    def read(self, weights: Array) -> None:
        self.gradient, self._is_free = self._clipped(weights)

    def curvature(self) -> Array:
        return self.xp.where(self._is_free, self.stiffness, DAMPING * self.typical)

    def slope(self, weights: Array, direction: Array, length: Array) -> Array:
        xp = self.xp
        multipliers, is_free = self._clipped(weights + length[:, None] * direction)
        rise = xp.vecdot(multipliers - self.gradient, direction)
        return xp.stack([rise, xp.vecdot(self.stiffness * is_free, direction * direction)])

    def value(self, weights: Array) -> Array:
        return self.xp.sum(self.xp.abs(weights), axis=1)

    def completed(self, weights: Array, rows: Reading) -> Reading:
        xp, zeroed = self.xp, weights * self._is_free
        gap = xp.sum(xp.abs(zeroed), axis=1) - xp.vecdot(self.gradient, zeroed)
        gap += xp.vecdot(self.typical * zeroed, zeroed)  # about what zeroing them adds to the loss
        shift = xp.vecdot(self.stiffness * zeroed, zeroed)
        return rows._replace(gap=gap, shift=shift)

    def unsettled(self, weights: Array, rows: Reading) -> Array:
        """The rows' multipliers prove a bound only once they are scaled to pull at most 1."""
        xp = self.xp
        scale = 1 / xp.maximum(xp.max(xp.abs(rows.pull), axis=1), 1.0)
        missing = xp.vecdot(self.gradient - scale[:, None] * rows.pull, weights)
        return xp.abs(missing) + (1 - scale) ** 2 * rows.loss

    def tighten(self, weights: Array, growth: Array) -> None:
        """As `Loss.tighten`, but the change is in `gradient`."""
        chosen = growth[:, None] > 0
        self.anchors = self.xp.where(chosen, self.gradient, self.anchors)
        self.gradient = self.gradient + growth[:, None] * self.stiffness * weights * self._is_free
        self.stiffness = self.stiffness * self.xp.where(chosen, growth[:, None], 1.0)

    def keep(self, kept: Array) -> None:
        for name in ("stiffness", "typical", "anchors"):
            setattr(self, name, self.xp.take(getattr(self, name), kept, axis=0))

    def final(self, weights: Array) -> Array:
        """With exact zeros."""
        return self.xp.where(self._is_free, 0.0, weights)


Penalty: TypeAlias = Ridge | Lasso
