"""Judging a model's predictions on new rows, however it was stored and however it is asked."""

import pickle
from copy import copy as copy_of
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from scipy import sparse

import gpusvm
from gpusvm._estimators.prediction import preparation

from .oracle import dense, expansions, prediction_unit

LIBSVM_KERNELS = ("linear", "poly", "rbf", "sigmoid")


def copies(model):
    """The model itself, and as it comes back from each way of storing or converting it."""
    yield "fitted", model
    yield "pickled", pickle.loads(pickle.dumps(model))
    with TemporaryDirectory() as folder:
        gpusvm.save(model, path := Path(folder, "model"))
        yield "saved", gpusvm.load(path)
        one_table = len(model.intercept_) == 1 or getattr(model, "multi_class", "") == "ovo"
        if one_table and model.kernel in LIBSVM_KERNELS:
            gpusvm.write_libsvm(model, path)
            yield "LIBSVM", gpusvm.read_libsvm(path, n_features=model.n_features_in_)
            yield "scikit-learn", gpusvm.from_sklearn(gpusvm.to_sklearn(model))


def textbook(model, rows):
    """(rows, problems)."""
    return expansions(model, rows)[1].T + model.intercept_


def worst_error(model, rows, expected, unit=1.0):
    found = np.reshape(model._decisions(rows), expected.shape)
    return (np.abs(found - expected) / unit).max()


def assert_predicts(model, rows):
    """Every copy is within tol of the coefficients. Returns the worst error, in tolerances."""
    expected = textbook(model, rows)
    unit = model.tol * prediction_unit(model, expected) + 1e-12 * np.abs(expected)
    other_layout = dense(rows) if sparse.issparse(rows) else sparse.csr_matrix(rows)
    errors = {"other layout": worst_error(model, other_layout, expected, unit)}
    for name, copy in copies(model):
        copy.set_params(device=model.device, tol=model.tol)
        errors[name] = worst_error(copy, rows, expected, unit)
        errors[f"{name}, alone"] = worst_error(copy, rows[-1:], expected[-1:], unit[-1:])
    for name, most in ("directly", np.inf), ("by tiles", 0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(preparation, "_most_direct_rows", lambda _, most=most: most)
            twin = copy_of(model)
            errors[name] = worst_error(twin, rows, expected, unit)
            errors[f"{name}, alone"] = worst_error(twin, rows[:1], expected[:1], unit[:1])
    assert max(errors.values()) <= 1, errors
    return max(errors.values())
