"""Where the patch reaches, and that it can be taken out again."""

import itertools
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.multiclass import OneVsRestClassifier

import gpusvm

from ..conftest import ROOT
from ..support.oracle import blobs

pytestmark = pytest.mark.filterwarnings("ignore:Liblinear failed")

X, Y = blobs(60)
NAMES = [name for name in svm.__all__ if name != "l1_min_c"]
ORIGINALS = {name: getattr(svm, name) for name in NAMES}


def test_the_patch_goes_in_and_out(patched):
    gpusvm.patch_sklearn()
    for name in NAMES:
        assert issubclass(getattr(svm, name), getattr(gpusvm, name))
        assert repr(getattr(svm, name)()) == f"{name}()"
    for _ in range(2):
        gpusvm.unpatch_sklearn()
        assert {name: getattr(svm, name) for name in NAMES} == ORIGINALS


@pytest.mark.parametrize("name", NAMES)
def test_isinstance_holds_across_the_patch(patched, name):
    stand_in, original, ours = getattr(svm, name), ORIGINALS[name], getattr(gpusvm, name)
    assert all(isinstance(cls(), stand_in) for cls in (stand_in, original, ours))
    assert isinstance(stand_in(), original)
    assert not isinstance(original(), ours) and not isinstance(ours(), original)
    assert not isinstance(original(), type("Child", (stand_in,), {}))
    assert [other for other in NAMES if isinstance(original(), getattr(svm, other))] == [name]


@pytest.mark.parametrize("name", NAMES)
def test_pickles_open_as_what_they_were(patched, name):
    for cls in (ORIGINALS[name], getattr(svm, name)):
        model = cls().fit(X, Y)
        for made, opened in itertools.permutations([gpusvm.patch_sklearn, gpusvm.unpatch_sklearn]):
            made()
            pickled = pickle.dumps(model)
            opened()
            again = pickle.loads(pickled)
            assert type(again) is cls and b"gpusvm._" not in pickled
            assert_array_equal(again.predict(X), model.predict(X))


@pytest.mark.parametrize("name", NAMES)
def test_the_converters_work_under_the_patch(patched, name, tmp_path):
    model = getattr(svm, name)().fit(X, Y)
    gpusvm.save(model, tmp_path / "model")
    twin = gpusvm.to_sklearn(model)
    assert type(twin) is ORIGINALS[name]
    for ours in (
        gpusvm.from_sklearn(twin),
        gpusvm.from_sklearn(model),
        gpusvm.load(tmp_path / "model"),
    ):
        assert type(ours) is getattr(gpusvm, name)
        assert_allclose(ours.predict(X), model.predict(X), atol=1e-9)


def test_wrappers_of_stand_ins_are_converted(patched):
    wrapper = OneVsRestClassifier(svm.SVC()).fit(X, Y)
    assert_allclose(gpusvm.from_sklearn(wrapper).decision_function(X), wrapper.decision_function(X))
    wrapper = CalibratedClassifierCV(svm.SVC(), ensemble=False).fit(X, Y > 0)
    assert_allclose(
        gpusvm.from_sklearn(wrapper).predict_proba(X), wrapper.predict_proba(X), atol=2e-7
    )


def test_scikit_learns_own_default_follows_the_patch(patched):
    def default():
        return type(CalibratedClassifierCV(cv=2).fit(X, Y).calibrated_classifiers_[0].estimator)

    assert default() is gpusvm.patch_sklearn.LinearSVC
    gpusvm.unpatch_sklearn()
    assert default() is ORIGINALS["LinearSVC"]


@pytest.mark.slow
def test_joblibs_workers_follow_the_patch(patched):
    def look():
        from sklearn.svm import SVC

        return SVC.__module__.partition(".")[0]

    def seen():
        return set(joblib.Parallel(2)(joblib.delayed(look)() for _ in range(4)))

    assert seen() == {"gpusvm"}
    gpusvm.unpatch_sklearn()
    assert seen() == {"sklearn"}


def test_the_callers_own_initializer_runs_after_the_patch(patched, monkeypatch):
    def start_here(backend, *_, initializer, initargs, **__):
        gpusvm.unpatch_sklearn()
        initializer(*initargs)
        return 2

    monkeypatch.setattr(joblib.parallel.LokyBackend, "configure", start_here)
    backend, seen = joblib.parallel.BACKENDS["loky"](), []
    backend.configure(2, initializer=lambda word: seen.append((word, svm.SVC)), initargs=("hi",))
    assert seen == [("hi", gpusvm.patch_sklearn.SVC)]


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.slow
def test_a_pickle_opens_in_a_process_that_it_leaves_unpatched(patched, tmp_path):
    joblib.dump(model := svm.SVC().fit(X, Y), tmp_path / "model")
    code = """
import sys, joblib, sklearn.svm
print(*joblib.load(sys.argv[1]).predict([[0, 0, 0, 0]]), sklearn.svm.SVC.__module__)
"""
    expected = [str(model.predict(np.zeros((1, 4)))[0]), ORIGINALS["SVC"].__module__]
    assert run_python(code, tmp_path / "model") == expected


@pytest.mark.slow
def test_a_notebook_loads_the_extension():
    pytest.importorskip("IPython", reason="IPython comes with the notebooks' kernel")
    code = """
from IPython import InteractiveShell
cell = "%load_ext gpusvm\\nfrom sklearn.svm import SVC\\nprint(SVC.__module__)"
InteractiveShell.instance().run_cell(cell).raise_error()
"""
    assert run_python(code) == ["gpusvm"]


@pytest.mark.slow
def test_an_unedited_script_exports_to_onnx():
    pytest.importorskip("skl2onnx", reason="skl2onnx comes with the test extra")
    code = """
import gpusvm
gpusvm.patch_sklearn()
from onnxruntime import InferenceSession
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.svm import SVC

X, y = load_iris(return_X_y=True)
model, rows = SVC().fit(X, y), X.astype("float32")
session = InferenceSession(to_onnx(model, rows[:1]).SerializeToString())
print((session.run(None, {"X": rows})[0] == model.predict(rows)).all())
"""
    assert run_python(code) == ["True"]
