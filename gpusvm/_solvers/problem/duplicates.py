"""Solving once for rows that repeat.

Positions with the same row and the same target differ only in their bounds, so they act as one
variable whose bounds are the sums. Categorical data often shrinks by a quarter, and the work by
nearly half.
"""

from dataclasses import replace

import numpy as np

from .iterate import Iterate
from .problems import Problems
from .warm_start import WarmStart

MOST_MERGED = 4
"""Duplicates in one variable. Larger coefficients would magnify the rounding of float32 sums."""


class Merger:
    """Problems with their duplicate positions merged, and the way back."""

    def __init__(self, problems: Problems, duplicates: np.ndarray) -> None:
        """`duplicates` gives equal numbers to equal data rows."""
        p = self.original = problems
        keys = [
            p.linear[0],
            p.per_position(np.arange(len(p))) * len(duplicates) + duplicates[p.rows],
        ]
        keys += [p.lower[0] < 0] if p.constraints == 2 else []
        self.order = np.lexsort(keys)
        opens = np.r_[True, np.any([np.diff(key[self.order]) != 0 for key in keys], axis=0)]
        places = np.arange(len(opens))
        opens = (places - np.maximum.accumulate(places * opens)) % MOST_MERGED == 0

        # A set of duplicates is led by its first position, and keeps that one's place.
        starts = np.flatnonzero(opens)
        leads = np.zeros(len(opens), bool)
        leads[self.order[starts]] = True
        ranks = leads.cumsum()[self.order[starts]] - 1
        self.starts, self.ends = np.empty((2, len(starts)), np.int64)
        self.starts[ranks], self.ends[ranks] = starts, np.r_[starts[1:], len(opens)]
        self.leaders, self.merged_at = np.flatnonzero(leads), np.empty(len(opens), np.int64)
        self.merged_at[self.order] = ranks[opens.cumsum() - 1]
        self.problems = replace(
            p,
            rows=p.rows[self.leaders],
            offsets=np.searchsorted(self.leaders, p.offsets),
            linear=p.linear[:, self.leaders],
            lower=self._sums(p.lower),
            upper=self._sums(p.upper),
            start=self._sums(p.start),
        )

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(self.merged_at, side) for side in values])

    def merge(self, start: WarmStart) -> WarmStart:
        """A start of the original problems, for the merged ones."""
        dual_coef = np.bincount(self.merged_at, start.dual_coef)
        return start.take(self.leaders)._replace(dual_coef=dual_coef)

    def expand(self, point: Iterate) -> Iterate:
        """Share each coefficient out, filling one duplicate before the next, for fewest vectors."""
        p, merged, total = self.original, self.problems, point.coefficients
        bounds, full = p.lower + p.upper, total == merged.lower + merged.upper  # One end is zero.
        b = np.where(full[:, self.merged_at], bounds, 0.0)
        side, owner = np.nonzero(~full & (total != 0))
        left, at, end = total[side, owner], self.starts[owner], self.ends[owner]
        while side.size:
            bound = bounds[side, self.order[at]]
            b[side, self.order[at]] = share = np.where(np.abs(left) < np.abs(bound), left, bound)
            more = (left != share) & (at + 1 < end)
            side, left, at, end = side[more], (left - share)[more], at[more] + 1, end[more]
        scores, rounded = point.scores[self.merged_at], point.rounded[self.merged_at]
        return replace(point, problems=p, coefficients=b, scores=scores, rounded=rounded)
