"""The search for the fewest vectors that agree well enough."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import is_regressor

from ..._backends import cpu_backend
from ..._containers import Data, Input
from ..._kernels.formulas import Linear
from ..base import BaseSVM
from ..caller import warn
from ..classifier import BaseSVC
from ..input.validation import check_input
from ..model import FittedModel
from ..prediction.predictor import Predictor
from ..prediction.preparation import make_predictor, prepared
from .agreement import Judge, Labels, Values
from .approximation import Approximation
from .blocks import blocks_of
from .reduced import by_weights, keeping
from .sample import HELD_OUT_SHARE, Part, Sample, deal

MOST_VECTORS = 2048
"""Of one problem, unless `max_support` allows more. Time grows as their cube."""

GROWTH = (1.4, 3.0)
"""The factor from one size to the next: near the goal, and far from it."""

LAST_EFFORT = 3
"""How much longer the vectors move once there are `max_support` of them."""

LATE_SHARE, LATE_SIZE = 1 / 8, 200
"""Once it has passed both this share of the largest size and this size, a search may give up."""

FEWEST_ROWS = 2 * HELD_OUT_SHARE
"""R² needs two rows."""

TOO_FEW = (
    "X has {count} rows, but it takes {needed} to show an agreement of {agreement}. The model is "
    "not compressed. Pass more rows, a lower agreement, or max_support."
)


def _judge(estimator: BaseSVM, original: Predictor, sample: Sample, part: Part) -> Judge:
    if is_regressor(estimator):
        return Values(original, sample, part)
    if isinstance(estimator, BaseSVC) and not sample.model.multilabel:
        return Labels(original, sample, part, estimator._choose)
    return Labels(original, sample, part, lambda _, decisions: decisions > 0)


class Search:
    """Grows a model on a sample, and judges each size."""

    def __init__(self, estimator: BaseSVM, sample: Sample, wanted: float) -> None:
        self.wanted, self.sample = wanted, sample
        self._predictor = partial(make_predictor, backend=cpu_backend(), tol=estimator.tol)
        original = self._predictor(sample.model)
        self.chooser = _judge(estimator, original, sample, sample.choosing)
        self.measurer = _judge(estimator, original, sample, sample.measuring)
        blocks = blocks_of(sample, original, is_regressor(estimator))
        self.approximation = Approximation(sample, blocks)

    def _grown(self, size: int, effort: int = 1) -> FittedModel:
        self.approximation.grow(size - len(self.approximation))
        self.approximation.move(effort)
        return self.approximation.fitted()

    def _measured(self, model: FittedModel) -> float:
        return self.measurer.agreement(self._predictor(model))

    def smallest(self, limit: int, must: bool) -> FittedModel | None:
        """The first model that is good enough or else, if it `must`, that of `limit` vectors."""
        limit = min(limit, len(self.sample.candidates))
        size = min(len(self.sample.model.n_support), limit)
        while not (must and size == limit):
            model = self._grown(size)
            excess = self.chooser.excess(self._predictor(model), self.wanted)
            if excess <= 1 and (reached := self._measured(model)) >= self.wanted:
                return replace(model, agreement=reached)
            least_needed = size * excess  # Errors seldom fall faster than the size grows.
            is_late = size >= max(LATE_SHARE * limit, LATE_SIZE)
            if size == limit or (is_late and least_needed > limit and not must):
                return None
            size = min(math.ceil(size * np.clip(excess, *GROWTH)), limit)
        model = self._grown(limit, LAST_EFFORT)
        return replace(model, agreement=self._measured(model))


def _exact_model(model: FittedModel) -> FittedModel:
    """The smallest model that is known to give the very same answers."""
    if isinstance(model.kernel, Linear) and len(model.intercept) < len(model.support):
        model = by_weights(model)
    return replace(model, agreement=1.0)


def _has_enough_rows(estimator: BaseSVM, count: int, agreement: float) -> bool:
    """Whether so many rows can show such an agreement. If not, it warns."""
    judge = Values if is_regressor(estimator) else Labels
    needed = max(HELD_OUT_SHARE * math.ceil(judge.fewest_rows(agreement)), FEWEST_ROWS)
    if count < needed:
        warn(UserWarning(TOO_FEW.format(count=count, needed=needed, agreement=agreement)))
    return count >= needed


def smallest_model(
    estimator: BaseSVM, X: Data, agreement: float, max_support: int | None
) -> FittedModel:
    """See `compress`. The result may share arrays with the estimator."""
    model = prepared(estimator).model
    rows = check_input(Input.of(X), type(model.kernel), estimator)
    exact = _exact_model(model)
    fewer = len(exact.support) - 1
    if must := max_support is not None and max_support <= fewer:
        if rows.count < FEWEST_ROWS:
            raise ValueError(f"compress needs at least {FEWEST_ROWS} rows, but X has {rows.count}.")
    elif fewer < 1 or agreement == 1 or not _has_enough_rows(estimator, rows.count, agreement):
        return exact
    # A class pair has only its own two classes' vectors.
    most = MOST_VECTORS * model.n_classes // 2 if model.pairs else MOST_VECTORS
    search = Search(estimator, deal(estimator, model, rows, agreement), agreement)
    if (found := search.smallest(min(max_support or most, fewer), must)) is None:
        return exact
    # The search may have seen the model in another form: see `Sample`.
    kept = np.flatnonzero(search.approximation.kept)
    small = keeping(model, kept, found.support_vectors, found.dual_coef)
    return replace(small, agreement=found.agreement)
