"""A compressed model is smaller, agrees on new rows as well as it says, and is like any other."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, compress
from gpusvm._containers import Input
from gpusvm._estimators.compression import approximation, moving
from gpusvm._estimators.compression.sample import deal
from gpusvm._estimators.compression.selection import forward_selection
from gpusvm._estimators.fitted import model_of

from ..support.oracle import KERNELS, blobs, dense, kernel_values, thinned
from ..support.round_trips import assert_predicts

ROWS, LABELS = blobs(4000, 3, classes=4, spread=1.2)
X, NEW, y = ROWS[:1000], ROWS[1000:], LABELS[:1000]
WAVES = np.column_stack([np.sin(X[:, 0]) + y / 4, 1000 * np.cos(X[:, 1]) + 100 * y])
WANTED = 0.96

KINDS = {
    "two classes": (SVC(), y > 1),
    "pairs": (SVC(), y),
    "one against the rest": (SVC(multi_class="ovr"), y),
    "labels": (SVC(multi_class="ovr"), np.column_stack([y > 1, y % 2]).astype(int)),
    "a class of no weight": (SVC(class_weight={1: 0}), y),
    "nu": (NuSVC(nu=0.7), 7 * y - 3),
    "one target": (SVR(), WAVES[:, 0]),
    "targets of unlike units": (NuSVR(), WAVES),
    "novelty": (OneClassSVM(nu=0.3), None),
}


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(approximation, "ROWS", 1000)
    monkeypatch.setattr(moving, "MOST_MOVES", 10)


def agreement(model, small, rows):
    score = r2_score if is_regressor(model) else accuracy_score
    return score(model.predict(rows), small.predict(rows))


def compressed(model, rows, new):
    """`compress`, with the checks that hold for any model."""
    before = model.predict(new)
    small = compress(model, rows, agreement=WANTED)
    assert type(small) is type(model) and len(small.support_) <= len(model.support_) / 3
    assert min(small.agreement_, agreement(model, small, new)) >= WANTED
    assert np.isnan(small.kkt_violation_).all()
    assert_array_equal(model.predict(new), before)
    assert not hasattr(model, "agreement_")
    return small


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model(kind):
    model, targets = KINDS[kind]
    small = compressed(model.fit(X, targets), X, NEW)
    assert small.get_params() == model.get_params()
    if "weight" not in kind:  # LIBSVM's files round an intercept that stands for infinity.
        assert_predicts(small, NEW[:30])


@pytest.mark.parametrize("kernel", [kernel for kernel in KERNELS if kernel != "rbf"])
def test_other_kernels_keep_some_support_vectors(kernel):
    rows, new = abs(X + 4), abs(NEW + 4)
    gamma = 0.01 if kernel in ("sigmoid", "poly") else 0.3
    model = SVC(kernel=kernel, gamma=gamma, C=0.3).fit(rows, y % 3)
    small = compressed(model, rows, new)
    if kernel != "linear":
        assert_array_equal(small.support_vectors_, rows[small.support_])


@pytest.mark.parametrize("width", [3, 3000], ids=["moved", "kept"])
def test_sparse_rows(width):
    rows, new = thinned(X, width), thinned(NEW[:1000], width)
    small = compressed(SVC(gamma=0.2).fit(rows, y), rows, new)
    assert sparse.issparse(small.support_vectors_) and sparse.issparse(small.dual_coef_)
    assert small.support_vectors_.nnz == 3 * len(small.support_)
    assert_predicts(small, new[:30])


def rbf(left, right):
    return kernel_values(np.array(left), np.array(right), "rbf", 0.2)


@pytest.mark.parametrize("form", [np.asarray, list])
def test_a_kernel_function(form):
    compressed(SVC(kernel=rbf).fit(form(X), y), form(X), form(NEW[:1000]))


def test_a_precomputed_kernel():
    model = SVR(kernel="precomputed").fit(rbf(X, X), WAVES[:, 0])
    for rows in X, NEW[:900]:
        compressed(model, rbf(rows, X), rbf(NEW[1000:], X))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kind", ["two classes", "pairs", "one against the rest", "labels"])
def test_a_linear_model_becomes_its_weights(kind, form):
    model, targets = KINDS[kind]
    model = SVC(kernel="linear", multi_class=model.multi_class).fit(form(X[:200]), targets[:200])
    small = compress(model, X[:5], agreement=1)
    assert len(small.support_) == len(model.intercept_) and small.agreement_ == 1
    assert_allclose(small._decisions(NEW), model._decisions(NEW), atol=1e-9)
    assert_predicts(small, NEW[:30])


@pytest.mark.parametrize("kind", ["two classes", "pairs", "one against the rest"])
def test_probabilities_and_files(kind, tmp_path):
    model, targets = KINDS[kind]
    model = SVC(probability=True, multi_class=model.multi_class).fit(X, targets)
    gpusvm.save(small := compressed(model, X, NEW), tmp_path / "small")
    loaded = gpusvm.load(tmp_path / "small")
    assert loaded.agreement_ == small.agreement_
    assert abs(loaded.predict_proba(NEW) - model.predict_proba(NEW)).mean() < 1 - WANTED
    assert not hasattr(loaded.fit(X[:50], targets[:50]), "agreement_")


def test_a_detector_still_rejects_rows_unlike_any_that_it_saw():
    model = OneClassSVM(nu=0.2, gamma=0.1).fit(X)
    small = compress(model, X, agreement=WANTED)
    everywhere = np.random.default_rng(0).uniform(-15, 15, (20_000, 3))
    clearly_out = model.score_samples(everywhere) < model.offset_ / 10
    assert len(small.support_) < len(model.support_)
    assert (small.predict(everywhere[clearly_out]) == -1).all()


@pytest.mark.parametrize("most", [1, 5])
def test_max_support_wins_and_the_agreement_is_told(most):
    model = SVC().fit(X, y)
    small = compress(model, X, max_support=most)
    assert len(small.support_) == most
    assert small.agreement_ == pytest.approx(agreement(model, small, NEW), abs=0.08)
    assert_array_equal(compress(model, X, max_support=most).dual_coef_, small.dual_coef_)


def test_training_rows_do_not_flatter_a_model_that_learned_them_by_heart():
    rows, labels = blobs(4000, 12, classes=2, spread=5)
    model = SVC(C=100, gamma=0.006).fit(rows[:1000], labels[:1000])
    small = compress(model, rows[:1000], max_support=40)
    assert small.agreement_ == pytest.approx(agreement(model, small, rows[1000:]), abs=0.06)


@pytest.mark.parametrize("form", [np.float32, thinned])
def test_held_out_rows_take_no_part_in_shaping(form):
    model = SVC().fit(rows := form(X), y)
    sample = deal(model, model_of(model), Input.of(rows), WANTED)
    vectors = dense(model.support_vectors_)
    parts = vectors[sample.candidates], sample.shaping, sample.choosing.X, sample.measuring.X
    kept, shaping, choosing, measuring = ({row.tobytes() for row in dense(part)} for part in parts)
    assert kept <= shaping and len(choosing) == len(measuring) == 200
    assert not (shaping & choosing or shaping & measuring or choosing & measuring)


def assert_copy(model, small):
    assert small.agreement_ == 1
    assert_array_equal(small.dual_coef_, model.dual_coef_)
    assert not np.shares_memory(small.dual_coef_, model.dual_coef_)


def test_a_copy_if_nothing_smaller_will_do():
    noise = np.random.default_rng(0).standard_normal((600, 30))
    model = SVR(gamma=0.1).fit(noise[:300], noise[300:, 0])
    assert_copy(model, compress(model, noise[300:]))
    assert_copy(model, compress(model, noise, agreement=1))
    constant = SVR().fit(X[:30], np.ones(30))
    assert_copy(constant, compress(constant, X, max_support=1))


def test_too_few_rows():
    model = SVC().fit(X[:100], y[:100])
    with pytest.warns(UserWarning, match="X has 100 rows, but it takes 500"):
        assert_copy(model, compress(model, X[:100]))
    assert len(compress(model, X[:10], max_support=8).support_) == 8
    with pytest.raises(ValueError, match="at least 10 rows"):
        compress(model, X[:9], max_support=8)


@pytest.mark.filterwarnings("error")
def test_pipelines_searches_and_frames():
    frame, new = (pd.DataFrame(rows * [1, 100, 1], columns=list("abc")) for rows in (X, NEW))
    search = gpusvm.SVCCV(Cs=[1], gammas=[0.3], cv=2)
    pipeline = make_pipeline(StandardScaler(), search).set_output(transform="pandas")
    pipeline.fit(frame, np.array(["no", "yes"])[y // 2])
    small = compress(pipeline, frame, agreement=WANTED)
    assert pipeline[-1] is search and small[0] is not pipeline[0]
    assert list(small[-1].feature_names_in_) == list("abc")
    assert len(small[-1].support_) < len(search.best_estimator_.support_) / 3
    assert min(small.agreement_, agreement(pipeline, small, new)) >= WANTED


def test_bad_arguments():
    model = SVC().fit(X[:50], y[:50])
    for options in {"agreement": 0}, {"agreement": 99.5}, {"max_support": 0}, {"max_support": 2.5}:
        with pytest.raises(ValueError, match=f"'{min(options)}' parameter of compress"):
            compress(model, X, **options)
    with pytest.raises(ValueError, match="X has 2 features"):
        compress(model, X[:, :2])
    with pytest.raises(ValueError, match="NaN"):
        compress(model, X * np.nan)
    with pytest.raises(NotFittedError):
        compress(SVC(), X)
    with pytest.raises(TypeError, match=r"not sklearn\.svm.*from_sklearn"):
        compress(svm.SVC().fit(X[:50], y[:50]), X)


@pytest.mark.parametrize("error_of", [moving._on_rows, moving._in_space])
def test_vectors_move_along_the_true_gradient(error_of):
    random = np.random.default_rng(0)
    rows, points, values = X[:40] / 2, NEW[:4] / 2, random.standard_normal((40, 2))
    vectors = SimpleNamespace(rows=rows, originals=rows)
    block = SimpleNamespace(weights=random.random(40), importance=np.array([1.0, 3]))
    error = partial(error_of, vectors, moving.Goal(block, np.arange(40), values))
    step = 1e-6 * random.standard_normal(points.shape)
    change = (error(points + step)[0] - error(points - step)[0]) / 2
    assert np.vdot(error(points)[1], step) == pytest.approx(change, rel=1e-5)


def test_forward_selection_takes_the_best_column_each_time():
    random = np.random.default_rng(0)
    A, F = random.standard_normal((30, 8)), random.standard_normal((30, 2))

    def error(columns):
        return np.linalg.lstsq(A[:, columns], F)[1].sum()

    taken = [0, 1]
    for place, gain in zip(*forward_selection(A.T @ A, A.T @ F, 2, 4), strict=True):
        best = min(set(range(8)) - set(taken), key=lambda column: error([*taken, column]))
        assert 2 + place == best and gain == pytest.approx(error(taken) - error([*taken, best]))
        taken.append(best)
    assert len(taken) == 6
