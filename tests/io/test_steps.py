"""Pipelines of scalers and a model, in our own files."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)

import gpusvm
from gpusvm import SVC, SVR
from gpusvm._io.native import Archive
from gpusvm._io.scaling import Scaling, scale_wide_rows

from ..support.archives import edit_archive
from ..support.oracle import blobs, thinned

X, Y = blobs(40)
FRAME = pd.DataFrame(X, columns=["größe", "b b", "c", "=d"])
CASES = {
    "standard": ([StandardScaler()], FRAME),
    "float32": ([StandardScaler(), MinMaxScaler()], X.astype(np.float32)),
    "switched off": ([StandardScaler(with_mean=False, with_std=False)], X),
    "min-max": ([MinMaxScaler((-1, 2), clip=True)], X),
    "sparse": ([MaxAbsScaler(), StandardScaler(with_mean=False), Normalizer("l1")], thinned(X)),
    "robust": ([RobustScaler(with_centering=False, quantile_range=(10, 90.0))], X),
    "frames throughout": ([RobustScaler().set_output(transform="pandas")], FRAME),
    "left out": (["passthrough", None, Normalizer()], X),
    "the model alone": ([], FRAME),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("case", CASES)
def test_a_pipeline_comes_back_alike(path, case):
    steps, rows = CASES[case]
    named = [(f"step {at}", step) for at, step in enumerate([*steps, SVC(probability=True)])]
    pipeline = clone(Pipeline(named)).fit(rows, Y)
    gpusvm.save(pipeline, path)
    again = gpusvm.load(path)
    assert repr(again) == repr(pipeline)
    for (_, found), (_, step) in zip(again.steps[:-1], pipeline.steps[:-1], strict=True):
        assert_equal(getattr(found, "__dict__", found), getattr(step, "__dict__", step))
    with warnings.catch_warnings(action="error"):
        assert_array_equal(again.predict_proba(rows), pipeline.predict_proba(rows))
    if rows is FRAME:
        with pytest.raises(ValueError, match="feature names"):
            again.predict(FRAME.iloc[:, ::-1])


def test_a_loaded_scaler_can_learn_on(path):
    gpusvm.save(pipeline := make_pipeline(StandardScaler(), SVR()).fit(X, Y), path)
    found, expected = (each[0].partial_fit(2 * X) for each in (gpusvm.load(path), pipeline))
    assert_array_equal(found.scale_, expected.scale_)


def test_the_command_lines_scaling_of_wide_rows_is_saved_again(path):
    scaling = Scaling(np.array([1, 3]), np.array([0.0, 2.0]), np.array([4.0, 0.5]))
    scaler = FunctionTransformer(scale_wide_rows, kw_args=scaling._asdict())
    gpusvm.save(pipeline := make_pipeline(scaler, SVR()).fit(X, Y), path)
    assert_equal(Archive.from_bytes(path.read_bytes(), path).steps, (scaling,))
    np.testing.assert_allclose(gpusvm.load(path).predict(X), pipeline.predict(X), atol=1e-12)


class Clipping(StandardScaler):
    def transform(self, X):
        return super().transform(X).clip(-1, 1)


@pytest.mark.parametrize(
    "step", [PCA(), Clipping(), FunctionTransformer(np.tanh), make_pipeline(Normalizer())], ids=repr
)
def test_another_step_is_refused_by_name(path, step):
    pipeline = Pipeline([("mine", clone(step)), ("svm", SVC())]).fit(X, Y)
    with pytest.raises(TypeError, match=f"'mine', a {type(step).__name__}.*joblib"):
        gpusvm.save(pipeline, path)
    assert not path.exists()


def test_steps_that_do_not_suit_the_model_are_not_saved(path):
    model = SVC().fit(X, Y)
    with pytest.raises(NotFittedError):
        gpusvm.save(make_pipeline(StandardScaler(), model), path)
    with pytest.raises(ValueError, match="does not have the model's 4 columns"):
        gpusvm.save(make_pipeline(StandardScaler().fit(X[:, :2]), model), path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"MinMaxScaler"', '"PCA"', "unknown kind 'PCA'"),
        ('"MinMaxScaler"', '"passthrough"', "unknown kind 'passthrough'"),
        ('"clip"', '"transform"', "MinMaxScaler has no 'transform'"),
        ('"clip", true', '"clip", "yes"', "'clip' parameter"),
        ('"clip", true', '"output", "os"', "has no 'output'"),
        ('"min_"', '"feature_range"', "'feature_range' parameter"),
        ('"n_features_in_", 4', '"n_features_in_", 5', "the model's 4 columns"),
        ('"minmaxscaler", ', "", "step_names is"),
        ('"steps"', '"scaling"', "unknown key 'scaling'"),
        ('"SVC"', '"Pipeline"', "unknown estimator 'Pipeline'"),
    ],
)
def test_nothing_in_a_step_is_passed_over(path, old, new, cause):
    gpusvm.save(make_pipeline(MinMaxScaler(clip=True), SVC()).fit(X, Y), path)

    def edit(header, _):
        edited = json.loads(json.dumps(header).replace(old, new))
        header.clear()
        header.update(edited)

    edit_archive(path, edit)
    with pytest.raises(ValueError, match=f"cannot be loaded.*{cause}"):
        gpusvm.load(path)


@pytest.mark.parametrize("figures", [None, np.ones(1), np.array(list("abcd"))], ids=repr)
def test_a_scaler_needs_a_figure_for_each_column(path, figures):
    pipeline = make_pipeline(StandardScaler(), SVC()).fit(X, Y)
    pipeline[0].mean_ = figures
    with path.open("wb") as file:
        Archive(pipeline[1], (pipeline[0],)).write(file)
    with pytest.raises(ValueError, match="mean_ is not a number for each column"):
        gpusvm.load(path)
