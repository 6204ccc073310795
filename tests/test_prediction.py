"""A model predicts from its attributes as they are now, with any callable as its kernel."""

from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern

import gpusvm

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
