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


def pick(X: sparse.csr_matrix, columns: np.ndarray) -> sparse.csr_matrix:
    """`X[:, columns]`, at a cost that does not follow X's width. Any beyond that are empty."""
    known = np.union1d(used_columns(X), columns)
    return narrow(X, known)[:, np.searchsorted(known, columns)]


def widen(X: sparse.csr_matrix, columns: np.ndarray) -> sparse.csr_matrix:
    """The inverse of `narrow`."""
    return sparse.csr_matrix((X.data, columns[X.indices], X.indptr), (X.shape[0], columns[-1] + 1))


def shift(X: sparse.csr_matrix, by: int) -> sparse.csr_matrix:
    """X with each entry so many columns further right. Columns that fall off must be empty."""
    parts = X.data, X.indices.astype(np.int64) + by, X.indptr
    return sparse.csr_matrix(parts, (X.shape[0], X.shape[1] + by))


def extremes(X: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value, counting the zeros."""
    return X.min(axis=0).toarray().ravel(), X.max(axis=0).toarray().ravel()
