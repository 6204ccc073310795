"""Several labels to a row, against OneVsRestClassifier over scikit-learn's SVMs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier

import gpusvm
from gpusvm import SVC, SVCCV, NuSVC
from gpusvm._estimators.probabilities import platt
from gpusvm._solvers.engine import Engine

from ..support.oracle import thinned

OVR = {"multi_class": "ovr", "gamma": 0.3, "tol": 1e-8}


def tagged(rows=120, labels=3, seed=0):
    """Each label follows one column, and each is rarer than the last."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, 4))
    noisy = X[:, :labels] + 0.5 * random.standard_normal((rows, labels))
    return X, (noisy > 0.3 * np.arange(labels)).astype(int)


def oracle(model):
    theirs = getattr(svm, type(model).__name__)()
    names = theirs.get_params().keys() - {"cache_size", "probability"}
    return OneVsRestClassifier(theirs.set_params(**{n: getattr(model, n) for n in names}))


@pytest.mark.parametrize("model", [SVC(**OVR), NuSVC(nu=0.3, **OVR)], ids=["C", "nu"])
def test_on_each_device(model, device):
    (X, Y), (new, truth) = tagged(36), tagged(20, seed=1)
    theirs = oracle(model).fit(X, Y)
    model.set_params(device=device).fit(X, Y)
    assert_allclose(model.decision_function(new), theirs.decision_function(new), atol=1e-4)
    assert_array_equal(model.predict(new), theirs.predict(new), strict=True)
    assert_array_equal(model.classes_, theirs.classes_)
    assert model.score(new, truth) == theirs.score(new, truth)


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3}], ids=str)
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_weights(labels, class_weight, kernel):
    (X, Y), weights = tagged(labels=labels), np.arange(120) % 4 + 0.5
    model = SVC(**OVR, class_weight=class_weight, kernel=kernel).fit(thinned(X), Y, weights)
    each = [oracle(model).estimator.fit(X, y, weights).decision_function(X) for y in Y.T]
    assert_allclose(model.decision_function(thinned(X)), np.transpose(each), atol=1e-4)
    right = (model.predict(thinned(X)) == Y).all(axis=1)
    assert model.score(thinned(X), Y, weights) == pytest.approx(np.average(right, weights=weights))


@pytest.mark.parametrize(
    "form",
    [sparse.csr_matrix, sparse.coo_array, pd.DataFrame, np.ndarray.tolist, np.bool, np.double],
)
def test_containers_of_y(form):
    X, Y = tagged()
    for model in (SVC(**OVR), SVCCV(multi_class="ovr", Cs=[1, 4], gammas=[0.3], cv=2)):
        expected = model.fit(X, Y).decision_function(X), model.score(X, Y)
        assert_array_equal(model.fit(X, form(Y)).decision_function(X), expected[0])
        assert model.score(X, form(Y)) == expected[1]


def test_the_labels_are_one_batch(monkeypatch):
    sizes, solve = [], Engine.solve

    def counted(self, problems, *args, **kwargs):
        sizes.append(len(problems))
        return solve(self, problems, *args, **kwargs)

    monkeypatch.setattr(Engine, "solve", counted)
    SVCCV(multi_class="ovr", Cs=[1], gammas=1).fit(*tagged())
    assert sizes == [5 * 3, 3]


@pytest.mark.parametrize("cls", [SVC, NuSVC])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_labels_that_are_never_or_always_on(cls, class_weight):
    X, Y = tagged()
    weights = np.arange(120) > 0
    padded = np.column_stack([np.zeros(120), Y, np.ones(120), ~weights])
    model = cls(**OVR, class_weight=class_weight, probability=True)
    expected = model.fit(X, Y, weights).decision_function(X)
    decisions = model.fit(X, padded, weights).decision_function(X)
    assert_allclose(decisions[:, 1:4], expected, atol=1e-5)
    assert (decisions[:, [0, 4, 5]] == [-1, 1, -1]).all()
    assert (model.predict(X)[:, [0, 4, 5]] == [0, 1, 0]).all()
    assert_allclose(model.predict_proba(X)[:, [0, 4, 5]], [[0, 1, 0]] * 120, atol=0.01)


def test_no_label_that_varies():
    X, Y = tagged()[0], np.tile([0, 1], (120, 1))
    assert_array_equal(SVC(**OVR).fit(X, Y).predict(X), Y)


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_probabilities_are_each_labels_own(labels, class_weight):
    (X, Y), (new, truth) = tagged(600, labels), tagged(500, labels, seed=1)
    model = SVC(**OVR, probability=True, class_weight=class_weight)
    chances = model.fit(X, Y).predict_proba(new)
    assert_allclose(model.predict_log_proba(new), np.log(chances))
    for label, own in enumerate(chances.T):  # Their folds differ.
        alone = model.fit(X, Y[:, label]).predict_proba(new)[:, 1]
        assert_allclose(own, alone, atol=0.05)
        assert log_loss(truth[:, label], own) < log_loss(truth[:, label], alone) + 0.01


def test_a_rare_label_is_spread_over_the_folds_of_probability(monkeypatch):
    (X, Y), dealt, assign = tagged(), [], platt.assign_folds
    Y[:, 1] = np.arange(120) < 5
    monkeypatch.setattr(platt, "assign_folds", lambda *a: dealt.append(assign(*a)) or dealt[0])
    SVC(**OVR, probability=True).fit(X, Y)
    assert sorted(dealt[0][:5]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("scoring", [None, "f1_micro", "roc_auc"])
@pytest.mark.filterwarnings("ignore:Label .* is present in all")
def test_search(class_weight, scoring):
    X, Y = tagged()
    if scoring != "roc_auc":
        Y[40:, 2] = 0  # The first fold never trains on it.
    grid = {"estimator__C": [0.3, 3], "estimator__gamma": [0.1, 1]}
    theirs = GridSearchCV(
        oracle(SVC(**OVR, class_weight=class_weight)), grid, cv=3, scoring=scoring
    )
    ours = SVCCV(Cs=[0.3, 3], gammas=[0.1, 1], cv=3, scoring=scoring, class_weight=class_weight)
    ours.set_params(multi_class="ovr", tol=1e-8)
    assert_allclose(*(s.fit(X, Y).cv_results_["mean_test_score"] for s in (ours, theirs)))
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_stored_and_continued(tmp_path):
    X, Y = tagged(labels=2)
    model = SVC(**OVR, probability=True, warm_start=True).fit(X, Y)
    gpusvm.save(model, tmp_path / "model")
    for again in (gpusvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(again.predict(X), model.predict(X))
        assert_array_equal(again.predict_proba(X), model.predict_proba(X))
        assert again.fit(X, Y).n_iter_.sum() < model.n_iter_.sum() / 10
        assert again.fit(X, Y[:, 0]).predict(X).shape == (120,)
    assert_array_equal(gpusvm.to_sklearn(model).predict(X), model.predict(X))
    with pytest.raises(ValueError, match=r"cannot express.*gpusvm\.save"):
        gpusvm.write_libsvm(model, tmp_path / "model")
    model.classes_ = model.classes_[:1]
    with pytest.raises(ValueError, match="classes_ does not list the labels"):
        gpusvm.save(model, tmp_path / "model")


def test_faults_are_named():
    X, Y = tagged()
    for message, model, y in [
        ("set multi_class='ovr'", SVC(), Y),
        ("set multi_class='ovr'", SVCCV(), sparse.csr_array(Y)),
        ("only 0 and 1", SVC(**OVR), 2 * Y - 1),
        ("only 0 and 1", SVC(**OVR), Y.astype(str)),
        ("NaN", SVC(**OVR), np.where(Y, 1, np.nan)),
        ("inconsistent numbers", SVC(**OVR), Y[1:]),
        (r"0 \(off\) and 1 \(on\)", SVC(**OVR, class_weight={2: 5}), Y),
        ("above zero", SVC(**OVR, class_weight={1: 0}), Y),
        ("for 2 against 'the rest', nu can be at most", NuSVC(**OVR, nu=0.9), Y),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y)
