"""Probabilities."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_info

from gpusvm import SVC, SVCCV, NuSVC, read_libsvm, write_libsvm
from gpusvm._backends.cpu import CpuBackend, threads
from gpusvm._estimators import classifier
from gpusvm._estimators.prediction.predictor import Pairs
from gpusvm._estimators.probabilities import coupling, platt, sharpness
from gpusvm._solvers import clock
from gpusvm._solvers.problem.tasks import class_pairs, columns, one_vs_one

from ..support.oracle import blobs, noisy_sign


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize(("cls", "classes"), [(SVC, 2), (SVC, 3), (NuSVC, 3)])
def test_probability_changes_nothing_else(device, cls, classes, multi_class):
    (X, y), weights = blobs(48, classes=classes), np.arange(48) % 4
    on, off = (
        cls(probability=flag, multi_class=multi_class, device=device).fit(X, y, weights)
        for flag in (True, False)
    )
    assert_array_equal(on.decision_function(X), off.decision_function(X))
    assert_array_equal(on.predict(X), off.predict(X))
    chances = on.predict_proba(X)
    assert_allclose(chances.sum(axis=1), 1)
    assert np.mean(chances.argmax(axis=1) == on.predict(X)) > 0.85


@pytest.mark.parametrize(("cls", "flags"), [(SVC, "-s 0"), (NuSVC, "-s 1")])
@pytest.mark.parametrize("classes", [2, 4])
def test_log_loss_is_libsvms(cls, flags, classes):
    svmutil = pytest.importorskip("libsvm.svmutil", reason="LIBSVM comes with the test extra")
    X, y = blobs(3000, classes=classes, spread=1.5)
    ours = cls(gamma=0.2, probability=True).fit(X[:1500], y[:1500]).predict_proba(X[1500:])
    model = svmutil.svm_train(y[:1500], X[:1500], f"{flags} -g 0.2 -b 1 -q")
    theirs = np.array(svmutil.svm_predict([], X[1500:], model, "-b 1 -q")[2])
    theirs = theirs[:, np.argsort(model.get_labels())]
    assert log_loss(y[1500:], ours) == pytest.approx(log_loss(y[1500:], theirs), rel=0.02)


def test_sigmoids_are_fitted_to_held_out_decisions():
    """A model that memorises random labels must not be confident."""
    X, y = noisy_sign(300, noise=1e6)
    model = SVC(C=1e3, gamma=5, probability=True).fit(X, y)
    assert model.score(X, y) == 1
    assert np.abs(model.predict_proba(noisy_sign(seed=1)[0]) - 0.5).max() < 0.3


@pytest.mark.parametrize("rows", [150, 3000], ids=["whole", "focused"])
def test_sigmoids_are_those_of_separate_fits(rows):
    X, y = blobs(rows, spread=1.5)
    params = {"gamma": 0.2, "tol": 1e-7, "device": "cpu"}
    tasks = one_vs_one(y, 3, np.ones(rows))
    folds, decisions = platt.assign_folds(tasks, np.random.RandomState(0)), np.empty((3, rows))
    for fold in range(platt.FOLDS):
        model = SVC(**params, decision_function_shape="ovo").fit(X, y, 1.0 * (folds != fold))
        decisions[:, folds == fold] = model.decision_function(X[folds == fold]).T
    held_out = decisions[tasks.per_position(np.arange(3)), tasks.rows]
    expected = platt.fit_sigmoids(CpuBackend(), tasks, held_out, tasks.weights)

    model = SVC(**params, probability=True, random_state=0).fit(X, y)
    factor = model.probA_[0] / expected[0, 0]
    assert 0.7 < factor < 1.5
    assert_allclose([model.probA_, model.probB_], factor * expected, atol=1e-4)


def test_pairs_in_several_runs_get_the_same_sigmoids(monkeypatch):
    X, y = blobs(200, classes=5)
    whole = SVC(probability=True, tol=1e-8).fit(X, y)
    monkeypatch.setattr(platt, "BYTES_PER_POSITION", CpuBackend().tuning.sub_batch_bytes // 1000)
    assert (
        len(list(platt.runs(one_vs_one(y, 5, np.ones(200)), CpuBackend().tuning.sub_batch_bytes)))
        > 2
    )
    split = SVC(probability=True, tol=1e-8).fit(X, y)
    assert_allclose(split.predict_proba(X), whole.predict_proba(X), atol=1e-4)


def test_weights_move_probabilities():
    X, y = noisy_sign(400, noise=2)
    plain, heavy = (SVC(probability=True).fit(X, y, np.where(y > 0, w, 1)) for w in (1, 4))
    assert heavy.predict_proba(X)[:, 1].mean() > plain.predict_proba(X)[:, 1].mean() + 0.2


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("unit", [1e-9, 1 / 90, 1e7])
@pytest.mark.parametrize("cls", [SVC, NuSVC])
def test_the_unit_of_weights_changes_no_probability(device, cls, unit, classes):
    (X, y), weights = blobs(60, classes=classes), 1.0 + np.arange(60) % 3
    params = {"probability": True, "tol": 1e-6, "device": device}
    expected = cls(**params).fit(X, y, weights).predict_proba(X)
    scaled = cls(**params, **{"C": 1 / unit} if cls is SVC else {}).fit(X, y, unit * weights)
    assert_allclose(scaled.predict_proba(X), expected, atol=1e-3)
    assert expected.max() > 0.8


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize("classes", [10, 50])
def test_confidence_matches_accuracy_with_many_classes(hardware, tmp_path, classes, multi_class):
    X, y = blobs(5000, 20, classes, spread=1.4)
    model = SVC(C=10, probability=True, multi_class=multi_class, device=hardware)
    chances = model.fit(X[:2000], y[:2000]).predict_proba(X[2000:])
    accuracy = np.mean(chances.argmax(axis=1) == y[2000:])
    assert 0.7 < accuracy < 0.99
    assert chances.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)
    if multi_class == "ovo":
        write_libsvm(model, tmp_path / "model")
        assert_allclose(read_libsvm(tmp_path / "model").predict_proba(X[2000:]), chances, atol=1e-3)


def test_two_heavy_rows_do_not_flatten_the_others():
    (X, y), weights = noisy_sign(1000, noise=0.3), np.ones(1000)
    weights[[X[:, 0].argmin(), X[:, 0].argmax()]] = 1000
    assert SVC(probability=True).fit(X, y, weights).predict_proba(X).max(axis=1).mean() > 0.88


def test_sharpening_heeds_the_clock(monkeypatch):
    (X, y), tries, chances = blobs(300, classes=5), [], sharpness.chances

    def use_up_the_time(*arguments):
        monkeypatch.setattr(clock, "perf_counter", lambda: np.inf)
        return tries.append(1) or chances(*arguments)

    monkeypatch.setattr(sharpness, "chances", use_up_the_time)
    with pytest.warns(ConvergenceWarning, match="before it had calibrated"):
        SVC(probability=True, max_time=1e9).fit(X, y)
    assert len(tries) == 1


def test_sigmoids_minimise_the_weighted_loss(backend):
    X, y = noisy_sign()
    decisions, weights = np.stack([X[:, 0], 50 * y + X[:, 1]]), np.arange(200) % 3 + 0.5
    tasks = columns(np.stack([y, y]), weights)
    lines = platt.fit_sigmoids(backend, tasks, decisions.ravel(), tasks.weights)
    ups, downs = np.sum(y > 0), np.sum(y < 0)
    soft = np.where(y > 0, (ups + 1) / (ups + 2), 1 / (downs + 2))
    for line, f in zip(lines.T, decisions, strict=True):

        def loss(ab, f=f):
            return weights @ (soft * (ab[0] * f + ab[1]) + np.logaddexp(0, -ab[0] * f - ab[1]))

        assert loss(line) <= minimize(loss, [0, 0]).fun + 1e-6


def test_coupling_recovers_consistent_probabilities(backend):
    p = np.random.default_rng(0).dirichlet(np.ones(5), 7).T
    first, second = class_pairs(5).T
    coupled = coupling.couple(Pairs(backend, 5), backend.asarray(p[first] / (p[first] + p[second])))
    assert_allclose(backend.download(coupled)[0], p)


def test_unfinished_fit_and_folds_both_warn_at_the_caller():
    X = np.random.default_rng(0).standard_normal((200, 5))
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        SVC(probability=True, max_iter=2).fit(X, X[:, 0] > 0)
    assert [warning.filename for warning in caught] == [__file__] * 2


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_probabilities_never_run_against_the_decisions(classes, multi_class):
    """With one row a class, every held-out decision is wrong."""
    X = [[-5], [5], [15]][:classes]
    model = SVC(kernel="linear", probability=True, multi_class=multi_class).fit(X, range(classes))
    assert (model.probA_ <= 0).all()
    chances = model.predict_proba([[-5], [X[-1][0]]])
    assert chances[0, 0] >= chances[1, 0] and chances[1, -1] >= chances[0, -1]


def test_coupling_holds_blas_to_one_thread(monkeypatch):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def watched(*arguments):
        seen.append((min(blas_threads()), threads.thread_limit()))
        return couple(*arguments)

    (X, y), seen, couple = blobs(1000, classes=12), [], coupling.couple
    model, before = SVC(probability=True).fit(X, y), (blas_threads(), threads.thread_limit())
    monkeypatch.setattr(coupling, "couple", watched)
    model.predict_proba(X)
    assert set(seen) == {(1, before[1])}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.predict_proba, [X] * 20))
    assert {ours for _, ours in seen} == {before[1]}
    assert (blas_threads(), threads.thread_limit()) == before


@pytest.mark.parametrize(
    ("scoring", "folds"),
    [
        (None, 0),
        ("roc_auc", 0),
        (["accuracy", "f1"], 0),
        ("neg_log_loss", 6),
        ({"accuracy": "accuracy", "loss": "neg_brier_score"}, 6),
        (lambda model, X, y: model.predict_proba(X)[:, 0].mean(), 6),
    ],
)
def test_a_search_calibrates_folds_only_for_a_scorer_that_may_need_it(monkeypatch, scoring, folds):
    calls, calibrate = [], classifier.calibrate
    monkeypatch.setattr(classifier, "calibrate", lambda *a: calls.append(1) or calibrate(*a))
    X, y = blobs(90, classes=2)
    refit = "accuracy" if isinstance(scoring, list | dict) else True
    grid = {"Cs": [1, 10], "gammas": [0.1], "cv": 3, "scoring": scoring, "refit": refit}
    search = SVCCV(probability=True, **grid).fit(X, y)
    assert len(calls) == folds + 1
    assert search.predict_proba(X).shape == (90, 2)
