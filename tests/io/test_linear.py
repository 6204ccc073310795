"""Saving, pickling and converting LinearSVC and LinearSVR."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import gpusvm
from gpusvm import LinearSVC, LinearSVR
from gpusvm._io.native import Archive

from ..support.oracle import blobs, dense, thinned

pytestmark = pytest.mark.filterwarnings("ignore:Liblinear failed")

X, Y = blobs(60, classes=4)
X[0] = 0  # Without an intercept, this row is a tie.
CASES = {
    "two classes": (LinearSVC(), pd.DataFrame(X, columns=list("wxyz")), 5 - 12 * (Y % 2)),
    "two, tied": (LinearSVC(fit_intercept=False), X, Y % 2),
    "four, tied": (LinearSVC(fit_intercept=False, loss="hinge"), X, Y),
    "joint": (LinearSVC(multi_class="crammer_singer", class_weight={1: 2}), X, Y),
    "a class without weight": (LinearSVC(class_weight={1: 0}), X, Y),
    "sparsified": (LinearSVC("l1", C=0.1), thinned(X), Y),
    "regression": (LinearSVR(epsilon=0.1), X, Y),
    "through the origin": (LinearSVR(fit_intercept=False), thinned(X), Y),
}
each_case = pytest.mark.parametrize("case", CASES)


def fitted(case):
    model, rows, y = CASES[case]
    model = clone(model).fit(rows, y)
    return model.sparsify() if case == "sparsified" else model, rows


def assert_same_answers(first, second, rows):
    assert_allclose(first.predict(rows), second.predict(rows), atol=1e-12)
    if hasattr(second, "decision_function"):
        assert_allclose(first.decision_function(rows), second.decision_function(rows), atol=1e-12)


@each_case
def test_exact_round_trip(case, tmp_path):
    model, rows = fitted(case)
    gpusvm.save(model, tmp_path / "model")
    for again in (gpusvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert type(again) is type(model) and vars(again).keys() == vars(model).keys()
        for name, value in vars(model).items():
            found = getattr(again, name)
            assert type(found) is type(value)
            assert_array_equal(*(dense(v) if sparse.issparse(v) else v for v in (found, value)))
        assert_same_answers(again, model, rows)


@each_case
def test_scikit_learn_both_ways(case):
    model, rows = fitted(case)
    twin = gpusvm.to_sklearn(model)
    assert type(twin) is getattr(svm, type(model).__name__)
    assert_same_answers(twin, model, rows)

    back = gpusvm.from_sklearn(twin)
    assert back.get_params() == model.get_params() and vars(back).keys() == vars(model).keys()
    assert_same_answers(back, model, rows)
    theirs = clone(twin).fit(*CASES[case][1:])
    assert_same_answers(gpusvm.from_sklearn(theirs), theirs, rows)


@pytest.mark.parametrize("cls", [LinearSVC, LinearSVR])
def test_in_a_pipeline_as_far_as_onnx(cls, tmp_path):
    pipeline, rows = make_pipeline(MaxAbsScaler(), cls()).fit(X, Y), X.astype(np.float32)
    gpusvm.save(pipeline, tmp_path / "model")
    twin = gpusvm.to_sklearn(gpusvm.load(tmp_path / "model"))
    assert_same_answers(gpusvm.from_sklearn(twin), pipeline, X)

    skl2onnx = pytest.importorskip("skl2onnx", reason="skl2onnx comes with the test extra")
    from onnxruntime import InferenceSession

    graph = skl2onnx.to_onnx(twin, rows[:1], options={svm.LinearSVC: {}})
    session = InferenceSession(graph.SerializeToString())
    assert_allclose(session.run(None, {"X": rows})[0].ravel(), pipeline.predict(rows), atol=1e-4)


@each_case
def test_libsvm_predicts_the_same(case, tmp_path):
    (model, rows), path = fitted(case), str(tmp_path / "model")
    expected, rows = model.predict(rows), dense(rows)
    gpusvm.write_libsvm(model, path)
    again = gpusvm.read_libsvm(path, n_features=rows.shape[1])
    assert_allclose(again.predict(rows[1:]), expected[1:], atol=1e-12)  # It sorts the classes.

    svmutil = pytest.importorskip("libsvm.svmutil", reason="LIBSVM comes with the test extra")
    found = svmutil.svm_predict([], rows.tolist(), svmutil.svm_load_model(path), "-q")[0]
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("case", "name", "edit"),
    [
        ("joint", "coef_", lambda a: a[1:]),
        ("joint", "coef_", lambda a: a.astype(str)),
        ("joint", "intercept_", lambda a: a[1:]),
        ("joint", "classes_", lambda a: a[:1]),
        ("two classes", "feature_names_in_", lambda a: a[1:]),
        ("regression", "coef_", lambda a: a[1:]),
        ("sparsified", "coef_", lambda a: type(a)((a.data, a.indices + 99, a.indptr), a.shape)),
    ],
)
def test_inconsistent_models_are_neither_saved_nor_loaded(tmp_path, case, name, edit):
    model, path = fitted(case)[0], tmp_path / "model"
    setattr(model, name, edit(getattr(model, name)))
    with pytest.raises(ValueError, match=f"{name}|indices"):
        gpusvm.save(model, path)
    with path.open("wb") as file:
        Archive(model).write(file)
    with pytest.raises(ValueError, match=f"cannot be loaded.*({name}|indices)"):
        gpusvm.load(path)


def test_what_cannot_be_converted_is_named(tmp_path):
    for write in (gpusvm.save, gpusvm.write_libsvm):
        with pytest.raises(NotFittedError):
            write(LinearSVC(), tmp_path / "model")
    with pytest.raises(NotFittedError):
        gpusvm.from_sklearn(svm.LinearSVR())
    with pytest.raises(ValueError, match="labels are 32-bit integers"):
        gpusvm.write_libsvm(LinearSVC().fit(X, Y.astype(str)), tmp_path / "model")
    for wrapper in (OneVsRestClassifier, lambda svm: CalibratedClassifierCV(svm, ensemble=False)):
        with pytest.raises(ValueError, match="LinearSVC alone or in a pipeline"):
            gpusvm.from_sklearn(wrapper(svm.LinearSVC()).fit(X, Y > 0))
