"""What a script that was written for scikit-learn sees under the patch."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

from gpusvm._patch.stand_ins import STAND_INS, SVC, SVR, NuSVC, OneClassSVM

from ..support.oracle import blobs

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Liblinear failed")
each_stand_in = pytest.mark.parametrize("cls", STAND_INS, ids=lambda cls: cls.__name__)

X, Y = blobs(60, spread=1.5)


def public(estimator):
    return {name for name in dir(estimator) if name[0] != "_" and hasattr(estimator, name)}


@each_stand_in
def test_it_has_the_originals_parameters_methods_and_attributes(cls):
    theirs, ours = (inspect.signature(each).parameters for each in (cls.original, cls))
    assert all(ours[name].kind == parameter.kind for name, parameter in theirs.items())
    assert list(inspect.signature(cls.fit).parameters) == ["self", "X", "y", "sample_weight"]

    theirs, ours = cls.original().fit(X, Y), cls().fit(X, Y)
    for name in public(theirs):
        expected = getattr(theirs, name)
        if callable(expected):
            assert callable(getattr(ours, name))
        elif name.endswith("_"):
            found = getattr(ours, name)
            assert (type(found), np.ndim(found)) == (type(expected), np.ndim(expected)), name
    assert hasattr(ours, "predict_proba") == hasattr(theirs, "predict_proba")


@each_stand_in
def test_scikit_learns_solvers_never_run(cls, monkeypatch):
    monkeypatch.setattr(cls.original, "fit", None)
    assert cls().fit(X, Y).device_ == "cpu"


@each_stand_in
@pytest.mark.parametrize("seed", [None, 3, np.random.RandomState(3)], ids=["None", "int", "state"])
def test_a_scripts_random_numbers_stay_the_same(cls, seed):
    draws = []
    for each in (cls.original, cls):
        known = each().get_params()
        wanted = {"random_state": seed, "probability": True}
        model = clone(each(**{name: value for name, value in wanted.items() if name in known}))
        np.random.seed(0)  # noqa: NPY002
        own = getattr(model.fit(X, Y), "random_state", None)
        draws.append([np.random.rand(), own.rand() if hasattr(own, "rand") else own])  # noqa: NPY002
    assert draws[0] == draws[1]


@pytest.mark.parametrize("class_weight", ["balanced", {0: 50}])
def test_nu_svc_pays_no_heed_to_class_weights(class_weight):
    params = {"class_weight": class_weight, "tol": 1e-8}
    ours, theirs = (each(**params).fit(X, Y > 0) for each in (NuSVC, svm.NuSVC))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)
    assert ours.class_weight == class_weight
    with pytest.raises(ValueError, match="'class_weight' parameter"):
        NuSVC(class_weight="heavy").fit(X, Y)


@pytest.mark.parametrize("y", [Y, Y > 0], ids=["three classes", "two"])
def test_the_private_attributes_that_exporters_read(y):
    ours, theirs = (each(tol=1e-8).fit(X, y) for each in (SVC, svm.SVC))
    for name in ("_gamma", "_n_support", "_dual_coef_", "_intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4)
    for model in (ours, theirs):
        model._intercept_, model._gamma = model._intercept_ + 0.5, 0.3
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("cls", [SVC, NuSVC])
def test_many_classes_are_as_confident_as_in_scikit_learn(cls):
    rows, y = blobs(240, 8, classes=12, spread=0.5)
    sharpened, ours, theirs = (
        each(probability=True, random_state=0).fit(rows, y).predict_proba(rows).max(axis=1).mean()
        for each in (cls.ours, cls, cls.original)
    )
    assert abs(ours - theirs) < 0.02 < sharpened - theirs


def test_an_edit_that_would_be_lost_is_refused():
    with pytest.raises(ValueError, match="read-only"):
        SVC().fit(X, Y > 0)._intercept_[0] += 1


def scaling(base):
    class Scaling(base):
        def __init__(self, tol=1e-8, centre=True):
            super().__init__(tol=tol)
            self.centre = centre

        def fit(self, X, y=None):
            self.scaler_ = StandardScaler(with_mean=self.centre).fit(X)
            return base.fit(self, self.scaler_.transform(X), y)

        def predict(self, X):
            return super().predict(self.scaler_.transform(X))

    return Scaling


@pytest.mark.parametrize("cls", [SVC, SVR])
def test_a_subclass_keeps_its_parameters_and_attributes(cls):
    ours, theirs = (clone(scaling(base)(centre=False)).fit(X, Y) for base in (cls, cls.original))
    assert ours.get_params() == theirs.get_params()
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)


@each_stand_in
def test_a_subclass_that_was_pickled_without_the_patch_opens_under_it(cls):
    theirs = scaling(cls.original)(tol=1e-3)
    for is_fitted in (False, True):
        ours = object.__new__(scaling(cls))
        ours.__setstate__(dict(vars(theirs.fit(X, Y) if is_fitted else theirs)))
        assert ours.get_params() == theirs.get_params()
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)
    assert ours.fit(X, Y).device_ == "cpu"


def test_a_subclass_may_pickle_its_plain_dict():
    model, again = SVC().fit(X, Y), object.__new__(SVC)
    again.__setstate__(dict(vars(model)))
    assert_array_equal(again.predict(X), model.predict(X))


def test_fit_predict_goes_through_a_subclass():
    model = scaling(OneClassSVM)()
    assert_array_equal(model.fit_predict(100 * X), model.predict(100 * X))


def test_a_second_fit_forgets_the_first():
    model = SVC().fit(pd.DataFrame(X, columns=list("abcd")), Y).fit(X[:, :2], Y)
    assert not hasattr(model, "feature_names_in_") and model.n_features_in_ == 2


def test_answers_are_numpys_for_tensors(torch):
    model = SVC().fit(torch.asarray(X), torch.asarray(Y))
    assert type(model.predict(torch.asarray(X))) is np.ndarray


def test_answers_are_numpys_for_any_array():
    xp = pytest.importorskip("array_api_strict", reason="it comes with the test extra")
    model = SVC(probability=True).fit(X, Y)
    for method in (model.predict, model.decision_function, model.predict_proba):
        assert type(method(xp.asarray(X))) is np.ndarray
