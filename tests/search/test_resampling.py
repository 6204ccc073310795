"""cross_val_predict and permutation_test_score against scikit-learn's, over its own SVMs."""

import contextlib
import warnings
from functools import partial
from random import Random

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection, svm
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import make_scorer, max_error
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, ShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gpusvm import (
    SVC,
    SVCCV,
    SVR,
    SVRCV,
    LinearSVC,
    NuSVC,
    NuSVR,
    OneClassSVM,
    cross_val_predict,
    permutation_test_score,
)
from gpusvm._estimators.input import limits
from gpusvm._search.by_decisions import ByDecisions
from gpusvm._solvers.engine import Engine

from ..support.oracle import blobs, kernel_values, noisy_wave, thinned
from ..support.thresholds import turn_down

SLOW = pytest.mark.slow
TIGHT = {"tol": 1e-8}
WEIGHTS = 1.0 + np.arange(60) % 3
GROUPS = np.arange(60) * 7 % 5


def twin(estimator):
    """The same over LIBSVM, if that has the estimator and its options."""
    if isinstance(estimator, Pipeline):
        *steps, (name, last) = estimator.steps
        return Pipeline([*steps, (name, twin(last))])
    kind, params = getattr(svm, type(estimator).__name__, None), estimator.get_params()
    if kind is None or params.get("multi_class") == "ovr" or params.get("probability"):
        return estimator
    shared = kind().get_params().keys() - {"cache_size", "probability"}
    return kind(**{name: params[name] for name in shared} | {"tol": 1e-5})


def assert_same_predictions(estimator, X, y, reference=None, **options):
    expected = model_selection.cross_val_predict(reference or twin(estimator), X, y, **options)
    found = cross_val_predict(estimator, X, y, **options)
    assert found.shape == expected.shape
    if expected.dtype.kind == "f":
        assert_allclose(found, expected, atol=2e-4)
    else:
        assert_array_equal(found, expected)


def assert_same_test(estimator, X, y, reference=None, **options):
    options = {"n_permutations": 3, "cv": 3, "random_state": 7} | options
    expected = model_selection.permutation_test_score(reference or twin(estimator), X, y, **options)
    found = permutation_test_score(estimator, X, y, **options)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


def test_on_each_device(device):
    (X, y), params = blobs(24, spread=2), {"gamma": 0.3, "device": device, **TIGHT}
    assert_same_predictions(SVC(**params), X, y, cv=LeaveOneOut(), method="decision_function")
    assert_same_test(SVC(**params), X, y, n_permutations=2, cv=2)
    scaled = make_pipeline(StandardScaler(), SVR(device=device, **TIGHT))
    assert_same_test(scaled, *noisy_wave(20), n_permutations=2, cv=2)


CLASSIFIERS = [
    SVC(**TIGHT),
    SVC(gamma=0.2, C=9, class_weight="balanced", **TIGHT),
    SVC(gamma=0.2, class_weight={0: 3}, break_ties=True, **TIGHT),
    SVC(kernel="linear", multi_class="ovr", **TIGHT),
    NuSVC(gamma=0.2, nu=0.3, **TIGHT),
    make_pipeline(StandardScaler(), SVC(kernel="linear", **TIGHT)),
    make_pipeline(SelectKBest(k=2), StandardScaler(), SVC(**TIGHT)),
]


@pytest.mark.parametrize("classes", [pytest.param(2, marks=SLOW), 4])
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=range(len(CLASSIFIERS)))
def test_classifiers(estimator, classes):
    X, y = blobs(60, classes=classes, spread=2)
    X, y = X[y + np.arange(60) > 12], y[y + np.arange(60) > 12]
    assert_same_predictions(estimator, X, y, cv=3)
    assert_same_predictions(estimator, X, y, cv=3, method="decision_function")
    assert_same_test(estimator, X, y)
    assert_same_test(estimator, X, y, cv=KFold(3), scoring="f1_macro")


@pytest.mark.parametrize(("kind", "gamma"), [(SVR, "scale"), (SVR, 0.3), (NuSVR, 0.3)])
def test_regressors(kind, gamma):
    (X, y), model = noisy_wave(60), kind(gamma=gamma, **TIGHT)
    assert_same_predictions(model, X, y, params={"sample_weight": WEIGHTS})
    assert_same_test(model, X, y)
    assert_same_predictions(model, X, np.column_stack([y, y**2]), reference=model, cv=2)
    assert_same_test(model, X, np.column_stack([y, y**2]), reference=model)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SVC(gamma=0.2), blobs(50, classes=2, spread=2)),
        (SVC(gamma=0.2, C=1e-3), blobs(50, classes=2, spread=2)),
        (SVC(gamma=0.2, class_weight="balanced"), blobs(50, classes=2, spread=2)),
        (SVC(gamma=0.2, decision_function_shape="ovo"), blobs(50, classes=4, spread=2)),
        (SVC(gamma=0.2, multi_class="ovr"), blobs(50, spread=2)),
        (SVR(gamma=0.2, epsilon=0.4), noisy_wave(50)),
    ],
    ids=["binary", "nothing free", "balanced", "pairs", "ovr", "regression"],
)
def test_leave_one_out(model, data):
    method = "predict" if isinstance(model, SVR) else "decision_function"
    assert_same_predictions(model.set_params(**TIGHT), *data, cv=LeaveOneOut(), method=method)


@pytest.mark.parametrize("gamma", ["scale", 0.3])
def test_one_class_needs_no_labels(gamma):
    model = make_pipeline(OneClassSVM(gamma=gamma, **TIGHT))
    assert_same_predictions(model, blobs(40)[0], None, method="decision_function")


def test_probabilities_and_several_labels():
    X, y = blobs(60, spread=2)
    model = SVC(gamma=0.2, probability=True, **TIGHT)
    assert_same_predictions(model, X, y, cv=3, method="predict_proba")
    assert_same_test(model, X, y, n_permutations=2, scoring="neg_log_loss")
    labels = np.column_stack([y == 0, X[:, 0] > 0]).astype(int)
    model = SVC(multi_class="ovr", class_weight="balanced", **TIGHT)
    assert_same_predictions(model, X, labels, cv=3)
    assert_same_test(model, X, labels)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_a_fold_that_lacks_a_class(kernel):
    X, y = blobs(60, classes=4, spread=2)
    X, y = X[y.argsort()], np.array(list("abcd"))[np.sort(y)]
    X = kernel_values(X, X, "rbf") if kernel == "precomputed" else X
    model = SVC(kernel=kernel, gamma=0.2, class_weight="balanced", **TIGHT)
    assert_same_predictions(model, X, y, cv=KFold(3))
    assert_same_test(model, X, y, cv=KFold(3), groups=np.arange(60) // 20)
    options = {"cv": KFold(3), "method": "decision_function"}
    with warnings.catch_warnings(action="ignore"):
        assert_same_predictions(model, X, y, **options)
        with pytest.raises(ValueError, match="has 2 of the 4 classes"):
            cross_val_predict(model, X, y, cv=KFold(2), method="decision_function")
    with pytest.warns(RuntimeWarning, match="Number of classes in training fold"):
        cross_val_predict(model, X, y, **options)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    "cv", [GroupKFold(3), ShuffleSplit(2, train_size=0.6, test_size=0.2, random_state=0)]
)
def test_groups_and_weights(cv):
    model = make_pipeline(StandardScaler(), SVC(**TIGHT))
    params = {"svc__sample_weight": WEIGHTS}
    assert_same_test(model, *blobs(60, spread=2), cv=cv, groups=GROUPS, params=params)


@pytest.mark.parametrize("scaler_weighs", [False, True])
def test_metadata_routing(scaler_weighs):
    (X, y), params = blobs(60, spread=2), {"sample_weight": WEIGHTS, "groups": GROUPS}
    with sklearn.config_context(enable_metadata_routing=True):
        last = SVC(**TIGHT).set_fit_request(sample_weight=True)
        scaler = StandardScaler().set_fit_request(sample_weight=scaler_weighs)
        model = make_pipeline(scaler, last.set_score_request(sample_weight=True))
        if hasattr(model, "set_score_request"):  # scikit-learn 1.6 asks the pipeline too.
            model.set_score_request(sample_weight=True)
        options = {"reference": model, "cv": GroupKFold(3), "params": params}
        assert_same_predictions(model, X, y, method="decision_function", **options)
        assert_same_test(model, X, y, **options)
        assert_same_predictions(model, X, y, reference=model, cv=2, params={})


def test_steps_take_text_frames_and_sparse_rows():
    X, y = blobs(40, classes=2, spread=2)
    words = [f"w{label}{at % 3} w{at % 7}x" for at, label in enumerate(y)]
    frame = pd.DataFrame({"size": X[:, 0], "word": [word[:3] for word in words]})
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["word"]),
        remainder=StandardScaler(),
    ).set_output(transform="pandas")
    for step, rows in [(TfidfVectorizer(), words), (columns, frame), (None, thinned(X))]:
        model = make_pipeline(step, SVC(**TIGHT))
        assert_same_predictions(model, rows, pd.Series(y), cv=2, method="decision_function")

        def margin(pipeline, rows, labels):
            assert len(pipeline) == 2 and pipeline["svc"].support_.size
            return np.mean(pipeline.decision_function(rows) * (2 * np.asarray(labels) - 1))

        assert_same_test(model, rows, y, cv=KFold(2), n_permutations=1, scoring=margin)


class Counted(TransformerMixin, BaseEstimator):
    """Notes its fits. It may use y if there is one, and hide any failure to do so."""

    fits = 0

    def __init__(self, peeks=False):
        self.peeks = peeks

    def fit(self, X, y=None):
        type(self).fits += 1
        self.factors_ = 1.0
        if self.peeks:
            with contextlib.suppress(Exception):
                self.factors_ = 1 + 9 * np.abs(np.asarray(y) @ X / len(X))
        return self

    def transform(self, X):
        return X * self.factors_


@pytest.mark.parametrize("peeks", [False, True])
def test_permutations_share_only_steps_that_ignore_the_labels(peeks, monkeypatch):
    (X, y), model = noisy_wave(40), make_pipeline(Counted(peeks), SVR(**TIGHT))
    assert_same_test(model, X, y)
    monkeypatch.setattr(Counted, "fits", 0)
    permutation_test_score(model, X, y, cv=2, n_permutations=3)
    assert Counted.fits == (2 + 2 * 4 if peeks else 2)


@pytest.mark.parametrize(
    "model",
    [
        SVCCV(Cs=[1, 4], gammas=1, cv=2),
        make_pipeline(StandardScaler(), LinearSVC()),
        SVC(kernel=lambda a, b: a @ b.T / b.var()),
        TransformedTargetRegressor(SVR(), transformer=StandardScaler()),
    ],
    ids=["search", "linear", "function", "wrapper"],
)
def test_other_estimators_are_fitted_fold_by_fold(model):
    X, y = blobs(30, spread=2)
    assert_same_predictions(model, X, y, reference=model, cv=2, params={})
    assert_same_test(model, X, y, reference=model, cv=2, n_permutations=1)


def test_in_parts_and_in_threads(monkeypatch):
    (X, y), model = blobs(60, spread=2), SVC(**TIGHT)
    monkeypatch.setattr(limits, "SMALL_BYTES", 20_000)
    with joblib.parallel_config(backend="threading"):
        assert_same_test(model, X, y, cv=KFold(3), n_jobs=2, n_permutations=7)
        assert_same_predictions(model, X, y, n_jobs=2)


def test_faults_are_named_and_the_estimator_is_untouched():
    (X, y), model = blobs(30), make_pipeline(StandardScaler(), SVC())
    for call, kind, message in [
        (partial(cross_val_predict, cv=ShuffleSplit(2)), ValueError, "only works for partitions"),
        (partial(cross_val_predict, method="predict_proba"), AttributeError, "predict_proba"),
        (partial(cross_val_predict, method="fit"), ValueError, "'method' parameter"),
        (partial(cross_val_predict, params={"sample_weight": y}), ValueError, "stepname__"),
        (partial(permutation_test_score, n_permutations=0), ValueError, "'n_permutations'"),
        (partial(permutation_test_score, groups=y[1:]), ValueError, "groups has the shape"),
    ]:
        with pytest.raises(kind, match=message):
            call(model, X, y)
    with pytest.raises(ValueError, match="30 rows, but y"):
        cross_val_predict(model, X, y[1:])
    with pytest.warns(ConvergenceWarning, match="6 of 6 fits did not converge"):
        permutation_test_score(model.set_params(svc__max_iter=1), X, y, cv=2, n_permutations=2)
    assert not hasattr(model[0], "mean_") and not hasattr(model[1], "support_")


@pytest.fixture
def batches(monkeypatch):
    """The kind of stack, if any, of each batch whose folds were judged by their decisions."""
    kinds, walk = [], ByDecisions.walk

    def noted(batch, *arguments):
        yield from walk(batch, *arguments)
        kinds.append(type(batch.stack).__name__)

    monkeypatch.setattr(ByDecisions, "walk", noted)
    return kinds


def awkward(columns, classes):
    """Columns of all sizes: far out, constant, and constant but for one row."""
    X, y = blobs(36, columns, classes=classes, spread=0.5 * columns**0.5)
    X = X * np.geomspace(0.1, 10, columns) + 1
    X[:, 0], X[:, 1], X[:, 2] = X[:, 0] + 30, 0.1, np.arange(36) == 5
    return X, y


@pytest.mark.parametrize(
    ("scaled", "model", "columns", "classes", "stack"),
    [
        (False, SVC(), 6, 3, "Stacked"),
        (False, SVC(kernel="poly", C=0.01), 50, 2, "Stacked"),
        (True, SVC(gamma="auto"), 6, 2, "Stacked"),
        (True, SVC(kernel="linear"), 50, 3, "Stacked"),
        (True, SVC(kernel="linear", class_weight="balanced"), 300, 2, "Rescaled"),
        (True, SVC(kernel="linear", multi_class="ovr"), 300, 3, "Rescaled"),
        (True, SVR(kernel="linear"), 300, 3, "Rescaled"),
    ],
)
def test_stacks(device, batches, scaled, model, columns, classes, stack):
    model = clone(model).set_params(tol=1e-6, device=device)
    method = "predict" if isinstance(model, SVR) else "decision_function"
    model = make_pipeline(StandardScaler(), model) if scaled else model
    reference = clone(model).set_params(**{k: "cpu" for k in model.get_params() if "device" in k})
    X, y = awkward(columns, classes)
    assert_same_predictions(model, X, y, reference=twin(reference), cv=KFold(12), method=method)
    assert batches == [stack]
    if device == "cpu":
        assert_same_test(model, X, y, cv=KFold(10), n_permutations=1)


def test_folds_that_are_too_unlike_to_rescale_are_stacked(batches):
    X, y = awkward(50, 2)
    X[7] *= 1000
    model = make_pipeline(StandardScaler(), SVC(kernel="linear", **TIGHT))
    assert_same_predictions(model, X, y, reference=model, cv=12, method="decision_function")
    assert batches == ["Stacked"]


def test_a_column_that_is_zero_in_the_training_rows_alone_stays_unscaled(batches):
    X, y = blobs(60, classes=2, spread=2)
    X[:, 0] = np.where(np.arange(60) < 28, 0, 0.1)
    cv = [(np.arange(size), np.arange(30, 60)) for size in range(16, 28)]
    scoring = make_scorer(lambda _, found: found.std(), response_method="decision_function")
    model = make_pipeline(StandardScaler(), SVC(**TIGHT))
    assert_same_test(model, X, y, cv=cv, n_permutations=1, scoring=scoring)
    assert batches == ["Stacked"]


@pytest.mark.parametrize("scaled", [False, True])
def test_a_held_out_outlier_does_not_blur_the_other_rows(scaled):
    X, y = blobs(36, 50, classes=2, spread=4)
    X[4, 1] = 999_999_999
    cv = [(np.delete(np.arange(36), [4, at]), [at]) for at in range(5, 20)]
    scoring = make_scorer(lambda _, found: found[0], response_method="decision_function")
    model = make_pipeline(StandardScaler() if scaled else None, SVC(**TIGHT))
    model = model if scaled else model[-1]
    assert_same_test(model, X, y, cv=cv, n_permutations=1, scoring=scoring)


def test_a_regressor_gives_predictions_to_a_scorer_that_prefers_decisions():
    scoring = make_scorer(max_error, response_method=("decision_function", "predict"))
    assert_same_test(SVR(**TIGHT), *noisy_wave(30), scoring=scoring)


def test_leaving_out_a_row_that_is_no_support_vector_solves_nothing(monkeypatch):
    (X, y), model = blobs(100, classes=2, spread=0.5), SVC(gamma=0.1, **TIGHT)
    support, sizes, solve = len(model.fit(X, y).support_), [], Engine.solve

    def noted(engine, problems, *start):
        sizes.append(len(problems))
        return solve(engine, problems, *start)

    monkeypatch.setattr(Engine, "solve", noted)
    cross_val_predict(model, X, y, cv=LeaveOneOut())
    assert sizes == [1, support] and support < 40


def any_job(seed, choose):
    """A pipeline, X, y and the parameters of its fit."""
    random = np.random.default_rng(seed)
    X, y = blobs(40, choose([3, 90]), classes=choose([2, 3, 4]), spread=3)
    X, weights = X + random.random(X.shape), random.uniform(0.5, 2, 40) * (random.random(40) > 0.1)
    model = choose([SVC(), SVC(class_weight="balanced"), SVC(multi_class="ovr"), SVR()])
    model.set_params(kernel=choose(["rbf", "linear", "laplacian"]), gamma=choose(["scale", 0.02]))
    model.set_params(C=choose([0.7, 20]), device="cpu", **TIGHT)
    pipeline = Pipeline([*choose([[], [("scaler", StandardScaler())]]), ("svm", model)])
    return pipeline, X, y, {"svm__sample_weight": weights}


def seeds(count):
    return [0, 1, *(pytest.param(seed, marks=SLOW) for seed in range(2, count))]


@pytest.mark.parametrize("seed", seeds(60))
def test_any_folds_give_what_lone_fits_give(seed, monkeypatch):
    pipeline, X, y, params = any_job(seed, choose := Random(seed).choice)
    model = pipeline[-1]
    options = {
        "cv": KFold(choose([3, 10, 40]), shuffle=True, random_state=0),
        "method": "predict" if isinstance(model, SVR) else choose(["predict", "decision_function"]),
        "params": params,
    }
    expected = model_selection.cross_val_predict(pipeline, X, y, **options)
    model.set_params(cache_size=turn_down(monkeypatch, choose, 40))
    assert_allclose(cross_val_predict(pipeline, X, y, **options), expected, atol=2e-4)


def scored_smoothly(model):
    """Set a model up for a scorer that follows every decision value, and that no tie can tip."""

    def margin(y, found):
        phases = np.outer(1 + y, 1 + np.arange(found[0].size))
        return np.sin(phases + found.reshape(phases.shape)).mean()

    if getattr(model, "multi_class", None) == "ovo":  # The other shape counts votes.
        model.set_params(decision_function_shape="ovo")
    method = "predict" if isinstance(model, SVR) else "decision_function"
    return make_scorer(margin, response_method=method)


@pytest.mark.parametrize("seed", seeds(30))
def test_any_permutations_give_what_lone_fits_give(seed, monkeypatch):
    pipeline, X, y, params = any_job(seed, choose := Random(seed).choice)
    cv = choose([4, KFold(4), ShuffleSplit(4, train_size=0.7, test_size=0.2, random_state=0)])
    options = {"cv": cv, "scoring": scored_smoothly(pipeline[-1]), "params": params}
    expected = model_selection.permutation_test_score(pipeline, X, y, n_permutations=2, **options)
    pipeline[-1].set_params(cache_size=turn_down(monkeypatch, choose, 40))
    found = permutation_test_score(pipeline, X, y, n_permutations=2, **options)
    assert_allclose(np.hstack(found[:2]), np.hstack(expected[:2]), atol=1e-5)


@pytest.mark.parametrize("seed", seeds(30))
def test_any_path_of_c_gives_what_lone_fits_give(seed, monkeypatch):
    pipeline, X, y, _ = any_job(seed, choose := Random(seed).choice)
    model, Cs = pipeline[-1].set_params(gamma=0.02), [0.3, 3, 30, 300]
    cv = list(KFold(choose([3, 10, 40]), shuffle=True, random_state=0).split(X))[:10]
    options = {"cv": cv, "scoring": scored_smoothly(model), "refit": False}
    expected = GridSearchCV(pipeline, {"svm__C": Cs}, **options).fit(X, y).cv_results_

    search = SVRCV(epsilons=[model.epsilon]) if isinstance(model, SVR) else SVCCV()
    shared = search.get_params().keys() & model.get_params().keys()
    search.set_params(Cs=Cs, **options, **{name: getattr(model, name) for name in shared})
    search.set_params(gammas=1 if model.kernel == "linear" else [model.gamma])
    search.set_params(preprocessor=pipeline.named_steps.get("scaler"))
    search.set_params(cache_size=turn_down(monkeypatch, choose, 40))
    found = search.fit(X, y).cv_results_
    assert_allclose(found["mean_test_score"], expected["mean_test_score"], atol=1e-5)
