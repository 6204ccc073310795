"""Small data files for the command line's tests."""

from pathlib import Path

import numpy as np

from .oracle import blobs

X, Y = blobs(90, 6, classes=3, spread=1.5)


LABELS = np.array([5, -1, 2])[Y]


def write(name, rows, y, first=1):
    lines = (
        f"{label} " + " ".join(f"{j}:{v:.10g}" for j, v in enumerate(row, first) if v) + "\n"
        for label, row in zip(y, rows, strict=True)
    )
    Path(name).write_text("".join(lines))


LONELY = "0 1:1\n0 1:2\n0 1:3\n1 1:9\n"
