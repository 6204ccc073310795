"""Taking an estimator apart into steps and an SVM, whose folds can be run as batches."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Self

from joblib import effective_n_jobs
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing
from tqdm import tqdm

from ..._containers import Data
from ..._estimators.base import BaseSVM
from ..._estimators.fitting.callbacks import has_callbacks
from ..._estimators.input.dataset import Dataset, read
from ..._estimators.model import dense
from ..._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from ..batch import fit_of_all
from ..folds import Fold
from ..judging import Judge, Outcome
from ..pieces import Piece, fold_template, run_pieces
from ..views import Viewer, takes_pairs, unread

BATCHED = (SVC, NuSVC, SVR, NuSVR, OneClassSVM)
"""Exactly these: a subclass may fit in its own way."""


def _of_last_step(pipeline: Pipeline, params: Mapping[str, Data]) -> Mapping[str, Data] | None:
    """The parameters of a pipeline's `fit` as its last step gets them, if no other gets any."""
    *earlier, last = (name for name, _ in pipeline.steps)
    if params and get_config()["enable_metadata_routing"]:
        routed = process_routing(pipeline, "fit", **params)
        others = (own for name in earlier if name in routed for own in routed[name].values())
        return None if any(others) else routed[last]["fit"]
    if not all(name.startswith(f"{last}__") for name in params):
        return None
    return {name.removeprefix(f"{last}__"): value for name, value in params.items()}


class Parts(NamedTuple):
    """An estimator whose folds can be batches."""

    steps: Pipeline | None
    svm: BaseSVM
    sample_weight: Data
    last_step: str | None  # the SVM's name, if it is in a pipeline

    @classmethod
    def of(cls, estimator: BaseEstimator, params: Mapping[str, Data]) -> Self | None:
        """The parts, given the parameters of `fit`. None if each fold needs a fit of its own."""
        steps, svm, own, name = None, estimator, params, None
        if type(estimator) is Pipeline and estimator.steps:
            name, svm = estimator.steps[-1]
            steps = estimator[:-1] if len(estimator) > 1 else None
            if (last := _of_last_step(estimator, params)) is None:
                return None
            own = last
        if type(svm) not in BATCHED or own.keys() - {"sample_weight"}:
            return None
        # A kernel function may look at all the rows that it is given, the held-out ones too.
        if callable(svm.kernel) or svm.max_time is not None or has_callbacks(svm):
            return None
        if steps is not None and (takes_pairs(svm) or takes_pairs(steps)):
            return None
        return cls(steps, svm, own.get("sample_weight"), name)

    @contextmanager
    def reading(self, X: Data, y: Data) -> Iterator[Dataset]:
        """The checked input, or as much of it as can be checked before the steps."""
        if self.steps is None:
            with read(self.svm, X, y, {"sample_weight": self.sample_weight}, whole=True) as data:
                yield self._with_checked_targets(data)
        else:
            self.svm._validate_params()
            yield self._with_checked_targets(unread(X, y, self.sample_weight))

    def _with_checked_targets(self, data: Dataset) -> Dataset:
        if data.y is None and self.svm.__sklearn_tags__().target_tags.required:
            raise ValueError(f"{type(self.svm).__name__} requires y to be passed, but y is None.")
        self.svm._doubt(fit_of_all(self.svm, data).targets)
        return data if data.y is None else replace(data, y=dense(data.y))

    def outcomes(
        self,
        data: Dataset,
        judge: Judge,
        folds: list[Fold],
        bar: tqdm,
        n_jobs: int | None,
        **options: object,
    ) -> list[Outcome]:
        """One for each fold, in their order. `options` are joblib's."""
        template = fold_template(self.svm, judge)
        viewer = Viewer(self.steps, self.last_step, drops_classes=True)
        shares = [folds]
        if (workers := min(effective_n_jobs(n_jobs), len(folds))) > 1:
            # Folds that share kernel values stay together.
            groups = viewer.groups(template, data, folds)
            grouped = [fold for group in groups for fold in group.folds]
            size = -(-len(folds) // workers)
            shares = [grouped[at : at + size] for at in range(0, len(folds), size)]
        pieces = [Piece(template, viewer, judge, share, [{}]) for share in shares]
        outcomes = run_pieces(pieces, data, bar, n_jobs, **options)
        return sorted(outcomes, key=lambda outcome: outcome.fold)
