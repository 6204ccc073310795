"""SVCCV and SVRCV against GridSearchCV over the plain estimators."""

import os
import pickle
import warnings
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest.mock import Mock

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gpusvm import SVC, SVCCV, SVR, SVRCV
from gpusvm._backends.cpu import CpuBackend, memory, threads
from gpusvm._backends.cpu.evaluators import Computing
from gpusvm._search import base, pieces, rounds

from ..support.oracle import blobs, kernel_values, noisy_wave, thinned

CS, GAMMAS = [4, 0.25, 1], [0.1, 0.5]
GRID_SEARCH_WEIGHS_SCORES = hasattr(GridSearchCV, "_check_scorers_accept_sample_weight")


def assert_as_grid_search(search, X, y, atol=1e-5, **fit_params):
    params = search.get_params(deep=False)
    names = "cv", "scoring", "refit", "n_jobs", "error_score", "return_train_score"
    shared, step = {name: params.pop(name) for name in names}, params.pop("preprocessor")
    grid = {name[:-1]: params.pop(name) for name in ("Cs", "gammas", "epsilons") if name in params}
    if search.kernel not in ("rbf", "poly"):
        del grid["gamma"]
    plain = (SVC if isinstance(search, SVCCV) else SVR)(**params)
    if step is not None:
        plain = Pipeline([("step", step), ("svm", plain)])
        grid = {f"svm__{name}": values for name, values in grid.items()}
    reference = GridSearchCV(plain, grid, **shared).fit(X, y, **fit_params)
    if step is not None:
        results = {key.replace("svm__", ""): v for key, v in reference.cv_results_.items()}
        results["params"] = [{k[5:]: v for k, v in own.items()} for own in results["params"]]
        reference.cv_results_ = results
        reference.best_params_ = results["params"][reference.best_index_]
    search.fit(X, y, **fit_params)

    assert search.cv_results_.keys() == reference.cv_results_.keys()
    assert search.cv_results_["params"] == reference.cv_results_["params"]
    for key, expected in reference.cv_results_.items():
        if "_test_" in key or "_train_" in key:
            assert_allclose(search.cv_results_[key], expected, atol=atol, err_msg=key)
    for name in ("best_params_", "best_index_", "best_score_", "best_estimator_", "predict"):
        assert hasattr(search, name) == hasattr(reference, name)
    assert getattr(search, "best_params_", None) == getattr(reference, "best_params_", None)
    if search.refit:
        assert_array_equal(search.predict(X), reference.predict(X))
        assert search.score(X, y) == reference.score(X, y)


def test_on_each_device(device):
    params = {"Cs": [0.5, 2], "gammas": [0.3], "cv": 2, "tol": 1e-7, "device": device}
    assert_as_grid_search(SVCCV(**params), *blobs(36))
    assert_as_grid_search(SVRCV(**params, epsilons=[0.1]), *noisy_wave(30))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"multi_class": "ovr"},
        {"class_weight": "balanced", "cv": KFold(3), "scoring": "balanced_accuracy"},
        {"kernel": "linear", "cv": ShuffleSplit(3, train_size=0.4, test_size=0.3, random_state=0)},
        {"kernel": "poly", "coef0": 1, "solver": "pg", "cv": 2},
        {"kernel": partial(kernel_values, kernel="rbf", gamma=0.2)},
        {"probability": True, "scoring": "neg_log_loss", "cv": 3},
        {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro"},
        {"scoring": {"a": "accuracy", "f": "f1_macro"}, "refit": False},
        {"refit": lambda results: 3},
        {"refit": False},
        {"cv": [(np.arange(100).repeat(2)[:170], np.arange(100, 150))]},
        {"n_jobs": 2, "gammas": [0.2]},
        {"return_train_score": True, "scoring": ["accuracy", "f1_macro"], "refit": "accuracy"},
        {"max_time": 1000.0, "cv": 2},
        {"preprocessor": StandardScaler(), "cv": 10, "Cs": [4, 1], "gammas": [0.3]},
        {"preprocessor": make_pipeline(SelectKBest(k=3), StandardScaler()), "cv": 3},
    ],
    ids=lambda params: "-".join(params),
)
@pytest.mark.filterwarnings("ignore:gammas is ignored")
def test_classifier(params):
    X, y = blobs(150, classes=4, spread=1.5)
    search = SVCCV(**{"Cs": CS, "gammas": GAMMAS, "tol": 1e-8} | params)
    assert_as_grid_search(search, X, np.array(list("abcc"))[y])


@pytest.mark.parametrize("form", [thinned, pd.DataFrame, lambda X: X.tolist()])
def test_containers_and_ranking_scores(form):
    X, y = blobs(classes=2, spread=2)
    assert_as_grid_search(SVCCV(Cs=CS, gammas=GAMMAS, scoring="roc_auc", tol=1e-8), form(X), y)


class Jittered(StandardScaler):
    """As with a target encoder, `fit_transform` is not `transform` after `fit`."""

    def fit_transform(self, X, y):
        return self.fit(X).transform(X) + 0.1 * y[:, None]


def test_a_preprocessor_takes_a_frame_with_text_and_is_part_of_the_model():
    X, y = noisy_wave(60)
    frame = pd.DataFrame({"a": 1000 * X[:, 0], "b": X[:, 1], "word": np.where(y > 0, "up", "down")})
    step = make_column_transformer((OneHotEncoder(), ["word"]), remainder=Jittered())
    search = SVRCV(Cs=CS, epsilons=[0.1], kernel="linear", preprocessor=step, cv=2, tol=1e-8)
    assert_as_grid_search(search.set_params(return_train_score=True), frame, y)
    assert list(search.feature_names_in_) == list(frame) and not hasattr(step, "transformers_")
    assert_array_equal(search.coef_, search.best_estimator_[-1].coef_)
    assert search.coef_.shape == (1, 4) and not hasattr(SVRCV(Cs=1, gammas=1).fit(X, y), "coef_")
    search.set_params(scoring=lambda model, rows, y: model.score(rows[list(frame)], y))
    assert_as_grid_search(search, frame, y)


def test_a_preprocessor_that_works_in_place_shows_no_fold_its_validation_rows():
    X, y = noisy_wave(30)
    X[::4, 0] = np.nan
    search = SVRCV(Cs=[1], gammas=[0.5], cv=2, preprocessor=SimpleImputer())
    expected = search.fit(X, y).best_score_
    assert search.set_params(preprocessor__copy=False).fit(X, y).best_score_ == expected
    assert np.isnan(X[0, 0])


def test_selecting_features_of_noise_scores_at_chance():
    X, y = np.random.default_rng(0).standard_normal((100, 2000)), np.arange(100) % 2
    search = SVCCV(kernel="linear", Cs=3)
    assert search.fit(SelectKBest(k=40).fit_transform(X, y), y).best_score_ > 0.85
    assert search.set_params(preprocessor=SelectKBest(k=40)).fit(X, y).best_score_ < 0.62


def test_precomputed():
    X, y = blobs()
    assert_as_grid_search(
        SVCCV(Cs=CS, kernel="precomputed", tol=1e-8), kernel_values(X, X, "rbf"), y
    )


def test_regressor_with_several_targets():
    X, y = noisy_wave()
    search = SVRCV(Cs=CS, gammas=GAMMAS, epsilons=[0.3, 0.05], tol=1e-8)
    assert_as_grid_search(search, X, y)
    assert_as_grid_search(search, X, np.column_stack([y, y**2]))


def test_at_a_size_that_shrinks_in_float32(hardware):
    search = SVRCV(Cs=[0.25, 1, 4], gammas=[0.2], epsilons=[0.2], cv=3, device=hardware)
    assert_as_grid_search(search, *noisy_wave(4000), atol=1e-4)


@pytest.mark.skipif(not GRID_SEARCH_WEIGHS_SCORES, reason="this GridSearchCV scores unweighted")
def test_weights_and_groups():
    (X, y), weights = blobs(spread=1.5), np.arange(120) % 4
    search = SVCCV(Cs=CS, gammas=GAMMAS, cv=GroupKFold(3), tol=1e-8)
    assert_as_grid_search(search, X, y, sample_weight=weights, groups=np.arange(120) // 10)


def test_groups_are_routed_in_nested_validation():
    (X, y), params = blobs(), {"groups": np.arange(120) // 10}
    search = SVCCV(Cs=CS, gammas=GAMMAS, cv=GroupKFold(2), tol=1e-8)
    reference = GridSearchCV(SVC(tol=1e-8), {"C": CS, "gamma": GAMMAS}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        runs = [
            cross_validate(s, X, y, cv=GroupKFold(3), params=params) for s in (search, reference)
        ]
    assert_array_equal(*(run["test_score"] for run in runs))


def test_ties_go_to_the_first_candidate():
    search = SVCCV(Cs=CS, gammas=GAMMAS).fit(*blobs(spread=0.01))
    assert search.cv_results_["rank_test_score"].tolist() == [1] * 6
    assert search.best_params_ == {"C": 4, "gamma": 0.1}


def test_no_validation_label_reaches_its_model():
    (X, y), seen = blobs(), []
    params = {
        "cv": [(np.arange(80), np.arange(80, 120))],
        "class_weight": "balanced",
        "refit": False,
    }

    def scorer(model, rows, _):
        assert type(model) is SVC
        assert_allclose(model.decision_function(rows), model.decision_function(rows.copy()))
        seen.append(model.predict_proba(rows))
        return 0.0

    for labels in (y, np.r_[y[:80], np.zeros(40, int)]):
        SVCCV(Cs=CS, gammas=["scale"], scoring=scorer, probability=True, **params).fit(X, labels)
    assert_array_equal(seen[:3], seen[3:])


@pytest.mark.filterwarnings("ignore:The best")
def test_default_grids_are_numbers(monkeypatch):
    monkeypatch.setattr(rounds, "MOST_EXTENSIONS", 0)
    X, y = noisy_wave(40)
    search = pickle.loads(pickle.dumps(SVRCV(Cs=3, gammas=3, epsilons=2, cv=2).fit(X, y)))
    results, scale = search.cv_results_, 1 / (4 * X.var())
    assert_allclose(np.unique(results["param_gamma"]), [scale / 4, scale, scale * 4])
    assert_allclose(np.unique(results["param_C"]), y.std() * np.array([0.1, 10, 1000]))
    assert_allclose(np.unique(results["param_epsilon"]), [0.1 * y.std(), 0.3 * y.std()])


def test_costly_kernel_values_are_computed_about_once(monkeypatch):
    X, y = blobs(600, 400, classes=2, spread=12)
    entries, run = [], Computing.run

    def counted(evaluator, work, values):
        entries.append(work.jobs["target_count"] @ work.jobs["source_count"])
        run(evaluator, work, values)

    monkeypatch.setattr(Computing, "run", counted)
    SVCCV(Cs=6, gammas=1, refit=False, device="cpu").fit(X, y)
    assert 0 < sum(entries) <= 600**2


def test_faults_are_named():
    X, y = blobs()
    for message, params in {
        "'C' parameter": {"Cs": [1, -1]},
        "gammas is empty": {"gammas": []},
        "not a kernel matrix": {"kernel": "precomputed", "preprocessor": StandardScaler()},
        "refit must name one": {"scoring": ["accuracy", "f1_macro"]},
        "Fold 0 cannot be fitted.*same class": {
            "cv": [(np.flatnonzero(y == 0), np.flatnonzero(y))]
        },
    }.items():
        with pytest.raises(ValueError, match=message):
            SVCCV(**params).fit(X, y)


@pytest.mark.parametrize(
    "params",
    [
        {"error_score": 0},
        {"error_score": np.nan, "n_jobs": 2, "gammas": [0.2]},
        {"error_score": -1.0, "scoring": ["accuracy", "f1_macro"], "refit": "f1_macro"},
    ],
    ids=["number", "nan", "metrics"],
)
@pytest.mark.filterwarnings("ignore")
def test_a_fold_that_cannot_be_fitted_gets_the_error_score(params):
    X, y = blobs(spread=1.5)
    cv = [(np.flatnonzero(y == 0), np.flatnonzero(y)), *KFold(2).split(X)]
    search = SVCCV(**{"Cs": CS, "gammas": GAMMAS, "tol": 1e-8, "cv": cv} | params)
    assert_as_grid_search(search, X, y)
    with pytest.warns(FitFailedWarning, match="(3 of 9|6 of 18) fits failed.*same class") as said:
        search.fit(X, y)
    assert any("is NaN" in str(w.message) for w in said) == np.isnan(search.error_score)


def test_a_fold_that_fails_in_the_batch_leaves_the_others_their_scores(device):
    X, y = blobs(30, classes=2, spread=0.3)
    X[:10], y[:10] = X[10:20], 1 - y[10:20]  # No hard margin holds both the first and second ten.
    params = {"kernel": "linear", "tol": 1e-7, "device": device}
    cv = [(np.arange(10, 30), np.arange(15)), (np.arange(30), np.arange(15))]
    search = SVCCV(Cs=[1, np.inf], cv=cv, error_score=-1, **params)
    with pytest.warns(FitFailedWarning, match="1 of 4 fits failed.*fold 1.*No hard-margin"):
        results = search.fit(X, y).cv_results_
    hard = SVC(C=np.inf, **params).fit(X[10:], y[10:]).score(X[:15], y[:15])
    assert results["split0_test_score"][1] == hard
    assert results["split1_test_score"][1] == -1 < results["split1_test_score"][0]
    with pytest.raises(ValueError, match=r"^No hard-margin"):
        search.set_params(error_score="raise").fit(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_the_search_goes_on_after_a_failure():
    params = {"Cs": [1, np.inf], "epsilons": [0.01, 5], "kernel": "linear", "tol": 1e-8}
    search = SVRCV(**params, cv=2, error_score=-9)
    assert_as_grid_search(search, *noisy_wave(40))
    assert (search.cv_results_["mean_test_score"] == -9).tolist() == [False, False, True, False]


def test_if_every_fit_fails_so_does_the_search():
    def broken(left, right):
        raise KeyError("no such row")

    with pytest.raises(ValueError, match=r"All the 4 fits failed.*KeyError: 'no such row'"):
        SVCCV(kernel=broken, Cs=2, cv=2, error_score=0).fit(*blobs())


def picky(model, X, y):
    if model.C == 1:
        raise KeyError("not this C")
    return model.score(X, y)


@pytest.mark.parametrize("scoring", [picky, {"picky": picky, "plain": "accuracy"}])
@pytest.mark.filterwarnings("ignore")
def test_a_scorer_that_fails_gets_the_error_score(scoring):
    X, y = blobs(spread=1.5)
    search = SVCCV(Cs=CS, gammas=GAMMAS, scoring=scoring, refit=False, error_score=-1, tol=1e-8)
    assert_as_grid_search(search, X, y)
    with pytest.warns(UserWarning, match="(?s)10 of 30 fits could not be scored.*not this C"):
        search.fit(X, y)
    with pytest.raises(KeyError):
        search.set_params(error_score="raise").fit(X, y)


@pytest.mark.parametrize("name", ["SVCCV", "SVRCV"])
@pytest.mark.filterwarnings("ignore:The best")
def test_a_search_pickled_without_error_score_works_whole(name):
    stored = (Path(__file__).parents[1] / "stored" / f"v1/{name}.pickle").read_bytes()
    search = pickle.loads(stored)
    assert b"error_score" not in stored and "error_score" not in repr(search)
    assert clone(search).error_score == "raise"
    X, y = blobs(60)
    assert_array_equal(search.fit(X, y).predict(X), clone(search).fit(X, y).predict(X))


def edge_warnings(search, X, y):
    with warnings.catch_warnings(record=True, action="always") as said:
        search.fit(X, y)
    return [str(warning.message) for warning in said]


def test_a_default_grid_that_is_too_narrow_extends_itself():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    y = np.sin(18 * X[:, 0])
    search = SVRCV(Cs=[3, 10], gammas=3, cv=3)
    assert edge_warnings(search, X, y) == []
    gammas = np.unique(search.cv_results_["param_gamma"])
    assert_allclose(gammas * X.var(), 4.0 ** np.arange(-1, len(gammas) - 1))
    assert search.best_params_["gamma"] > gammas[2] and search.best_score_ > 0.95
    listed = clone(search).set_params(gammas=gammas).fit(X, y).cv_results_
    assert listed["params"] == search.cv_results_["params"]
    assert_allclose(listed["mean_test_score"], search.cv_results_["mean_test_score"], atol=1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_default_grids_follow_the_units_of_rows_and_targets(kernel):
    (X, y), search = noisy_wave(60), SVRCV(kernel=kernel, Cs=2, gammas=1, cv=2)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    for factor in (1e-4, 1e5):
        found = search.fit(X / factor, factor * y).cv_results_["mean_test_score"]
        assert_allclose(found, expected, atol=5e-3)


def test_the_best_candidate_so_far_wins_when_time_is_up(monkeypatch):
    (X, y), now = blobs(spread=1.5), [0.0]

    def slow(model, rows, labels):
        now[0] += 100
        return model.score(rows, labels)

    for module in (base, pieces):
        monkeypatch.setattr(module, "time", Mock(time=lambda: now[0], perf_counter=perf_counter))
    search = SVCCV(Cs=CS, gammas=[0.1, 0.3, 1], cv=2, scoring=slow, tol=1e-8)
    whole = search.fit(X, y).cv_results_
    for seconds, count in [(1, 1), (500, 3)]:
        with pytest.warns(ConvergenceWarning, match=f"out of time, after {count} of 9"):
            results = search.set_params(max_time=seconds).fit(X, y).cv_results_
        assert set(results["param_gamma"]) == {0.3}
        places = [whole["params"].index(params) for params in results["params"]]
        assert_array_equal(results["mean_test_score"], whole["mean_test_score"][places])
        assert search.best_score_ == results["mean_test_score"].max()
        assert search.best_params_["C"] == search.best_estimator_.C


@pytest.mark.parametrize(
    ("by_c", "expected"),
    [
        ([0.7, 0.8, 0.9], "largest.*Cs=[1e+07, 1e+08, 1e+09]"),
        ([-1.0, -2.0, -3.0], "smallest.*Cs=[1e-07, 1e-06, 1e-05]"),
        ([0.7, np.nan, 0.9], "largest"),
        ([0.7, 0.9, 0.8], None),
        ([0.9, 0.9, 0.8], None),
        ([0.7, 0.9, 0.90001], None),
        ([0.7, 0.9, 1.0], None),
        ([0.7, 0.8, (0.95, 0.7)], None),
    ],
    ids=["up", "down", "gap", "inside", "tie", "plateau", "perfect", "folds disagree"],
)
def test_an_edge_is_passed_and_at_last_reported_only_if_going_further_could_matter(by_c, expected):
    X, y = blobs(31)

    def scoring(model, rows, _):
        C = np.clip(model.C, 0.1, 1000)
        beyond = abs(np.log10(model.C / C)) / 50
        return np.resize(by_c[[0.1, 10, 1000].index(round(C, 3))], 2)[len(rows) % 2] + beyond

    said = edge_warnings(search := SVCCV(Cs=3, gammas=1, cv=2, scoring=scoring), X, y)
    assert len(search.cv_results_["params"]) == (7 if expected else 3)
    assert len(said) == bool(expected)
    assert not said or all(part in said[0] for part in expected.split(".*"))
    for Cs in ([0.1, 10, 1000], 2):  # The user's own values, and a grid that is all edge
        assert edge_warnings(SVCCV(Cs=Cs, gammas=1, cv=2, scoring=scoring), X, y) == []


def test_a_workers_warnings_and_one_bar_reach_the_user(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        SVCCV(Cs=2, gammas=2, max_iter=2, refit=False, n_jobs=2, verbose=True).fit(*blobs())
    shown = capsys.readouterr().err
    assert "20/20" in shown
    assert shown.count("\n") == 1


def score_on_a_worker(folder, model, X, y):
    """Accuracy, noting the worker's limits. The worker that scores fifth dies, once."""
    share = CpuBackend().free_bytes() / memory.available_bytes()
    with (Path(folder) / "log").open("a") as log:
        print(os.getpid(), threads.thread_limit(), share, file=log)
    if len((Path(folder) / "log").read_text().splitlines()) >= 5:
        try:
            (Path(folder) / "killed").touch(exist_ok=False)
            os._exit(1)
        except FileExistsError:
            pass
    return model.score(X, y)


@pytest.mark.slow
def test_dask_cluster_survives_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed", reason="Dask comes with the dask extra")
    X, y = blobs(400, spread=1.5)
    params = {"Cs": CS, "gammas": [0.1, 0.3, 1, 3], "device": "cpu"}
    local = SVCCV(**params).fit(X, y)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(**options, dashboard_address="127.0.0.1:0") as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        scoring = partial(score_on_a_worker, str(tmp_path))
        remote = SVCCV(**params, scoring=scoring, n_jobs=-1).fit(X, y)
    assert (tmp_path / "killed").exists()
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in (local, remote)))

    processes, limits, shares = np.loadtxt(tmp_path / "log").T
    assert len(set(processes)) >= 2 and os.getpid() not in processes
    assert limits.max() == 1
    assert np.median(shares) <= 1.1 / threads.cores()


@pytest.mark.parametrize("kernel", ["linear", "precomputed", lambda a, b: a @ b.T])
def test_gammas_that_cannot_be_searched_are_reported(kernel):
    X, y = blobs(30)
    with pytest.warns(UserWarning, match="gammas is ignored"):
        SVCCV(kernel=kernel, Cs=1, gammas=[0.1, 1, 10]).fit(X @ X.T, y)
    with warnings.catch_warnings(action="error"):
        SVCCV(kernel=kernel, Cs=1).fit(X @ X.T, y)


def test_a_solution_without_support_vectors_starts_the_next():
    X = np.random.default_rng(0).normal(size=(2400, 4))
    search = SVRCV(Cs=[1, 10], gammas=[0.1], epsilons=[0.1], cv=3, scoring=lambda *_: 0.0)
    assert not len(search.fit(X, 0.01 * X[:, 0]).best_estimator_.support_)
