"""From problems to solutions: choosing precision and method, and running in waves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._kernels.gram import Gram
from .._kernels.training import OVERFLOW, Demand, FeatureSet, TrainingSet
from . import interior, precision
from .audit import AuditError, audit
from .batch import Batch, Subset
from .duplicates import Merger
from .feasible import restart
from .gradient_batch import solve_by_gradient
from .problem import Problems
from .progress import Observer, Progress
from .sharing import pool_mask
from .smo import Smo
from .solution import Sample, Solution, WarmStart
from .unbounded import refuse_if_unbounded
from .working_set import LARGEST, set_size

BYTES_PER_VARIABLE = 400
"""Solver state, with its shrunk copies and temporaries."""

FEWEST_OUTER_STEPS = 8
"""What a problem that does not fit in its working set takes, at the least."""

ROOMY, ROUGHLY = 3, 100
"""A focus with fewer positions than ROOMY for each support vector nearly always misses some that
matter. They would undo fine work, so it is solved only to ROUGHLY tolerances."""

MOST_FINISHES = 3
"""Float64 finishes of one solution, after which all of its scores are computed again."""

INHERITED = 0.1
"""The error of a warm start's scores, in tolerances, that a float64 fit accepts."""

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

    def solve(
        self, problems: Problems, start: WarmStart | None = None, *, reported: bool = False
    ) -> Solution:
        """Solve from the problems' start, and audit the result.

        A warm start near theirs saves computing its scores afresh. `reported` asks for the
        objective to six digits.
        """
        try:
            return self._solve(problems, start, reported)
        except MemoryError:  # Memory that was free a moment ago may have gone to another process.
            if not self.data.stop_storing():
                raise
        self._grams.clear()
        return self._solve(problems, start, reported)

    def _solve(self, problems: Problems, start: WarmStart | None, reported: bool) -> Solution:
        s, data, merger = self.settings, self.data, None
        start = start or WarmStart(np.zeros(len(problems.rows)), np.zeros(len(problems.rows)))
        if isinstance(data, FeatureSet) and data.size > precision.SMALL and data.twins is not None:
            merger = Merger(problems, data.twins)
            problems, start = merger.problems, merger.merge(start)
        support = int(np.count_nonzero(problems.start))
        progress = Progress(len(problems), s.max_iter, support, s.observer)

        def check(draft: Solution, suspects: Sample | None = None) -> Solution:
            solution = (merger.expand(draft) if merger else draft).settled()
            return solution.noting(**audit(data, solution, s.tol, suspects)._asdict())

        dtype = precision.choose_dtype(data, problems, s.precision, s.tol * (s.solver != "pg"))
        draft = self._run(problems, start, dtype, progress)
        solution = check(draft)
        for _ in range(MOST_FINISHES * (s.solver != "pg")):
            if solution.fault or not precision.unfinished(solution, s.tol).any():
                break
            draft = self._finish(draft.noting(error=solution.error), progress)
            solution = check(draft)
        if reported and not solution.fault:
            solution = precision.with_exact_norms(data, solution)
        if precision.is_sound(solution, s.tol):
            return solution

        if solution.fault:
            self._grams.clear()
        problems = restart(problems, np.nan_to_num(draft.coefficients, posinf=0, neginf=0))
        draft = self._run(problems, start.forgotten(), self.backend.xp.float64, progress)
        again = check(draft, solution.sample)
        if again.fault and not problems.reach * data.resolution(np.float64) < 1e150:
            raise ValueError(OVERFLOW)
        if again.fault:
            raise AuditError(
                f"The fit on {self.backend.name} failed its audit twice: {again.fault}. The "
                "hardware, its driver or gpusvm is at fault, or the data changed during the fit."
            )
        return again.noting(fault=solution.fault)

    def _run(
        self, problems: Problems, start: WarmStart, dtype: Any, progress: Progress
    ) -> Solution:
        s = self.settings
        if s.solver == "pg":
            return solve_by_gradient(self.data, problems, dtype, s.tol, progress)
        if start.error > s.tol * (INHERITED if dtype == np.float64 else precision.HOPELESS):
            start = start.forgotten()
        if s.solver == "auto" and (steps := interior.head_start(self.data, problems)):
            return self._by_smo_then_interior(problems, start, dtype, progress, steps)
        return self._by_smo(problems, start, dtype, progress)

    def gram_of(self, solution: Solution) -> Gram:
        """A kernel matrix that is accurate enough for a solution; the one in use, if that is."""
        xp, fine = self.backend.xp, solution.is_within(self.settings.tol / 2)
        dtype = xp.float32 if fine and solution.rounded.any() else xp.float64
        return self._grams.get(dtype) or self.data.gram(dtype)

    def decisions(self, solution: Solution, positions: np.ndarray) -> np.ndarray:
        """The model's values at these positions, which are in order, to within two tolerances."""
        p, scores = solution.problems, solution.scores[positions]
        if not solution.is_within(2 * self.settings.tol):
            send, batch = self.backend.asarray, Batch.upload(self.backend, p, solution.scores, 0)
            wanted = Subset(send(positions), np.searchsorted(positions, p.offsets))
            exact = batch.products(self.gram_of(solution), send(solution.net), wanted)
            (scores,) = self.backend.download(exact)
        owners, scale = p.owners(positions), np.where(solution.scale > 0, solution.scale, 1.0)
        return np.asarray((scores + solution.intercept[owners]) / scale[owners])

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
        self, problems: Problems, start: WarmStart, dtype: Any, progress: Progress, steps: int
    ) -> Solution:
        """Neither method's time is predictable, so SMO gets as long as the other would take."""
        assert isinstance(self.data, FeatureSet)
        solution = self._by_smo(problems, start, dtype, progress.until(steps))
        late = (solution.violation > self.settings.tol) & (progress.steps < progress.limit)
        if not late.any():
            return solution
        return self._by_smo(*interior.improve(self.data, solution, late), dtype, progress)

    def _by_smo(
        self, problems: Problems, start: WarmStart, dtype: Any, progress: Progress
    ) -> Solution:
        room = self._room(problems)
        smo = Smo(self._gram(problems, dtype, room), progress, self.settings.shrinking, room)
        coefficients, scores = np.empty_like(problems.start), np.empty(len(problems.rows))
        for first, end in self._waves(problems, smo.gram, room):
            wave, span = problems.part(first, end), slice(*problems.offsets[[first, end]])
            batch = Batch.upload(self.backend, wave, start.scores[span], first)
            self._leave_anchor(smo, batch, wave, start.take(span))
            self._descend(smo, batch, wave, nearly_done=start.focus is not None)
            coefficients[:, span], scores[span] = batch.download()
        return Solution.of(problems, coefficients, scores, progress.steps, dtype == np.float32)

    def _leave_anchor(self, smo: Smo, batch: Batch, wave: Problems, anchor: WarmStart) -> None:
        """Bring the scores up to date with the start. If there is a focus, solve it on the way."""
        send, change = self.backend.asarray, wave.start.sum(axis=0) - anchor.net
        moved, focus = np.flatnonzero(change != 0), anchor.focus
        if not smo.shrinking or np.isinf(wave.reach) or wave.counts.max() <= LARGEST:
            focus = None
        if focus is not None:
            focus = pool_mask(wave.offsets, wave.copies, focus)
        if moved.size:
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
            refuse_if_unbounded(smo.gram, Solution.of(wave, coefficients, scores, steps))
            if steps.max() < pause:
                return windows
            pause *= 2

    def _finish(self, last: Solution, progress: Progress) -> Solution:
        """Go on from a float32 solution, in float64 near the margin."""
        s, p, xp = self.settings, last.problems, self.backend.xp
        room = self._room(p)
        smo = Smo(self._gram(p, xp.float32, room), progress, s.shrinking, room)
        exact = replace(smo, gram=self.data.gram(xp.float64))
        b, scores, rounded = last.coefficients.copy(), last.scores.copy(), last.rounded.copy()
        for first, end in self._waves(p, smo.gram, room):
            wave, span = last.part(first, end), slice(*p.offsets[[first, end]])
            problems = replace(wave.problems, start=wave.coefficients)
            batch = Batch.upload(self.backend, problems, wave.scores, first)
            (redone,) = self.backend.download(precision.finish(smo, exact, batch, wave, s.tol))
            (b[:, span], scores[span]), rounded[span] = batch.download(), ~redone
        return replace(last, coefficients=b, scores=scores, rounded=rounded)
