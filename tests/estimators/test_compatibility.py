"""gpusvm inside scikit-learn, judged by scikit-learn's own checks and tests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpusvm
from gpusvm import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

from ..conftest import ROOT
from ..support.oracle import blobs, noisy_sign

EXACT = {"gamma": 0.1, "tol": 1e-10}


def expected_failures(estimator):
    if estimator.tol == EXACT["tol"]:
        return {}
    reason = "gamma='scale' ignores weights, and tol is looser than the check's 1e-7; see EXACT"
    if isinstance(estimator, LinearSVC | LinearSVR):
        reason = "a duality gap does not fix the weights to the check's 1e-7; see tests/linear"
    checks = {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }
    if isinstance(estimator, NuSVC):
        checks["check_class_weight_classifiers"] = "its class weights make nu = 0.5 infeasible"
    return checks


@parametrize_with_checks(
    [
        *(cls() for cls in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)),
        *(cls(**EXACT) for cls in (SVC, SVR, NuSVR)),
        SVC(multi_class="ovr"),
        LinearSVC(),
        LinearSVR(),
        SVC(probability=True),
        SVCCV(Cs=2, gammas=1, cv=2),
        SVRCV(Cs=2, gammas=1, cv=2),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.skipif(
    tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9),
    reason="the exceptions in drop_in.py are those of scikit-learn 1.9's tests",
)
def test_scikit_learns_own_svm_tests(tmp_path):
    package = Path(sklearn.__file__).parent
    files = [package / "svm" / "tests" / name for name in ("test_svm.py", "test_sparse.py")]
    options = ["-q", "-p", "tests.support.drop_in", "-p", "no:cacheprovider", "-c", os.devnull]
    command = [sys.executable, "-m", "pytest", *options, f"--confcutdir={package}", *files]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout[-9000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 200


@pytest.mark.parametrize(
    "name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"]
)
def test_takes_scikit_learns_parameters(name):
    theirs, ours = getattr(svm, name)().get_params(), getattr(gpusvm, name)().get_params()
    assert {key for key in theirs if ours[key] != theirs[key]} <= {"cache_size", "probability"}
    model = getattr(gpusvm, name)(**theirs).fit(*noisy_sign())
    assert not hasattr(model, "predict_proba")
    assert all(f"\n{key} : " in type(model).__doc__ for key in ours)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: GridSearchCV(model, {"C": [0.01, 1]}),
        lambda model: CalibratedClassifierCV(model, ensemble=False),
        lambda model: BaggingClassifier(model, 3, random_state=0, bootstrap=False, max_samples=0.7),
        lambda model: RFE(model.set_params(kernel="linear"), n_features_to_select=2),
    ],
)
def test_meta_estimators_give_the_same_answers(wrap, tmp_path):
    X, y = blobs()
    joblib.dump(wrap(SVC(tol=1e-8)).fit(X, y), tmp_path / "model")
    ours = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(ours.predict(X), wrap(svm.SVC(tol=1e-8)).fit(X, y).predict(X))


def test_metadata_routing():
    (X, y), params = blobs(), {"sample_weight": np.arange(120) % 3 + 0.5}
    with sklearn.config_context(enable_metadata_routing=True):
        models = (cls(tol=1e-8).set_fit_request(sample_weight=True) for cls in (SVC, svm.SVC))
        models = (model.set_score_request(sample_weight=True) for model in models)
        assert_allclose(*(cross_val_score(model, X, y, params=params) for model in models))
