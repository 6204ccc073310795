"""From problems to solutions: make a plan, carry it out, and audit the result."""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._kernels.gram import Gram
from .._kernels.training import OVERFLOW, TrainingSet
from . import margins
from .checks import precision
from .checks.audit import BLAME, AuditError, audit
from .methods import carry_out
from .plan import costs
from .plan.planner import Method, Plan, Settings, make_plan, rows_to_merge
from .problem.duplicates import Merger
from .problem.feasible import restart
from .problem.iterate import Iterate
from .problem.problems import Problems
from .problem.solution import Findings, Solution
from .problem.warm_start import WarmStart
from .progress import Progress
from .smo.batch import Batch
from .smo.loop import Smo
from .smo.pilot import pilot_loss
from .smo.refinement import refine

MOST_REFINEMENTS = 3
"""After so many, all of a solution's scores are computed again."""


class Goal(NamedTuple):
    """What one solve is for."""

    reported: bool = False  # whether the objective must have six digits
    tol: float | None = None  # a looser one, for a stage on the way
    steps: np.ndarray | int = 0  # that earlier stages took
    limit: int = sys.maxsize  # on the steps, besides the caller's own
    any_precision: bool = False  # whether float32 may be given up, although it was asked for


class Engine:
    """Solves batches over one training set, and keeps kernel values from one to the next."""

    smo_class = Smo

    def __init__(self, data: TrainingSet, settings: Settings) -> None:
        self.data, self.settings, self.backend = data, settings, data.backend
        self._last_plan: Plan | None = None
        self._last_gram: Gram | None = None

    def solve(
        self, problems: Problems, start: WarmStart | None = None, goal: Goal | None = None
    ) -> Solution:
        """Solve from the problems' start. A warm start near it saves computing its scores."""
        goal = goal or Goal()
        problems = margins.in_units_of_the_kernel(problems, self.data)
        solution = self._solve(problems, start or WarmStart.cold(problems), goal)
        is_last_stage = goal.tol in (None, self.settings.tol)
        if problems.unit_may_shrink and is_last_stage and solution.status.any():
            return self._resolve_margins(solution, goal)
        return solution

    def _solve(self, problems: Problems, start: WarmStart, goal: Goal) -> Solution:
        """Solve, audit, refine what float32 misjudged and, if that is not enough, solve again."""
        data, settings = self.data, self.settings
        tol, clock = goal.tol or settings.tol, settings.clock
        if goal.any_precision and settings.precision == "float32":
            settings = replace(settings, precision="auto")
        merger = None
        if (duplicates := rows_to_merge(data)) is not None:
            merger = Merger(problems, duplicates)
            problems, start = merger.problems, merger.merge(start)
        progress = self._progress(problems, goal.steps)
        smo = self.smo_class(tol * problems.unit, progress.until(goal.limit), settings.shrinking)

        def audited(draft: Iterate, earlier: Findings | None = None) -> tuple[Iterate, Findings]:
            """The point of the caller's problems, with duplicates apart again, and its audit."""
            point = (merger.expand(draft) if merger else draft).settled()
            return point, audit(data, point, progress.steps, tol, earlier)

        plan, gram = self._prepare(problems, settings)
        draft = carry_out(plan, smo, data, gram, problems, start, settings.tol)
        point, found = audited(draft)

        for _ in range(MOST_REFINEMENTS):
            can_refine = plan.dtype == np.float32 and plan.method is not Method.GRADIENT
            can_refine &= not (found.fault or clock.stopped)
            if not (can_refine and precision.needs_refinement(point, found.error, tol).any()):
                break
            draft, error = refine(smo, plan, gram, data.gram(np.float64), draft, found.error, tol)
            point, found = audited(draft)
            # The rows that were not redone keep their error, though few of them are now sampled.
            left = np.where(point.partly_rounded, error, 0.0)
            found = found._replace(error=np.maximum(found.error, left))
        if goal.reported and not found.fault:
            found = precision.with_exact_norms(data, point, found, clock)
        if not found.fault and (clock.stopped or precision.suffices(point, found.error, tol)):
            return Solution.concluded(point, found, progress, tol)

        # Trust nothing but the coefficients: compute all scores again in float64, and solve on.
        del gram
        if found.fault:
            self._last_plan = self._last_gram = None
        problems = restart(problems, np.nan_to_num(draft.coefficients, posinf=0, neginf=0))
        plan, gram = self._prepare(problems, replace(settings, precision="float64"))
        draft = carry_out(plan, smo, data, gram, problems, start.forgotten(), settings.tol)
        point, again = audited(draft, found)
        if again.fault:
            raise self._failure(problems, again.fault)
        return Solution.concluded(point, again._replace(fault=found.fault), progress, tol)

    def _resolve_margins(self, solution: Solution, goal: Goal) -> Solution:
        """See margins.py."""
        tol, problems = self.settings.tol, solution.point.problems
        resolution = self.data.resolution(np.float64)
        limit = int(solution.steps.max()) + costs.margin_steps(problems, self.settings.solver)
        for _ in range(margins.MOST_TIGHTENINGS):
            tighter = margins.tightened(solution, tol, resolution, limit)
            if tighter is None:
                break
            further = goal._replace(steps=solution.steps, limit=limit, any_precision=True)
            finer = self._solve(tighter, WarmStart.of(solution), further)
            # It is judged by its true margin, and not by that guess.
            point = replace(finer.point, problems=problems)
            fault = finer.findings.fault or solution.findings.fault
            progress = self._progress(problems, finer.steps)
            solution = Solution.concluded(
                point, finer.findings._replace(fault=fault), progress, tol
            )
        return solution

    def _progress(self, problems: Problems, steps: np.ndarray | int) -> Progress:
        settings = self.settings
        taken, support = np.full(len(problems), steps), int(np.count_nonzero(problems.start))
        return Progress(taken, settings.max_iter, support, settings.observer, settings.clock)

    def _plan(self, problems: Problems, settings: Settings, last: Plan | None) -> Plan:
        return make_plan(self.data, problems, settings, last, pilot_loss)

    def _prepare(self, problems: Problems, settings: Settings) -> tuple[Plan, Gram]:
        """A plan, and the kernel matrix that it asks for."""
        data, last = self.data, self._last_plan
        if settings.clock.limited and not settings.clock.pace:
            plain = data.gram(np.float64)
            settings.clock.measure(lambda: plain.sample_product(data.size))
        plan = self._last_plan = self._plan(problems, settings, last)
        if settings.announce is not None:
            settings.announce(plan)
        if self._last_gram is None or last is None or last.dtype != plan.dtype:
            self._last_gram = None  # The old is freed before the new is taken.
            storing = plan.storage, problems.partition, plan.capacity
            self._last_gram = data.storing_gram(plan.dtype, *storing)
        return plan, self._last_gram

    def _failure(self, problems: Problems, fault: str) -> Exception:
        """Why a second attempt failed its audit too."""
        if not problems.largest_bound * self.data.resolution(np.float64) < 1e150:
            return ValueError(OVERFLOW)
        where = self.data.device
        return AuditError(f"The fit on {where} failed its audit twice: {fault}. {BLAME}")

    def gram_of(self, solution: Solution) -> Gram:
        """A kernel matrix that is accurate enough for a solution; the one in use, if that is."""
        rounded = solution.point.rounded.any() and solution.is_within(self.settings.tol / 2)
        dtype = np.float32 if rounded else np.float64
        if self._last_gram is not None and self._last_gram.dtype == dtype:
            return self._last_gram
        return self.data.gram(dtype)

    def work_of_scoring(self, solution: Solution) -> float:
        """The multiply-adds that compute all of a solution's scores."""
        p = solution.point.problems
        support = p.reduce(np.add, solution.point.coefficients != 0).astype(float)
        return float(p.counts @ support * self.gram_of(solution).product_cost)

    def decisions(self, solution: Solution, positions: np.ndarray) -> np.ndarray:
        """The model's values at these positions, which are in order, to within two tolerances."""
        point, backend = solution.point, self.backend
        scores = point.scores[positions]
        if not (solution.is_within(2 * self.settings.tol) or self.settings.clock.stopped):
            batch = Batch.upload(backend, point.problems, point.scores, 0)
            weights, wanted = backend.asarray(point.dual_coef), batch.subset(positions)
            (scores,) = backend.download(batch.products(self.gram_of(solution), weights, wanted))
        owners = point.problems.owners(positions)
        scale = np.where(point.scale > 0, point.scale, 1)
        return np.asarray((scores + point.intercept[owners]) / scale[owners])
