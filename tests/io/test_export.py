"""Converting pipelines and searches, and converting for a scikit-learn without `probability`."""

import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from gpusvm import SVC, SVCCV, SVR, SVRCV, NuSVC, from_sklearn, to_sklearn

from ..support.oracle import blobs

X, Y = blobs(90)
FRAME = pd.DataFrame(X, columns=list("abcd"))
GRID = {"Cs": [1, 4], "gammas": [0.2], "cv": 2}


def scaled(model):
    return make_pipeline(StandardScaler(), model)


@pytest.mark.parametrize(
    "model",
    [
        scaled(SVC()),
        Pipeline([("skip", "passthrough"), ("a", scaled(MinMaxScaler())), ("b", scaled(SVR()))]),
        SVRCV(**GRID),
        scaled(SVCCV(**GRID)),
        GridSearchCV(scaled(NuSVC()), {"nusvc__nu": [0.3, 0.5]}, cv=2),
    ],
    ids=["pipeline", "nested", "search", "search in a pipeline", "pipeline in a search"],
)
def test_pipelines_and_searches(model):
    before = pickle.dumps(model.fit(FRAME, Y))
    twin = to_sklearn(model)
    assert pickle.dumps(model) == before
    assert b"gpusvm" not in pickle.dumps(twin)
    back, expected = from_sklearn(twin), model.predict(FRAME)
    assert b"sklearn.svm" not in pickle.dumps(back)
    assert_allclose(twin.predict(FRAME), expected, atol=1e-9)

    twin.fit(FRAME + 5, Y)  # The three share nothing.
    for unchanged in (model, back):
        assert_allclose(unchanged.predict(FRAME), expected, atol=1e-9)


def test_what_cannot_be_converted_is_named():
    selector = RFE(SVC(kernel="linear"))
    for kind, message, model in [
        (NotFittedError, "not fitted", SVCCV()),
        (NotFittedError, "not fitted", scaled(SVC())),
        (ValueError, "refit=False", SVCCV(**GRID, refit=False).fit(X, Y)),
        (TypeError, "not .*LogisticRegression", scaled(LogisticRegression()).fit(X, Y)),
        (ValueError, "'rfe__estimator' is gpusvm's", make_pipeline(selector, SVC()).fit(X, Y)),
    ]:
        with pytest.raises(kind, match=message):
            to_sklearn(model)
    for params, y in [({}, Y > 0), ({"ensemble": False}, Y)]:
        with pytest.raises(ValueError, match="only with two classes"):
            from_sklearn(CalibratedClassifierCV(svm.SVC(), **params).fit(X, y))


def test_a_calibrated_svm_is_imported():
    theirs = CalibratedClassifierCV(svm.SVC(), ensemble=False).fit(X, Y > 0)
    assert_allclose(from_sklearn(theirs).predict_proba(X), theirs.predict_proba(X), atol=2e-7)


@pytest.fixture
def no_probability(monkeypatch):
    """Stand-ins for SVC and NuSVC without what scikit-learn 1.9 says that 1.11 will remove."""

    def missing(self):
        raise AttributeError("removed")

    def stand_in(base):
        signature = inspect.signature(base.__init__)
        kept = [value for name, value in signature.parameters.items() if name != "probability"]

        def __init__(self, **params):
            base.__init__(self, **params)
            self.__dict__.pop("probability", None)

        __init__.__signature__ = signature.replace(parameters=kept)
        removed = dict.fromkeys(["probA_", "probB_", "predict_proba"], property(missing))
        return type(base.__name__, (base,), {"__init__": __init__, **removed, "probability": False})

    for name in ("SVC", "NuSVC"):
        monkeypatch.setattr(svm, name, stand_in(getattr(svm, name)))
        monkeypatch.setattr(svm._classes, name, getattr(svm, name))
    assert "probability" not in svm.SVC().get_params() and not hasattr(svm.SVC(), "predict_proba")


@pytest.mark.parametrize("cls", [SVC, NuSVC])
def test_two_classes_keep_their_probabilities_in_a_calibrator(no_probability, cls):
    model = cls(probability=True).fit(FRAME, np.array(["yes", "no", "no"])[Y])
    with pytest.warns(UserWarning, match="CalibratedClassifierCV.*probability=False"):
        twin = to_sklearn(model)
    assert type(twin) is CalibratedClassifierCV and twin.feature_names_in_.tolist() == list("abcd")
    chances = model.predict_proba(FRAME)
    assert_allclose(twin.predict_proba(FRAME), chances, rtol=0, atol=2e-7)
    assert_array_equal(twin.predict(FRAME), model.classes_[chances.argmax(axis=1)])
    back = from_sklearn(twin)
    assert_allclose(back.predict_proba(FRAME), chances, atol=1e-12)
    assert_array_equal(back.predict(FRAME), model.predict(FRAME))

    with warnings.catch_warnings(action="error"):
        bare = to_sklearn(model.set_params(probability=False))
    assert_array_equal(bare.predict(FRAME), model.predict(FRAME))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_more_classes_lose_them_with_a_warning(no_probability):
    model = scaled(SVC(probability=True)).fit(X, Y)
    with pytest.warns(UserWarning, match="left out"):
        twin = to_sklearn(model)
    assert not hasattr(twin, "predict_proba") and "probability" not in vars(twin[-1])
    assert_allclose(twin.decision_function(X), model.decision_function(X), atol=1e-9)

    theirs = clone(twin).fit(X, Y)
    expected = theirs.decision_function(X)
    del theirs[-1]._probA, theirs[-1]._probB
    back = from_sklearn(theirs)
    assert not hasattr(back, "predict_proba")
    assert_allclose(back.decision_function(X), expected, atol=1e-9)


def test_one_vs_rest_keeps_its_probabilities_in_calibrators(no_probability):
    model = SVC(probability=True, multi_class="ovr").fit(X, Y)
    with pytest.warns(UserWarning, match="CalibratedClassifierCV") as said:
        twin = to_sklearn(model)
    assert len(said) == 1
    for each in (twin, from_sklearn(twin)):
        assert_allclose(each.predict_proba(X), model.predict_proba(X), atol=1e-6)
