"""Dealing and joining cells, as array expressions. `Backend` states the rules.

Only a device that is slow to wait for takes such steps, so no fit on the CPU waits for these.
"""

import numpy as np

from ..types import CELLS, GOLDEN, LENGTH_SWEEPS, Array, Cells, Report, Variables


def deal(variables: Variables, pool: Array, nearness: Array, cells: Cells) -> None:
    members, slots = cells.sets.members, np.arange(len(pool))
    tied = nearness[slots % CELLS, slots] == nearness.max(axis=0)
    nearest = np.where(tied, slots % CELLS, nearness.argmax(axis=0))
    members[...] = -1
    for cell, own in enumerate(members):
        dealt = pool[(nearest == cell) & (pool >= 0)][: len(own)]
        own[: len(dealt)] = dealt
    cells.sets.rows[...] = variables.rows[np.maximum(members, 0) % len(variables.rows)]
    cells.before[...] = np.where(members < 0, 0, variables.coefficients.take(members))
    cells.draws[...] += CELLS
    cells.centres[...] = variables.rows[cells.draws * GOLDEN % 2**32 * len(variables.rows) >> 32]


def join(variables: Variables, cells: Cells, report: Array) -> None:
    members, before, lengths = cells.sets.members, cells.before, np.zeros(CELLS)
    positions = members % len(variables.rows)
    after = np.where(members < 0, 0, variables.coefficients.take(members))
    moves, lows = after - before, cells.report[:, Report.EXTREMES, None]
    gradient = variables.scores[positions] + variables.linear.take(members)
    slopes = (moves * np.where(moves == 0, 0, gradient - lows)).sum(axis=1)
    bends = (moves * cells.changes[:, positions]).sum(axis=2).T
    for cell in [*range(CELLS)] * LENGTH_SWEEPS:
        lengths[cell] = 0
        if (descent := -slopes[cell] - bends[cell] @ lengths) > 0:
            lengths[cell] = descent / max(bends[cell, cell], descent)

    ends = np.clip(before + lengths[:, None] * moves, *np.sort([before, after], axis=0))
    ends[lengths == 1] = after[lengths == 1]
    variables.coefficients.put(members[members >= 0], ends[members >= 0])
    variables.scores[...] += lengths @ cells.changes
    report[0, Report.STEPS] += cells.report[:, Report.STEPS].sum()
    report[0, Report.NEW_SUPPORT] += np.count_nonzero(ends) - np.count_nonzero(before)
    cells.changes[...] = cells.report[:, Report.STEPS] = 0
