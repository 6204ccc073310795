"""What the displays draw alike."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection


class Display:
    """A picture, which after `plot` knows its `ax_` and `figure_`."""

    def _open(self, ax: Axes | None) -> Axes:
        self.ax_ = plt.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        return self.ax_


def mark_support(
    ax: Axes, points: np.ndarray, free: np.ndarray, bound: np.ndarray
) -> tuple[PathCollection, PathCollection]:
    """Put rings round the free support vectors, and squares round the bound ones."""
    x, y = points.T
    rings = ax.scatter(x[free], y[free], s=90, fc="none", ec="black", lw=1.0, label="free SV")
    squares = ax.scatter(
        x[bound], y[bound], s=60, marker="s", fc="none", ec="0.35", lw=0.7, label="bound SV"
    )
    return rings, squares


def draw_slacks(ax: Axes, starts: np.ndarray, ends: np.ndarray) -> LineCollection:
    """Join rows to the places where they would cost nothing."""
    segments = list(np.stack([starts, ends], axis=1))
    lines = LineCollection(segments, color="tab:red", linewidth=1, zorder=1, label="slack")
    ax.add_collection(lines, autolim=False)
    return lines


def span(values: np.ndarray, padding: float, count: int) -> np.ndarray:
    """Even steps over the values' range, widened at each end by a share of it."""
    if count < 2:
        raise ValueError(f"grid_resolution must be at least 2, but it is {count}.")
    room = padding * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - room, values.max() + room, count)
