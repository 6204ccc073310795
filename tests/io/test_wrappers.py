"""One-vs-rest, multilabel and several targets, as scikit-learn's wrappers and in ONNX."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, SVR, NuSVC, NuSVR, from_sklearn, load, save, to_sklearn

from ..support.oracle import blobs, kernel_values, thinned

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Label .* is present")

X, Y = blobs(80, classes=4, spread=1.5)
NAMES = np.array(list("dcab"), object)[Y]
LABELS = np.column_stack([Y == 0, Y > 1, X[:, 0] > 0, Y < 0, Y >= 0]).astype(int)
OVR = {"multi_class": "ovr"}
CASES = {
    "classes": (SVC(**OVR, class_weight={"a": 2}), pd.DataFrame(X, columns=list("wxyz")), NAMES),
    "probabilities": (NuSVC(**OVR, nu=0.3, probability=True), X, Y),
    "sparse": (SVC(**OVR, kernel="poly", coef0=1), thinned(X), Y),
    "precomputed": (SVC(**OVR, kernel="precomputed"), kernel_values(X, X, "rbf"), Y),
    "a class without weight": (SVC(**OVR, class_weight={2: 0}), X, Y),
    "labels": (SVC(**OVR), X, LABELS),
    "labels' probabilities": (SVC(**OVR, probability=True), X, LABELS),
    "targets": (SVR(), X, np.column_stack([X[:, :2], 0 * Y])),
    "sparse targets": (NuSVR(kernel="linear"), thinned(X), X[:, :2]),
    "sparse, with a constant target last": (SVR(), thinned(X), np.column_stack([X[:, 0], 0 * Y])),
    "sparse, with a constant target first": (SVR(), thinned(X), np.column_stack([0 * Y, X[:, 0]])),
}


def assert_same_answers(first, second, rows):
    """LIBSVM finds even two classes' probabilities by an iteration, which it stops early."""
    for method, atol in {"decision_function": 1e-9, "predict_proba": 0.01}.items():
        assert hasattr(first, method) == hasattr(second, method)
        if hasattr(first, method):
            assert_allclose(getattr(first, method)(rows), getattr(second, method)(rows), atol=atol)
    if is_classifier(first):
        assert_array_equal(first.predict(rows), second.predict(rows))
    else:
        assert_allclose(first.predict(rows), second.predict(rows), atol=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_there_and_back(case, tmp_path):
    model, rows, y = CASES[case]
    model = clone(model).fit(rows, y)
    twin = to_sklearn(model)
    assert type(twin) is (OneVsRestClassifier if is_classifier(model) else MultiOutputRegressor)
    assert b"gpusvm" not in pickle.dumps(twin)
    with warnings.catch_warnings(action="error"):
        assert_same_answers(twin, model, rows)

    save(from_sklearn(twin), tmp_path / "model")
    back = load(tmp_path / "model")
    assert type(back) is type(model)
    assert sorted(back.support_) == sorted(model.support_)
    assert_same_answers(back, model, rows)

    theirs = clone(twin).fit(rows, y)
    assert_same_answers(from_sklearn(theirs), theirs, rows)


def test_a_wrapper_of_two_classes_is_one_svm():
    theirs = OneVsRestClassifier(svm.SVC(probability=True)).fit(X, np.where(Y > 1, "yes", "no"))
    assert_same_answers(from_sklearn(theirs), theirs, X)


def test_parts_that_number_their_rows_differently_share_no_vector():
    theirs = MultiOutputRegressor(svm.SVR(gamma=0.3)).fit(X, X[:, :2])
    theirs.estimators_[1].fit(X[::-1], X[::-1, 1])
    assert_same_answers(from_sklearn(theirs), theirs, X)


def test_what_cannot_be_converted_is_named():
    mixed = MultiOutputRegressor(svm.SVR()).fit(X, X[:, :2])
    mixed.estimators_[1] = svm.SVR(gamma=9).fit(X, Y)
    for kind, message, model in [
        (TypeError, "not LogisticRegression", OneVsRestClassifier(LogisticRegression()).fit(X, Y)),
        (TypeError, "this SVC is gpusvm's", OneVsRestClassifier(SVC()).fit(X, Y)),
        (ValueError, "OneVsRestClassifier of SVR", OneVsRestClassifier(svm.SVR()).fit(X, Y)),
        (ValueError, "only one", MultiOutputRegressor(svm.SVR()).fit(X, X[:, :1])),
        (ValueError, "different kernels", mixed),
    ]:
        with pytest.raises(kind, match=message):
            from_sklearn(model)
    with pytest.raises(ValueError, match="kernel='laplacian'"):
        to_sklearn(SVC(**OVR, kernel="laplacian").fit(X, Y))


def through_onnx(model, y, **options):
    """A fitted pipeline, some rows, and what onnxruntime makes of them."""
    skl2onnx = pytest.importorskip("skl2onnx", reason="skl2onnx comes with the test extra")
    from onnxruntime import InferenceSession

    pipeline, rows = make_pipeline(StandardScaler(), model).fit(X, y), X.astype(np.float32)
    options = {OneVsRestClassifier: options} if options else None
    graph = skl2onnx.to_onnx(to_sklearn(pipeline), rows[:1], options=options)
    return pipeline, rows, InferenceSession(graph.SerializeToString()).run(None, {"X": rows})


@pytest.mark.parametrize("y", [NAMES, LABELS], ids=["classes", "labels"])
@pytest.mark.parametrize("probability", [False, True])
def test_classifiers_reach_onnx(y, probability):
    model = SVC(**OVR, probability=probability)
    pipeline, rows, (labels, scores) = through_onnx(
        model, y, zipmap=False, raw_scores=not probability
    )
    if probability:
        assert_allclose(scores, pipeline.predict_proba(rows), atol=0.01)
        return
    assert_allclose(scores, pipeline.decision_function(rows), atol=1e-4)
    assert_array_equal(labels if y is NAMES else scores > 0, pipeline.predict(rows))


def test_several_targets_reach_onnx():
    pipeline, rows, (found,) = through_onnx(SVR(), CASES["targets"][2])
    assert_allclose(found, pipeline.predict(rows), atol=1e-4)
