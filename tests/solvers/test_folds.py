"""Work that folds share saves values and changes no answer."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from gpusvm import SVC, SVCCV, SVRCV
from gpusvm._backends import whole_sets
from gpusvm._backends.cpu import CpuBackend
from gpusvm._backends.types import Report
from gpusvm._kernels.jobs import offsets_of
from gpusvm._kernels.training import Storage
from gpusvm._solvers.clock import Clock
from gpusvm._solvers.plan.planner import Method, Plan
from gpusvm._solvers.problem import formulations
from gpusvm._solvers.problem.problems import count_folds
from gpusvm._solvers.problem.tasks import columns, one_vs_one
from gpusvm._solvers.progress import Progress
from gpusvm._solvers.smo.batch import Batch
from gpusvm._solvers.smo.burst import Goals
from gpusvm._solvers.smo.loop import Smo, outer_step
from gpusvm._solvers.smo.state import DeviceState
from gpusvm._solvers.smo.working_set import Subproblems

from ..support.engines import GAMMA, engine_for, products
from ..support.oracle import audit, blobs, noisy_sign, noisy_wave

PLAN = Plan(np.float64, Method.SMO, {})


def folded_pairs(y, folds=3):
    """Three class pairs of unequal lengths, each once for each fold."""
    return one_vs_one(y, 3, np.ones(len(y))).folded(np.arange(len(y)) % folds, folds)[0]


@pytest.mark.parametrize(
    ("lists", "folds"),
    [
        ("ab", 1),
        ("ab ab ab", 3),
        ("ab ba", 1),
        ("ab abc", 1),
        ("ab ab cde cde", 2),
        ("ab ab ab ab cd cd", 2),
        ("ab ab ab cd cd", 1),
        ("ab cd ab cd", 1),
    ],
)
def test_folds_are_runs_of_one_length(lists, folds):
    rows = np.array([ord(letter) for letter in lists.replace(" ", "")])
    assert count_folds(rows, offsets_of([len(word) for word in lists.split()])) == folds


@pytest.mark.parametrize("weighed", [[0, 1, 2, 3], [1], []])
def test_folds_share_one_pass_of_products(backend, monkeypatch, weighed):
    X, y = noisy_sign(70, features=40)
    problems = formulations.c_svc(columns(np.tile(y, (4, 1)), np.ones(70)), 1.0)
    weights = np.zeros((4, 70))
    weights[weighed] = np.random.default_rng(0).standard_normal((len(weighed), 70))
    wanted, gram = np.arange(280) % 7 > 0, engine_for(backend, X).data.gram(np.float64)

    values, add = [], gram.add_products

    def counted(targets, sources, weights, jobs, out, hint):
        values.append(jobs["target_count"] @ jobs["source_count"])
        add(targets, sources, weights, jobs, out, hint)

    monkeypatch.setattr(gram, "add_products", counted)
    batch = Batch.upload(backend, problems, np.ones(280), 0)
    batch.add_products(gram, backend.asarray(weights.ravel()), backend.asarray(wanted))
    expected = 1 + wanted * products(X, problems, weights.ravel())
    assert_allclose(batch.download()[1], expected, atol=1e-12)
    assert sum(values) <= bool(weighed) * 70**2


@pytest.mark.parametrize(
    "formulate",
    [lambda t: formulations.c_svc(t, 2.0), lambda t: formulations.nu_svc(t, 0.3)],
    ids=["c", "nu"],
)
def test_folds_of_a_pair_share_a_block_and_solve_as_if_alone(backend, formulate):
    X, y = blobs(47)
    problems, engine = formulate(folded_pairs(y)), engine_for(backend, X)
    batch = Batch.upload(backend, problems, np.zeros(len(problems.rows)), 0)
    sets = Subproblems(batch, engine.data.gram(np.float64), PLAN, 128).sets
    assert (len(sets.members), len(sets.blocks)) == (9, 3)

    together = engine.solve(problems)
    assert_allclose(
        together.point.scores, products(X, problems, together.point.dual_coef), atol=1e-10
    )
    assert together.violation.max() <= 1e-8
    alone = [engine.solve(problems.subrange(n, n + 1)).objective[0] for n in range(9)]
    assert_allclose(together.objective, alone, rtol=1e-10)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("blocks", [1, 2, 3])
def test_whole_problems_take_turns_at_the_blocks_that_fit(backend, blocks, stored):
    X, y = blobs(47)
    problems, engine = formulations.c_svc(folded_pairs(y), 2.0), engine_for(backend, X)
    batch = Batch.upload(backend, problems, np.zeros(len(problems.rows)), 0)
    storage = Storage.MATRIX if stored else Storage.NONE
    gram = engine.data.storing_gram(np.float64, storage, problems.partition, 0)
    subproblems = Subproblems(batch, gram, replace(PLAN, block_bytes=blocks * 8 * 64**2), 64)
    assert subproblems.whole and len(subproblems.sets.blocks) == blocks

    wanted = np.array([1, 2, 8])
    report = backend.xp.zeros((len(wanted), int(Report.WIDTH)))
    subproblems.move(subproblems.sets, batch.requests(wanted, steps=10**6, tol=1e-9), report)
    is_wanted = problems.per_position(np.isin(np.arange(9), wanted))
    expected = engine.solve(problems).point.dual_coef * is_wanted
    assert_allclose(batch.download()[0][0], expected, atol=1e-5)
    assert backend.download(report)[0][:, Report.STEPS].all()


def test_a_check_of_whole_problems_names_only_blocks_that_exist(backend, monkeypatch):
    """A GPU reads a block's diagonal even if it is to take no step."""
    X, y = blobs(47)
    problems, engine = formulations.c_svc(folded_pairs(y), 2.0), engine_for(backend, X)
    batch = Batch.upload(backend, problems, np.zeros(len(problems.rows)), 0)
    plan = replace(PLAN, block_bytes=2 * 8 * 64**2)
    state = DeviceState(batch, engine.data.gram(np.float64), plan, 64)
    solve, checked = Subproblems.solve, []

    def watched(self, sets, requests, *others):
        assert len(sets.members) == batch.folds * len(sets.blocks)
        checked.extend(requests["steps"] == 0)
        solve(self, sets, requests, *others)

    monkeypatch.setattr(Subproblems, "solve", watched)
    everything = np.arange(len(batch))
    outcome = state.run(outer_step, Goals(everything, np.zeros(9), np.zeros(9, int), False))
    assert checked == [True] * 9
    assert (outcome.report[:, :2] == [-1, 1]).all()


def test_folds_that_shrink_to_the_same_rows_stay_folds(backend):
    (X, y), rows = noisy_sign(60), np.arange(60)
    problems = formulations.c_svc(columns(1.0 * y[None], np.ones(60)).folded(rows % 5, 5)[0], 1.0)
    batch = Batch.upload(backend, problems, np.zeros(300), 0)
    trained = np.concatenate([rows % 5 != fold for fold in range(5)])
    union = np.tile(rows < 30, 5)

    active = backend.asarray(union)
    assert batch.restrict(batch.where(active)).folds == 5

    state = DeviceState(batch, engine_for(backend, X).data.gram(np.float64), PLAN)
    with state.shrunk(active) as smaller:
        Smo(np.full(5, 1e-8), Progress(np.zeros(5, int), -1, 0, None, Clock())).solve(smaller)
    (b,), scores = batch.download()
    assert b.reshape(5, -1).any(axis=1).all()
    assert not b[~(union & trained)].any()
    assert_allclose(scores, products(X, problems, b), atol=1e-10)


def large_folds(kind):
    """Five folds of each task, too large for one working set."""
    X, y = noisy_wave(1500) if kind == "regression" else blobs(3300, spread=1.5)
    ones, folds = np.ones(len(y)), np.arange(len(y)) % 5
    if kind == "regression":
        return X, formulations.epsilon_svr(columns(y[None], ones).folded(folds, 5)[0], 1.0, 0.1)
    return X, formulations.c_svc(one_vs_one(y, 3, ones).folded(folds, 5)[0], 1.0)


@pytest.mark.parametrize("kind", ["pairs", "regression"])
def test_large_folds_solve_as_if_alone(kind):
    X, problems = large_folds(kind)
    engine = engine_for(CpuBackend(), X)
    together = engine.solve(problems)
    assert_allclose(
        together.point.scores, products(X, problems, together.point.dual_coef), atol=1e-9
    )
    assert together.violation.max() <= 1e-8
    alone = [engine.solve(problems.subrange(n, n + 1)).objective[0] for n in range(len(problems))]
    assert_allclose(together.objective, alone, rtol=1e-10)


def test_folds_do_not_learn_their_held_out_labels():
    (X, y), seen = noisy_sign(3000), []

    def record(model, rows, _):
        seen.append(model.decision_function(rows))
        return 0.0

    search = SVCCV(Cs=[0.5, 2], gammas=[GAMMA], cv=KFold(5), scoring=record, refit=False)
    for labels in (y, np.r_[y[:600][::-1], y[600:]]):
        search.set_params(tol=1e-8, device="cpu").fit(X, labels)
    assert_allclose(seen[0:10:5], seen[10::5], atol=1e-6)  # the first fold, at both values of C
    assert not np.allclose(seen[1], seen[11], atol=0.01)


@pytest.mark.parametrize("features", [4, 200], ids=["computed", "cached"])
@pytest.mark.parametrize("kind", ["binary", "pairs", "ovr", "regression"])
@pytest.mark.slow
def test_every_fit_of_a_large_search_is_optimal(hardware, kind, features):
    """Large enough for float32, for an active set and for shrinking, at uneven steps in C."""
    rows = 4800 if kind == "pairs" else 3000
    params = {"Cs": [0.3, 1, 7], "gammas": [0.2], "refit": False, "device": hardware}
    if kind == "regression":
        (X, y), search = noisy_wave(rows), SVRCV(epsilons=[0.2], **params)
    else:
        X, y = blobs(rows, classes=2 if kind == "binary" else 3, spread=1.5)
        search = SVCCV(multi_class="ovr" if kind == "ovr" else "ovo", **params)
    X = X @ np.linalg.qr(np.random.default_rng(0).standard_normal((features, 4)))[0].T
    fold = np.arange(rows) % 3

    def violation(model, X_test, _):
        held_out = next(n for n in range(3) if np.array_equal(X_test[0], X[n]))
        return audit(model, X, y, 1.0 * (fold != held_out))[1].max()

    splits = [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(3)]
    results = search.set_params(cv=splits, scoring=violation).fit(X, y).cv_results_
    assert max(results[f"split{n}_test_score"].max() for n in range(3)) <= 2 * search.tol


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize(("max_iter", "passes"), [(0, 0), (5, 1)])
def test_a_gpu_computes_no_blocks_for_whole_problems_without_steps(
    emulated, monkeypatch, max_iter, passes
):
    calls, write = [], whole_sets._write_blocks
    monkeypatch.setattr(whole_sets, "_write_blocks", lambda *a: calls.append(write(*a)))
    SVC(max_iter=max_iter, device="cuda:1").fit(*blobs(60, spread=3))
    assert len(calls) == passes
