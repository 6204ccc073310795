"""Products with listed rows, against plain array expressions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gpusvm._backends.cpu import row_products
from gpusvm._kernels.layout import to_device


@pytest.mark.parametrize("lists", [1, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_products(backend, layout, dtype, lists, monkeypatch):
    monkeypatch.setattr(row_products, "PIECE_ENTRIES", 16)
    random, send = np.random.default_rng(0), backend.asarray
    X = (random.standard_normal((14, 19)) * (random.random((14, 19)) < 0.6)).astype(dtype)
    X[3] = X[:, -1] = 0
    products, X = backend.linear_map(to_device(backend, layout(X))), X.astype(float)
    listed = np.stack([np.sort(random.permutation(28)[:12] // 2) for _ in range(lists)])
    listed[-1, -3:] = -1
    for rows in (None, listed):
        own = np.stack([X] * lists) if rows is None else X[rows] * (rows >= 0)[..., None]
        weights = random.random(own.shape[:2]) * own.any(axis=2)
        vectors, sent = random.standard_normal((lists, 20)), None if rows is None else send(rows)
        dots = np.einsum("lpf,lf->lp", own, vectors[:, :-1])
        padded = np.pad(own, [(0, 0), (0, 0), (0, 1)])
        answers = [
            (products.dots(send(vectors), sent), dots),
            (products.sums(send(weights), sent, 20), np.einsum("lp,lpf->lf", weights, padded)),
            (
                products.sums(send(weights), sent, 19, True),
                np.einsum("lp,lpf->lf", weights, own**2),
            ),
            (products.outer_sums(send(weights), sent), own.mT @ (weights[..., None] * own)),
        ]
        if rows is not None:
            total, expected = send(2 * weights), weights * (2 + dots)
            sums = products.sums_of_dots(send(vectors), sent, send(weights), total)
            answers += [(total, expected), (sums, np.einsum("lp,lpf->lf", expected, padded))]
        for found, expected in answers:
            assert_allclose(backend.download(found)[0], expected, atol=1e-13)
