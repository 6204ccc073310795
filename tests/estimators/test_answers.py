"""The models are LIBSVM's: known answers, scikit-learn as an oracle, and the KKT conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.multiclass import OneVsRestClassifier

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from ..support.oracle import (
    assert_optimal,
    audit,
    blobs,
    dense,
    dual_problems,
    kernel_values,
    noisy_sign,
    noisy_wave,
    thinned,
)

KERNELS = {
    "linear": {"kernel": "linear"},
    "poly": {"kernel": "poly", "gamma": 0.3, "coef0": 1.0, "degree": 2},
    "rbf": {"kernel": "rbf", "gamma": 0.3},
    "sigmoid": {"kernel": "sigmoid", "gamma": 0.02, "coef0": -0.5},
}


def values(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


def data_for(name, rows):
    return noisy_wave(rows) if name.endswith("SVR") else noisy_sign(rows)


@pytest.mark.parametrize("solver", ["smo", "pg"])
def test_known_answer(device, solver):
    X = [[3, 2], [1, 4], [2, 4], [0.5, 4.8], [3, 5], [5, 4], [3.5, 5.5], [5.7, 3]]
    model = SVC(kernel="linear", C=np.inf, tol=1e-9, device=device, solver=solver)
    model.fit(X, [-1] * 4 + [1] * 4)
    assert_allclose(model.coef_, [[1, 1]], atol=1e-8)
    assert_allclose(model.intercept_, [-7], atol=1e-7)
    assert_array_equal(model.support_vectors_, [[2, 4], [3, 5]])
    assert_allclose(model.dual_coef_, [[-1, 1]], atol=1e-8)
    assert_allclose([model.margin_, model.objective_], [[0.5**0.5], [-1]], atol=1e-8)
    assert model.device_ == device


@pytest.mark.parametrize("layout", [np.asarray, thinned], ids=["dense", "csr"])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_agrees_with_scikit_learn(device, name, kernel, layout):
    X, y = data_for(name, 48 if name == "SVR" else 90)
    X, params = layout(X), {"C": 2.0, "tol": 1e-8, **KERNELS[kernel]}
    ours, theirs = getattr(gpusvm, name)(**params, device=device), getattr(svm, name)(**params)
    ours.fit(X, y), theirs.fit(X, y)
    assert_allclose(ours.objective_, audit(theirs, X, y)[0], rtol=1e-9)
    assert_allclose(ours.objective_, audit(ours, X, y)[0], rtol=1e-11)
    assert_allclose(values(ours, X), values(theirs, X), atol=2e-5)
    assert_array_equal(ours.support_, theirs.support_)
    # scikit-learn's n_support_ is wrong after a sparse SVR fit.
    assert_array_equal(ours.n_support_, theirs.n_support_ if name == "SVC" else len(ours.support_))
    assert type(ours.dual_coef_) is type(theirs.dual_coef_)
    assert_array_equal(dense(ours.support_vectors_), dense(theirs.support_vectors_))
    assert 0 <= ours.dual_gap_[0] < 1e-6


@pytest.mark.parametrize("solver", ["smo", "pg"])
@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"])
def test_weighted_family_agrees_with_scikit_learn(device, name, solver):
    X, y = data_for(name, 40)
    weights = np.random.default_rng(0).uniform(0.3, 2, len(y))
    ours = getattr(gpusvm, name)(tol=1e-7, device=device, solver=solver).fit(X, y, weights)
    theirs = getattr(svm, name)(tol=1e-8).fit(X, y, weights)
    assert_allclose(values(ours, X), values(theirs, X), atol=2e-5)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-3)
    assert ours.kkt_violation_[0] <= 1e-7


@pytest.mark.parametrize("layout", [np.asarray, thinned], ids=["dense", "csr"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_one_vs_one_has_libsvms_layout(device, name, layout):
    X, y = blobs(80, classes=4)
    X, params = layout(X), {"tol": 1e-8, "gamma": 0.2}
    ours = getattr(gpusvm, name)(**params, device=device).fit(X, y)
    theirs = getattr(svm, name)(**params).fit(X, y)
    assert_array_equal(ours.support_, theirs.support_)
    assert_allclose(dense(ours.dual_coef_), dense(theirs.dual_coef_), atol=1e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    for change in (
        {},
        {"break_ties": True},
        {"break_ties": False, "decision_function_shape": "ovo"},
    ):
        ours.set_params(**change), theirs.set_params(**change)
        assert_allclose(ours.decision_function(2 * X), theirs.decision_function(2 * X), atol=1e-5)
        assert_array_equal(ours.predict(2 * X), theirs.predict(2 * X))


@pytest.mark.parametrize("solver", ["smo", "pg"])
def test_one_vs_rest_is_k_binary_models(device, solver):
    X, y = blobs(60, classes=4)
    ours = SVC(multi_class="ovr", tol=1e-7, device=device, solver=solver).fit(X, y)
    theirs = OneVsRestClassifier(svm.SVC(tol=1e-8)).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.dual_coef_.shape == (4, len(ours.support_))
    assert_array_equal(ours.n_support_, np.bincount(y[ours.support_]))


def test_one_vs_rest_weights_and_refusals():
    X, y = blobs()
    assert_optimal(SVC(multi_class="ovr", class_weight={0: 0.1, 1: 5}).fit(X, y), X, y)
    with pytest.raises(ValueError, match=r"decision_function_shape='ovo'.*multi_class='ovr'"):
        SVC(multi_class="ovr", decision_function_shape="ovo").fit(X, y)


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize("layout", [np.asarray, thinned], ids=["dense", "csr"])
def test_linear_coefficients(multi_class, layout):
    X, y = blobs(classes=4)
    shape = {"decision_function_shape": multi_class, "multi_class": multi_class}
    model = SVC(kernel="linear", **shape).fit(X := layout(X), y)
    assert_allclose(
        model.decision_function(X), dense(X @ model.coef_.T) + model.intercept_, atol=1e-10
    )
    assert_allclose(model.margin_, 1 / np.linalg.norm(dense(model.coef_), axis=1))


@pytest.mark.parametrize("cls", [SVR, NuSVR])
def test_several_targets_are_separate_models(device, cls):
    X, y = noisy_wave(32)
    Y, params = np.column_stack([y, X[:, 1] ** 2]), {"tol": 1e-7, "device": device}
    model = cls(**params).fit(X, Y)
    alone = [cls(**params).fit(X, column).predict(X) for column in Y.T]
    assert_allclose(model.predict(X), np.transpose(alone), atol=1e-5)
    assert model.dual_coef_.shape == (2, len(model.support_))
    with pytest.warns(UserWarning, match="column-vector y"):
        assert_array_equal(cls(**params).fit(X, Y[:, :1]).predict(X), alone[0])


@pytest.mark.parametrize("cache_size", [None, 0.004], ids=["held", "piecewise"])
def test_precomputed_and_callable(device, cache_size):
    X, y = blobs(70)
    params = {"tol": 1e-8, "device": device, "decision_function_shape": "ovo"}
    expected = SVC(gamma=0.3, **params).fit(X, y).decision_function(X[:9])
    calls = []

    def kernel(left, right):
        calls.append((len(left), len(right)))
        return kernel_values(X[list(map(int, left))], X[list(map(int, right))], "rbf", 0.3)

    names = list(map(str, range(70)))
    called = SVC(kernel=kernel, cache_size=cache_size, **params).fit(names, y)
    assert calls == [(70, 70)] if cache_size is None else max(map(np.prod, calls)) * 8 <= 4200
    assert_allclose(called.decision_function(names[:9]), expected, atol=1e-6)

    K = kernel_values(X, X, "rbf", 0.3)
    for matrix in (
        K,
        np.asfortranarray(K),
        K.astype(np.float32),
        np.kron(K, np.ones((2, 2)))[::2, ::2],
    ):
        given = SVC(kernel="precomputed", **params).fit(matrix, y)
        assert_allclose(given.decision_function(matrix[:9]), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_random_problems_are_optimal(hardware, seed):
    random = np.random.default_rng(seed)
    rows, width = int(random.choice([30, 400, 1300, 2600])), int(random.choice([2, 9, 150]))
    X, y = blobs(rows, width, int(random.integers(2, 5)), seed, spread=width**0.4)
    X = sparse.csr_matrix(X * (random.random(X.shape) < 0.1)) if random.random() < 0.3 else X
    weights = random.choice([0, 0.5, 1, 3], rows) if random.random() < 0.5 else None
    params = {
        "C": 10 ** random.uniform(-2, 1.3),
        "kernel": str(random.choice(["rbf", "rbf", "poly", "linear"])),
        "tol": random.choice([1e-3, 1e-5]),
        "shrinking": random.random() < 0.8,
        "device": hardware,
    }
    if random.random() < 0.4:
        model, y = SVR(**params, epsilon=random.choice([0, 0.3])), y + random.normal(0, 0.2, rows)
    else:
        model = SVC(**params, multi_class=str(random.choice(["ovo", "ovr"])))
    assert_optimal(model.fit(X, y, weights), X, y, weights)
    assert model.kkt_violation_.max() <= model.tol


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"])
def test_repeated_rows_are_merged_and_shared_out(device, name, monkeypatch):
    X, y = blobs(16, classes=3)
    random, seen = np.random.default_rng(0), []
    chosen = random.integers(16, size=70)
    X, y, weights = X[chosen], np.where(np.arange(70) < 6, 0, y[chosen]), random.uniform(0.5, 2, 70)
    monkeypatch.setattr("gpusvm._solvers.plan.costs.SMALL", 0)
    ours = getattr(gpusvm, name)(tol=1e-7, device=device)
    ours._fit(X, y, weights, lambda now: seen.append(now.active))
    assert seen[0] < (70 if "SVC" in name else 35)
    assert_allclose(
        values(ours, X), values(getattr(svm, name)(tol=1e-8).fit(X, y, weights), X), atol=1e-4
    )
    assert_optimal(ours, X, y, weights)


@pytest.mark.parametrize("name", ["NuSVC", "NuSVR", "OneClassSVM"])
def test_nu_forms_at_a_size_that_shrinks(hardware, name):
    X, y = data_for(name, 2500)
    ours = getattr(gpusvm, name)(nu=0.45, tol=1e-4, device=hardware).fit(X, y)
    theirs = getattr(svm, name)(nu=0.45, tol=1e-5).fit(X, y)
    assert_allclose(values(ours, X), values(theirs, X), atol=2e-3)


def test_dual_gap_is_primal_minus_dual():
    X, y = noisy_sign()
    model = SVC(C=3, tol=0.2).fit(X, y)
    ((scores, b, targets, _, _),) = dual_problems(model, X, y)
    primal = b @ scores / 2 + 3 * np.maximum(1 - targets * (scores + model.intercept_), 0).sum()
    assert model.dual_gap_[0] == pytest.approx(primal + model.objective_[0])
    assert model.kkt_violation_[0] == pytest.approx(audit(model, X, y)[1][0])


def test_hard_tube_holds_the_data(device):
    X, y = noisy_wave(30)
    model = SVR(C=np.inf, epsilon=0.05, gamma=1, device=device).fit(X, y)
    assert np.abs(model.predict(X) - y).max() == pytest.approx(0.05, abs=1e-3)


def test_one_class_scores(device):
    X, _ = noisy_sign(60)
    model = OneClassSVM(nu=0.2, device=device).fit(X)
    assert_allclose(model.score_samples(X), model.decision_function(X) + model.offset_)
    assert_array_equal(model.predict(3 * X), np.sign(model.decision_function(3 * X)))


@pytest.mark.parametrize("cls", [SVC, NuSVC])
def test_same_input_gives_the_same_bits(device, cls):
    X, y = blobs(90)
    first, second = (cls(device=device, probability=True).fit(X, y) for _ in range(2))
    assert_array_equal(first.dual_coef_, second.dual_coef_)
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))
