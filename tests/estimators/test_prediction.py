"""A model predicts from its attributes as they are now, with any callable as its kernel."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import FrozenInstanceError
from threading import Barrier
from time import sleep

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.gaussian_process.kernels import Matern

import gpusvm
from gpusvm import _containers as inputs
from gpusvm._backends import cpu_backend
from gpusvm._backends.cpu import CpuBackend
from gpusvm._estimators.fitted import model_of, with_model
from gpusvm._estimators.model import dense
from gpusvm._estimators.prediction import edits, preparation
from gpusvm._estimators.prediction.predictor import FEW_ROWS
from gpusvm._estimators.prediction.preparation import make_predictor
from gpusvm._kernels import direct
from gpusvm._kernels.expansion import LinearExpansion

from ..support.oracle import assert_truthful, blobs, kernel_values, thinned
from ..support.round_trips import textbook
from ..support.scenarios import MODELS


@pytest.mark.parametrize("name", ["dual_coef_", "intercept_", "gamma_", "support_vectors_"])
@pytest.mark.parametrize(("kernel", "form"), [("rbf", np.asarray), ("linear", thinned)])
def test_an_edit_takes_effect_or_is_refused(device, kernel, form, name):
    X, y = blobs(70, classes=2, spread=3)
    model = gpusvm.SVC(kernel=kernel, device=device).fit(X := form(X), y)
    before, value = model.decision_function(X), getattr(model, name)
    if name == "support_vectors_":
        with pytest.raises(ValueError, match="read-only"):
            value *= 2
        assert_array_equal(model.decision_function(X), before)
        value = value.copy()
    value *= 2
    setattr(model, name, value)
    assert_array_equal(model.decision_function(X), deepcopy(model).decision_function(X))
    assert np.allclose(model.decision_function(X), before) == (
        (kernel, name) == ("linear", "gamma_")
    )


@pytest.mark.parametrize("name", [*MODELS, "SVCCV", "SVRCV"])
def test_a_kernel_that_cannot_be_hashed(name):
    X, y = blobs(45)
    params = {"tol": 1e-8} | ({"Cs": 2} if name.endswith("CV") else {})
    called = getattr(gpusvm, name)(kernel=Matern(), **params).fit(X, y)
    given = getattr(gpusvm, name)(kernel="precomputed", **params).fit(K := Matern()(X), y)
    method = "decision_function" if hasattr(called, "decision_function") else "predict"
    assert_allclose(getattr(called, method)(X), getattr(given, method)(K), atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_the_model_is_all_of_the_fitted_attributes(name):
    estimator = getattr(gpusvm, name)().fit(*blobs())
    again = with_model(estimator, model := model_of(estimator))
    assert vars(again).keys() == vars(estimator).keys()
    assert all(
        value is vars(again)[key] for key, value in vars(estimator).items() if key != "_form"
    )
    with pytest.raises(FrozenInstanceError):
        model.intercept = 0


def test_the_device_of_the_rows_is_asked_once(monkeypatch):
    (X, y), asked, gpu_of = blobs(), [], inputs.gpu_of
    monkeypatch.setattr(inputs, "gpu_of", lambda data: asked.append(data is X) or gpu_of(data))
    gpusvm.SVC().fit(X, y).predict(X)
    assert sum(asked) == 2


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "tanimoto"])
@pytest.mark.parametrize("form", [np.asarray, thinned])
@pytest.mark.parametrize("thin", [False, True])
def test_small_requests_need_no_compiled_code(monkeypatch, kernel, form, thin):
    if thin:  # As if the vectors and coefficients were many, and mostly zeros.
        for name, value in ("MOST_PADDING", -np.inf), ("SPARSE_WEIGHTS", np.inf):
            monkeypatch.setattr(direct, name, value)
    X, y = blobs(90, 30, spread=3)
    X = form(abs(X))
    model = gpusvm.SVC(kernel=kernel, gamma=0.01, decision_function_shape="ovo", device="cpu")
    model.fit(X, y)
    X = dense(X) + (np.arange(X.shape[1]) % 7 == 0)  # with columns that no vector has
    X[2] = 0
    values = kernel_values(model.support_vectors_, X, kernel, 0.01)
    expected = (model_of(model).coefficient_rows() @ values).T + model.intercept_
    for name in ("prepare_rows", "kernel_blocks", "kernel_products"):
        monkeypatch.setattr(CpuBackend, name, None)
    for rows in (dense(X), sparse.csr_matrix(X)):
        for some in slice(1), slice(2, 3), slice(3), slice(FEW_ROWS):
            assert_allclose(model.decision_function(rows[some]), expected[some], atol=1e-9)


def test_an_answer_does_not_depend_on_earlier_requests():
    X, y = blobs(300, classes=4)
    model = gpusvm.SVC(precision="float32", probability=True, device="cpu").fit(X, y)
    requests = [X[:1], X[:FEW_ROWS], np.tile(X, (30, 1)), X[:3]]
    alone = [deepcopy(model).predict_proba(rows) for rows in requests]
    for rows, expected in zip(2 * requests, 2 * alone, strict=True):
        assert_array_equal(model.predict_proba(rows), expected)


def test_threads_share_one_predictor(monkeypatch):
    X, y = blobs(300)
    model, made, start = gpusvm.SVC(device="cpu").fit(X, y), [], Barrier(8)
    expected = [deepcopy(model).decision_function(row[None]) for row in X[:8]]

    def slowly(*arguments, **options):
        made.append(sleep(0.05))
        return make_predictor(*arguments, **options)

    def request(row):
        start.wait()
        return model.decision_function(row[None])

    monkeypatch.setattr(preparation, "make_predictor", slowly)
    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(request, X[:8])), expected)
    assert len(made) == 1


@pytest.mark.parametrize("order", "CF")
def test_an_edit_of_one_among_many_coefficients_takes_effect(monkeypatch, order):
    monkeypatch.setattr(edits, "LARGE_TABLE", 0)
    X, y = blobs(90, classes=4)
    model = gpusvm.SVC(decision_function_shape="ovo").fit(X, y)
    coef = model.dual_coef_ = np.array(model.dual_coef_, order=order)
    ready, before = preparation.prepared(model), model.decision_function(X[:1])
    assert preparation.prepared(model.set_params(C=2)) is ready
    for edited in coef[:, ::-1].copy(), coef + 1e-9 * (coef == coef.max()):
        coef[:] = edited
        after = model.decision_function(X[:1])
        assert_array_equal(after, deepcopy(model).decision_function(X[:1]))
        assert (after != before).any()
        before = after


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csr_array])
def test_a_lone_row_is_checked_like_any_others(form):
    model = gpusvm.SVC().fit(*blobs())
    with pytest.raises(ValueError, match="NaN"):
        model.predict(form([[0, 1, np.nan, 3]]))
    with pytest.raises(ValueError, match="X has 3 features"):
        model.predict(form([[0.0, 1, 2]]))
    expected = model.decision_function(np.eye(4)[:1])
    for dtype in bool, np.uint8, np.float32:
        assert_allclose(model.decision_function(form(np.eye(4, dtype=dtype)[:1])), expected)


@pytest.mark.filterwarnings("error")
def test_small_lists_and_frames_are_checked_like_any_others():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcd"))
    bare, named = gpusvm.SVC().fit(X, y), gpusvm.SVC().fit(frame, y)
    expected = bare.decision_function(X[:2])
    assert_allclose(bare.decision_function(X[:2].tolist()), expected)
    assert_allclose(named.decision_function(frame[:2]), expected)
    for model, rows, cause in [
        (bare, [[1, 2, 3, 4], [1]], "inhomogeneous"),
        (bare, [[1, 2, None, 4]], "NaN"),
        (bare, [[1, 2, "three", 4]], "could not convert"),
        (named, frame[list("bacd")][:1], "same order"),
        (named, frame[:1] + np.inf, "infinity"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.predict(rows)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_far_columns_need_no_compiled_code_either(monkeypatch, form):
    X, y = blobs(60)
    X[::2, 0] += 1e9
    model = gpusvm.SVC(gamma=0.3, device="cpu").fit(form(X), y > 0)
    expected = textbook(model, X[:4] + 0.25)[:, 0]
    monkeypatch.setattr(CpuBackend, "kernel_products", None)
    assert_allclose(model.decision_function(form(X[:4] + 0.25)), expected, atol=1e-9)


def test_a_lone_sparse_row_may_repeat_a_column():
    model, row = gpusvm.SVC().fit(*blobs()), sparse.csr_array(([1.0, 2, 1], [3, 0, 3], [0, 3]))
    assert_allclose(model.decision_function(row), model.decision_function([[2, 0, 0, 2]]))
    assert row.nnz == 3


@pytest.mark.parametrize(("classes", "multi_class"), [(2, "ovo"), (3, "ovo"), (3, "ovr")])
@pytest.mark.parametrize("form", [np.asarray, thinned])
def test_a_linear_model_predicts_through_its_weights(device, backend, form, classes, multi_class):
    X, y = blobs(60, 30, classes, spread=9)
    X[:, 3] = 0  # No support vector has this feature, but new rows do.
    X = form(X)
    shape = {"multi_class": multi_class, "decision_function_shape": multi_class}
    model = gpusvm.SVC(kernel="linear", C=0.01, device=device, **shape).fit(X, y)
    assert isinstance(make_predictor(model_of(model), backend, 1e-3).expansion, LinearExpansion)
    new = (dense(X[:9]) + 1) * (np.arange(9) != 4)[:, None]
    values = kernel_values(model.support_vectors_, new, "linear", 0)
    expected = (model_of(model).coefficient_rows() @ values).T + model.intercept_
    for rows in (new, sparse.csr_matrix(new)):
        assert_allclose(model.decision_function(rows), expected.squeeze(), atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_standardised_one_hot_columns_are_sparse_again(hardware, kernel):
    random = np.random.default_rng(0)
    bits = random.random((900, 60)) < 0.05
    X, y = (bits - bits.mean(axis=0)) / bits.std(axis=0), bits[:, :12].any(axis=1) ^ bits[:, 13]
    model = gpusvm.SVC(kernel=kernel, gamma=0.01, device=hardware).fit(X, y)
    form = make_predictor(model_of(model), cpu_backend(), 1e-3).expansion.format
    assert form.sparse and form.origin is not None
    assert assert_truthful(model, X, y) <= 2
    new = random.standard_normal((20, 60)) * (random.random((20, 60)) < 0.5)
    expected = model.dual_coef_[0] @ kernel_values(model.support_vectors_, new, kernel, 0.01)
    for rows in (new, sparse.csr_matrix(new)):
        assert_allclose(model.decision_function(rows), expected + model.intercept_, atol=1e-9)
