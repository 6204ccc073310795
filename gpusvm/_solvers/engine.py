"""From problems to solutions: choosing precision and method, and running in waves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._kernels.gram import Gram
from .._kernels.training import OVERFLOW, Demand, FeatureSet, TrainingSet
from . import interior, precision
from .batch import Batch
from .duplicates import Merger
from .gradient_batch import solve_by_gradient
from .problem import Problems
from .progress import Observer, Progress
from .sharing import pool_mask
from .smo import Smo
from .solution import Anchor, Solution
from .unbounded import refuse_if_unbounded
from .working_set import LARGEST, set_size

BYTES_PER_VARIABLE = 400
"""Solver state, with its shrunk copies and temporaries."""

FEWEST_OUTER_STEPS = 8
"""What a problem that does not fit in its working set takes, at the least."""

ROOMY, ROUGHLY = 3, 100
"""A focus with fewer positions than ROOMY for each support vector nearly always misses some that
matter. They would undo fine work, so it is solved only to ROUGHLY tolerances."""

FIRST_ROUND = 1 << 16
"""Pair updates before the first look at whether an unbounded problem has any solution."""


@dataclass(frozen=True)
class Settings:
    """How to solve. The names are the estimators'."""

    tol: float
    max_iter: int = -1
    solver: str = "auto"
    precision: str = "auto"
    shrinking: bool = True
    observer: Observer | None = None


class Engine:
    """Solves batches over one training set, and keeps kernel values from one to the next."""

    def __init__(self, data: TrainingSet, settings: Settings) -> None:
        self.data, self.settings, self.backend = data, settings, data.backend
        self._grams: dict[Any, Gram] = {}
        self.solves = 1
        """How many batches like the first will be solved, if the caller knows."""

    def solve(self, problems: Problems, anchor: Anchor | None = None) -> Solution:
        """Solve from the problems' start. An anchor near it saves computing its scores afresh."""
        anchor, data = anchor or Anchor(*np.zeros((2, len(problems.rows)))), self.data
        if isinstance(data, FeatureSet) and data.size > precision.SMALL and data.twins is not None:
            merger = Merger(problems, data.twins)
            return merger.expand(self._solve(merger.problems, merger.anchor(anchor))).settled()
        return self._solve(problems, anchor).settled()

    def _solve(self, problems: Problems, anchor: Anchor) -> Solution:
        s = self.settings
        support = int(np.count_nonzero(problems.start))
        progress = Progress(len(problems), s.max_iter, support, s.observer)
        if s.solver == "pg":
            dtype = precision.choose_dtype(self.data, problems, s.precision, 0.0)
            solution = solve_by_gradient(self.data, problems, dtype, s.tol, progress)
        elif s.solver == "auto" and (steps := interior.head_start(self.data, problems)):
            solution = self._by_smo_then_interior(problems, anchor, progress, steps)
        else:
            solution = self._by_smo(problems, anchor, progress)
        if not np.isfinite(solution.scores).all():
            raise ValueError(OVERFLOW)
        return solution

    def gram_of(self, solution: Solution) -> Gram:
        """A kernel matrix that is accurate enough for a solution; the one in use, if that is."""
        xp = self.backend.xp
        dtype = xp.float32 if precision.suffices(solution, self.settings.tol) else xp.float64
        return self._grams.get(dtype) or self.data.gram(dtype)

    def _room(self, problems: Problems) -> int:
        """The bytes that sets which take whole problems may have for their blocks."""
        slots = min(problems.slots, self.backend.tuning.largest_set)
        return self.data.budget(8 * len(problems) * slots**2)

    def _set_size(self, problems: Problems, gram: Gram, room: int) -> int:
        sides, tuning = len(problems.linear), self.backend.tuning
        return set_size(problems, sides, gram.cost, tuning, room)

    def _gram(self, problems: Problems, dtype: Any, room: int) -> Gram:
        if dtype not in self._grams:
            self._grams.clear()
            size = self._set_size(problems, self.data.gram(dtype), room)
            revisits = size < problems.slots
            blocks = (
                self.solves
                * len(problems)
                * (FEWEST_OUTER_STEPS if revisits else 1 / problems.copies)
            )
            demand = Demand(problems.blocks, blocks * size**2, revisits or self.solves > 1)
            self._grams[dtype] = self.data.gram(dtype, demand)
        return self._grams[dtype]

    def _waves(self, problems: Problems, gram: Gram, room: int) -> Iterator[tuple[int, int]]:
        """Runs of problems whose blocks and state fit at once."""
        size = self._set_size(problems, gram, room)
        blocks = size**2 * gram.dtype.itemsize // (problems.copies if size >= problems.slots else 1)
        each = blocks + BYTES_PER_VARIABLE * len(problems.linear) * int(problems.counts.max())
        count = max(min(self.backend.tuning.wave_bytes // blocks, len(problems)), 1)
        if count > 1 and count * each > self.backend.tuning.tile_bytes:
            count = max(min(count, self.backend.free_bytes() // (4 * each)), 1)
        if count > problems.copies:
            count -= count % problems.copies
        for first in range(0, len(problems), count):
            yield first, min(first + count, len(problems))

    def _by_smo_then_interior(
        self, problems: Problems, anchor: Anchor, progress: Progress, steps: int
    ) -> Solution:
        """Neither method's time is predictable, so SMO gets as long as the other would take."""
        assert isinstance(self.data, FeatureSet)
        solution = self._by_smo(problems, anchor, progress.until(steps))
        late = (solution.violation > self.settings.tol) & (progress.steps < progress.limit)
        if not late.any():
            return solution
        return self._by_smo(*interior.improve(self.data, solution, late), progress)

    def _by_smo(self, problems: Problems, anchor: Anchor, progress: Progress) -> Solution:
        s = self.settings
        dtype = precision.choose_dtype(self.data, problems, s.precision, s.tol)
        room = self._room(problems)
        gram = self._gram(problems, dtype, room)
        coefficients, scores = np.empty_like(problems.start), np.empty(len(problems.rows))
        rounding = 0.0 if dtype == self.backend.xp.float32 else None

        for first, end in self._waves(problems, gram, room):
            wave, span = problems.part(first, end), slice(*problems.offsets[[first, end]])
            batch = Batch.upload(self.backend, wave, anchor.scores[span], first)
            smo = Smo(gram, progress, s.shrinking, room)
            self._leave_anchor(smo, batch, wave, anchor.part(span))
            windows = self._descend(smo, batch, wave, nearly_done=anchor.focus is not None)
            if rounding is not None and s.precision == "auto":
                rounding = max(rounding, self._finish(smo, batch, wave, windows))
            coefficients[:, span], scores[span] = batch.download()
        return Solution(problems, coefficients, scores, progress.steps, rounding)

    def _leave_anchor(self, smo: Smo, batch: Batch, wave: Problems, anchor: Anchor) -> None:
        """Bring the scores up to date with the start. If there is a focus, solve it on the way."""
        send, change = self.backend.asarray, wave.start.sum(axis=0) - anchor.net
        moved, focus = np.flatnonzero(change != 0), anchor.focus
        if not smo.shrinking or np.isinf(wave.reach) or wave.counts.max() <= LARGEST:
            focus = None
        if focus is not None:
            focus = pool_mask(wave.offsets, wave.copies, focus)
        if moved.size:
            smo.gram.expect(wave.rows[moved], batch.blocks[wave.owners(moved)])
            wanted = np.ones(len(change), bool) if focus is None else focus
            batch.add_products(smo.gram, send(change), send(wanted))
        if focus is not None:
            support = wave.reduce(np.add, wave.start != 0)
            cramped = wave.reduce(np.add, focus[None]) < ROOMY * support
            tol = self.settings.tol * np.where(cramped, ROUGHLY, 1.0)
            smo.shrink(batch, send(focus), tol, scored=send(anchor.net))

    def _descend(self, smo: Smo, batch: Batch, wave: Problems, nearly_done: bool) -> np.ndarray:
        """Run SMO. Without bounds, pause now and then to see whether it can ever end."""
        tol, progress = np.full(len(batch), self.settings.tol), smo.progress
        if np.isfinite(wave.reach):
            return smo.descend(batch, tol, nearly_done=nearly_done)
        pause = FIRST_ROUND
        while True:
            windows = replace(smo, progress=progress.until(pause)).descend(batch, tol)
            steps = progress.steps[batch.numbers]
            coefficients, scores = batch.download()
            refuse_if_unbounded(smo.gram, Solution(wave, coefficients, scores, steps))
            if steps.max() < pause:
                return windows
            pause *= 2

    def _finish(self, smo: Smo, batch: Batch, wave: Problems, windows: np.ndarray) -> float:
        """Apply the precision rule to a float32 solution. Return the largest error measured."""
        assert isinstance(self.data, FeatureSet)
        error = precision.score_error(self.data, batch, wave, self.settings.tol)
        exact = replace(smo, gram=self.data.gram(self.backend.xp.float64))
        precision.finish(smo, exact, batch, windows, error, self.settings.tol)
        return float(error.max())
