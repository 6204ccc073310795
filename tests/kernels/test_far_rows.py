"""Columns far from zero and very wide rows, in fits, predictions and kernel matrices."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpusvm
from gpusvm import SVC, SVR
from gpusvm._backends import cpu_backend
from gpusvm._estimators.fitted import model_of
from gpusvm._estimators.prediction.preparation import make_predictor
from gpusvm._kernels.direct import DirectExpansion, DirectLinearExpansion
from gpusvm._kernels.expansion import FeatureExpansion, LinearExpansion, PlainExpansion
from gpusvm._kernels.gram import Gram
from gpusvm._solvers.checks.audit import AuditError

from ..conftest import ROOT
from ..support.oracle import KERNELS, assert_truthful, blobs, dense, kernel_values, tags
from ..support.round_trips import assert_predicts, copies, textbook

OFFSETS = [2010, 20_000, 1.7e9, 1e15]


@pytest.mark.parametrize("offset", OFFSETS)
def test_sparse_rows_with_a_far_column(hardware, offset):
    (X, y), (new, truth) = tags(4000, offset), tags(1000, offset, seed=1)
    model = SVC(gamma=0.1, device=hardware).fit(X, y)
    assert model.score(new, truth) > 0.94
    assert_predicts(model, new)
    near = SVC(gamma=0.1, device=hardware).fit(tags(4000, 0)[0], y)
    assert_allclose(model.objective_, near.objective_, rtol=1e-5)


def test_a_year_costs_no_digits_that_a_fine_regression_needs(hardware):
    (X, labels), unit = tags(600, 2010, 200, (0.02, 0.2)), 1e6
    y = unit * (labels + np.random.default_rng(0).standard_normal(600))
    model = SVR(C=1000 * unit, gamma=0.005, tol=1e-5, device=hardware).fit(X, y)
    assert assert_truthful(model, X, y) <= 2


def test_a_very_sparse_fit_with_a_date_is_the_dense_one(hardware):
    X, y = tags(3000, 20240101, 200, (0.005, 0.06))
    ours, plain = (SVC(gamma=0.1, device=hardware).fit(rows, y) for rows in (X, dense(X)))
    assert_allclose(ours.decision_function(X), plain.decision_function(X), atol=3e-3)
    assert assert_truthful(ours, X, y) <= 2


@pytest.mark.parametrize("layout", [sparse.csr_matrix, np.asarray])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_clusters_within_a_column(device, rows, kernel, layout):
    """Dates that some rows lack. New rows fall inside, between and beyond the clusters."""
    X, y = tags(rows + 12, 0, 40)
    X = dense(X)
    X[:, -1] += np.resize([0, 1.7e9, -3e12, 1.7e9 + 1e4, 1e18], len(X))
    X[:, 0] *= 1e8
    X[-6:, -1] = [1e9, 1.7e9 - 4, -1e19, 1e19, 5, 1e18 - 128]
    train, new = layout(X[:rows]), layout(X[rows:])
    model = SVC(kernel=kernel, gamma=0.1, device=device).fit(train, y[:rows])
    assert assert_truthful(model, train, y[:rows]) <= 2
    assert_predicts(model, new)
    values = gpusvm.kernel_matrix(new, train, kernel=kernel, gamma=0.1)
    assert_allclose(values, kernel_values(new, train, kernel, 0.1), atol=1e-9)


@pytest.mark.slow
def test_a_stored_model_is_right_in_a_fresh_process(tmp_path):
    """It may say float32, as those of format 2 do, whatever its support vectors can bear."""
    (X, y), (new, _) = tags(2500, 20_000), tags(300, 20_000, seed=1)
    model = SVC(gamma=0.1).fit(X, y)
    model._form["dtype"] = "float32"
    for number, (_, copy) in enumerate(copies(model)):
        gpusvm.save(copy, tmp_path / f"{number}.model")
    sparse.save_npz(tmp_path / "rows", new)
    script = """if True:
        import pathlib, sys, gpusvm, numpy, scipy.sparse
        folder = pathlib.Path(sys.argv[1])
        rows, models = scipy.sparse.load_npz(folder / "rows.npz"), folder.glob("*.model")
        models = list(map(gpusvm.load, models))
        first = [model.decision_function(rows[:1]) for model in models]
        assert "numba" not in sys.modules
        many = scipy.sparse.vstack([rows] * 200)
        bulk = [model.decision_function(many) for model in models]
        assert "numba" in sys.modules
        numpy.save(folder / "found", numpy.hstack([first, numpy.array(bulk)[:, 1:300]]))
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT, check=True)
    found = np.load(tmp_path / "found.npy")
    assert_allclose(found, np.tile(textbook(model, new).T, (5, 1)), atol=model.tol)


def test_an_edit_that_float32_cannot_bear_is_predicted_in_float64(device, backend):
    X, y = blobs(60, classes=2)
    model = SVC(gamma=0.3, precision="float32", device=device).fit(X, y)
    assert make_predictor(model_of(model), backend, 1e-3).expansion.dtype == np.float32
    model.dual_coef_ = 1e6 * model.dual_coef_
    assert make_predictor(model_of(model), backend, 1e-3).expansion.dtype == np.float64
    assert_predicts(model, X + 0.1)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_a_predictor_that_is_wrong_is_not_used(device, monkeypatch, kernel):
    X, y = blobs(80, spread=3)
    model = SVC(kernel=kernel, device=device).fit(X, y)
    for kind in (FeatureExpansion, LinearExpansion, DirectExpansion, DirectLinearExpansion):
        monkeypatch.setattr(kind, "sums", lambda *a, sums=kind.sums: 1.01 * sums(*a))
    with pytest.warns(RuntimeWarning, match="do not agree with the textbook formula"):
        assert_allclose(model._decisions(X), textbook(model, X), atol=1e-9)


def test_a_kernel_matrix_that_is_wrong_is_not_returned(monkeypatch):
    X = sparse.csr_matrix(blobs(30)[0])
    monkeypatch.setattr(Gram, "matrix", lambda *a, matrix=Gram.matrix: 1.01 * matrix(*a))
    with pytest.raises(AuditError, match="Kernel values on cpu failed their audit"):
        gpusvm.kernel_matrix(X)


def test_what_no_quick_predictor_resolves_is_left_to_the_textbook(monkeypatch):
    X, y = tags(200, 1.7e9)
    model = SVC(gamma=0.1).fit(X, y)
    monkeypatch.setattr("gpusvm._kernels.row_format.FAR_REACHES", np.inf)
    with pytest.warns(RuntimeWarning, match="textbook"):
        predictor = make_predictor(model_of(model), cpu_backend(), 1e-3)
    assert isinstance(predictor.expansion, PlainExpansion)
    assert_allclose(predictor.decisions(X).T, textbook(model, X), atol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("cls", [SVC, SVR])
def test_cost_follows_the_entries_and_not_the_width(device, cls, kernel):
    random = np.random.default_rng(0)
    narrow = sparse.csr_matrix(random.random((70, 90)) * (random.random((70, 90)) < 0.05))
    columns, y = np.sort(random.choice(2**28, 90, replace=False)), np.arange(50) % 2
    wide = sparse.csr_matrix((narrow.data, columns[narrow.indices], narrow.indptr), (70, 2**28))
    assert np.setdiff1d(narrow[50:].indices, narrow[:50].indices).size
    params = {"kernel": kernel, "gamma": 0.5, "tol": 1e-8, "device": device}
    expected = cls(**params).fit(narrow[:50], y)._decisions(narrow[50:])
    cls(**params).fit(wide[:50], y)._decisions(wide[50:])  # It may compile.

    tracemalloc.start()
    model = cls(**params).fit(wide[:50], y)
    found, coef = model._decisions(wide[50:]), getattr(model, "coef_", None)
    values = gpusvm.kernel_matrix(wide[50:], wide[:50], kernel=kernel, gamma=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 << 20
    assert_allclose(found, expected, atol=1e-6)
    assert_allclose(values, kernel_values(narrow[50:], narrow[:50], kernel, 0.5), atol=1e-12)
    assert coef is None or (coef.shape == (1, 2**28) and np.isin(coef.indices, columns).all())
