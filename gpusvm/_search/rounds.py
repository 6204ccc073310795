"""Trying a grid's candidates: the likeliest first, more where it is narrow, until time is up."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from joblib import effective_n_jobs
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from .._estimators.base import BaseSVM
from .._estimators.caller import warn
from .._estimators.input import limits
from .._estimators.input.dataset import Dataset
from .._estimators.state import unfitted
from .folds import Fold
from .grid import Axes, candidates_of, rising_edges
from .judging import Candidate, Judge, Outcome
from .pieces import Piece, fold_template, run_pieces
from .reporting import summaries
from .results import Refit, Results, best_index, metric_of, tabulate
from .views import Viewer

MOST_EXTENSIONS = 4
"""The values that a default axis may gain."""


def _middle(values: list[float]) -> float:
    return sorted(values)[(len(values) - 1) // 2]


@dataclass(frozen=True)
class Rounds:
    """One search, and the outcomes that it has so far."""

    template: BaseSVM
    viewer: Viewer
    judge: Judge
    data: Dataset
    folds: list[Fold]
    n_jobs: int | None
    deadline: float | None
    outcomes: list[Outcome] = field(default_factory=list)

    def search(self, axes: Axes, growing: list[str], refit: Refit, title: str) -> Results:
        """`cv_results_` of a grid, in which the `growing` axes may be extended."""
        with tqdm(total=0, desc=title, unit="fit", disable=not self.template.verbose) as bar:
            if self.deadline is not None:  # There must be some winner.
                self._try([_first_guess(axes)], bar, None)
            added: Counter[str] = Counter()
            while True:
                candidates = candidates_of(axes)
                self._try(candidates, bar, self.deadline)
                results = tabulate(candidates, self.outcomes, len(self.folds))
                if len(results["params"]) < len(candidates):
                    break
                names = [name for name in growing if added[name] < MOST_EXTENSIONS]
                if not (further := self._further(axes, results, names, refit)):
                    break
                added.update(further.keys())
                axes = axes | further
        for warning in summaries(self.outcomes):
            warn(warning)
        if (tried := len(results["params"])) < len(candidates):
            message = f"The search ran out of time, after {tried} of {len(candidates)} candidates."
            warn(ConvergenceWarning(f"{message} The best of those wins. Raise max_time for more."))
        return results

    def _further(self, axes: Axes, results: Results, names: list[str], refit: Refit) -> Axes:
        """Those of the named axes that are too narrow, each with one more value."""
        if callable(refit) or (best := best_index(results, refit)) is None:
            return {}
        edges = rising_edges(results, metric_of(results, refit), best, names)
        further: Axes = {e.name: sorted([*axes[e.name], e.value * e.step]) for e in edges}
        size = np.prod([len(values) for values in (axes | further).values()])
        fits = size <= limits.MOST_CANDIDATES and size * len(self.folds) <= limits.MOST_FITS
        return further if fits else {}

    def _try(self, candidates: list[Candidate], bar: tqdm, deadline: float | None) -> None:
        """Add the outcomes of the candidates that have none yet."""
        tried = {frozenset(outcome.params.items()) for outcome in self.outcomes}
        if new := [params for params in candidates if frozenset(params.items()) not in tried]:
            bar.total += len(new) * len(self.folds)
            pieces = self._pieces(new, deadline)
            self.outcomes.extend(run_pieces(pieces, self.data, bar, self.n_jobs))

    def _pieces(self, candidates: list[Candidate], deadline: float | None) -> list[Piece]:
        """Split by gamma, which shares nothing, and then by fold if workers would stand idle."""

        def but_c(params: Candidate) -> tuple[float, float]:
            return params.get("gamma", 0.0), params.get("epsilon", 0.0)

        ordered = sorted(candidates, key=lambda params: (but_c(params), params["C"]))
        kernels = [(g, list(own)) for g, own in groupby(ordered, lambda params: but_c(params)[0])]
        if deadline is not None:  # The best gamma is more often near the middle.
            distances = np.abs(np.arange(len(kernels)) - (len(kernels) - 1) // 2)
            kernels = [kernels[at] for at in distances.argsort(kind="stable")]
        shares = min(-(-effective_n_jobs(self.n_jobs) // len(kernels)), len(self.folds))
        template = fold_template(self.template, self.judge)
        return [
            Piece(unfitted(template, gamma=gamma), self.viewer, self.judge, folds, own, deadline)
            for gamma, own in kernels
            for folds in (self.folds[at::shares] for at in range(shares))
        ]


def _first_guess(axes: Axes) -> Candidate:
    """The middle of each axis but that of C, whose lower values are the quicker."""
    guess = {name: _middle(list(axes[name])) for name in sorted(axes)}
    return guess | {"C": _middle([C for C in axes["C"] if guess["C"] >= C])}
