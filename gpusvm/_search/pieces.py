"""Independent pieces of work: some folds and candidates, solved in batches that share a kernel."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, groupby

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import is_classifier
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from .._backends import cpu_backend
from .._containers import Data, Input
from .._estimators.base import BaseSVM
from .._estimators.fitting.fit import Fit
from .._estimators.input import limits
from .._estimators.input.dataset import Dataset
from .._estimators.state import unfitted
from .._solvers.clock import Clock
from . import by_decisions, stacks
from .batch import Batch, Setting, fit_of_all
from .by_decisions import ByDecisions
from .by_models import ByModels, fit_of
from .fold_tasks import FoldTasks
from .folds import Fold
from .judging import Candidate, Judge, Outcome, Report
from .views import Case, Group, View, Viewer, stored_bytes

USUAL_FOLDS = 10
"""So many folds are one batch if memory allows. More join them only while they are small."""

SOLUTIONS = 3
"""A walk holds the last two solutions beside the one that it works on."""


@dataclass(frozen=True)
class Piece:
    """Work at one gamma. Pieces are independent, and can run anywhere."""

    template: BaseSVM
    viewer: Viewer
    judge: Judge
    folds: list[Fold]
    candidates: list[Candidate]  # for each epsilon, in rising order of C
    deadline: float | None = None  # by `time.time`, which other processes can read too

    def __len__(self) -> int:
        return len(self.folds) * len(self.candidates)


def fold_template(estimator: BaseSVM, judge: Judge) -> BaseSVM:
    """The estimator as folds fit it: quietly, and with no probabilities that nobody asks for."""
    template = unfitted(estimator, verbose=False)
    if is_classifier(template) and not judge.may_need_probabilities:
        template.probability = False
    return template


def run_pieces(
    pieces: list[Piece], data: Dataset, bar: tqdm, n_jobs: int | None, **options: object
) -> list[Outcome]:
    """All outcomes that come before their deadline. `options` are joblib's."""
    # Scorers may want a DataFrame's names.
    X, names = (data.X, data.feature_names) if hasattr(data.X, "iloc") else (None, None)
    parts = X, data.rows.data, data.y, data.weights, data.n_features, names
    tick = bar.update if effective_n_jobs(n_jobs) == 1 else None
    # The data are arguments of their own, so that joblib sends them to a worker once.
    calls = (delayed(_run_piece)(piece, *parts, tick) for piece in pieces)
    outcomes = []
    for done in Parallel(n_jobs, return_as="generator", batch_size=1, **options)(calls):
        outcomes += done
        bar.update(0 if tick else len(done))
    return outcomes


def _run_piece(
    piece: Piece,
    frame: Data,
    rows: Data,
    y: np.ndarray,
    weights: np.ndarray,
    n_features: int | None,
    feature_names: np.ndarray | None,
    tick: Callable[[int], object] | None,
) -> list[Outcome]:
    """Each candidate's outcome on each fold, from the parts of a `Dataset`."""
    X = rows if frame is None else frame
    data = Dataset(X, Input.of(rows), y, weights, n_features, feature_names)
    seconds = None if piece.deadline is None else piece.deadline - time.time()
    clock, outcomes = Clock(seconds, time.perf_counter()), []

    def report(some: list[Outcome]) -> None:
        outcomes.extend(some)
        if tick is not None:
            tick(len(some))

    for batch in _batches(piece, data, clock, report):
        _run_around_failures(batch, piece.candidates.copy(), report)
        if clock.check():
            break
    return outcomes


def _batches(piece: Piece, data: Dataset, clock: Clock, report: Report) -> Iterator[Batch]:
    """The folds that can be fitted, each in the quickest kind of batch. Others are failures."""
    template, judge, stacked = piece.template, piece.judge, set()
    groups = piece.viewer.groups(template, data, piece.folds)
    for batch in _stacks(piece, data, groups, clock):
        stacked.update(case.fold.number for case in batch.cases)
        yield batch
    for group in groups:
        left = group._replace(folds=[fold for fold in group.folds if fold.number not in stacked])
        for folds, make_view in piece.viewer.views(template, data, left):
            try:
                view = make_view()
                whole = fit_of_all(unfitted(template, **view.params), view.data)
            except Exception as error:
                for fold in folds:
                    report(judge.failures(error, fold, piece.candidates))
                continue
            setting = Setting(data, view, whole, judge, clock)
            for cases in _in_bounded_memory(view, whole):
                yield from _of_one_view(setting, cases, piece.candidates, report)


def _stacks(piece: Piece, data: Dataset, groups: list[Group], clock: Clock) -> Iterator[Batch]:
    """Batches of folds that would otherwise be nearly alone, if they can be stacked."""
    template, few = piece.template, stacks.FEWEST_FOLDS
    small = (group for group in groups if group.is_own and len(group.folds) < few)
    lone = [fold for group in small for fold in group.folds]
    if len(lone) < few or not by_decisions.suffices(piece.judge, template, data.y):
        return
    if (stacker := stacks.Stacker.of(template, piece.viewer.steps, data)) is None:
        return
    whole = fit_of_all(template, data)
    for run in stacker.runs(lone):
        view = View.of_given_rows(data, run)
        for cases in _in_bounded_memory(view, whole):
            folds, is_full = FoldTasks.of(whole, cases)
            if cases := list(compress(cases, is_full)):
                folds = replace(folds.take(is_full), stride=data.rows.count)
                rows = stacker.rows([case.fold for case in cases])
                setting = Setting(data, view, whole, piece.judge, clock)
                yield ByDecisions(setting, cases, folds, rows)


def _in_bounded_memory(view: View, whole: Fit) -> Iterator[list[Case]]:
    """The folds, as many at a time as take bounded memory with their copies of the test rows."""
    tasks, rows, cases = whole.targets.tasks, view.data.rows, view.cases
    each = SOLUTIONS * limits.solver_bytes(len(tasks), len(tasks.rows))
    each += stored_bytes(rows) // rows.count * max(len(case.test) for case in cases)
    size = max(limits.SMALL_BYTES // each, USUAL_FOLDS)
    if len(cases) * each > limits.SMALL_BYTES:
        size = max(min(size, cpu_backend().free_bytes() // 2 // each), 1)
    for start in range(0, len(cases), size):
        yield cases[start : start + size]


def _of_one_view(
    setting: Setting, cases: list[Case], candidates: list[Candidate], report: Report
) -> Iterator[Batch]:
    if by_decisions.suffices(setting.judge, setting.whole.estimator, setting.view.data.y):
        folds, is_full = FoldTasks.of(setting.whole, cases)
        if is_full.any():
            yield ByDecisions(setting, list(compress(cases, is_full)), folds.take(is_full))
        cases = list(compress(cases, ~is_full))
    fits = []
    for case in cases:
        try:
            fits.append((case, fit_of(case, setting.whole)))
        except ValueError as error:
            report(setting.judge.failures(error, case.fold, candidates))
    if fits:
        yield ByModels(setting, *map(list, zip(*fits, strict=True)))


def _run_around_failures(batch: Batch, left: list[Candidate], report: Report) -> None:
    """Run a batch. A candidate that fails goes to each fold alone, and then the batch goes on."""
    setting = batch.setting
    while left and not setting.clock.check():
        try:
            return setting.whole.within_memory(lambda fit: _run(batch, fit, left, report))
        except Exception as error:
            if not left:  # It came from closing the engine.
                raise
            failed = [left.pop(0)]
            outcomes = setting.judge.failures(error, batch.cases[0].fold, failed)
        # Outside the handler, the failed engine and its cache are gone.
        if len(batch.cases) == 1:
            report(outcomes)
        else:
            for lone in batch.apart():
                _run_around_failures(lone, failed.copy(), report)


def _run(batch: Batch, fit: Fit, left: list[Candidate], report: Report) -> None:
    """Walk each path of C. A candidate is taken off `left` once it is reported."""
    clock = batch.setting.clock
    with batch.engine(fit, len(left)) as engine:
        for _, path in groupby(list(left), lambda params: params.get("epsilon")):
            for outcomes in batch.walk(engine, path):
                if clock.stopped:  # It was cut short.
                    return
                report(outcomes)
                del left[0]
                if clock.check():
                    return
