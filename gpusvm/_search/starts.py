"""Solving folds along C from what is known already, and only those problems that can change."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._estimators.fitting.fit import Fit
from .._solvers.engine import Engine
from .._solvers.problem.feasible import restart
from .._solvers.problem.solution import Solution
from .._solvers.problem.warm_start import WarmStart, near_margin, widen
from .batch import growth, walk_up
from .fold_tasks import Chosen, FoldTasks
from .judging import Candidate

FEW_LEFT_OUT = 0.03
"""The share of the rows under which a fold is nearer to the solution of all than to its last."""

MANY_SETTLED = 0.1
"""The share of a batch's problems that is worth laying it out again without them."""


class Step(NamedTuple):
    """What is new at one value of C. A problem that is in neither solution is as it was."""

    params: Candidate
    of_all_rows: Solution | None  # It stands for every fold's problem that is not chosen.
    chosen: Chosen | None
    solution: Solution | None  # of those


def steps(engine: Engine, fit: Fit, folds: FoldTasks, path: Iterable[Candidate]) -> Iterator[Step]:
    """The folds' solutions at rising values of C."""
    weighed = folds.weights > 0
    left_out = 1 - weighed.mean() / weighed.any(axis=0).mean()
    if len(folds) > 1 and folds.are_alike and left_out < FEW_LEFT_OUT:
        return _from_all_rows(engine, fit, folds, path)
    return _from_last_c(engine, fit, folds, path)


def _is_settled(solution: Solution) -> np.ndarray:
    """The problems in which no coefficient has reached C. A larger C changes nothing in those."""
    point = solution.point
    at_bound = (point.coefficients != 0) & ~point.free
    return np.asarray(~point.problems.reduce(np.logical_or, at_bound) & (solution.status == 0))


def _from_last_c(
    engine: Engine, fit: Fit, folds: FoldTasks, path: Iterable[Candidate]
) -> Iterator[Step]:
    live = np.ones((len(folds.whole), len(folds)), bool)
    chosen = folds.everything
    last: tuple[Candidate, Solution] | None = None
    for params in path:
        formulate = fit.with_params(**params).formulate
        settled = np.zeros(1, bool) if last is None else _is_settled(last[1])
        if settled.all():
            yield Step(params, None, None, None)
            continue
        problems, start = formulate(chosen.tasks), None
        if last is not None:
            problems, start = widen(problems, last[1], growth(last[0], params))
            if settled.mean() >= MANY_SETTLED:
                live[chosen.task[settled], chosen.fold[settled]] = False
                kept, chosen = problems.per_position(~settled), folds.choose(live)
                problems = replace(formulate(chosen.tasks), start=problems.start.compress(kept, 1))
                start = start.take(kept)
        last = params, engine.solve(problems, start)
        yield Step(params, None, chosen, last[1])


def _touched(folds: FoldTasks, weights: np.ndarray, solution: Solution) -> np.ndarray:
    """(tasks, folds): the problems whose solution may not be that of all rows at these weights."""
    point, whole = solution.point, folds.whole
    support = point.support
    entries = np.ones(len(support)), (whole.owners(support), whole.rows[support])
    is_support = sparse.csr_array(entries, (len(whole), len(weights)))
    changed = folds.weights != weights
    loses_support = (is_support @ sparse.csr_array(changed).T).toarray() > 0
    is_reweighted = (changed & (folds.weights > 0)).any(axis=1)
    # With no free coefficient, any row may be the one that bounds the intercept.
    has_free = point.problems.reduce(np.logical_or, point.free)
    return np.asarray(loses_support | is_reweighted | ~has_free[:, None])


def _from_all_rows(
    engine: Engine, fit: Fit, folds: FoldTasks, path: Iterable[Candidate]
) -> Iterator[Step]:
    weights = folds.weights.max(axis=0)
    whole = replace(folds.whole, weights=weights[folds.whole.rows])
    for params, of_all_rows in walk_up(engine, fit, whole, path):
        touched = _touched(folds, weights, of_all_rows)
        if not touched.any() or engine.settings.clock.stopped:
            yield Step(params, of_all_rows, None, None)
            continue
        chosen = folds.choose(touched)
        start = WarmStart.of(of_all_rows)._replace(active=near_margin(of_all_rows.point))
        start = start.take(chosen.origin)
        problems = restart(fit.with_params(**params).formulate(chosen.tasks), start.dual_coef)
        yield Step(params, of_all_rows, chosen, engine.solve(problems, start))
