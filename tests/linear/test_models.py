"""LinearSVC and LinearSVR on awkward input, and where scripts rely on scikit-learn's behaviour."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from gpusvm import LinearSVC, LinearSVR
from gpusvm._backends.cpu import CpuBackend, row_products, threads
from gpusvm._solvers.checks.audit import AuditError

from ..support.linear_oracle import assert_least
from ..support.oracle import blobs, noisy_sign, noisy_wave, thinned
from ..support.scenarios import out_of_time_after
from ..support.transfers import send

PARAMS = [{}, {"loss": "hinge"}, {"penalty": "l1", "C": 0.05}, {"multi_class": "crammer_singer"}]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("params", PARAMS)
def test_the_weights_are_scikit_learns(params, classes):
    X, y = blobs(90, classes=classes, spread=2)
    params = params | {"class_weight": {0: 0.5, 1: 3}, "intercept_scaling": 2, "tol": 1e-8}
    ours, theirs = (cls(**params, max_iter=10**6).fit(X, y) for cls in (LinearSVC, svm.LinearSVC))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda cls: make_pipeline(SelectFromModel(cls("l1", C=0.02, tol=1e-8)), cls(tol=1e-8)),
        lambda cls: CalibratedClassifierCV(cls(tol=1e-8, class_weight="balanced"), cv=2),
        lambda cls: RFE(cls(tol=1e-8, fit_intercept=False), n_features_to_select=2),
    ],
)
def test_meta_estimators_give_the_same_answers(wrap):
    X, y = blobs(100, 6)
    assert_array_equal(*(wrap(cls).fit(X, y).predict(X) for cls in (LinearSVC, svm.LinearSVC)))


def test_the_attributes_are_the_model():
    X, y = blobs()
    model = LinearSVC().fit(X, y)
    model.coef_[0] *= 2
    fresh = LinearSVC()
    fresh.coef_, fresh.intercept_, fresh.classes_ = model.coef_, model.intercept_, model.classes_
    expected = X @ model.coef_.T + model.intercept_
    for same in (fresh, pickle.loads(pickle.dumps(model)).sparsify(), model.sparsify().densify()):
        assert_allclose(same.decision_function(X), expected)
        assert_allclose(same.decision_function(sparse.coo_array(X)), expected)
    assert type(model.coef_) is np.ndarray


@pytest.mark.parametrize("params", PARAMS)
def test_weights_are_repeats_and_a_weightless_class_is_never_predicted(params):
    X, y = blobs(120, classes=4)
    weights = np.arange(120) % 3 * (y != 0)
    model = LinearSVC(**params).fit(X, y, weights)
    repeated = LinearSVC(**params).fit(X.repeat(weights, axis=0), y.repeat(weights))
    far = 100 * np.random.default_rng(0).standard_normal((500, 4))
    assert model.decision_function(far).shape == (500, 4)
    assert_array_equal(model.predict(far), repeated.predict(far))
    assert_allclose(model.coef_[1:], repeated.coef_, atol=1e-3)


def test_one_class_with_weight_is_always_predicted():
    """Boosting and bagging can leave a class without weight."""
    X, y = noisy_sign()
    for label in (-1, 1):
        assert set(LinearSVC().fit(X, y, y == label).predict(100 * X)) == {label}


def shuffled_csr(X):
    """With 64-bit, unsorted, repeated and read-only entries."""
    height, width = X.shape
    values = np.hstack([X[:, ::-1], X]).ravel() / 2
    columns = np.tile(np.r_[np.arange(width)[::-1], np.arange(width)], height)
    values.flags.writeable = columns.flags.writeable = False
    return sparse.csr_array((values, columns, np.arange(height + 1) * 2 * width), X.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: X.astype(np.int8),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(">f8"),
        np.ndarray.tolist,
        lambda X: pd.DataFrame(X, columns=list("abcde")),
        sparse.csc_matrix,
        lambda X: sparse.coo_array(X.astype(int)),
        shuffled_csr,
    ],
)
def test_every_layout_gives_the_same_model(form):
    X, y = noisy_sign(60)
    X, y = np.rint(2 * X), np.where(y > 0, "yes", "no")
    model, plain = LinearSVC().fit(form(X), y), LinearSVC().fit(X, y)
    assert_allclose(model.decision_function(form(X)), plain.decision_function(X), atol=1e-9)
    assert_array_equal(model.predict(form(X)), plain.predict(X))


@pytest.mark.parametrize("layout", [np.asarray, thinned])
def test_rows_on_a_gpu_are_answered_there(gpu, layout):
    X, y = blobs(12)
    X = layout(X)
    model, plain = LinearSVC().fit(rows := send(gpu, X), y), LinearSVC().fit(X, y)
    assert model.device_ == gpu and not isinstance(model.predict(rows), np.ndarray)
    assert model.score(rows, plain.predict(X)) == 1


def test_wide_sparse_rows_cost_only_their_entries():
    X, y = noisy_sign()
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices << 21, narrow.indptr), (200, 1 << 24))
    plain = LinearSVC().fit(narrow, y)
    tracemalloc.start()
    model = LinearSVC().fit(wide, y)
    values = model.decision_function(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.coef_.nbytes + (4 << 20)
    assert_allclose(values, plain.decision_function(X))


@pytest.mark.parametrize("params", PARAMS)
@pytest.mark.parametrize("X", [np.zeros((6, 2)), sparse.csr_array((6, 2)), np.full((6, 2), 0.1)])
def test_degenerate_rows(X, params):
    y = np.array([0, 1, 2, 2, 2, 2])
    assert_least(LinearSVC(**params).fit(X, y), X, y)
    assert_least(LinearSVR().fit(X, 0 * y), X, 0 * y)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_few_long_unscaled_rows_converge(loss):
    random = np.random.default_rng(0)
    X = np.exp(random.normal(4, 2, 2100) + random.standard_normal((30, 2100)) / 2)
    model = LinearSVC(loss=loss).fit(X, y := np.arange(30) % 2)
    hard = svm.SVC(kernel="linear", tol=1e-9).fit(X, y)  # Its intercept is free, and worth little.
    assert model.score(X, y) == 1
    assert np.sum(model.coef_**2) == pytest.approx(np.sum(hard.coef_**2), rel=0.05)


@pytest.mark.parametrize("params", [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}])
@pytest.mark.parametrize(("C", "unit"), [(1e-12, 1), (1, 1e-6)])
def test_tiny_weights_are_found_too(params, C, unit):
    X, y = blobs(90)
    X, params = unit * (X - X.mean(axis=0)), params | {"C": C, "fit_intercept": False}
    model = LinearSVC(**params).fit(X, y)
    assert model.fit_status_ == 0 and model.score(X, y) > 0.7
    if "multi_class" not in params:  # There, all rivals tie.
        assert_allclose(model.coef_, svm.LinearSVC(**params).fit(X, y).coef_, rtol=1e-3)


def test_an_unfinished_fit_reports_a_gap_within_its_objective():
    X, y = noisy_sign()
    with pytest.warns(ConvergenceWarning):
        model = LinearSVC(loss="hinge", max_iter=1).fit(1e3 * X, y)
    assert model.objective_ <= 0 < model.dual_gap_ <= len(y)


def test_one_wild_target_does_not_loosen_the_fit():
    X, y = noisy_wave(300)
    fits = [LinearSVR().fit(X, np.r_[wild, y[1:]]).coef_ for wild in (1e2, 1e7)]
    assert_allclose(*fits, atol=5e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_an_unfinished_fit_says_so_and_is_useful(loss, monkeypatch):
    X, y = blobs(600, classes=6)
    best = LinearSVC(loss=loss).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="increase the number of iterations"):
        short = LinearSVC(loss=loss, max_iter=2).fit(X, y)
    monkeypatch.setattr(CpuBackend, "tuning", CpuBackend.tuning._replace(sub_batch_bytes=1))
    with out_of_time_after(0), pytest.warns(ConvergenceWarning, match="ran out of time"):
        late = LinearSVC(loss=loss, max_time=1e9).fit(X, y)
    for model in (short, late):
        assert model.fit_status_ == 1 and model.score(X, y) > best.score(X, y) - 0.1
        assert (model.dual_gap_ - model.objective_ >= -best.objective_).all()
    assert short.n_iter_ == 2


@pytest.mark.parametrize(
    ("rows", "value", "message"),
    [
        (20, np.nan, "NaN"),
        (1 << 18, np.nan, "NaN"),
        (1 << 18, np.inf, "inf"),
        (20, 1e200, "overflow"),
    ],
)
def test_bad_rows_leave_the_model_as_it_was(rows, value, message):
    X, y = noisy_sign(rows)
    model = LinearSVC().fit(X[:20], y[:20])
    before, X[-1, 0] = dict(vars(model)), value
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert vars(model).keys() == before.keys() and model.coef_ is before["coef_"]


def test_the_audit_catches_wrong_products(monkeypatch):
    dots = row_products.CpuMap.dots
    monkeypatch.setattr(row_products.CpuMap, "dots", lambda *given: 1.2 * dots(*given))
    with pytest.raises(AuditError, match="duality gap"):
        LinearSVC().fit(*noisy_sign())


@pytest.mark.parametrize("layout", [np.asarray, thinned])
def test_the_number_of_threads_changes_no_bit(layout, monkeypatch):
    monkeypatch.setattr(threads, "THREAD_COST", 1)
    monkeypatch.setattr(row_products, "PIECE_ENTRIES", 16)
    monkeypatch.setattr(CpuBackend, "tuning", CpuBackend.tuning._replace(sub_batch_bytes=1 << 17))
    X, y = blobs(150, classes=9)
    with threadpool_limits(1):
        alone = LinearSVC().fit(layout(X), y)
    assert_array_equal(LinearSVC().fit(layout(X), y).coef_, alone.coef_)


def test_verbose_shows_a_bar(capsys):
    LinearSVC(verbose=1).fit(*noisy_sign())
    assert "LinearSVC: 100%" in capsys.readouterr().err
