"""Weights, labels, containers and bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris

from gpusvm import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, kernel_matrix

from ..support.oracle import assert_optimal, blobs, dense, noisy_sign, noisy_wave, thinned
from ..support.transfers import fetch, send

IRIS = load_iris(return_X_y=True)


def test_zero_and_negative_weights_drop_rows(device):
    X, y = noisy_sign(120)
    weights = np.r_[np.zeros(25), -np.ones(25), np.ones(70)]
    model = SVC(gamma=0.2, device=device).fit(X, y, weights)
    assert_array_equal(X[model.support_], model.support_vectors_)
    assert_array_equal(
        model.dual_coef_, SVC(gamma=0.2, device=device).fit(X[50:], y[50:]).dual_coef_
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize("cls", [SVC, NuSVC])
def test_a_class_of_zero_weight(device, cls, multi_class, container):
    X, y = container(IRIS[0][::2]), IRIS[1][::2]
    model = cls(device=device, multi_class=multi_class, probability=True).fit(X, y, y > 0)
    predicted = model.predict(X)
    assert 0 not in predicted
    assert np.mean(predicted[25:] == y[25:]) > 0.85
    assert model.decision_function(X).shape == (75, 3)
    assert model.predict_proba(X)[:, 0].max() < 0.1
    assert model.n_support_[0] == 0


def test_two_classes_of_zero_weight():
    X, y = blobs(classes=4)
    assert set(SVC(class_weight={0: 0, 3: 0}).fit(X, y).predict(3 * X)) == {1, 2}


@pytest.mark.parametrize("model", [SVC(), NuSVC(nu=0.015)])
def test_class_weights_are_sample_weights(device, model):
    (X, y), factors = (part[::3] for part in IRIS), {0: 0.1, 1: 10, 2: 0.5}
    model = type(model)(**model.get_params() | {"device": device, "gamma": 0.5})
    by_row = model.fit(X, y, [factors[label] for label in y]).decision_function(X)
    assert_array_equal(
        model.set_params(class_weight=factors).fit(X, y).decision_function(X), by_row
    )


@pytest.mark.parametrize("cls", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
def test_integer_weights_are_repeated_rows(device, cls):
    (X, y), counts = noisy_sign(24), np.arange(24) % 3
    weighted = cls(gamma=0.3, tol=1e-8, device=device).fit(X, y, counts)
    repeated = cls(gamma=0.3, tol=1e-8, device=device).fit(X.repeat(counts, 0), y.repeat(counts))
    method = "predict" if cls in (SVR, NuSVR) else "decision_function"
    assert_allclose(getattr(weighted, method)(X), getattr(repeated, method)(X), atol=1e-5)


def test_scale_and_balanced_ignore_sample_weights():
    X, y = noisy_sign()
    model = SVC(class_weight="balanced").fit(X, y, np.arange(200) % 3)
    assert model.gamma_ == pytest.approx(1 / (5 * X.var()))
    assert_allclose(model.class_weight_, 100 / np.bincount(y > 0))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("layout", [np.asarray, thinned], ids=["dense", "csr"])
def test_no_support_vectors(device, layout, kernel):
    X = layout(noisy_wave(30)[0])
    model = SVR(kernel=kernel, device=device).fit(X, np.full(30, 2.5))
    assert len(model.support_) == 0
    assert_allclose(model.predict(X), 2.5)


def wide_indices(X):
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def unsorted(X):
    order = np.concatenate(
        [np.arange(a, b)[::-1] for a, b in zip(X.indptr, X.indptr[1:], strict=False)]
    )
    return sparse.csr_matrix((X.data[order], X.indices[order], X.indptr), X.shape)


def duplicated(X):
    return sparse.csr_matrix((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)


def read_only(X):
    X = unsorted(X)
    for part in (X.data, X.indices, X.indptr):
        part.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "form", [wide_indices, unsorted, duplicated, read_only, sparse.csc_array, sparse.coo_matrix]
)
def test_sparse_forms(device, form):
    X, y = noisy_sign(50)
    given, full = form(thinned(X)), thinned(X).toarray()
    before = given.data.copy()
    models = [SVC(tol=1e-8, device=device).fit(rows, y) for rows in (full, given)]
    for model in models:
        for rows in (full, given):
            assert_allclose(
                model.decision_function(rows), models[0].decision_function(full), atol=1e-7
            )
    assert_array_equal(given.data, before)


@pytest.mark.parametrize(
    "form",
    [
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1].copy()[::-1],
        np.asfortranarray,
        lambda X: X.astype(np.int16),
        lambda X: X.astype(bool),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(np.float32),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: X.tolist(),
        pd.DataFrame,
    ],
)
def test_layouts(device, form):
    X, y = noisy_sign(40, 9)
    X = (X > 0).astype(float)
    expected = SVC(device=device).fit(X, y).decision_function(X)
    assert_allclose(
        SVC(device=device).fit(form(X), y).decision_function(form(X)), expected, atol=1e-12
    )


def test_feature_names_are_checked():
    X, y = noisy_sign()
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = SVC().fit(frame, pd.Series(y))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("bacde")])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("labels", [["zebra", "ant"], [True, False], [3, -7], [5.0, 2.0, 9.0]])
def test_labels(device, labels):
    X, numbers = blobs(45, classes=len(labels), spread=0.1)
    y = np.array(labels)[np.sort(numbers)]
    model = SVC(device=device).fit(X := X[np.argsort(numbers)], y)
    assert model.classes_.tolist() == sorted(labels)
    assert_array_equal(model.predict(X), y, strict=True)
    scores = model.decision_function(X)
    assert_array_equal(
        model.classes_[scores.argmax(1) if scores.ndim == 2 else 1 * (scores > 0)], y
    )


def spoiled(value):
    X = noisy_sign(40)[0]
    X[17, 3] = value
    return X


BAD_ROWS = {
    "contains NaN": spoiled(np.nan),
    "contains infinity": spoiled(-np.inf),
    "0 sample": np.empty((0, 5)),
    "Expected 2D": np.ones(40),
    "dim 3": np.ones((40, 5, 2)),
    "Complex": np.ones((40, 5), complex),
}


@pytest.mark.parametrize("message", BAD_ROWS)
def test_bad_rows_leave_the_model_alone(backend, message):
    model = SVC(device=backend.name).fit(*noisy_sign(40))
    before, X = pickle.dumps(model), backend.asarray(BAD_ROWS[message])
    for attempt in (lambda: model.fit(X, np.arange(len(X)) % 2), lambda: model.predict(X)):
        with pytest.raises(ValueError, match=message):
            attempt()
    assert pickle.dumps(model) == before


def test_other_bad_input_leaves_the_model_alone(backend):
    X, y = noisy_sign(40)
    model = SVC(device=backend.name).fit(X, y)
    before, narrow = pickle.dumps(model), backend.asarray(X[:, :3])
    for message, arguments in {
        "greater than one": (narrow, np.ones(40)),
        "inconsistent numbers of samples": (narrow, y[:-1]),
        "Unknown label type": (narrow, X[:, 0]),
        "y contains NaN": (narrow, np.where(y > 0, np.nan, 1)),
        "requires y": (narrow, None),
        "incompatible shapes": (narrow, y, np.ones(3)),
        "sample_weight contains NaN": (narrow, y, np.full(40, np.nan)),
        "same class": (narrow, y, y > 0),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="3 features, but SVC is expecting 5"):
        model.predict(narrow)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "params",
    [{"C": 0}, {"device": "gpu"}, {"device": "cuda:x"}, {"solver": "sgd"}, {"precision": "half"}],
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=f"'{next(iter(params))}' parameter"):
        SVC(**params).fit(*noisy_sign())


def test_malformed_sparse_matrix():
    X = thinned(noisy_sign()[0])
    X.indices[-1] = 10**6
    with pytest.raises(ValueError, match="malformed sparse"):
        SVC().fit(X, noisy_sign()[1])


def test_kernel_function_faults_are_named():
    X, y = noisy_sign()
    with pytest.raises(ValueError, match=r"shape \(200, 5\) instead of \(200, 200\)"):
        SVC(kernel=lambda a, b: a).fit(X, y)
    with pytest.raises(ValueError, match=r"(?s)kernel function.*NaN"):
        SVC(kernel=lambda a, b: a @ b.T * np.nan).fit(X, y)


def test_changing_parameters_does_not_change_a_fitted_model():
    X, y = blobs()
    model = SVC(kernel="poly").fit(X, y)
    before = model.decision_function(X)
    changed = pickle.loads(
        pickle.dumps(model.set_params(kernel="rbf", degree=7, multi_class="ovr"))
    )
    assert_array_equal(changed.decision_function(X), before)


def test_batch_edges(device, monkeypatch):
    X, y = blobs(130)
    model = SVC(device=device, probability=True).fit(X[:45], y[:45])
    whole = model.decision_function(X), model.predict(X), model.predict_proba(X)
    monkeypatch.setattr(
        "gpusvm._estimators.prediction.predictor.Predictor._budget", lambda *_: 64 * 80
    )
    for count in (1, 65, 129):
        for method, expected in zip(
            ("decision_function", "predict", "predict_proba"), whole, strict=True
        ):
            assert_allclose(getattr(model, method)(X[:count]), expected[:count], atol=1e-12)


def test_torch_tensors(device, torch):
    X, y = blobs(45)
    place = device if torch.cuda.is_available() and device == "cuda:0" else "cpu"
    rows, labels = torch.tensor(X, requires_grad=True, device=place), torch.tensor(y, device=place)
    model = SVC(device=device).fit(rows, labels, torch.ones(45))
    assert_optimal(model, X, y)
    for method in (model.predict, model.decision_function):
        assert method(rows).device == rows.device
        assert_array_equal(method(rows).cpu().numpy(), method(X))
    assert model.score(rows, labels) == model.score(X, y)


def test_torch_tensors_in_kernels_and_searches(torch):
    X, y = blobs(45)
    rows, labels = torch.tensor(X, requires_grad=True), torch.tensor(y)
    assert_allclose(kernel_matrix(rows).numpy(), kernel_matrix(X))
    assert kernel_matrix(rows.float()).dtype == torch.float32
    for model in (SVC(kernel=lambda a, b: a @ b.T, tol=1e-8), SVCCV(Cs=2, gammas=1, cv=2)):
        expected = model.fit(X, y).decision_function(X)
        answer = model.fit(rows, labels).decision_function(rows)
        assert_allclose(answer.numpy(), expected, atol=1e-6)


def test_dlpack_arrays_are_answered_in_kind():
    import array_api_strict as xp

    X, y = blobs(45)
    model = SVC().fit(xp.asarray(X), xp.asarray(y))
    assert xp.all(model.predict(xp.asarray(X)) == xp.asarray(model.predict(X)))
    assert_array_equal(dense(model.support_vectors_), X[model.support_])


class Buffer:
    """Device memory with no shape, length, indexing or DLPack: only the CUDA array interface."""

    def __init__(self, array, **changes):
        self._array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


def buffers(gpu, *arrays):
    return [Buffer(send(gpu, array)) for array in arrays]


@pytest.mark.parametrize("on_cpu", [False, True])
@pytest.mark.parametrize(
    ("model", "methods"),
    [
        (SVC(probability=True, random_state=0), "predict decision_function predict_log_proba"),
        (SVR(), "predict"),
        (OneClassSVM(), "decision_function score_samples"),
        (SVCCV(Cs=2, gammas=1, cv=2), "predict decision_function"),
        (SVRCV(Cs=1, gammas=1, epsilons=[0.1], cv=2, scoring="r2"), "predict"),
    ],
    ids=["SVC", "SVR", "OneClassSVM", "SVCCV", "SVRCV"],
)
def test_cuda_buffers_are_device_input(gpu, model, methods, on_cpu):
    host = X, _, _ = *blobs(45), 1.0 + np.arange(45) % 2
    given = rows, _, _ = buffers(gpu, *host)
    expected = clone(model).set_params(tol=1e-8).fit(*host)
    model = clone(expected).set_params(device="cpu" if on_cpu else "auto").fit(*given)
    assert getattr(model, "best_estimator_", model).device_ == ("cpu" if on_cpu else gpu)
    for method in methods.split():
        answer = fetch(gpu, getattr(model, method)(rows))
        assert_allclose(answer, getattr(expected, method)(X), atol=1e-5)
    if hasattr(model, "score"):
        assert model.score(*given) == pytest.approx(expected.score(*host))


def test_cuda_buffers_and_kernels(gpu):
    X, y = blobs(45)
    rows, K, batched = buffers(gpu, X, X @ X.T, X.reshape(3, 15, -1))

    def dot(a, b):
        return Buffer(a @ b.T)

    expected = SVR(kernel="linear", tol=1e-8).fit(X, y).predict(X)
    for kernel, given in [(dot, rows), ("precomputed", K)]:
        model = SVR(kernel=kernel, tol=1e-8).fit(given, y)
        assert model.device_ == gpu
        assert_allclose(fetch(gpu, model.predict(given)), expected, atol=1e-5)
        assert_allclose(fetch(gpu, kernel_matrix(given, kernel=kernel)), X @ X.T, atol=1e-12)
    on_cpu = SVR(kernel=dot, tol=1e-8, device="cpu").fit(rows, y)
    assert_allclose(fetch(gpu, on_cpu.predict(rows)), expected, atol=1e-5)
    assert SVCCV(kernel=dot, Cs=1, cv=2).fit(rows, y).best_estimator_.shape_fit_ == X.shape
    from_host = SVR(kernel=lambda a, b: Buffer(send(gpu, a @ b.T)), tol=1e-8).fit(X, y)
    assert_allclose(from_host.predict(X), expected, atol=1e-5)

    for pair in [(rows,), (rows, X), (rows, sparse.csr_matrix(X)), (batched, rows)]:
        assert_allclose(fetch(gpu, kernel_matrix(*pair)).reshape(45, 45), kernel_matrix(X))
    assert_allclose(kernel_matrix(X, rows), kernel_matrix(X))


def test_a_cuda_buffer_is_read_in_place_after_its_stream(emulated):
    X, y = blobs(300, 30, classes=2, spread=0.3)
    rows = Buffer(send("cuda:1", X.T).T, stream=77)
    emulated.state.reset()
    assert_array_equal(fetch("cuda:1", SVC().fit(rows, y).predict(rows)), y)
    assert emulated.state.awaited == {(1, 77)}
    assert emulated.state.counts["peer copies"] == 0
    assert emulated.state.counts["downloads bytes"] < X.nbytes / 3


def test_bad_cuda_buffers(gpu):
    X, y = noisy_sign(40)
    for message, rows in BAD_ROWS.items():
        with pytest.raises(ValueError, match=message):
            SVC().fit(*buffers(gpu, rows), y)
    with pytest.raises(ValueError, match="masked"):
        SVC().fit(Buffer(send(gpu, X), mask=send(gpu, X > 0)), y)
    with pytest.raises(ValueError, match="does not point to a GPU"):
        SVC().fit(Buffer(send(gpu, X), data=(X.ctypes.data + 1, False)), y)


def test_a_cuda_buffer_without_cupy_says_what_is_missing(emulated, monkeypatch):
    X, y = noisy_sign(40)
    (rows,) = buffers("cuda:0", X)
    monkeypatch.setattr("gpusvm._backends.cuda._runtime", lambda: "CuPy cannot be imported.")
    with pytest.raises(RuntimeError, match="CuPy cannot be imported"):
        SVC().fit(rows, y)
