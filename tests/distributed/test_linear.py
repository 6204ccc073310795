"""The linear models on a cluster."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpusvm import LinearSVC, LinearSVR
from gpusvm._distributed import linear

from ..support.clusters import assert_nothing_is_left, chunked, threaded_client
from ..support.oracle import blobs, noisy_sign


@pytest.fixture(scope="module")
def client():
    with threaded_client() as connected:
        yield connected


def widened(X):
    return sparse.hstack([sparse.csr_array((len(X), 3000)), X], format="csr")


SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        (LinearSVC(), widened),
        (LinearSVR(epsilon=0.1), np.asarray),
        pytest.param(LinearSVC(loss="hinge", class_weight="balanced"), np.asarray, marks=SLOW),
        pytest.param(LinearSVC(penalty="l1"), widened, marks=SLOW),
        pytest.param(LinearSVC(multi_class="crammer_singer"), np.asarray, marks=SLOW),
    ],
)
def test_workers_give_the_local_answers(client, model, layout):
    X, y = blobs(90)
    X, y, weights = layout(X), np.sort(y), np.arange(90) % 4  # No worker has every class.
    local = model.fit(X, y, weights).predict(X), model.coef_, model.objective_
    lazy = chunked(X, 10, 10, 55)
    model.fit(lazy, y, weights)
    for found, expected in zip(
        (model.predict(lazy), model.coef_, model.objective_), local, strict=True
    ):
        assert_allclose(found, expected, atol=1e-8)
    assert_nothing_is_left(client)


def test_only_targets_and_sums_travel(client, monkeypatch):
    exchange, sizes = linear.LinearCluster.exchange, []

    def measured(cluster, messages):
        replies = exchange(cluster, messages)
        sizes.append(max(map(len, [*messages.values(), *replies])))
        return replies

    monkeypatch.setattr(linear.LinearCluster, "exchange", measured)
    X, y = noisy_sign(20_000)
    LinearSVC().fit(chunked(X, 10_000), y)
    *others, targets = sorted(sizes)
    assert max(others) < 2000 and targets < 17 * 10_000


def test_a_fit_begins_again_if_a_worker_is_lost(client, monkeypatch):
    exchange, trips = linear.LinearCluster.exchange, []

    def losing(cluster, messages):
        trips.append(1)
        replies = exchange(cluster, messages)
        return [None, *replies[1:]] if len(trips) == 8 else replies

    X, y = noisy_sign()
    whole = LinearSVC().fit(chunked(X, 100), y)
    monkeypatch.setattr(linear.LinearCluster, "exchange", losing)
    assert_array_equal(LinearSVC().fit(chunked(X, 100), y).coef_, whole.coef_)
    assert len(trips) > 8
