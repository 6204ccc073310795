"""Independent pieces of work: some folds and candidates, which joblib may send anywhere."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import is_classifier
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from .._containers import Data, Input
from .._estimators.base import BaseSVM
from .._estimators.input.dataset import Dataset
from .._estimators.state import unfitted
from .._solvers.clock import Clock
from .batching import Run
from .folds import Fold
from .judging import Candidate, Judge, Outcome
from .views import Viewer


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
    clock = Clock(seconds, time.perf_counter())
    run = Run(piece.template, piece.viewer, piece.judge, piece.candidates, data, clock, tick)
    return run.over(piece.folds)
