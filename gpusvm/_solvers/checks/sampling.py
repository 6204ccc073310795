"""Choosing the few rows whose rounding errors must speak for all.

Rows that repeat, or nearly do, all round alike. If most of the data is one row, a plain sample
measures that row's error many times, and the others' hardly at all.
"""

import numpy as np

CANDIDATES = 64
"""The rows to look at for each one that is chosen."""

ALIKE = 1e-3
"""Keys count as one if their gap is under this share of a wide gap."""

FAR_CLUSTERS = 4
"""The gaps that may be wider still, as they are between clusters."""


COMMON = 0.05
"""The share of the keys from which one that repeats is always chosen."""


def unlike(keys: np.ndarray, count: int) -> np.ndarray:
    """The places of up to `count` keys that differ, evenly spaced in rank, and of common ones."""
    if len(keys) <= count:
        return np.arange(len(keys))
    order = keys.argsort()
    ordered = keys[order]
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = ordered[1:] - ordered[:-1]
    wide = np.sort(gaps)[-FAR_CLUSTERS - 1 :][0]
    (edges,) = np.concatenate([[True], gaps > ALIKE * wide, [True]]).nonzero()
    starts, repeats = edges[:-1], edges[1:] - edges[:-1]
    is_chosen = repeats > max(COMMON * len(keys), 1)
    is_chosen[np.arange(1, 2 * count, 2) * len(starts) // (2 * count)] = True
    return np.asarray(order[starts[is_chosen]])
