"""scikit-learn's `cross_val_predict` and `permutation_test_score`, with the folds as batches."""

from .permutations import permutation_test_score
from .predictions import cross_val_predict

__all__ = ["cross_val_predict", "permutation_test_score"]
