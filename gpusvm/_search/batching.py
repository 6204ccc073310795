"""Putting each fold into the quickest kind of batch that suits it, and running those."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress, groupby

from .._backends import cpu_backend
from .._estimators.base import BaseSVM
from .._estimators.fitting.fit import Fit
from .._estimators.input import limits
from .._estimators.input.dataset import Dataset
from .._estimators.models import SVC, SVR
from .._estimators.state import unfitted
from .._solvers.clock import Clock
from . import stacks
from .batch import Batch, Setting, fit_of_all
from .by_decisions import ByDecisions
from .by_models import ByModels, fit_of
from .fold_tasks import FoldTasks
from .folds import Fold
from .judging import Candidate, Judge, Outcome
from .views import Case, Group, View, Viewer, stored_bytes

USUAL_FOLDS = 10
"""So many folds are one batch if memory allows. More join them only while they are small."""

SOLUTIONS = 3
"""A walk holds the last two solutions beside the one that it works on."""


@dataclass(frozen=True)
class Run:
    """The work of one piece, and the outcomes that it has so far."""

    template: BaseSVM
    viewer: Viewer
    judge: Judge
    candidates: list[Candidate]
    data: Dataset
    clock: Clock
    tick: Callable[[int], object] | None
    outcomes: list[Outcome] = field(default_factory=list)
    reported: set[int] = field(default_factory=set)  # the folds that have any

    def over(self, folds: list[Fold]) -> list[Outcome]:
        """Each candidate's outcome on each fold, as far as there is time."""
        batches = self._batches(folds)
        while not self.clock.check() and (batch := next(batches, None)) is not None:
            self._run_around_failures(batch, self.candidates.copy())
        return self.outcomes

    def _report(self, outcomes: list[Outcome]) -> None:
        self.outcomes.extend(outcomes)
        self.reported.update(outcome.fold for outcome in outcomes)
        if self.tick is not None:
            self.tick(len(outcomes))

    def _fail(self, error: Exception, folds: list[Fold]) -> None:
        for fold in folds:
            self._report(self.judge.failures(error, fold, self.candidates))

    @property
    def _decisions_suffice(self) -> bool:
        """Whether decision values are all that the judge needs, and a fit adds nothing to them."""
        if self.judge.may_need_probabilities or self.judge.scores_training:
            return False
        kind, y = type(self.template), self.data.y
        return kind is SVR or (kind is SVC and y.size == len(y))

    def _unreported(self, folds: list[Fold]) -> list[Fold]:
        return [fold for fold in folds if fold.number not in self.reported]

    def _batches(self, folds: list[Fold]) -> Iterator[Batch]:
        """Each must be run before the next is asked for. It may leave its folds to a later one."""
        groups = self.viewer.groups(self.template, self.data, folds)
        if self._decisions_suffice:
            yield from self._stacked([group.folds for group in groups if group.is_own])
        for group in groups:
            if left := self._unreported(group.folds):
                yield from self._viewed(group._replace(folds=left))

    def _stacked(self, groups: list[list[Fold]]) -> Iterator[Batch]:
        """The folds that are nearly alone under their kernels, if they can be stacked."""

        def in_groups_under(size: int) -> list[Fold]:
            return self._unreported([fold for own in groups if len(own) < size for fold in own])

        if len(in_groups_under(stacks.FEWEST_FOLDS)) < stacks.FEWEST_FOLDS:
            return
        if (stacker := stacks.Stacker.of(self.template, self.viewer.steps, self.data)) is None:
            return
        whole = fit_of_all(self.template, self.data)
        # Rescaling has no kernel matrix for class pairs to vote by, and none to share along C.
        is_simple = not whole.targets.tasks.are_pairs and len(self.candidates) == 1
        if is_simple and stacker.is_wide_and_linear:
            runs = stacker.runs(in_groups_under(stacks.RESCALED_FOLDS), rescaled=True)
            for batch in self._stacks(whole, runs, stacker.rescaled):
                yield batch
                if batch.cases[0].fold.number not in self.reported:
                    break
        runs = stacker.runs(in_groups_under(stacks.FEWEST_FOLDS), rescaled=False)
        yield from self._stacks(whole, runs, stacker.stacked)

    def _stacks(
        self, whole: Fit, runs: Iterator[list[Fold]], stack_of: Callable[[list[Fold]], stacks.Stack]
    ) -> Iterator[Batch]:
        for run in runs:
            view = View.of_given_rows(self.data, run)
            setting = Setting(self.data, self.viewer, view, whole, self.judge, self.clock)
            for cases in _in_bounded_memory(setting):
                folds, is_full = FoldTasks.of(whole, cases)
                if full := list(compress(cases, is_full)):
                    folds = replace(folds.take(is_full), stride=self.data.rows.count)
                    yield ByDecisions(setting, full, folds, stack_of([case.fold for case in full]))

    def _viewed(self, group: Group) -> Iterator[Batch]:
        for folds, make_view in self.viewer.views(self.template, self.data, group):
            try:
                view = make_view()
                whole = fit_of_all(unfitted(self.template, **view.params), view.data)
            except Exception as error:
                self._fail(error, folds)
                continue
            setting = Setting(self.data, self.viewer, view, whole, self.judge, self.clock)
            for cases in _in_bounded_memory(setting):
                yield from self._of_one_view(setting, cases)

    def _of_one_view(self, setting: Setting, cases: list[Case]) -> Iterator[Batch]:
        if self._decisions_suffice:
            folds, is_full = FoldTasks.of(setting.whole, cases)
            if is_full.any():
                yield ByDecisions(setting, list(compress(cases, is_full)), folds.take(is_full))
            cases = list(compress(cases, ~is_full))
        fitted, fits = [], []
        for case in cases:
            try:
                fits.append(fit_of(case, setting.whole))
                fitted.append(case)
            except ValueError as error:
                self._fail(error, [case.fold])
        if fits:
            yield ByModels(setting, fitted, fits)

    def _run_around_failures(self, batch: Batch, left: list[Candidate]) -> None:
        """Run a batch. A candidate that fails goes to each fold alone, and the batch goes on."""
        while left and not self.clock.check():
            try:
                return batch.setting.whole.within_memory(lambda fit: self._run(batch, fit, left))
            except Exception as error:
                if not left:  # It came from closing the engine.
                    raise
                failed = [left.pop(0)]
                outcomes = self.judge.failures(error, batch.cases[0].fold, failed)
            # Outside the handler, the failed engine and its cache are gone.
            if len(batch.cases) == 1:
                self._report(outcomes)
            else:
                for lone in batch.apart():
                    self._run_around_failures(lone, failed.copy())

    def _run(self, batch: Batch, fit: Fit, left: list[Candidate]) -> None:
        """Walk each path of C. A candidate is taken off `left` once it is reported."""
        with batch.engine(fit, len(left)) as engine:
            for _, path in groupby(list(left), lambda params: params.get("epsilon")):
                for outcomes in batch.walk(engine, path):
                    if self.clock.stopped:  # It was cut short.
                        return
                    self._report(outcomes)
                    del left[0]
                    if self.clock.check():
                        return


def _in_bounded_memory(setting: Setting) -> Iterator[list[Case]]:
    """The folds, as many at a time as take bounded memory with their copies of the test rows."""
    tasks, rows, cases = setting.whole.targets.tasks, setting.view.data.rows, setting.view.cases
    each = SOLUTIONS * limits.solver_bytes(len(tasks), len(tasks.rows))
    if setting.judge.methods is None:
        each += stored_bytes(rows) // rows.count * max(len(case.test) for case in cases)
    size = max(limits.SMALL_BYTES // each, USUAL_FOLDS)
    if len(cases) * each > limits.SMALL_BYTES:
        size = max(min(size, cpu_backend().free_bytes() // 2 // each), 1)
    for start in range(0, len(cases), size):
        yield cases[start : start + size]
