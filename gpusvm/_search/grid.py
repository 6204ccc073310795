"""Default grids: where they lie, and where they are too narrow."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.model_selection import ParameterGrid

from .._containers import Input, to_host
from .._estimators.base import BaseSVM
from .._estimators.pairwise import kernel_matrix
from .._kernels.formulas import kind_of
from .judging import Candidate
from .results import Results
from .views import take_rows

Axes: TypeAlias = dict[str, Sequence[float]]
"""The values of each parameter. Every combination is a candidate."""

SAMPLE = 200
"""The rows on which the kernel's scale is measured."""

LEAST_GAIN = 1e-3
"""The share of a score below which a gain may be the solver's tolerance at work."""

LONGEST_STEP = 10
"""The largest factor by which a grid goes beyond its edge at a time."""


def candidates_of(axes: Axes) -> list[Candidate]:
    """In GridSearchCV's order."""
    return list(ParameterGrid(axes))


def spread_around(centre: float, count: int, factor: float) -> list[float]:
    """`count` values in a geometric series, one of which is `centre`."""
    try:
        return [float(centre) * factor ** (step - (count - 1) // 2) for step in range(count)]
    except OverflowError:
        raise ValueError(
            f"{count:,} candidates in factors of {factor:g} go beyond the range of a float. "
            "Ask for fewer, or list the values."
        ) from None


def default_Cs(count: int, unit: float) -> list[float]:
    """So many values from 0.1 to 1,000 units."""
    return [unit * C for C in np.logspace(-1, 3, count).tolist()] if count > 1 else [unit]


@np.errstate(over="ignore", invalid="ignore")
def kernel_unit(template: BaseSVM, rows: Input) -> float:
    """Half the usual squared distance between rows in the kernel's space.

    Multiplying a kernel by some factor does what multiplying C does. One that decays is at most 1.
    """
    if kind_of(template.kernel).decays:
        return 1.0
    chosen = np.random.default_rng(0).permutation(rows.count)[:SAMPLE]
    params = {name: getattr(template, name) for name in ("kernel", "gamma", "degree", "coef0")}
    with suppress(Exception):  # The fits will meet the same fault, and `error_score` decides.
        sample = take_rows(template, rows, chosen).on_host()
        sample = sample if callable(template.kernel) else sample.astype(float)
        values = np.asarray(to_host(kernel_matrix(sample, **params)), float)
        halves = np.add.outer(values.diagonal(), values.diagonal()) / 2 - values
        if (distinct := halves[halves > 0]).size and np.isfinite(unit := np.median(distinct)):
            return float(unit)
    return 1.0


class Edge(NamedTuple):
    """An end of an axis."""

    name: str
    value: float
    step: float  # the factor to the next value beyond it


def rising_edges(results: Results, metric: str, best: int, names: Iterable[str]) -> Iterator[Edge]:
    """The ends of these axes at which the best candidate lies, and clearly gains by that."""
    means = results[f"mean_test_{metric}"]
    if not np.isfinite(means[best]) or means[best] in (0, 1):  # A perfect loss, or score.
        return
    splits = [key for key in results if key.startswith("split") and key.endswith(f"_test_{metric}")]
    scores = np.column_stack([results[key] for key in splits])
    for name in names:
        values = np.asarray(results[f"param_{name}"])
        grid, edge = np.unique(values), values[best]
        rivals = np.flatnonzero((values != edge) & np.isfinite(means))
        if len(grid) < 3 or grid[0] < edge < grid[-1] or not len(rivals):
            continue
        gains = scores[best] - scores[rivals[means[rivals].argmax()]]
        standard_error = gains.std() / np.sqrt(max(len(gains) - 1, 1))
        if gains.mean() > standard_error + LEAST_GAIN * abs(means[best]):
            inner = grid[1] if edge == grid[0] else grid[-2]
            step = np.clip(edge / inner, 1 / LONGEST_STEP, LONGEST_STEP)
            yield Edge(name, float(edge), float(step))
