"""Checking a classifier's y, where that is one label for each row."""

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite

from ..._containers import Data
from ..caller import warn

LIKE_REGRESSION = (
    "The number of unique classes is greater than 50% of the number of samples. `y` could "
    "represent a regression problem, not a classification problem."
)
"""scikit-learn's words, so that a filter for its warning holds for ours."""


def is_plainly_labels(y: Data, count: int) -> bool:
    """A short cut for whole numbers, which scikit-learn takes long to check."""
    if type(y) is not np.ndarray or y.shape != (count,):
        return False
    if y.dtype.kind == "f":
        return bool(float(np.abs(y).max()) < 2**53 and (y == np.rint(y)).all())
    return y.dtype.kind in "biu"


def check_labels(y: Data, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """y as a vector of labels, and its classes."""
    y = column_or_1d(y, warn=True)
    assert_all_finite(y, input_name="y")
    check_consistent_length(weights, y)
    try:
        names = np.unique(y)
    except TypeError as error:
        raise ValueError(f"Unknown label type: y mixes types that have no order. {error}") from None
    check_classification_targets(names.repeat(2))  # Twice, or it would warn of so many classes.
    return y, names


def doubt_classes(classes: int, rows: int) -> None:
    """Warn, when scikit-learn does, that y may be a regression's."""
    if rows > 20 and classes > round(rows / 2):
        warn(UserWarning(LIKE_REGRESSION))
