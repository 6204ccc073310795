"""A solve in stages of falling tolerance, for callers who want a model on the way."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .engine import Engine, Goal
from .problem.problems import Problems
from .problem.solution import Solution
from .problem.warm_start import WarmStart

STAGES = 10


def in_stages(engine: Engine, problems: Problems, start: WarmStart | None) -> Iterator[Solution]:
    """Solutions whose violations fall from the start's to the tolerance, by equal factors."""
    tol = engine.settings.tol
    solution = engine.solve(problems, start, Goal(tol=np.finfo(np.float32).max.item()))
    for goal in np.geomspace(max((solution.violation / problems.unit).max(), tol), tol, STAGES + 1)[
        1:
    ]:
        problems = replace(problems, start=solution.point.coefficients)
        last = Goal(reported=goal == tol, tol=float(goal), steps=solution.steps)
        yield (solution := engine.solve(problems, WarmStart.of(solution), last))
