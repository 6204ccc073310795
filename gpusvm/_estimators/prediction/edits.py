"""Noticing that a fitted model was edited, in far less time than it takes to predict a row."""

from collections.abc import Mapping
from itertools import repeat
from operator import is_

import numpy as np

from ..model import ATTRIBUTES, FittedModel, HostMatrix

WATCHED = ("tol", "gamma_", "_form", *ATTRIBUTES.values())
"""The attributes of an estimator that its predictors are made from."""

LARGE_TABLE = 1 << 15
"""From so many coefficients on, summing them is quicker than comparing them with a copy."""


def _arrays(matrix: HostMatrix) -> tuple[np.ndarray, ...]:
    if isinstance(matrix, np.ndarray):
        return (matrix,)
    return matrix.data, matrix.indices, matrix.indptr


class _Copy:
    """An array's values as they were."""

    def __init__(self, array: np.ndarray) -> None:
        self.shape, self.bytes = array.shape, bytearray(array.ravel("K"))
        self.probe = None
        if array.ndim == 2 and array.size >= LARGE_TABLE:
            self.probe = np.random.default_rng(0).uniform(1, 2, array.shape[1])
            self.checksum = (array @ self.probe).tobytes()

    def equals(self, array: np.ndarray, hurried: bool) -> bool:
        """An edit that leaves the checksum as it is would be lost in the rounding of a sum."""
        if array.shape != self.shape:
            return False
        if hurried and self.probe is not None and (array @ self.probe).tobytes() == self.checksum:
            return True
        return self.bytes == array.ravel("K").data


class Snapshot:
    """An estimator's model, and what it takes to tell whether the estimator still holds that.

    Comparing the support vectors would cost more than predicting a row, so editing them in
    place is refused instead.
    """

    def __init__(self, state: Mapping[str, object], model: FittedModel) -> None:
        self.model = model
        for array in _arrays(model.support_vectors):
            array.flags.writeable = False
        self._attributes = list(map(state.get, WATCHED))
        self._vectors = _arrays(model.support_vectors)
        self._shape = model.support_vectors.shape
        self._copies = list(map(_Copy, self._editable()))

    def _editable(self) -> tuple[np.ndarray, ...]:
        model = self.model
        return *_arrays(model.dual_coef), model.intercept, model.support, model.n_support

    def describes(self, state: Mapping[str, object], hurried: bool) -> bool:
        """Whether an estimator with this `__dict__` still holds the model.

        If `hurried`, a checksum will do. That wakes BLAS's threads, which would go on spinning
        beside the threads of a large prediction.
        """
        vectors = self.model.support_vectors
        if not all(map(is_, map(state.get, WATCHED), self._attributes)):
            return False
        for array, held in zip(_arrays(vectors), self._vectors, strict=True):
            if array is not held or array.flags.writeable:
                return False
        same = map(_Copy.equals, self._copies, self._editable(), repeat(hurried))
        return vectors.shape == self._shape and all(same)
