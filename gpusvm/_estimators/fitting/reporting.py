"""Telling the user how a fit is going, and how it ended."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from ..._solvers.checks.audit import BLAME, AuditWarning
from ..._solvers.plan.planner import Plan, Settings
from ..._solvers.problem.solution import Solution, Status
from ..._solvers.progress import Observer, Snapshot


@contextmanager
def progress_bar(name: str, tol: float) -> Iterator[Observer]:
    """A bar that fills as the violation falls from its first value to `tol`, on a log scale."""
    with tqdm(total=100, desc=name, bar_format="{l_bar}{bar}| {elapsed}{postfix}") as bar:
        highest = 2 * tol

        def show(now: Snapshot) -> None:
            nonlocal highest
            highest = max(highest, now.violation)
            done = math.log(highest / max(now.violation, tol)) / math.log(highest / tol)
            text = f"violation {now.violation:.1e}, {now.support} support vectors"
            bar.set_postfix_str(text, refresh=False)
            bar.update(max(int(100 * done) - bar.n, 0) if math.isfinite(done) else 0)

        yield show


def print_plan(plan: Plan) -> None:
    """Show a plan above the bar."""
    tqdm.write(str(plan), file=sys.stderr)


def complaints(solution: Solution, settings: Settings) -> list[Warning]:
    """What the user must be told about a solution."""
    found: list[Warning] = []
    if fault := solution.findings.fault:
        what = f"The fit failed its audit ({fault}), and passed when solved again."
        found.append(AuditWarning(f"{what} {BLAME}"))
    if np.count_nonzero(solution.status):
        status = Status(solution.status.max())
        found.append(ConvergenceWarning(_shortfall(status, solution, settings)))
    return found


def _shortfall(status: Status, solution: Solution, settings: Settings) -> str:
    tols = settings.tol * solution.point.unit
    worst = int(np.argmax(solution.violation / np.maximum(tols, 1e-300)))
    goal = f"tol={settings.tol:.3g}"
    if tols[worst] != settings.tol:
        goal += f", which is {tols[worst]:.3g} in this problem's units"
    reached = f"The largest KKT violation is {solution.violation[worst]:.3g}, against {goal}."
    match status:
        case Status.OUT_OF_STEPS:
            return (
                f"Solver terminated early (max_iter={settings.max_iter}).  Consider pre-processing "
                f"your data with StandardScaler or MinMaxScaler. {reached}"
            )
        case Status.OUT_OF_TIME:
            return (
                f"The solver ran out of time (max_time={settings.clock.seconds:g}). {reached} "
                "With warm_start=True, the next fit goes on from here."
            )
        case Status.STOPPED:
            return f"The solver was stopped. {reached}"
        case Status.NO_MARGIN if solution.point.problems.rescaled:
            return (
                "The classes overlap so much that this nu leaves no margin that the solver can "
                "resolve, so the decision values may be noise. Raise nu or change the kernel."
            )
        case _ if np.isinf(solution.point.problems.largest_bound):
            return f"The solver stalled, and no hard solution may exist. {reached} Use a finite C."
    return f"The solver stalled. {reached} Scale the features, lower C or raise tol."
