"""How well a smaller model agrees with the original, on rows that did not shape it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from ..._kernels.formulas import Formula
from ..._kernels.layout import spans
from ..model import FittedModel, HostMatrix, dense
from ..prediction.predictor import Predictor
from .sample import TILE_BYTES, Part, Sample, nudged
from .vectors import FixedVectors

DOUBT = 2.0
"""The standard errors by which a size must pass, so that it also passes on other rows."""

TELLING_FLIPS, MOST_GAIN, STRETCH_POWER = 30, 8, 1.25
"""Few rows are too coarse a measure of a rare event. So errors are stretched, for at most this gain
in flipped labels, until so many are allowed. Errors must grow as this power of the gain."""

MEAN_PUSH, ON_MARGIN = 0.5, 0.01
"""In margins: see `Labels`. This mean puts one in seven of such rows on the wrong side."""

FEWEST_TARGETS = 30
"""Fewer rows say too little of how large an error can be."""

HEAVY_TAILS = 1.25
"""A factor on squared errors. A few rare rows hold much of them, and a sample may lack those."""

OUTLYING = 10
"""How many times as lonely as the median support vector an outlier is."""

NEIGHBOURS, RUN = 32, 64
"""The vectors that may cancel one's own term, and the rows that look for theirs at a time."""


class Tile(NamedTuple):
    """Arrays of (problems, some rows). See `Judge`."""

    decisions: np.ndarray  # the original's
    errors: np.ndarray  # the other model's, without the peaks
    own: np.ndarray
    peaks: np.ndarray


Choose: TypeAlias = Callable[[Predictor, np.ndarray], np.ndarray]
"""Turns decision values into labels. Rows are the last axis of both."""


def _allowed(wanted: float) -> float:
    """What an agreement may lack of 1. It can be divided by."""
    return max(1 - wanted, 1e-300)


def _own_values(model: FittedModel, part: Part) -> np.ndarray:
    """K(x, x) of rows that are all support vectors."""
    vectors, rows = FixedVectors(model, part.X), np.arange(len(part.vectors))
    runs = spans(len(rows), 1, RUN)
    return np.concatenate([vectors.values(rows[run], part.vectors[run]).diagonal() for run in runs])


def _spanned(model: FittedModel, part: Part, known: Part) -> np.ndarray:
    """How much of each row's K(x, x) lies in the span of the nearest known support vectors."""
    spanned, rows = np.zeros(len(part.vectors)), np.arange(len(part.vectors))
    if not (count := min(len(known.vectors), NEIGHBOURS)):
        return spanned
    to_part, to_known = FixedVectors(model, part.X), FixedVectors(model, known.X)
    for run in spans(len(rows), 1, RUN):
        for row, values in zip(rows[run], to_part.values(rows[run], known.vectors), strict=True):
            near = np.argpartition(-values, count - 1)[:count]
            among = to_known.values(near, known.vectors[near])
            among.flat[:: count + 1] += 1e-8 * abs(among).max() or 1.0  # They may be repeated.
            spanned[row] = values[near] @ np.linalg.solve(among, values[near])
    return spanned


class Judge(ABC):
    """Compares models with the original one, on some rows.

    A row that is a support vector is unlike a new one. Its decision value holds its *own term*,
    its coefficient times K(x, x), of which other vectors cancel only a part. The rest is a *peak*,
    highest where the vector stands alone. New rows have none, and a model that never saw the row
    lacks it too. So peaks are estimated from that model's errors, and taken off the original.
    """

    def __init__(self, original: Predictor, sample: Sample, part: Part) -> None:
        self.original, self.part, self.count = original, part, len(part.vectors)
        self._coefficients = sparse.csc_array(sample.model.coefficient_rows())
        self._own_values, self._loneliness = np.zeros((2, self.count))
        if (are_vectors := part.vectors >= 0).any():
            own = part.take(are_vectors)
            self._own_values[are_vectors] = whole = _own_values(sample.model, own)
            shares = _spanned(sample.model, own, sample.known) / np.where(whole != 0, whole, 1)
            self._loneliness[are_vectors] = np.clip(1 - shares, 0, 1)

    def _tiles(self, other: Predictor, X: HostMatrix) -> Iterator[Tile]:
        """For the part's rows, or ones beside them."""
        for span in spans(self.count, self.original.expansion.row_bytes(X), TILE_BYTES):
            decisions = self.original.decisions(X[span])
            errors = other.decisions(X[span]) - decisions
            own = dense(self._coefficients[:, self.part.vectors[span]]) * self._own_values[span]
            shapes = own * self._loneliness[span]
            height = -np.vdot(errors, shapes) / (np.vdot(shapes, shapes) or 1)
            peaks = own * np.clip(height * self._loneliness[span], 0, 1)
            yield Tile(decisions, errors + peaks, own, peaks)

    @abstractmethod
    def agreement(self, other: Predictor) -> float:
        """As measured on these rows."""

    @abstractmethod
    def excess(self, other: Predictor, wanted: float) -> float:
        """How many times too large its errors may be, with a margin for chance."""


class Values(Judge):
    """R² against the original's predictions. Of several targets, the mean.

    The peak of one outlier could outweigh all real errors. So a support vector that stands far
    more alone than most has a peak of its own height, as far as its own term allows.
    """

    @staticmethod
    def fewest_rows(wanted: float) -> float:
        return FEWEST_TARGETS

    def _losses(self, other: Predictor) -> np.ndarray:
        """Each row's squared error, over the variance."""
        values, errors, own, _ = map(np.hstack, zip(*self._tiles(other, self.part.X), strict=True))
        if (are_vectors := self.part.vectors >= 0).any():
            usual = np.median(self._loneliness[are_vectors])
            room = own * np.maximum(self._loneliness - OUTLYING * usual, 0)
            errors += np.clip(-errors, np.minimum(room, 0), np.maximum(room, 0))
        variances = values.var(axis=1, keepdims=True)
        losses = np.divide(errors**2, variances, out=1.0 * (errors != 0), where=variances > 0)
        return np.asarray(losses.mean(axis=0))

    def agreement(self, other: Predictor) -> float:
        return float(1 - self._losses(other).mean())

    def excess(self, other: Predictor, wanted: float) -> float:
        losses = self._losses(other)
        most = HEAVY_TAILS * (losses.mean() + DOUBT * losses.std() / np.sqrt(self.count))
        return float(np.sqrt(most / _allowed(wanted)))


class Labels(Judge):
    """The share of rows whose labels are all equal.

    Training rows would flatter it: the fit has pushed many of them onto the margin, so fewer lie
    near the boundary than new rows do. How far is unknown, so those are put back by distances that
    are drawn from an exponential distribution, and are at most their own terms.

    Training rows that come in runs, as from a recording, also shield each other. So a size must
    pass on made-up rows beside them too.
    """

    def __init__(self, original: Predictor, sample: Sample, part: Part, choose: Choose) -> None:
        super().__init__(original, sample, part)
        self.choose, self._has_classes = choose, sample.model.classes is not None
        self._beside = None
        if isinstance(kernel := sample.model.kernel, Formula) and (part.vectors >= 0).any():
            self._beside = nudged(kernel, part.X, np.arange(self.count))

    @staticmethod
    def fewest_rows(wanted: float) -> float:
        return round(DOUBT**2 / (MOST_GAIN * _allowed(wanted)), 6)

    def _flips(self, other: Predictor, X: HostMatrix, stretch: float = 1) -> int:
        """The rows whose labels change, if errors are stretched so much."""
        flips, random = 0, np.random.default_rng(0)
        for decisions, errors, own, peaks in self._tiles(other, X):
            # A detector's margin is its boundary, and its values have no unit.
            margin, unit = (1, 1) if self._has_classes else (0, np.quantile(abs(decisions), 0.25))
            most = random.exponential(MEAN_PUSH * unit, decisions.shape[1])
            on_margin = abs(abs(decisions) - margin) < ON_MARGIN * unit
            as_new = decisions - np.where(on_margin, np.clip(own, -most, most), peaks)
            before = self.choose(self.original, as_new)
            after = self.choose(self.original, as_new + stretch * errors)
            flips += int(np.atleast_2d(before != after).any(axis=0).sum())
        return flips

    def agreement(self, other: Predictor) -> float:
        return 1 - self._flips(other, self.part.X) / self.count

    def excess(self, other: Predictor, wanted: float) -> float:
        allowed = self.count * _allowed(wanted)
        gain = float(np.clip(TELLING_FLIPS / allowed, 1, MOST_GAIN))
        counted = self._flips(other, self.part.X, gain**STRETCH_POWER)
        # The upper end of Wilson's interval, for a count of rare events.
        flips = (np.sqrt(counted + DOUBT**2 / 4) + DOUBT / 2) ** 2 / gain
        if gain > 1:  # Stretching must not excuse the flips that there are.
            plain = self._flips(other, self.part.X)
            flips = max(flips, plain + np.sqrt(plain))
        if self._beside is not None:
            flips = max(flips, self._flips(other, self._beside))
        return float(flips / allowed)
