"""The planner stores the whole matrix of a fit that will have many support vectors."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone

from gpusvm import SVC, OneClassSVM
from gpusvm._backends import cpu_backend
from gpusvm._kernels.formulas import Rbf
from gpusvm._kernels.training import FeatureSet, Storage
from gpusvm._solvers import engine
from gpusvm._solvers.plan.planner import Method, Plan
from gpusvm._solvers.problem.formulations import c_svc
from gpusvm._solvers.problem.tasks import one_vs_one
from gpusvm._solvers.smo import pilot

from ..support.oracle import blobs

ROWS = 6000
X, SIDE = blobs(ROWS, 120, classes=2)
NOISE = np.random.default_rng(1).integers(2, size=ROWS)
RARE = np.arange(ROWS) % 60 == 0
THRICE = np.arange(ROWS) // 3


def problems_of(y, C=1.0):
    return c_svc(one_vs_one(y, y.max() + 1, np.ones(len(y))), C)


def loss_of(rows, problems):
    gram = FeatureSet(cpu_backend(), Rbf(0.01), rows, None).gram(np.float64)
    return pilot.pilot_loss(Plan(np.float64, Method.SMO, {}), gram, problems)


@pytest.mark.parametrize(
    ("model", "data", "storage"),
    [
        (SVC(), (X, NOISE), Storage.MATRIX),
        (SVC(), (X, SIDE), Storage.CACHE),
        (SVC(), blobs(5000, 700, classes=2), Storage.CACHE),  # Half of its sample is support.
        (SVC(), (X, np.arange(ROWS) == 0), Storage.CACHE),  # Its sample has one class.
        (SVC(cache_size=50), (X, NOISE), Storage.CACHE),
        (SVC(C=np.inf), (X, NOISE), Storage.MATRIX),
        (SVC(class_weight="balanced"), (X + 0.4 * RARE[:, None], RARE), Storage.CACHE),
        (SVC(), (X, NOISE, np.arange(ROWS) % 3 == 0), Storage.CACHE),  # Most rows weigh nothing.
        (SVC(), (X[THRICE], NOISE[THRICE]), Storage.CACHE),  # Duplicates are merged.
        (OneClassSVM(nu=0.7), (X[THRICE],), Storage.CACHE),
        (SVC(max_iter=100), (X, NOISE), Storage.CACHE),
        (SVC(gamma=2e-5), (X, SIDE), Storage.CACHE),  # At this C, a sample would underfit.
        (OneClassSVM(nu=0.7), (X,), Storage.MATRIX),
        (OneClassSVM(nu=0.05), (X,), Storage.CACHE),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_storage_follows_the_support_vectors(monkeypatch, model, data, storage):
    plans, make = [], engine.make_plan
    monkeypatch.setattr(engine, "make_plan", lambda *given: plans.append(make(*given)) or plans[-1])
    model = clone(model).set_params(device="cpu").fit(*data)
    assert plans[0].storage is storage
    if model.cache_size is None:
        assert (len(np.unique(model.support_vectors_[:, 0])) > len(data[0]) / 3) == (
            storage is Storage.MATRIX
        )


@pytest.mark.parametrize("C", [0.02, 0.3])
def test_the_loss_is_libsvms_hinge_loss_on_the_unseen_rows(C):
    rows, y = blobs(ROWS, 30, classes=2, spread=4)
    sample, is_seen = pilot._draw(problems := problems_of(y, C))
    seen, unseen = sample.rows[is_seen], sample.rows[~is_seen]
    theirs = svm.SVC(C=16 * C, gamma=0.01).fit(rows[seen], y[seen])
    hinge = np.maximum(1 - (2 * y[unseen] - 1) * theirs.decision_function(rows[unseen]), 0)
    assert loss_of(rows, problems) == pytest.approx(hinge.mean(), abs=0.02)


def test_small_pairs_may_be_missing_from_the_sample():
    problems = problems_of(np.r_[2, 3, 4, NOISE[3:]])
    sample, _ = pilot._draw(problems)
    assert len(sample) < 8 and sample.counts.all()
    assert 0 <= loss_of(X, problems) < 2


def test_a_pilot_leaves_no_trace(monkeypatch):
    asked = []
    monkeypatch.setattr(engine, "pilot_loss", lambda *a: asked.append(pilot.pilot_loss(*a)) or 0)
    after_a_pilot = SVC(device="cpu").fit(X, SIDE)
    monkeypatch.setattr(engine, "pilot_loss", lambda *_: 0)
    without = SVC(device="cpu").fit(X, SIDE)
    assert len(asked) == 1
    assert np.array_equal(after_a_pilot.dual_coef_, without.dual_coef_)
    assert np.array_equal(after_a_pilot.n_iter_, without.n_iter_)
