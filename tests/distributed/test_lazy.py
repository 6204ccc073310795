"""Lazy arguments: all that belongs to a row comes from one run, whose values are checked."""

import threading
import time
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GroupKFold

from gpusvm import SVC, SVCCV, SVR, SVRCV, OneClassSVM, kernel_matrix
from gpusvm._distributed import cluster

from ..support.clusters import assert_nothing_is_left, chunked, threaded_client
from ..support.oracle import noisy_sign, thinned

dask, da, dd = map(pytest.importorskip, ("dask", "dask.array", "dask.dataframe"))

COLUMNS, RUNS = list("abc"), []
TABLE = pd.DataFrame(np.random.default_rng(0).standard_normal((240, 3)), columns=COLUMNS)
TABLE = TABLE.assign(id=np.arange(240), label=1 * (TABLE.a > 0), target=2 * TABLE.a)
TABLE = TABLE.assign(weight=1.0 + 4 * (TABLE.b > 0), group=1 * (TABLE.c > 0))


@pytest.fixture(params=["no client", "cluster"])
def client(request):
    with threaded_client() if request.param == "cluster" else nullcontext() as connected:
        yield connected


def shuffle(part):
    RUNS.append(len(part))
    return part.sample(frac=1, random_state=np.random.default_rng())


def shuffled():
    RUNS.clear()
    return dd.from_pandas(TABLE, npartitions=4).map_partitions(shuffle, meta=TABLE.iloc[:0])


def merged():
    left = dd.from_pandas(TABLE[["id", *COLUMNS]], npartitions=4)
    others = TABLE.drop(columns=COLUMNS).sample(frac=1, random_state=0, ignore_index=True)
    return left.merge(dd.from_pandas(others, npartitions=3), on="id")


def assert_same_model(model, y, weights=None):
    """As if fitted to the table in its own order."""
    rows = TABLE[COLUMNS] if hasattr(model, "feature_names_in_") else TABLE[COLUMNS].to_numpy()
    expected = clone(model).fit(rows, y, weights)
    method = "predict" if isinstance(model, SVR) else "decision_function"
    assert_allclose(getattr(model, method)(rows), getattr(expected, method)(rows), atol=1e-4)


@pytest.mark.parametrize("make", [shuffled, merged])
@pytest.mark.parametrize(("kind", "y"), [(SVC, "label"), (SVR, "target")])
def test_fit_and_score_pair_each_row_with_its_own(client, make, kind, y):
    table = make()
    model = kind(tol=1e-6).fit(table[COLUMNS], table[y], table.weight)
    assert list(model.feature_names_in_) == COLUMNS
    assert_same_model(model, TABLE[y], TABLE.weight)
    expected = model.score(TABLE[COLUMNS], TABLE[y], TABLE.weight)
    assert model.score(table[COLUMNS], table[y], table.weight) == pytest.approx(expected)
    if client:
        assert_nothing_is_left(client)


def test_lazy_input_on_each_device(device):
    table = shuffled()
    model = SVC(tol=1e-6, device=device).fit(table[COLUMNS], table.label)
    assert sum(RUNS) == len(TABLE)
    assert_same_model(model, TABLE.label)


@pytest.mark.parametrize("make", [shuffled, merged])
def test_frames_beside_arrays(client, make):
    table = make()
    model = SVC(tol=1e-6).fit(table[COLUMNS], table.label, da.full(240, 2.0, chunks=70))
    assert_same_model(model, TABLE.label, 2.0)


def test_arrays_in_other_chunks_and_of_unknown_length(client):
    values = TABLE[[*COLUMNS, "label"]].to_numpy()
    once = dask.delayed(lambda: np.random.default_rng().permutation(values))()
    rows = da.from_delayed(once, values.shape, float).rechunk((50, 2))
    known = rows[:, :3], rows[:, 3].rechunk(77)
    keep = rows[:, 0] < 99
    for X, y in (known, (rows[:, :3][keep], rows[:, 3][keep])):
        model = SVC(tol=1e-6).fit(X, y)
        assert_same_model(model, TABLE.label)
        assert model.score(X, y) == model.score(values[:, :3], values[:, 3])


def test_a_persisted_array_beside_plain_labels(client):
    X, y = TABLE[COLUMNS].to_numpy(), TABLE.label.to_numpy()
    lazy = da.from_array(X, (70, -1))
    expected = SVC().fit(X, y).predict(X)
    rows = lazy.persist()
    assert np.mean(SVC().fit(rows, y).predict(rows) == expected) > 0.99
    assert np.mean(OneClassSVM().fit_predict(lazy) == OneClassSVM().fit_predict(X)) > 0.99


def test_only_the_columns_are_lazy(client):
    y, weights = da.from_array(TABLE.label.to_numpy(), 50), dask.delayed(TABLE.weight)
    model = SVC(tol=1e-6).fit(TABLE[COLUMNS], y, weights)
    assert_same_model(model, TABLE.label, TABLE.weight)
    for lone in (y, dd.from_pandas(TABLE, npartitions=3).label, dask.delayed(TABLE.label)):
        assert model.score(TABLE[COLUMNS], lone) == model.score(TABLE[COLUMNS], TABLE.label)


def test_arrays_that_each_run_a_frame_anew_are_refused(client):
    table = shuffled()
    with pytest.raises(ValueError, match="orders its rows differently"):
        SVC().fit(table[COLUMNS].values, table.label.values)
    table = table.persist()
    assert_same_model(SVC(tol=1e-6).fit(table[COLUMNS].values, table.label.values), TABLE.label)


@pytest.mark.parametrize(
    ("search", "y"),
    [(SVCCV(scoring="roc_auc"), "label"), (SVRCV(epsilons=[0.1]), "target")],
    ids=["SVCCV", "SVRCV"],
)
def test_a_search_and_its_refit_read_once(client, search, y, monkeypatch):
    search = clone(search).set_params(Cs=[1, 4], gammas=[0.3], cv=GroupKFold(2), tol=1e-6)
    expected = clone(search).fit(TABLE[COLUMNS], TABLE[y], TABLE.weight, groups=TABLE.group)
    shards, close = [], cluster.Cluster.close
    monkeypatch.setattr(cluster.Cluster, "close", lambda it: shards.append(it.workers) or close(it))
    table = shuffled()
    search.fit(table[COLUMNS], table[y], table.weight, groups=table.group)
    assert sum(RUNS) == len(TABLE)
    assert list(map(len, shards)) == ([2] if client else [])
    assert list(search.feature_names_in_) == COLUMNS
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (search, expected)), atol=1e-4)
    assert_same_model(search.best_estimator_, TABLE[y], TABLE.weight)
    score = expected.score(TABLE[COLUMNS], TABLE[y], TABLE.weight)
    assert search.score(table[COLUMNS], table[y], table.weight) == pytest.approx(score, abs=1e-4)
    if client:
        assert_nothing_is_left(client)


def test_callbacks_get_the_rows_of_the_fit(client):
    callback = pytest.importorskip("sklearn.callback", reason="it came with scikit-learn 1.9")
    table, monitor = shuffled(), callback.ScoringMonitor(scoring="accuracy")
    model = SVC().set_callbacks(monitor).fit(table[COLUMNS], table.label)
    assert sum(RUNS) == len(TABLE)
    assert monitor.get_logs().data[0]["accuracy"] == model.score(TABLE[COLUMNS], TABLE.label)


def test_fit_predict_answers_for_the_rows_of_the_fit(client):
    table, model = shuffled(), OneClassSVM(nu=0.3)
    sides = model.fit_predict(table[COLUMNS], sample_weight=table.weight)
    assert sum(RUNS) == len(TABLE)
    vectors = pd.DataFrame(model.support_vectors_, columns=COLUMNS)
    clear = np.abs(model.decision_function(vectors)) > 1e-6
    assert_array_equal(sides[model.support_][clear], model.predict(vectors)[clear])


def test_kernel_matrix_reads_once(client):
    rows = shuffled()[COLUMNS]
    for pair in [(rows,), (rows, rows + 0)]:
        assert_allclose(np.diag(kernel_matrix(*pair)), 1)


def test_the_value_is_checked(client):
    table = dd.from_pandas(TABLE, npartitions=3)
    model = SVC().fit(table[COLUMNS], table.label)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(table[COLUMNS[::-1]])
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(table[COLUMNS], table.label.astype("Int64").mask(table.id == 7))
    hidden = da.ma.masked_greater(da.from_array(TABLE[COLUMNS].to_numpy(), 100), 2)
    with pytest.raises(ValueError, match="masked"):
        model.fit(hidden, table.label)

    X, y = noisy_sign(100)
    model = SVC().fit(rows := chunked(X := thinned(X), 40), y)
    assert sparse.issparse(model.support_vectors_)
    assert_allclose(model.decision_function(rows), SVC().fit(X, y).decision_function(X), atol=1e-2)
    assert SVCCV(Cs=1, gammas=1, cv=2).fit(rows, y).best_estimator_.shape_fit_ == X.shape


GATE = {}


def held_up(part):
    """The first call waits, with its rows in hand, until the test has closed a worker."""
    if GATE["first"].acquire(blocking=False):
        GATE["reached"].set()
        GATE["closed"].wait(60)
    return part


def close_the_worker_at_the_gate(client):
    """The predictions are made and copied to another worker. Then the labels' source is lost."""
    assert GATE["reached"].wait(60)
    while not (done := [k for k, held in client.who_has().items() if held and "gpusvm" in str(k)]):
        time.sleep(0.01)
    (address,) = (
        address for address, tasks in client.processing().items() if "held_up" in str(tasks)
    )
    (other,) = set(client.nthreads()) - {address}
    client.sync(client.scheduler.replicate, keys=done, n=2)
    (worker,) = (w for w in client.cluster.workers.values() if w.address == address)
    client.sync(worker.close, executor_wait=False)
    GATE["closed"].set()
    GATE["left"] = other


def test_a_worker_that_is_lost_between_the_rows_and_their_labels():
    model = SVC().fit(TABLE[COLUMNS], TABLE.label)
    GATE.update(first=threading.Lock(), reached=threading.Event(), closed=threading.Event())
    table = dd.from_pandas(TABLE, npartitions=1).map_partitions(shuffle, meta=TABLE.iloc[:0])
    labels = table.label.map_partitions(held_up, meta=TABLE.label.iloc[:0])
    with threaded_client(threads=2) as client:
        closer = threading.Thread(target=close_the_worker_at_the_gate, args=(client,), daemon=True)
        closer.start()
        score = model.score(table[COLUMNS], labels)
        closer.join()
        assert list(client.nthreads()) == [GATE["left"]]
    assert score == model.score(TABLE[COLUMNS], TABLE.label)
