"""The kernels, and `kernel_matrix`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel
from sklearn.model_selection import GridSearchCV

import gpusvm
from gpusvm import SVC, SVCCV, kernel_matrix
from gpusvm._backends.self_test.values import EPILOGUES, TERMS
from gpusvm._estimators import pairwise
from gpusvm._kernels.formulas import KERNELS, Formula, Polynomial

from ..support import oracle
from ..support.oracle import blobs, kernel_values, noisy_sign, thinned
from ..support.strict_arrays import host, strict


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_kernel_matrix(kernel, monkeypatch):
    monkeypatch.setattr(pairwise, "HOST_TILE_BYTES", 2000)
    X, Y = noisy_sign(33)[0], noisy_sign(20, seed=1)[0]
    X[0] = Y[0] = 0
    X, Y = (X.clip(0), Y.clip(0)) if kernel == "chi2" else (X, Y)
    params = {"kernel": kernel, "gamma": 0.3, "degree": 2, "coef0": 0.7}
    expected = kernel_values(X, Y, **params)
    for left, right in [
        (X, Y),
        (X.tolist(), Y),
        (thinned(X), thinned(Y)),
        (X, sparse.coo_array(Y)),
    ]:
        assert_allclose(kernel_matrix(left, right, **params), expected, atol=1e-13)
    assert_allclose(host(kernel_matrix(strict(X), strict(Y), **params)), expected, atol=1e-13)
    batched = kernel_matrix(X.reshape(3, 11, 5), Y, **params)
    assert_allclose(batched, expected.reshape(3, 11, 20), atol=1e-13)


def test_kernel_matrix_defaults_and_types():
    X, y = noisy_sign(40)
    K = kernel_values(X, X, "rbf", SVC().fit(X, y).gamma_)
    assert_allclose(host(kernel_matrix(strict(X))), K)
    assert_allclose(kernel_matrix(X[:3], X), K[:3])
    assert kernel_matrix(K, kernel="precomputed") is K
    assert_allclose(kernel_matrix(X, kernel=lambda a, b: a @ b.T), X @ X.T)
    far = (X + 1e4).astype(np.float32)
    assert kernel_matrix(far).dtype == np.float32
    assert_allclose(kernel_matrix(far, gamma=0.2), kernel_values(far, far, "rbf", 0.2), atol=1e-7)


def test_kernel_matrix_refuses_bad_input():
    X = noisy_sign(9)[0]
    for message, arguments, params in [
        ("5 features, but Y has 4", (X, X[:, :4]), {}),
        ("NaN", (X * np.nan,), {}),
        ("NaN", (strict(X * np.nan),), {}),
        ("'kernel' parameter", (X,), {"kernel": "cubic"}),
    ]:
        with pytest.raises(ValueError, match=message):
            kernel_matrix(*arguments, **params)


@pytest.mark.parametrize("kind", [k for k in KERNELS.values() if issubclass(k, Formula)])
def test_a_formula_agrees_with_its_epilogue_and_its_claims(kind):
    def values(X, **params):
        norms = (X * X).sum(axis=1)
        kernel = kind(**given | params)
        return kernel.values(np, kernel.totals(np, X, X.T), norms[:, None], norms)

    X, given = abs(noisy_sign(20)[0]), {"gamma": 0.3, "degree": 5, "coef0": 0.7}
    kernel, total = kind(**given), TERMS[kind.term](X[:, None], X).sum(axis=2)
    shift = kernel.shift((X * X).sum(axis=1))
    computed = EPILOGUES[kernel.epilogue](kernel.scale * total + shift[:, None] + shift, total)
    assert_allclose(computed, values(X), atol=1e-12)
    assert np.allclose(values(X + 1), values(X)) == kind.translation_invariant
    used = {name for name in given if not np.allclose(values(X, **{name: 2}), values(X))}
    assert used == set(kind.parameters)


def test_a_new_kernel_is_one_class(monkeypatch, tmp_path):
    class Square(Polynomial):
        name, libsvm_name = "square", None

    monkeypatch.setitem(KERNELS, "square", Square)
    monkeypatch.setitem(SVC._parameter_constraints, "kernel", [str])
    X, y = blobs()
    gpusvm.save(SVC(kernel="square").fit(X, y), tmp_path / "model")
    model = gpusvm.load(tmp_path / "model")
    assert_allclose(model.decision_function(X), SVC(kernel="poly").fit(X, y).decision_function(X))
    with pytest.raises(ValueError, match="cannot express a model with kernel='square'"):
        gpusvm.to_sklearn(model)


NEW = {
    "laplacian": lambda X, Z: laplacian_kernel(X, Z, gamma=0.3),
    "chi2": lambda X, Z: chi2_kernel(X, Z, gamma=0.3),
    "tanimoto": lambda X, Z: kernel_values(X, Z, "tanimoto"),
}


def counts(rows):
    X, y = blobs(rows, 6)
    X = X.clip(0)
    X[:2] = 0
    return X, y


@pytest.mark.parametrize("form", [np.asarray, thinned])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
@pytest.mark.parametrize("kernel", NEW)
def test_a_kernel_agrees_with_its_precomputed_matrix(device, kernel, name, form):
    X, y = counts(45)
    K, answer = NEW[kernel](X, X), "predict" if name.endswith("SVR") else "decision_function"
    theirs = getattr(svm, name)(kernel="precomputed", tol=1e-8).fit(K[:36, :36], y[:36])
    ours = getattr(gpusvm, name)(kernel=kernel, gamma=0.3, tol=1e-8, device=device)
    ours.fit(form(X[:36]), y[:36])
    assert_allclose(getattr(ours, answer)(form(X)), getattr(theirs, answer)(K[:, :36]), atol=1e-4)


@pytest.mark.parametrize("kernel", NEW)
def test_searches_and_files_hold_a_kernel(kernel, tmp_path):
    X, y = counts(150)
    axes = {} if kernel == "tanimoto" else {"gammas": [0.3]}
    ours = SVCCV(kernel=kernel, Cs=[0.1, 10], **axes, tol=1e-6).fit(X, y)
    theirs = GridSearchCV(svm.SVC(kernel="precomputed", tol=1e-6), {"C": [0.1, 10]})
    scores = theirs.fit(NEW[kernel](X, X), y).cv_results_["mean_test_score"]
    assert_allclose(ours.cv_results_["mean_test_score"], scores)

    gpusvm.save(model := ours.best_estimator_, tmp_path / "model")
    loaded = gpusvm.load(tmp_path / "model")
    assert (loaded.decision_function(X) == model.decision_function(X)).all()
    for export in (gpusvm.to_sklearn, lambda m: gpusvm.write_libsvm(m, tmp_path / "text")):
        with pytest.raises(ValueError, match=f"cannot express a model with kernel='{kernel}'"):
            export(model)
    assert not (tmp_path / "text").exists()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_chi2_refuses_negative_input(form):
    X, y = counts(30)
    model, bad = SVC(kernel="chi2").fit(X, y), form(X - np.eye(30, 6))
    for use in (
        lambda: model.fit(bad, y),
        lambda: model.predict(bad),
        lambda: SVCCV(kernel="chi2").fit(bad, y),
        lambda: kernel_matrix(X, bad, kernel="chi2"),
    ):
        with pytest.raises(ValueError, match=r"Negative values .*'chi2': the least is -1\."):
            use()


@pytest.mark.parametrize("kernel", NEW)
def test_kernel_matrix_on_a_device(emulated, kernel):
    X = counts(20)[0]
    K = kernel_matrix(emulated.asarray(X), kernel=kernel, gamma=0.3)
    assert_allclose(emulated.asnumpy(K), NEW[kernel](X, X), atol=1e-13)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, pd.DataFrame])
def test_a_function_is_given_only_the_support_vectors(form):
    def rbf(left, right):
        widths.append(right.shape[0])
        return kernel_values(left, right, "rbf", 0.3)

    (X, y), widths = blobs(), []
    model = SVC(kernel=rbf, tol=1e-8).fit(form(X), y)
    expected = SVC(gamma=0.3, tol=1e-8).fit(X, y).decision_function(X)
    assert_allclose(model.decision_function(form(X)), expected, atol=1e-6)
    assert widths[-1] == len(model.support_) < len(X)


@pytest.mark.parametrize("habit", ["bandwidth", "closure", "assertion"])
def test_a_function_that_needs_all_training_rows_still_gets_them(habit):
    X, y = blobs()

    def kernel(left, right):
        assert habit != "assertion" or len(right) == len(X)
        return kernel_values(left, X if habit == "closure" else right, "rbf", 0.2 / right.var())

    ours, theirs = (cls(kernel=kernel, tol=1e-8).fit(X, y) for cls in (SVC, svm.SVC))
    assert_allclose(ours.decision_function(X[:9]), theirs.decision_function(X[:9]), atol=1e-5)
