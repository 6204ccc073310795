"""Choosing the few rows whose rounding errors must speak for all.

Rows that repeat, or nearly do, all round alike. If most of the data is one row, a plain sample
measures that row's error many times, and the others' hardly at all.
"""

import numpy as np

CANDIDATES = 64
"""The rows to look at for each one that is chosen."""

ALIKE = 1e-3
"""Keys are in one group if their gap is under this share of a wide gap."""

FAR_CLUSTERS = 4
"""The gaps that may be wider still, as they are between clusters."""


def _spaced(size: int, count: int) -> np.ndarray:
    """The middles of `count` equal parts of a range."""
    return np.arange(1, 2 * count, 2) * size // (2 * count)


def unlike(keys: np.ndarray, count: int) -> np.ndarray:
    """The places of about `count` keys that differ, and of at most twice as many.

    They are evenly spaced among groups of like keys. A large group also gets what a plain sample
    would give it: beside a few outliers, all the ordinary keys look alike.
    """
    if len(keys) <= count:
        return np.arange(len(keys))
    order = keys.argsort()
    ordered = keys[order]
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = ordered[1:] - ordered[:-1]
    wide = np.sort(gaps)[-FAR_CLUSTERS - 1 :][0]
    (edges,) = np.concatenate([[True], gaps > ALIKE * wide, [True]]).nonzero()
    sizes = edges[1:] - edges[:-1]
    plain = _spaced(len(keys), count)
    in_large_groups = plain[count * sizes.repeat(sizes)[plain] >= len(keys)]
    is_chosen = np.zeros(len(keys), bool)
    is_chosen[edges[_spaced(len(sizes), count)]] = True
    is_chosen[ordered.searchsorted(ordered[in_large_groups])] = True  # Equal keys count once.
    return order[is_chosen]
