"""Telling the user how a fit is going, and how it ended."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from .._solvers.audit import AuditWarning
from .._solvers.engine import Settings
from .._solvers.progress import Observer, Snapshot
from .._solvers.solution import Solution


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


def violation(solution: Solution, tol: float) -> np.ndarray:
    """Each problem's violation, with the scores' error where float64 is too coarse for `tol`."""
    blurred = (solution.error > tol / 2) & ~solution.rounded.any()
    return np.asarray(solution.violation + 2 * solution.error * blurred)


def complaints(solution: Solution, settings: Settings) -> list[Warning]:
    """What the user must be told about a solution."""
    found: list[Warning] = []
    if solution.fault:
        text = (
            f"The fit failed its audit ({solution.fault}), and passed when solved again. "
            "The hardware, its driver or gpusvm is at fault."
        )
        found.append(AuditWarning(text))
    if message := shortfall(solution, settings):
        found.append(ConvergenceWarning(message))
    return found


def shortfall(solution: Solution, settings: Settings) -> str | None:
    """What to say if any problem is over `tol` or, as in LIBSVM, has used all of its steps."""
    tol, max_iter, worst = settings.tol, settings.max_iter, violation(solution, settings.tol).max()
    reached = f"The largest KKT violation is {worst:.3g}, against tol={tol:.3g}."
    if 0 <= max_iter <= solution.steps.max():
        return (
            f"Solver terminated early (max_iter={max_iter}).  Consider pre-processing your data "
            f"with StandardScaler or MinMaxScaler. {reached}"
        )
    if worst <= tol:
        return None
    if np.isinf(solution.problems.reach):
        return f"The solver stalled, and no hard solution may exist. {reached} Use a finite C."
    return f"The solver stalled. {reached} Scale the features, lower C or raise tol."
