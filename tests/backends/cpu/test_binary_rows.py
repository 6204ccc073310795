"""Rows of zeros and one other value, whose dot products the CPU counts in bytes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gpusvm import SVC
from gpusvm._backends import cpu_backend
from gpusvm._backends.cpu import lookup, simd
from gpusvm._backends.types import MOST_ONES, whole_job
from gpusvm._kernels.formulas import Rbf
from gpusvm._kernels.layout import to_device
from gpusvm._kernels.training import FeatureSet

from ...support.formats import PRODUCT_KERNELS, unit_for
from ...support.oracle import assert_truthful, kernel_values


def bits(share, rows=900, width=60):
    X = np.random.default_rng(0).random((rows, width)) < share
    return X.astype(float), X[:, :3].sum(axis=1) % 2


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", PRODUCT_KERNELS)
@pytest.mark.parametrize("unit", [1, 0.25, -2])
def test_a_binary_model_predicts_any_rows(container, kernel, unit):
    X, y = bits(0.3)
    X *= unit
    assert abs(unit_for(container(X), kernel)) == abs(unit)
    model = SVC(kernel=kernel, gamma=0.05, C=0.5, device="cpu").fit(container(X), y)
    assert assert_truthful(model, X, y) <= 2
    noisy = X * np.random.default_rng(1).random(X.shape)
    for new in (X, 3 * X, noisy, 0 * X):
        values = kernel_values(X[model.support_], new, kernel, 0.05)
        expected = np.ravel(model.dual_coef_ @ values) + model.intercept_
        assert_allclose(model.decision_function(container(new)), expected, atol=1e-3)


@pytest.mark.parametrize("levels", [(0, 1), (-1, 1), (5, 5.5)])
def test_columns_that_are_mostly_ones_are_reflected(levels):
    X, y = bits(np.tile([0.25, 0.8], 30))
    X = np.where(X, *levels[::-1]).astype(float)
    assert unit_for(X) == levels[1] - levels[0]
    assert assert_truthful(SVC(gamma=0.05, device="cpu").fit(X, y), X, y) <= 2


@pytest.mark.parametrize("ones", [MOST_ONES, MOST_ONES + 1])
def test_a_count_never_overflows_its_byte(ones):
    X, y = bits(0.02, 300, 2000)
    X[:4] = np.arange(2000) < ones
    X[1, 0], X[1, -1] = 0, 1
    assert unit_for(sparse.csr_matrix(X)) == (ones <= MOST_ONES)
    model = SVC(gamma=0.01, device="cpu").fit(sparse.csr_matrix(X), y)
    assert assert_truthful(model, X, y) <= 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gamma", [1e-4, 0.03, 0.108, 0.11, 5.0])
def test_values_are_right_at_every_count_with_and_without_tables(gamma, dtype):
    """Row k has its first k ones, so every length meets every count, over two panels."""
    X = np.pad(np.tri(MOST_ONES + 1, k=-1), [(0, 0), (0, 2000)])
    X = sparse.csr_matrix(np.vstack([X, X[:70, ::-1]]))
    backend, rows = cpu_backend(), np.arange(X.shape[0])
    gram = FeatureSet(backend, Rbf(gamma), to_device(backend, X), None).gram(dtype)
    tabulated = lookup.applies(gram.source)
    assert tabulated == (gamma < 0.109 and "+avx2" in simd.CPU_FEATURES)

    ones, eps = X.getnnz(axis=1), np.finfo(dtype).eps
    K = np.exp(-gamma * (ones + ones[:, None] - 2 * (X @ X.T).toarray()))
    cancels = not tabulated or dtype == np.float64  # Tables are made in float64.
    error = 4 * eps * (1 + cancels * gamma * MOST_ONES)
    assert_allclose(gram.matrix(rows, rows), K, rtol=error, atol=1e-20)
    for columns in (1, 2):
        weights, out = np.random.default_rng(0).random((columns, len(K))), np.zeros(2 * len(K))
        gram.add_products(rows, rows, weights, whole_job(len(K), len(K)), out)
        assert_allclose(out.reshape(2, -1)[:columns], weights @ K, rtol=2 * error)


def test_one_other_value_makes_rows_ordinary():
    X, y = bits(0.3)
    X[451, 7] = 0.5
    assert unit_for(X) == unit_for(sparse.csr_matrix(X)) == 0
    assert assert_truthful(SVC(gamma=0.05, device="cpu").fit(X, y), X, y) <= 2
