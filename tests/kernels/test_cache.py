"""The cache of kernel rows gives the right products whatever was asked of it before."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm import SVC
from gpusvm._kernels import training
from gpusvm._kernels.cache import CachedGram, Partition
from gpusvm._kernels.formulas import Rbf
from gpusvm._kernels.gram import Gram, Hint
from gpusvm._kernels.jobs import product_jobs

from ..support.oracle import assert_optimal, blobs, kernel_values


@pytest.mark.parametrize("capacity", [1, 500, 3600], ids=["useless", "full", "roomy"])
def test_any_order_of_products(backend, capacity):
    (X, y), send, random = blobs(60), backend.asarray, np.random.default_rng(0)
    data = training.FeatureSet(backend, Rbf(0.3), send(X), None)
    cache = CachedGram(backend, data.exact, Partition(y, np.zeros((1, 1), int)), capacity)
    K, held = kernel_values(X, X, "rbf", 0.3), 0
    for attempt in range(8):
        blocks, sources = random.permutation(3)[:2], random.integers(60, size=15)
        targets = np.concatenate([np.flatnonzero(y == block) for block in blocks])
        weights, out = random.standard_normal(15), send(np.zeros(40))
        jobs = product_jobs([0, 20], 20, [0, 8], np.array([6, 7]))
        hint = Hint(sources, blocks[:, None]) if attempt % 2 else None
        cache.add_products(send(targets), send(sources), send(weights[None]), jobs, out, hint)
        first = K[np.ix_(targets[:20], sources[:6])] @ weights[:6]
        second = K[np.ix_(targets[20:], sources[8:])] @ weights[8:]
        assert_allclose(backend.download(out)[0], np.r_[first, second], atol=1e-13)
        assert held <= cache.held.sum() <= capacity // 20
        held = cache.held.sum()
    assert held == capacity // 20 if capacity < 3600 else cache.hit_rate == 1


@pytest.mark.parametrize("store", ["cache", "whole matrix", "pg", "function"])
def test_a_fit_goes_on_when_free_memory_has_gone(monkeypatch, store):
    X, y = blobs(2500 if store == "cache" else 700, 150, 2 if store == "cache" else 3, spread=7)
    refused, matrix = [], Gram.matrix

    def refuse(*_):
        refused.append(store)
        raise MemoryError

    def small_only(self, targets, sources):
        return (refuse if len(targets) * len(sources) > 400**2 else matrix)(self, targets, sources)

    def function(left, right):
        return refuse() if len(left) == len(right) == 700 else kernel_values(left, right, "linear")

    monkeypatch.setattr(Gram, "matrix", small_only)
    if store == "cache":
        make = CachedGram.__init__
        monkeypatch.setattr(
            CachedGram, "__init__", lambda *a: (refuse if a[-1] > 1e6 else make)(*a)
        )
    params = {"pg": {"solver": "pg", "tol": 0.1}, "function": {"kernel": function, "C": 1e-3}}
    model = SVC(**params.get(store, {}), device="cpu").fit(X, y)
    assert refused == [store]
    if store == "function":
        expected = SVC(kernel="linear", C=1e-3).fit(X, y)
        assert_allclose(model.objective_, expected.objective_, rtol=1e-5)
    else:
        assert_optimal(model, X, y)
