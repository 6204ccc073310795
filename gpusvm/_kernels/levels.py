"""Finding that dense rows are quantised, as pixels and counts are."""

from typing import NamedTuple

import numpy as np

from .._backends.types import Array, DType, Namespace, Spacing

FEWEST_FEATURES, MOST_LEVELS = 32, 1024
"""Narrower rows are no faster as integers, and more levels could overflow a dot product."""

SAMPLE = 4096
"""The values that are looked at. The backend checks all, if they are to be used."""


class Levels(NamedTuple):
    """The values low, low + unit, and so on up to low + steps * unit."""

    low: float
    unit: float
    steps: int

    def nearest(self, xp: Namespace, values: Array) -> Array:
        """The level that is nearest to each value."""
        return self.low + self.unit * xp.round((values - self.low) / self.unit)

    def spacing(self, dtype: DType) -> Spacing:
        """With the units by which rounding to this type, in a few operations, moves a value."""
        return Spacing(self.unit, 2 * self.steps * float(np.finfo(dtype).eps))


def levels_of(xp: Namespace, rows: Array, with_zero: bool) -> Levels | None:
    """The evenly spaced levels that a sample of these rows takes, if there are few enough."""
    rows = rows[:: -(-rows.shape[0] * rows.shape[1] // SAMPLE), :]
    values = xp.reshape(xp.astype(rows, xp.float64), (-1,))
    values = xp.sort(xp.concat([values, 0 * values[: int(with_zero)]]), stable=False)
    low, gaps = float(values[0]), values[1:] - values[:-1]
    span, gap = float(values[-1]) - low, float(xp.min(xp.where(gaps > 0, gaps, xp.inf)))
    if (
        not 1e-9 < span < min(1e9, (MOST_LEVELS - 0.5) * gap)
    ):  # The unit's square must suit float32.
        return None
    levels = Levels(low, span / round(span / gap), round(span / gap))
    error = float(xp.max(xp.abs(levels.nearest(xp, values) - values)))
    return levels if error <= levels.spacing(np.float32).slack * levels.unit else None
