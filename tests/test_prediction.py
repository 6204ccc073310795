"""A model predicts from its attributes as they are now, with any callable as its kernel."""

from copy import deepcopy
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern

import gpusvm
from gpusvm._estimators import inputs
from gpusvm._estimators.fitted import model_of, with_model

from .oracle import blobs, thinned
from .scenarios import MODELS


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
