"""The routes that only a GPU takes: split products, cuBLAS, bursts and work moved off the host."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpusvm import SVC, SVR, kernel_matrix
from gpusvm._backends import cuda_backend
from gpusvm._backends.cuda import CudaBackend, first_use, tiles
from gpusvm._backends.cuda.tuning import describe
from gpusvm._estimators.probabilities import coupling
from gpusvm._kernels.jobs import block_jobs
from gpusvm._solvers.plan import costs

from ...support import primitive_checks as primitives
from ...support.oracle import assert_truthful, blobs, kernel_values, noisy_sign, noisy_wave
from ...support.transfers import fetch, send


@pytest.fixture
def eager_cublas(monkeypatch):
    monkeypatch.setattr(tiles, "WIDE", 0)
    monkeypatch.setattr(tiles, "LARGE", 40)


@pytest.mark.parametrize("layout", ["dense", "csr", "stored"])
def test_products_that_are_not_split(card, monkeypatch, layout):
    monkeypatch.setattr(tiles, "ITEMS_PER_PROCESSOR", 0)
    primitives.check_tiles_and_products(card, "rbf", layout)


def check_mirrored_blocks(backend):
    source, K = primitives.make_source(backend, "rbf", "dense", np.float64)
    rows = np.random.default_rng(0).integers(150, size=(3, 160))
    sent = backend.asarray(rows.ravel())
    out = backend.asarray(np.zeros(3 * 160 * 160))
    backend.kernel_blocks(source, sent, sent, block_jobs(np.array([0, 2]), 160, band=64), out)
    expected = np.array([K[np.ix_(own, own)] for own in rows])
    expected[1] = 0
    assert_allclose(backend.download(out)[0].reshape(3, 160, 160), expected, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["rbf", "poly", "tanimoto"])
def test_large_jobs_go_through_cublas(card, eager_cublas, monkeypatch, name, dtype):
    done, multiply = [], tiles.Tiles.multiply
    monkeypatch.setattr(tiles.Tiles, "multiply", lambda *a: done.append(multiply(*a)) or done[-1])
    primitives.check_tiles_and_products(card, name, "dense", dtype)
    check_mirrored_blocks(card)
    assert len(done) > 9 and all(done)


def cut_to_tf32(left, right):
    left, right = ((a.view(np.int32) & -(1 << 13)).view(np.float32) for a in (left, right))
    return left @ right


@pytest.mark.parametrize(
    "fault", ["tf32", "memory", pytest.param("kernel", marks=pytest.mark.slow)]
)
def test_cublas_is_left_out_where_it_fails(emulated, eager_cublas, monkeypatch, fault):
    def exhausted(*_):
        raise emulated.OutOfMemoryError

    if fault == "kernel":
        emulated.state.edit = lambda code: code.replace("total = corner[", "total = 2 * corner[")
    else:
        product = emulated.operation("matmul", cut_to_tf32 if fault == "tf32" else exhausted)
        monkeypatch.setattr(emulated.ndarray, "__matmul__", product)
    primitives.check_tiles_and_products(cuda_backend())


def test_a_missing_cublas_is_named(untested, monkeypatch):
    def missing(*_):
        raise ImportError("libcublas")

    monkeypatch.setattr(untested.ndarray, "__matmul__", missing)
    assert first_use.verdict(cuda_backend()) == ("matmul", "ImportError: libcublas")


@pytest.mark.parametrize(
    "name", ["rbf", *(pytest.param(n, marks=pytest.mark.slow) for n in ("laplacian", "chi2"))]
)
def test_sparse_rows_of_very_unequal_length(gpu, name):
    random = np.random.default_rng(0)
    X = sparse.vstack(
        [sparse.random(1, 40_000, d, random_state=random) for d in [0, 0.03, *[1e-4] * 70]]
    )
    X = sparse.hstack([X, np.ones((72, 1))]).tocsr()
    K = fetch(gpu, kernel_matrix(send(gpu, X), kernel=name, gamma=0.01))
    assert_allclose(K, kernel_values(X, X, name, 0.01), atol=1e-12)


@pytest.mark.parametrize("size", [32, 160, 1024])
@pytest.mark.parametrize("form", ["svc", "nu"])
def test_subproblems_of_any_size(card, monkeypatch, form, size):
    monkeypatch.setattr(
        costs, "set_size", lambda shape, *_, **__: min(size * shape.constraints, 1024)
    )
    primitives.check_subproblems(card, form, steps=min(size // 4, 60))


@pytest.mark.parametrize("C", [1e-12, 1e6, np.inf])
def test_float32_steps_keep_the_bounds_and_the_sum(gpu, C):
    X, y = blobs(60, classes=2, spread=0.2)
    weights = np.geomspace(1e-3, 1e3, 60)
    model = SVC(C=C, precision="float32", device=gpu).fit(X, y, weights)
    assert abs(model.dual_coef_.sum()) < 1e-11 * np.abs(model.dual_coef_).sum()
    assert (np.abs(model.dual_coef_) <= C * weights[model.support_]).all()
    assert_truthful(model, X, y, weights)


def test_a_burst_takes_the_steps_that_single_waits_would(gpu, monkeypatch):
    (X, y), models = noisy_wave(200), []
    monkeypatch.setattr(costs, "NEIGHBOURHOODS", 0)  # They begin at a wait, so they would differ.
    monkeypatch.setattr(costs, "LARGEST_SET", 64)
    for steps in (1, 7):
        tuning = CudaBackend.tuning._replace(largest_set=64, steps_per_wait=steps)
        monkeypatch.setattr(CudaBackend, "tuning", tuning)
        models.append(SVR(device=gpu, tol=0.01).fit(X, y))
    assert_array_equal(*(model.dual_coef_ for model in models))
    assert models[0].n_iter_ == models[1].n_iter_
    with pytest.warns(Warning, match="max_iter=250"):
        assert models[1].set_params(max_iter=250, tol=1e-9).fit(X, y).n_iter_ == 250


def test_tuning_follows_the_card(emulated, monkeypatch):
    small = {"major": 7, "minor": 5, "multiProcessorCount": 40, "totalGlobalMem": 16 << 30}
    small |= {"singleToDoublePrecisionPerfRatio": 32}
    large = cuda_backend().tuning
    monkeypatch.setattr(emulated, "PROPERTIES", small)
    monkeypatch.setattr("gpusvm._backends.cuda.backend.describe", describe.__wrapped__)
    assert cuda_backend().tuning.step_cost == pytest.approx(large.step_cost * 40 / 264)
    assert cuda_backend().tuning.sub_batch_bytes == large.sub_batch_bytes / 2
    assert (large.double_cost, cuda_backend().tuning.double_cost) == (2, 32)


@pytest.mark.parametrize(("bad", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_large_array_is_looked_through_on_the_device(device, bad, message):
    X, y = noisy_sign(1 << 10, 1 << 10)
    X[-1, -1], model = bad, SVC(device=device)
    with pytest.raises(ValueError, match=f"Input X contains {message}"):
        model.fit(X, y)
    assert not hasattr(model, "n_features_in_")


def test_probabilities_of_many_classes_stay_batched(device, monkeypatch):
    X, y = blobs(66, classes=11)
    model = SVC(probability=True, device="cpu").fit(X, y)
    expected = model.predict_proba(X)
    monkeypatch.setattr(coupling, "LARGEST_BATCHED", 2)
    assert_allclose(model.set_params(device=device).predict_proba(X), expected, atol=1e-10)
