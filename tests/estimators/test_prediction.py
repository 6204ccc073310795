"""A model predicts from its attributes as they are now, with any callable as its kernel."""

from copy import deepcopy
from dataclasses import FrozenInstanceError
from functools import partial

import numpy as np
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
from gpusvm._estimators.prediction.preparation import make_predictor
from gpusvm._kernels.expansion import LinearExpansion

from ..support.oracle import KERNELS, assert_truthful, blobs, kernel_values, thinned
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


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("form", [np.asarray, thinned, partial(thinned, width=200)])
def test_without_compiled_code(monkeypatch, kernel, form):
    X, y = blobs(90, 30, spread=3)
    X = form(abs(X))
    model = gpusvm.SVC(kernel=kernel, gamma=0.01, decision_function_shape="ovo", device="cpu")
    values = kernel_values(model.fit(X, y).support_vectors_, X, kernel, 0.01)
    expected = (model_of(model).coefficient_rows() @ values).T + model.intercept_
    monkeypatch.setattr(CpuBackend, "repays_loading", lambda *_: False)
    for name in ("prepare_rows", "kernel_blocks", "kernel_products"):
        monkeypatch.setattr(CpuBackend, name, None)
    for rows in (dense(X), sparse.csr_matrix(X)):
        assert_allclose(model.decision_function(rows), expected, atol=1e-9)
        assert_allclose(model.decision_function(rows[:1]), expected[:1], atol=1e-9)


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
