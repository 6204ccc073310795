"""Time limits, Ctrl-C, resuming and callbacks. No test depends on how long anything takes."""

import itertools
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import gpusvm
from gpusvm import SVC, SVR
from gpusvm._backends.cpu import CpuBackend
from gpusvm._solvers import clock
from gpusvm._solvers.problem.warm_start import WarmStart
from gpusvm._solvers.smo import state, sub_batches

from ..support.oracle import assert_truthful, audit, blobs, noisy_sign, noisy_wave, thinned
from ..support.scenarios import MODELS, out_of_time_after


def stopped(model, X, y, checks=2):
    with out_of_time_after(checks), pytest.warns(ConvergenceWarning, match=r"max_time=1e\+09"):
        return model.set_params(max_time=1e9).fit(X, y)


@pytest.fixture
def starts(monkeypatch):
    """The number of coefficients whose kernel rows each solve had to compute before it began."""
    counts, catch_up = [], sub_batches._catch_up

    def watched(smo, device_state, sub_batch, start: WarmStart):
        counts.append(np.count_nonzero(sub_batch.start.sum(axis=0) != start.dual_coef))
        catch_up(smo, device_state, sub_batch, start)

    monkeypatch.setattr(sub_batches, "_catch_up", watched)
    return counts


@pytest.mark.parametrize("solver", ["smo", "pg"])
@pytest.mark.parametrize("name", MODELS)
def test_a_fit_out_of_time_is_feasible_and_says_so(name, solver):
    X, y = (noisy_wave if name.endswith("SVR") else noisy_sign)(2500 if solver == "smo" else 300)
    model = stopped(getattr(gpusvm, name)(solver=solver), X, y, checks=1)
    assert model.fit_status_ == 1 and not hasattr(model, "_checkpoint")
    assert_truthful(model, X, y)


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
@pytest.mark.parametrize("checks", [0, 2])
def test_a_classifier_out_of_time_beats_chance(name, checks):
    X, y = noisy_sign(5000)
    assert stopped(getattr(gpusvm, name)(), X, y, checks).score(X, y) > 0.7


@pytest.mark.parametrize("solver", ["smo", "pg"])
@pytest.mark.parametrize("checks", [0, 1])
def test_every_class_pair_gets_a_share_of_the_time(hardware, monkeypatch, solver, checks):
    # As one sub-batch, all pairs would be solved before the first look at the clock.
    monkeypatch.setattr(CpuBackend, "tuning", CpuBackend.tuning._replace(sub_batch_bytes=3 << 20))
    X, y = make_blobs(3000, 20, centers=30, cluster_std=6, random_state=0)
    model = stopped(SVC(solver=solver, device=hardware), X, y, checks)
    assert model.n_iter_.min() > 0
    assert model.score(X, y) > 0.85


def test_a_sub_batch_that_its_share_cuts_short_gets_another_turn(device, monkeypatch):
    """The clock jumps past the first sub_batch's share, but far from the limit."""
    ticks = itertools.chain([0.0] * 3, itertools.repeat(6e8))
    monkeypatch.setattr(clock, "perf_counter", lambda: next(ticks))
    monkeypatch.setattr(clock.Clock, "measure", lambda *_: None)
    monkeypatch.setattr("gpusvm._solvers.plan.planner._sub_batch", lambda *_: (1, ""))
    monkeypatch.setattr("gpusvm._solvers.plan.costs.whole_set", lambda _: 1 << 20)
    monkeypatch.setattr("gpusvm._solvers.plan.costs.LARGEST_SET", 32)
    monkeypatch.setattr("gpusvm._solvers.plan.costs.LONGEST_BURST", 0)
    turns, solve_sub_batch = [], sub_batches._solve_sub_batch
    monkeypatch.setattr(
        sub_batches,
        "_solve_sub_batch",
        lambda *a: turns.append(a[1].numbers[0]) or solve_sub_batch(*a),
    )
    X, y = blobs(90, spread=2)
    model = SVC(max_time=1e9, device=device).fit(X, y)
    assert turns == [0, 1, 2, 0]
    assert assert_truthful(model, X, y) <= 1


@pytest.mark.parametrize(("kernel", "share"), [("linear", 0.5), ("linear", 0.25), ("rbf", 0.5)])
@pytest.mark.parametrize("checks", [12, 40])
def test_a_noisy_fit_that_is_stopped_predicts_well(hardware, monkeypatch, kernel, share, checks):
    random = np.random.default_rng(0)
    X = random.standard_normal((20_000, 20))
    clean = X @ np.ones(20)
    noisy = clean + 4.5 * random.standard_normal(20_000)
    y = noisy > (threshold := np.quantile(noisy, 1 - share))
    monkeypatch.setattr(clock.Clock, "has_time_for", lambda *_: False)
    model = stopped(SVC(kernel=kernel, solver="smo", device=hardware), X, y, checks)
    assert model.score(X, y) > np.mean((clean > threshold) == y) - 0.05
    if kernel == "linear":  # by Newton's method, which would end within so many checks
        model = stopped(SVC(kernel=kernel, device=hardware), X, y, checks // 8)
        assert model.score(X, y) > np.mean((clean > threshold) == y) - 0.05


def test_the_shortest_limit_still_makes_progress(device, monkeypatch):
    monkeypatch.setattr("gpusvm._solvers.plan.costs.whole_set", lambda _: 1 << 20)
    monkeypatch.setattr("gpusvm._solvers.plan.costs.LARGEST_SET", 32)
    monkeypatch.setattr("gpusvm._solvers.plan.costs.LONGEST_BURST", 0)
    (X, y), objectives = noisy_sign(120), [0.0]
    model = SVC(max_time=1e-9, warm_start=True, device=device)
    for _ in range(3):
        with pytest.warns(ConvergenceWarning, match="ran out of time"):
            objectives.append(model.fit(X, y).objective_[0])
    assert (np.diff(objectives) < 0).all()


def test_an_ample_limit_changes_nothing():
    X, y = noisy_sign(3000)
    timed, plain = (SVC(max_time=limit).fit(X, y) for limit in (1e9, None))
    assert_array_equal(timed.dual_coef_, plain.dual_coef_)


@pytest.mark.parametrize("limit", [0, -1, np.nan, "1"])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ValueError, match="'max_time' parameter"):
        SVC(max_time=limit).fit(*blobs())


def test_a_fit_keeps_time_for_the_rows_that_it_set_aside(monkeypatch):
    """The clock stands still, and one multiply-add would pass the limit."""
    owed, work_owed = [], state.DeviceState.work_owed
    monkeypatch.setattr(clock.Clock, "measure", lambda self, _: setattr(self, "pace", 1e10))
    monkeypatch.setattr(
        state.DeviceState, "work_owed", lambda self: owed.append(work_owed(self)) or owed[-1]
    )
    X, y = noisy_sign(6000)
    with pytest.warns(ConvergenceWarning, match="ran out of time"):
        model = SVC(max_time=1e9).fit(X, y)
    assert owed[0] == 0 < owed[-1]
    assert_allclose(model.kkt_violation_, audit(model, X, y)[1], rtol=1e-3, atol=1e-3)


def test_newtons_method_gives_way_with_a_useful_model():
    X, y = noisy_sign(2000)
    model = stopped(SVC(kernel="linear", C=100), 1000 * X, y, checks=4)
    assert model.score(1000 * X, y) > 0.8
    assert_truthful(model, 1000 * X, y)


def test_probabilities_out_of_time_are_usable_and_flagged():
    X, y = noisy_sign(2500)
    with out_of_time_after(2), pytest.warns(ConvergenceWarning) as caught:
        model = SVC(probability=True, max_time=1e9).fit(X, y)
    assert "before it could cross-validate" in str(caught[-1].message)
    assert np.mean(model.classes_[model.predict_proba(X).argmax(axis=1)] == y) > 0.7


@pytest.mark.parametrize("form", [np.asfortranarray, thinned])
@pytest.mark.parametrize("name", MODELS)
def test_a_stored_fit_goes_on_without_computing_its_scores(name, form, starts, tmp_path):
    X, y = (noisy_wave if name.endswith("SVR") else noisy_sign)(2500)
    X, cls = form(X), getattr(gpusvm, name)
    gpusvm.save(model := stopped(cls(warm_start=True), X, y, checks=1), tmp_path / "model")
    for copy in (gpusvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        starts.clear()
        assert_truthful(copy.fit(X, y), X, y)
        assert starts[0] <= 2 and not hasattr(copy, "_checkpoint")


@pytest.mark.parametrize("change", ["one value", "gamma", "weights", "labels", "C"])
def test_a_checkpoint_cannot_make_a_stale_model(change):
    (X, y), weights = noisy_sign(2500), np.ones(2500)
    model = stopped(SVC(warm_start=True, gamma=0.2), X, y)
    X[7, 0] += 3 * (change == "one value")
    weights[:50] = change != "weights"
    y[:50] *= -1 if change == "labels" else 1
    model.set_params(gamma=0.21 if change == "gamma" else 0.2, C=0.5 if change == "C" else 1)
    assert_truthful(model.fit(X, y, weights), X, y, weights)


@pytest.mark.slow
def test_a_fit_goes_on_in_another_process(tmp_path):
    X, y = noisy_wave(2500)
    gpusvm.save(stopped(SVR(warm_start=True), X, y), tmp_path / "model")
    np.savez(tmp_path / "data", X=X, y=y)
    script = (
        "import gpusvm as g, numpy as n; g.save(g.load('model').fit(**n.load('data.npz')), 'model')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(gpusvm.load(tmp_path / "model").objective_, SVR().fit(X, y).objective_, 1e-5)


def pressing(times):
    left = iter(range(times))
    return lambda _: next(left, None) is not None and signal.raise_signal(signal.SIGINT)


@pytest.fixture
def ctrl_c():
    """Python's own handler, which a process that was started in the background lacks."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_keeps_a_warm_fits_progress(ctrl_c):
    (X, y), model = noisy_sign(5000), SVC(warm_start=True)
    with pytest.warns(ConvergenceWarning, match="was stopped"), pytest.raises(KeyboardInterrupt):
        model._fit(X, y, None, pressing(1))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert model.fit_status_ == 1 and model.objective_[0] < 0
    assert_truthful(model.fit(X, y), X, y)


def test_a_second_ctrl_c_abandons_the_fit(ctrl_c):
    model = SVC(warm_start=True)
    with pytest.raises(KeyboardInterrupt):
        model._fit(*noisy_sign(5000), None, pressing(2))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not hasattr(model, "support_")


def test_a_warm_fit_leaves_other_threads_and_handlers_alone():
    (X, y), seen = noisy_sign(2500), []
    with ThreadPoolExecutor() as pool:
        assert pool.submit(SVC(warm_start=True).fit, X, y).result().fit_status_ == 0
    before = signal.signal(signal.SIGINT, lambda *_: seen.append(1))
    try:
        assert SVC(warm_start=True)._fit(X, y, None, pressing(1)).fit_status_ == 0
    finally:
        signal.signal(signal.SIGINT, before)
    assert seen == [1]


@pytest.fixture
def callback():
    return pytest.importorskip("sklearn.callback", reason="callbacks came with scikit-learn 1.9")


class Recorder:
    def __init__(self, stop_at=None):
        self.events, self.models, self.stop_at = [], [], stop_at

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(f"end {context.task_name}")
        self.models.append(fitted_estimator)
        return len(self.models) == self.stop_at


@pytest.mark.parametrize("name", MODELS)
def test_callbacks_see_a_model_after_each_stage(callback, name):
    X, y = (noisy_wave if name.endswith("SVR") else blobs)(2500)
    model = getattr(gpusvm, name)().set_callbacks(seen := Recorder()).fit(X, y)
    stages = ["begin stage", "end stage"] * 10
    assert seen.events == ["setup", "begin fit", *stages, "end fit", "teardown"]
    assert (np.diff([at.objective_.sum() for at in seen.models[:10]]) < 1e-3).all()
    assert seen.models[0].kkt_violation_.max() > 10 * model.tol
    assert_array_equal(seen.models[-1].predict(X), model.predict(X))
    assert_truthful(model, X, y)


def test_a_callback_stops_a_fit_that_can_go_on(callback):
    X, y = noisy_sign(2500)
    with pytest.warns(ConvergenceWarning, match="was stopped"):
        model = SVC(warm_start=True).set_callbacks(seen := Recorder(stop_at=3)).fit(X, y)
    assert seen.events.count("end stage") == 3 and model.fit_status_ == 1
    assert_array_equal(model.dual_coef_, seen.models[2].dual_coef_)
    assert_truthful(model.set_callbacks().fit(X, y), X, y)


def test_limits_hold_over_all_stages(callback):
    X, y = noisy_sign(2500)
    with pytest.warns(ConvergenceWarning, match="max_iter=600"):
        assert SVC(max_iter=600).set_callbacks(Recorder()).fit(X, y).n_iter_[0] == 600
    stopped(SVC().set_callbacks(seen := Recorder()), X, y)
    assert seen.events.count("end stage") < 10


def test_callbacks_are_torn_down_after_an_error(callback):
    with pytest.raises(ValueError, match="No hard-margin"):
        SVC(C=np.inf).set_callbacks(seen := Recorder()).fit([[0], [0], [1]], [0, 1, 1])
    assert seen.events[-1] == "teardown"


def test_scikit_learns_own_callbacks(callback, capsys, tmp_path):
    (X, y), monitor = blobs(300), callback.ScoringMonitor(scoring="accuracy")
    model = SVC().set_callbacks(monitor, callback.ProgressBar()).fit(X, y)
    scores = [row["accuracy"] for row in monitor.get_logs().data]
    assert len(scores) == 11 and scores[0] == model.score(X, y)
    assert "SVC - fit" in (out := capsys.readouterr().out) and "100%" in out
    gpusvm.save(model, tmp_path / "model")
    assert_array_equal(gpusvm.load(tmp_path / "model").predict(X), model.predict(X))

    GridSearchCV(SVC(), {"C": [1, 2]}, cv=2).set_callbacks(callback.ProgressBar(None)).fit(X, y)
    assert "SVC - fit" in capsys.readouterr().out
