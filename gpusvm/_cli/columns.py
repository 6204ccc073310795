"""Leaving out the columns that no row uses, since a file's indices may run into the billions."""

import numpy as np
from scipy import sparse


def used_columns(*matrices: sparse.csr_matrix) -> np.ndarray:
    """The columns with an entry, in order. Column 0 is among them, so that there is always one."""
    return np.unique(np.concatenate([[0], *(np.unique(X.indices) for X in matrices)]))


def narrow(X: sparse.csr_matrix, columns: np.ndarray) -> sparse.csr_matrix:
    """Only these columns, which hold all entries. `X[:, columns]` takes memory by X's width."""
    indices = np.searchsorted(columns, X.indices)
    return sparse.csr_matrix((X.data, indices, X.indptr), (X.shape[0], len(columns)))


def widen(X: sparse.csr_matrix, columns: np.ndarray) -> sparse.csr_matrix:
    """The inverse of `narrow`."""
    return sparse.csr_matrix((X.data, columns[X.indices], X.indptr), (X.shape[0], columns[-1] + 1))
