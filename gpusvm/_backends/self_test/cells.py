"""Questions about the cells of a lone problem."""

import numpy as np
from numpy.random import Generator

from ..protocol import Backend
from ..types import CELLS, GOLDEN, Cells, Report, Routine, Variables, WorkingSets
from .answers import Answers, member_rows, quarters

SIZE, POSITIONS = 160, 1400


def _variables(random: Generator) -> Variables:
    b, linear = quarters(random, 2, 2, POSITIONS)
    rows, scores = random.permutation(POSITIONS), quarters(random, POSITIONS)
    return Variables(rows, scores, b, linear, b - 9, b + 9)


def _cells(backend: Backend, members: np.ndarray, *others: np.ndarray) -> Cells:
    """Cells with these members, `before`, `changes` and `report`."""
    unused, send = backend.asarray(np.zeros(1)), backend.asarray
    sets = WorkingSets(
        send(members.copy()), send(np.full_like(members, -1)), unused, unused, unused
    )
    return Cells(sets, *map(send, (*others, np.full(CELLS, -1), 5 + np.arange(CELLS))))


def deal(backend: Backend, random: Generator, routine: Routine) -> Answers:
    """There are many ties, and the first cell overflows."""
    host, pool = _variables(random), random.permutation(2 * POSITIONS)[:1120]
    pool[random.random(len(pool)) < 0.1] = -1
    nearness, expected = quarters(random, CELLS, len(pool)), np.full((CELLS, SIZE), -1)
    nearness[0, ::5], filled = 1, [0] * CELLS
    for slot in np.flatnonzero(pool >= 0):
        cell = max([slot % CELLS, *range(CELLS)], key=nearness[:, slot].__getitem__)
        expected[cell, filled[cell] : filled[cell] + 1] = pool[slot]
        filled[cell] += 1

    cells = _cells(backend, np.zeros_like(expected), np.ones(expected.shape), *np.zeros((2, 1)))
    send, nearness = backend.asarray, nearness.astype(routine.types[0])
    backend.deal(Variables(*map(send, host)), send(pool), send(nearness), cells)
    members, rows, before, centres, draws = backend.download(
        *cells.sets[:2], cells.before, cells.centres, cells.draws
    )
    yield "the members", members, expected
    yield "their rows", rows, member_rows(members, rows, host.rows)
    yield "their coefficients", before, host.coefficients.take(members) * (members >= 0)
    yield "the draws", draws, 5 + CELLS + np.arange(CELLS)
    yield "the centres", centres, host.rows[(draws * GOLDEN / 2**32 % 1 * POSITIONS).astype(int)]


def join(backend: Backend, random: Generator, _: Routine) -> Answers:
    """Moves whose best lengths, given the others', are `wanted`.

    Cell o changes the scores of cell c's members by bends[c, o] times their own moves. Cells 1 and
    2 each wait for the next, so the lengths settle only in the third sweep.
    """
    wanted = np.array([0.25, 0.5, 0.75, 2, -1, 0.5, 3, 0.125])
    lengths, bends = wanted.clip(0, 1), np.eye(CELLS) + np.eye(CELLS, k=-1) * (np.arange(CELLS) > 2)
    bends[1, 2] = bends[2, 3] = 0.5
    slopes = bends.diagonal() * (lengths - wanted) - bends @ lengths

    host, at = _variables(random), random.permutation(POSITIONS)[: CELLS * SIZE].reshape(CELLS, -1)
    members = at + POSITIONS * random.integers(2, size=at.shape)
    report = np.ones((CELLS, Report.WIDTH))
    before, after = abs(quarters(random, 2, *at.shape)) * (np.arange(SIZE) % 9 > 0)
    moves, changes = after - before, quarters(random, CELLS, POSITIONS)
    changes[:, at] = bends.T[..., None] * moves
    report[:, Report.EXTREMES] = lows = quarters(random, CELLS)
    host.linear.put(members, lows[:, None] + slopes[:, None] * moves - host.scores[at])
    host.coefficients.put(members, after)
    coefficients, scores = host.coefficients.copy(), host.scores + lengths @ changes
    coefficients.put(members, ends := before + lengths[:, None] * moves)
    members[:, ::9] = -1

    variables = Variables(*map(backend.asarray, host))
    total = backend.asarray(np.ones_like(report[:1]))
    backend.join(variables, cells := _cells(backend, members, before, changes, report), total)
    got = backend.download(variables.coefficients, variables.scores, total, *cells[2:4])
    yield "the coefficients", got[0], coefficients
    yield "the scores", got[1], scores
    support = np.count_nonzero(ends) - np.count_nonzero(before)
    yield "the counts", got[2][0, Report.STEPS :], 1.0 + np.array([CELLS, 0, support])
    cleared = np.append(got[3], got[4][:, Report.STEPS])
    yield "what is cleared", cleared, np.zeros_like(cleared)
