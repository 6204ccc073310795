"""Finding that dense rows are quantised, as pixels and counts are."""

import math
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
    rows = rows[:: math.ceil(rows.shape[0] * rows.shape[1] / SAMPLE), :]
    values = xp.reshape(xp.astype(rows, xp.float64), (-1,))
    if with_zero:
        values = xp.concat([values, xp.zeros(1)])
    values = xp.sort(values, stable=False)
    low = float(values[0])
    span = float(values[-1]) - low
    gaps = values[1:] - values[:-1]
    gap = float(xp.min(xp.where(gaps > 0, gaps, xp.inf)))
    suits_float32 = 1e-9 < span < 1e9  # The unit is squared.
    if not suits_float32 or span >= (MOST_LEVELS - 0.5) * gap:
        return None
    steps = round(span / gap)
    levels = Levels(low, span / steps, steps)
    error = float(xp.max(xp.abs(levels.nearest(xp, values) - values)))
    return levels if error <= levels.spacing(np.float32).slack * levels.unit else None
