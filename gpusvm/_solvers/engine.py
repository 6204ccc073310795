"""From problems to solutions: make a plan, carry it out, and audit the result."""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._kernels.gram import Gram
from .._kernels.training import OVERFLOW, FeatureSet, TrainingSet
from . import margins
from .checks import precision
from .checks.audit import BLAME, AuditError, audit
from .other_methods import interior
from .other_methods.gradient_batch import solve_by_gradient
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
from .smo.refinement import refine
from .smo.sub_batches import solve_by_smo

MOST_REFINEMENTS = 3
"""Refinements of one solution, after which all of its scores are computed again."""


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
        self._last: tuple[Plan, Gram] | None = None

    def solve(
        self, problems: Problems, start: WarmStart | None = None, goal: Goal | None = None
    ) -> Solution:
        """Solve from the problems' start, and audit the result.

        A warm start near theirs saves computing its scores afresh.
        """
        start, goal = start or WarmStart.cold(problems), goal or Goal()
        problems = margins.in_units_of_the_kernel(problems, self.data)
        solution = self._solve(problems, start, goal)
        if problems.unit_may_shrink and goal.tol in (None, self.settings.tol):
            return self._resolve_margins(solution, goal)
        return solution

    def _resolve_margins(self, solution: Solution, goal: Goal) -> Solution:
        """See margins.py."""
        tol, problems = self.settings.tol, solution.point.problems
        resolution = self.data.resolution(np.float64)
        limit = int(solution.steps.max()) + costs.margin_steps(problems, self.settings.solver)
        for _ in range(margins.MOST_TIGHTENINGS):
            if (tighter := margins.tightened(solution, tol, resolution, limit)) is None:
                break
            further = goal._replace(steps=solution.steps, limit=limit, any_precision=True)
            finer = self._solve(tighter, WarmStart.of(solution), further)
            # It is judged by its true margin, and not by that guess.
            point = replace(finer.point, problems=problems)
            findings = finer.findings._replace(
                fault=finer.findings.fault or solution.findings.fault
            )
            solution = Solution.concluded(
                point, findings, self._progress(problems, finer.steps), tol
            )
        return solution

    def _progress(self, problems: Problems, steps: np.ndarray | int) -> Progress:
        settings, support = self.settings, int(np.count_nonzero(problems.start))
        taken = np.full(len(problems), steps)
        return Progress(taken, settings.max_iter, support, settings.observer, settings.clock)

    def _solve(self, problems: Problems, start: WarmStart, goal: Goal) -> Solution:
        data, settings, tol = self.data, self.settings, goal.tol or self.settings.tol
        if goal.any_precision and settings.precision == "float32":
            settings = replace(settings, precision="auto")
        merger = (
            None if (duplicates := rows_to_merge(data)) is None else Merger(problems, duplicates)
        )
        if merger:
            problems, start = merger.problems, merger.merge(start)
        progress = self._progress(problems, goal.steps)
        smo = self.smo_class(tol * problems.unit, progress.until(goal.limit), settings.shrinking)

        def check(draft: Iterate, earlier: Findings | None = None) -> tuple[Iterate, Findings]:
            point = (merger.expand(draft) if merger else draft).settled()
            return point, audit(data, point, progress.steps, tol, earlier)

        plan, gram = self._prepare(problems, settings)
        point, found = check(draft := self._run(smo, plan, gram, problems, start))
        for _ in range(0 if plan.method is Method.GRADIENT else MOST_REFINEMENTS):
            if found.fault or settings.clock.stopped:
                break
            if not precision.needs_refinement(point, found.error, tol).any():
                break
            exact, error = data.gram(np.float64), found.error
            draft = refine(smo, plan, gram, exact, draft, error, tol)
            point, found = check(draft)
            # The rows that were not redone keep their error, though few of them are now sampled.
            found = found._replace(error=np.maximum(found.error, error * point.partly_rounded))
        if goal.reported and not found.fault:
            found = precision.with_exact_norms(data, point, found, settings.clock)

        if found.fault or not (
            settings.clock.stopped or precision.suffices(point, found.error, tol)
        ):
            # Trust nothing but the coefficients: compute all scores again, and solve on.
            self._last = None if found.fault else self._last
            del gram
            problems = restart(problems, np.nan_to_num(draft.coefficients, posinf=0, neginf=0))
            plan, gram = self._prepare(problems, replace(settings, precision="float64"))
            draft = self._run(smo, plan, gram, problems, start.forgotten())
            point, again = check(draft, found)
            self._refuse_if_wrong(problems, again)
            found = again._replace(fault=found.fault)
        return Solution.concluded(point, found, progress, tol)

    def _prepare(self, problems: Problems, settings: Settings) -> tuple[Plan, Gram]:
        """A plan, and the kernel matrix that it asks for."""
        last, gram = self._last or (None, None)
        if settings.clock.limited and not settings.clock.pace:
            plain = self.data.gram(np.float64)
            settings.clock.measure(lambda: plain.sample_product(self.data.size))
        plan = self._plan(problems, settings, last)
        if settings.announce is not None:
            settings.announce(plan)
        if last is None or gram is None or last.dtype != plan.dtype:
            self._last = gram = None  # The old is freed before the new is taken.
            parts = problems.partition
            gram = self.data.storing_gram(plan.dtype, plan.storage, parts, plan.capacity)
        self._last = plan, gram
        return self._last

    def _plan(self, problems: Problems, settings: Settings, last: Plan | None) -> Plan:
        return make_plan(self.data, problems, settings, last)

    def _run(self, smo: Smo, plan: Plan, gram: Gram, p: Problems, start: WarmStart) -> Iterate:
        tol, progress = smo.tol, smo.progress
        if plan.method is Method.GRADIENT:
            return solve_by_gradient(self.data, gram, p, tol, progress)
        if not precision.can_inherit(start.error, plan.dtype, self.settings.tol * p.unit.min()):
            start = start.forgotten()
        if plan.method is Method.SMO_THEN_INTERIOR:
            assert isinstance(self.data, FeatureSet)
            # A resumed fit must be able to finish by SMO alone, however short its pieces.
            share = progress.clock.share(1.0 if p.start.any() else costs.HEAD_START_SHARE)
            head_start = progress.until(plan.head_start).within(share)
            point = solve_by_smo(replace(smo, progress=head_start), plan, gram, p, start)
            late = (point.violation > tol) & (progress.allowance(slice(None)) > 0)
            if not late.any():
                return point
            p, start = interior.improve(self.data, point, late, progress.clock)
            if progress.clock.stopped:  # Its scores need only catch up.
                smo = replace(smo, progress=progress.until(0))
        return solve_by_smo(smo, plan, gram, p, start)

    def _refuse_if_wrong(self, problems: Problems, found: Findings) -> None:
        if not found.fault:
            return
        if not problems.largest_bound * self.data.resolution(np.float64) < 1e150:
            raise ValueError(OVERFLOW)
        where = self.data.device
        raise AuditError(f"The fit on {where} failed its audit twice: {found.fault}. {BLAME}")

    def gram_of(self, solution: Solution) -> Gram:
        """A kernel matrix that is accurate enough for a solution; the one in use, if that is."""
        rounded = solution.point.rounded.any() and solution.is_within(self.settings.tol / 2)
        dtype = np.float32 if rounded else np.float64
        in_use = self._last[1] if self._last and self._last[0].dtype == dtype else None
        return in_use or self.data.gram(dtype)

    def work_of_scoring(self, solution: Solution) -> float:
        """The multiply-adds that compute all of a solution's scores."""
        p = solution.point.problems
        values = p.counts @ p.reduce(np.add, solution.point.coefficients != 0).astype(float)
        return float(values * self.gram_of(solution).product_cost)

    def decisions(self, solution: Solution, positions: np.ndarray) -> np.ndarray:
        """The model's values at these positions, which are in order, to within two tolerances."""
        point, backend = solution.point, self.backend
        scores = point.scores[positions]
        if not (solution.is_within(2 * self.settings.tol) or self.settings.clock.stopped):
            batch = Batch.upload(backend, point.problems, point.scores, 0)
            weights, wanted = backend.asarray(point.dual_coef), batch.subset(positions)
            (scores,) = backend.download(batch.products(self.gram_of(solution), weights, wanted))
        owners, scale = point.problems.owners(positions), np.where(point.scale > 0, point.scale, 1)
        return np.asarray((scores + point.intercept[owners]) / scale[owners])
