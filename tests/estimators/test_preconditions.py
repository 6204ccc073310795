"""What input must be before any work: whole, symmetric, of classes, and within the limits."""

import itertools
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, LeavePOut, ShuffleSplit

from gpusvm import SVC, SVCCV, SVR, SVRCV, NuSVC, OneClassSVM, kernel_matrix
from gpusvm._backends.cpu import CpuBackend
from gpusvm._estimators.fitting import fit as fitting
from gpusvm._estimators.input import limits

from ..support.oracle import blobs, noisy_sign, noisy_wave
from ..support.transfers import send

X, Y = noisy_sign(60)
WORDS = np.where(Y > 0, "yes", "no")


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


# Symmetry


@pytest.mark.parametrize("kind", [SVC, SVR, OneClassSVM, SVCCV])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, pd.DataFrame, np.float32])
def test_an_asymmetric_matrix_is_refused(kind, form):
    K = kernel_matrix(X)
    with pytest.raises(ValueError, match=r"not symmetric.*asymmetry"):
        kind(kernel="precomputed").fit(form(K / K.mean(axis=1, keepdims=True)), Y)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "sigmoid"])
@pytest.mark.parametrize("place", [(3, 250), (299, 1), (150, 151)])
def test_one_asymmetric_entry_is_found_among_rounded_ones(backend, kernel, place):
    rows, y = noisy_sign(300)
    K = kernel_matrix(rows, kernel=kernel)
    K *= 1 + np.random.default_rng(0).uniform(-5e-6, 5e-6, K.shape)
    K[place] += 0.02
    with pytest.raises(ValueError, match=rf"K\[{place[0]}, {place[1]}\]"):
        SVC(kernel="precomputed", device=backend.name).fit(backend.asarray(K), y)


@pytest.mark.parametrize(
    "rounded",
    [
        np.float32,
        np.float16,
        lambda K: K.astype(np.float32).astype(float),
        lambda K: np.char.mod("%.6g", K).astype(float),
        lambda K: K.round(6),
    ],
)
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_rounding_is_no_asymmetry(device, rounded, kernel):
    K = kernel_matrix(X, kernel=kernel)
    noisy = rounded(K * (1 + np.random.default_rng(0).uniform(-1e-6, 1e-6, K.shape)))
    model = SVC(kernel="precomputed", device=device)
    assert_array_equal(model.fit(noisy, Y).predict(K), model.fit(K, Y).predict(K))


@pytest.mark.parametrize("cache_size", [None, 0.01], ids=["whole", "pieces"])
@pytest.mark.parametrize("kind", [SVC, SVRCV])
def test_an_asymmetric_function_is_refused(device, kind, cache_size):
    model = kind(kernel=lambda a, b: a @ b.T + a[:, :1], cache_size=cache_size, device=device)
    with pytest.raises(ValueError, match="kernel function is not symmetric"):
        model.fit(X, Y)


@pytest.mark.parametrize("place", [(9, 9), (9, 700)])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_large_matrix_must_be_finite(place, value, message):
    K = np.eye(1100)
    K[place] = K[place[::-1]] = value
    with pytest.raises(ValueError, match=f"X contains {message}"):
        SVC(kernel="precomputed").fit(K, np.arange(1100) % 2)


def test_the_matrix_is_not_copied_to_check_it():
    rows, y = noisy_sign(2500)
    K = kernel_matrix(rows.astype(np.float32))
    K[5, 2000] = 2

    def refuse():
        with pytest.raises(ValueError, match="not symmetric"):
            SVC(kernel="precomputed").fit(K, y)

    assert peak_of(refuse) < K.nbytes / 4


# Missing values


def hidden(values):
    return np.ma.array(values, mask=np.arange(values.size).reshape(values.shape) == 7)


def with_gap(values, gap):
    return [gap if k == 7 else value for k, value in enumerate(values.tolist())]


def test_a_kernel_function_is_not_given_masked_rows():
    with pytest.raises(ValueError, match="masked"):
        SVC(kernel=lambda a, b: np.asarray(a) @ np.asarray(b).T).fit(np.ma.masked_less(X, -1), Y)


def test_masked_entries_are_refused(device):
    model = SVC(device=device).fit(X, Y)
    before, ones = pickle.dumps(model), np.ones(60)
    for method, *arguments in [
        (model.fit, hidden(X), Y),
        (model.fit, list(hidden(X)), Y),
        (model.fit, hidden(np.ones((2**18, 5))), np.arange(2**18) % 2),
        (model.fit, X, hidden(Y)),
        (model.fit, X, Y, hidden(ones)),
        (model.predict, hidden(X)),
        (model.score, X, hidden(Y)),
        (model.score, X, Y, hidden(ones)),
        (SVR(device=device).fit, X, hidden(X)),
        (SVCCV(device=device).fit, hidden(X), Y),
        (lambda groups: SVCCV(cv=GroupKFold(2)).fit(X, Y, groups=groups), hidden(Y)),
        (SVC(kernel="precomputed", device=device).fit, hidden(X @ X.T), Y),
        (SVC(kernel=lambda a, b: hidden(a @ b.T), device=device).fit, X, Y),
        (kernel_matrix, X, hidden(X)),
        (kernel_matrix, hidden(X.reshape(3, 20, 5))),
    ]:
        with pytest.raises(ValueError, match=r"contains NaN.*masked"):
            method(*arguments)
    assert pickle.dumps(model) == before


def test_a_mask_that_hides_nothing_is_fine(device):
    rows, y, weights = (np.ma.array(a, mask=False) for a in (X, Y, np.ones(60)))
    answer = SVC(device=device).fit(rows, y, weights).decision_function(rows)
    assert type(answer) is np.ndarray
    assert_array_equal(answer, SVC(device=device).fit(X, Y).decision_function(X))


def gappy_columns():
    arrow = pytest.importorskip("pyarrow")
    for values in (WORDS, Y > 0, np.arange(60) % 2, 1.0 * Y):
        yield from (with_gap(values, gap) for gap in (None, np.nan, pd.NA))
        yield (series := pd.Series(with_gap(values, None)))
        yield from (series.convert_dtypes(), series.astype("category"))
        yield (column := arrow.array(with_gap(values, None)))
        yield from (arrow.chunked_array([column]), column.dictionary_encode())


def test_other_spellings_of_missing_are_refused():
    model = SVC().fit(X, Y)
    for column in gappy_columns():
        for method in (model.fit, model.score, SVR().fit, SVCCV().fit):
            with pytest.raises(ValueError, match="y contains NaN"):
                method(X, column)
            with pytest.raises(ValueError, match="sample_weight contains NaN"):
                method(X, Y, column)
    for gap in (None, pd.NA):
        (rows := X.astype(object))[7, 2] = gap
        for form in (np.asarray, pd.DataFrame):
            with pytest.raises(ValueError, match="X contains NaN"):
                model.predict(form(rows))


# Containers


class OtherFormat:
    """What can be read of CuPy's CSC and COO matrices. Neither is indexed by row."""

    def __init__(self, cupy, host):
        self.shape, self.ndim, self.tocsr = host.shape, 2, lambda: cupy.csr_matrix(host)
        for name in ("data", "indices", "indptr", "row", "col"):
            if hasattr(host, name):
                setattr(self, name, cupy.asarray(getattr(host, name)))


@pytest.mark.parametrize("form", [sparse.csc_matrix, sparse.coo_matrix])
@pytest.mark.parametrize("labels", [3, 20], ids=["narrow", "square"])
def test_every_sparse_format_of_a_gpu(emulated, form, labels):
    rows, y = X[:20], 1.0 * (np.random.default_rng(0).random((20, labels)) < 0.5)
    expected = SVC(multi_class="ovr", device="cpu").fit(rows, y)
    model = SVC(multi_class="ovr", device="cpu").fit(rows, given := OtherFormat(emulated, form(y)))
    assert_array_equal(model.dual_coef_, expected.dual_coef_)
    assert model.score(rows, given) == expected.score(rows, y)


def test_arrow_columns(device):
    arrow, keep = pytest.importorskip("pyarrow"), np.arange(60) % 3 > 0
    for y in (WORDS, Y > 0, np.arange(60) % 2):
        expected = SVC(device=device).fit(X, y, keep)
        for form in (arrow.array, lambda values: arrow.chunked_array([values[:9], values[9:]])):
            model = SVC(device=device).fit(X, form(y), form(keep))
            assert_array_equal(model.predict(X), expected.predict(X))
            assert model.score(X, form(y), form(keep)) == expected.score(X, y, keep)
    search = SVCCV(Cs=1, gammas=1, cv=GroupKFold(2), device=device)
    assert search.fit(X, arrow.array(WORDS), groups=arrow.array(keep)).n_splits_ == 2


class Unexportable:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __dlpack__(self, **options):
        raise BufferError("not this type")

    __dlpack_device__ = __dlpack__


def test_what_cannot_be_exported_is_read_as_an_array(torch):
    model = SVC().fit(Unexportable(X), Unexportable(WORDS))
    assert_array_equal(model.predict(Unexportable(X)), SVC().fit(X, WORDS).predict(X))
    rows = torch.tensor(X).bfloat16()
    assert torch.equal(model.decision_function(rows), model.decision_function(rows.float()))


# Classes


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, float, str])
@pytest.mark.parametrize("model", [SVC(), NuSVC(multi_class="ovr", nu=0.01)], ids=["ovo", "ovr"])
def test_a_regression_target_is_warned_of(model, dtype):
    with pytest.warns(UserWarning, match="could represent a regression problem") as said:
        model.fit(X, (np.arange(60) % 31).astype(dtype))
    assert [warning.filename for warning in said] == [__file__]
    with warnings.catch_warnings(action="error"):
        model.fit(X, (np.arange(60) % 30).astype(dtype))


def test_labels_on_a_gpu_and_in_a_search_are_warned_of(gpu):
    with pytest.warns(UserWarning, match="regression problem"):
        SVC(device="cpu").fit(X, send(gpu, np.arange(60)))
    with pytest.warns(UserWarning, match="regression problem"):
        SVCCV(Cs=1, gammas=1, cv=KFold(2), refit=False).fit(X, np.arange(60))


# Limits


def assert_refused_cheaply(model, rows, y, message, error=ValueError):
    def refuse():
        with pytest.raises(error, match=message):
            model.fit(rows, y)

    assert peak_of(refuse) < 30e6


@pytest.mark.parametrize("model", [SVC(), NuSVC(), SVC(multi_class="ovr"), SVCCV()])
@pytest.mark.parametrize("count", [2001, 20_000])
def test_too_many_classes(model, count):
    assert_refused_cheaply(model, np.ones((count, 2)), np.arange(count), "2,000.*regression")


def test_problems_that_memory_cannot_hold(monkeypatch):
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda _: 4 << 30)
    rows, y = np.ones((100_000, 2)), np.arange(100_000) % 2000
    labels = sparse.csr_matrix((np.ones(len(y)), (np.arange(len(y)), y)))
    for model, targets in [
        (SVC(), y),
        (SVCCV(multi_class="ovr"), y),
        (SVC(multi_class="ovr"), labels),
    ]:
        message = "2,000 .* on 100,000 rows need about .* MB.* 4,096 MB are free"
        assert_refused_cheaply(model, rows, targets, message, MemoryError)
    search = SVRCV(Cs=1, cv=ShuffleSplit(10_000, test_size=0.9))
    assert_refused_cheaply(search, rows, y, "folds of 100,000 rows need", MemoryError)


class Endless(KFold):
    def split(self, X, y=None, groups=None):
        return itertools.cycle(super().split(X))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gammas": 3000}, "27,000 candidates.*10,000"),
        ({"Cs": 10**9}, "candidates.*10,000"),
        ({"Cs": range(1, 10**9), "epsilons": []}, "candidates.*10,000"),
        ({"epsilons": np.int64(2**62)}, "candidates.*10,000"),
        ({"Cs": 1, "gammas": 3000}, "range of a float"),
        ({"Cs": 1, "gammas": 1, "epsilons": 3000}, "range of a float"),
        ({"cv": LeavePOut(10)}, "folds.*10,000"),
        ({"cv": ShuffleSplit(10**9)}, "folds.*10,000"),
        ({"cv": Endless()}, "folds.*10,000"),
        ({"cv": itertools.cycle(KFold().split(X))}, "folds.*10,000"),
        ({"cv": ShuffleSplit(5000), "Cs": 100}, "too many fits.*1,000,000"),
    ],
)
def test_searches_that_are_too_large(params, message):
    assert_refused_cheaply(SVRCV(**params), X, Y, message)


@pytest.mark.parametrize(("kind", "data"), [(SVRCV, noisy_wave(24)), (SVCCV, blobs(24))])
def test_many_folds_are_solved_in_batches(device, monkeypatch, kind, data):
    search = kind(Cs=[1, 3], gammas=1, cv=LeaveOneOut(), refit=False, tol=1e-8)
    search.set_params(scoring="neg_mean_absolute_error", device="cpu")
    expected, sizes, engine = search.fit(*data).cv_results_, [], fitting.Fit.engine

    def noted(fit, tasks, **options):
        sizes.append(len(tasks) // len(fit.targets.tasks))
        return engine(fit, tasks, **options)

    monkeypatch.setattr(fitting.Fit, "engine", noted)
    monkeypatch.setattr(limits, "SMALL_BYTES", 1)
    found = search.set_params(device=device).fit(*data).cv_results_
    assert sizes == [10, 10, 4]
    for fold in range(24):
        assert_allclose(*(own[f"split{fold}_test_score"] for own in (found, expected)), atol=1e-5)
