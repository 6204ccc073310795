"""Work that folds share, or that one C hands to the next, saves values and changes no answer."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

from gpusvm import SVCCV, SVRCV
from gpusvm._backends.cpu import CpuBackend
from gpusvm._kernels.formulas import Kernel
from gpusvm._kernels.jobs import offsets_of
from gpusvm._kernels.layout import to_device
from gpusvm._kernels.training import FeatureSet
from gpusvm._solvers import formulations
from gpusvm._solvers.batch import Batch
from gpusvm._solvers.engine import Engine, Settings
from gpusvm._solvers.feasible import likely_support, widen
from gpusvm._solvers.problem import count_copies
from gpusvm._solvers.progress import Progress
from gpusvm._solvers.sharing import pool_mask, pool_members
from gpusvm._solvers.smo import Smo
from gpusvm._solvers.solution import Solution
from gpusvm._solvers.tasks import columns, one_vs_one
from gpusvm._solvers.working_set import Subproblems

from .oracle import audit, blobs, kernel_values, noisy_sign, noisy_wave

GAMMA = 0.3


def engine_for(backend, X):
    data = FeatureSet(backend, Kernel("rbf", GAMMA), to_device(backend, X), None)
    return Engine(data, Settings(tol=1e-8))


def folded_pairs(y, folds=3):
    """Three class pairs of unequal lengths, each once for each fold."""
    return one_vs_one(y, 3, np.ones(len(y))).folded(np.arange(len(y)) % folds, folds)[0]


def products(X, problems, weights):
    parts = (np.split(array, problems.offsets[1:-1]) for array in (problems.rows, weights))
    return np.concatenate(
        [kernel_values(X[rows], X[rows], "rbf", GAMMA) @ w for rows, w in zip(*parts, strict=True)]
    )


@pytest.mark.parametrize(
    ("lists", "copies"),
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
def test_copies_are_runs_of_one_length(lists, copies):
    rows = np.array([ord(letter) for letter in lists.replace(" ", "")])
    assert count_copies(rows, offsets_of([len(word) for word in lists.split()])) == copies


@pytest.mark.parametrize("weighed", [[0, 1, 2, 3], [1], []])
def test_copies_share_one_pass_of_products(backend, monkeypatch, weighed):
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
    sets = Subproblems(batch, engine.data.gram(np.float64)).sets
    assert (len(sets.members), len(sets.blocks)) == (9, 3)

    together = engine.solve(problems)
    assert_allclose(together.scores, products(X, problems, together.net), atol=1e-10)
    assert together.violation.max() <= 1e-8
    alone = [engine.solve(problems.part(n, n + 1)).objective[0] for n in range(9)]
    assert_allclose(together.objective, alone, rtol=1e-10)


def test_members_are_pooled_within_each_run():
    offsets = offsets_of([3, 3, 4, 4, 2, 2])  # A second side's variables start at 18.
    members = np.array([[0, 20, -1], [23, 3, -1], [9, 6, 7], [10, 13, -1]])
    pooled = pool_members(offsets, 2, np.arange(4), members)
    assert pooled[:4].tolist() == [[0, 20, -1], [3, 23, -1], [6, 7, 9], [10, 11, 13]]
    assert (pooled[4:] == -1).all()
    assert pool_members(offsets, 2, np.arange(2), np.array([[0, 1], [4, 5]])) is None


@pytest.mark.parametrize(
    ("mask", "pooled"),
    [
        ("110 100 0111 0110", "110 110 0111 0111"),
        ("000 110 1110 0110", "000 110 1110 1110"),
        ("100 010 1000 0001", "100 010 1000 0001"),
        ("111 110 0111 0111", "111 110 0111 0111"),
    ],
    ids=["alike", "one finished", "unlike", "nearly all"],
)
def test_masks_are_pooled_if_that_adds_little(mask, pooled):
    mask, pooled = (np.array(list(text.replace(" ", ""))) == "1" for text in (mask, pooled))
    assert_array_equal(pool_mask(offsets_of([3, 3, 4, 4]), 2, mask), pooled)


def test_folds_shrink_to_the_union_of_their_rows(backend):
    (X, y), rows = noisy_sign(60), np.arange(60)
    problems = formulations.c_svc(columns(1.0 * y[None], np.ones(60)).folded(rows % 5, 5)[0], 1.0)
    batch = Batch.upload(backend, problems, np.zeros(300), 0)
    trained = np.concatenate([rows % 5 != fold for fold in range(5)])
    union = np.tile(rows < 30, 5)

    pooled = batch.pooled(backend.asarray(union & trained))
    assert_array_equal(*backend.download(pooled), union)
    assert batch.restrict(batch.where(pooled)).copies == 5

    smo = Smo(engine_for(backend, X).data.gram(np.float64), Progress(5, -1, 0, None))
    smo.shrink(batch, pooled, np.full(5, 1e-8))
    (net,), scores = batch.download()
    assert net.reshape(5, -1).any(axis=1).all()
    assert not net[~(union & trained)].any()
    assert_allclose(scores, products(X, problems, net), atol=1e-10)


def large_folds(kind):
    """Five folds of each task, too large for one working set."""
    X, y = noisy_wave(1500) if kind == "regression" else blobs(3300, spread=1.5)
    ones, folds = np.ones(len(y)), np.arange(len(y)) % 5
    if kind == "regression":
        return X, formulations.epsilon_svr(columns(y[None], ones).folded(folds, 5)[0], 1.0, 0.1)
    return X, formulations.c_svc(one_vs_one(y, 3, ones).folded(folds, 5)[0], 1.0)


@pytest.mark.parametrize("kind", ["pairs", "regression"])
def test_folds_with_pooled_sets_solve_as_if_alone(monkeypatch, kind):
    (X, problems), pooled, solve = large_folds(kind), [], Subproblems.solve

    def watched(self, orders):
        pooled.append(not self.complete and len(self.sets.blocks) < len(self.batch))
        return solve(self, orders)

    monkeypatch.setattr(Subproblems, "solve", watched)
    engine = engine_for(CpuBackend(), X)
    together = engine.solve(problems)
    assert sum(pooled) > 2
    assert_allclose(together.scores, products(X, problems, together.net), atol=1e-9)
    assert together.violation.max() <= 1e-8
    alone = [engine.solve(problems.part(n, n + 1)).objective[0] for n in range(len(problems))]
    assert_allclose(together.objective, alone, rtol=1e-10)


@pytest.mark.parametrize(("room", "blocks"), [(np.inf, 3), (1 << 20, 15)])
def test_sets_are_pooled_only_within_their_room(room, blocks):
    (X, problems), backend, live = large_folds("pairs"), CpuBackend(), np.arange(15)
    batch = Batch.upload(backend, problems, np.zeros(len(problems.rows)), 0)
    subproblems = Subproblems(batch, engine_for(backend, X).data.gram(np.float64), room)
    subproblems.select(batch.orders(live))
    subproblems.compute_blocks(live)
    assert len(subproblems.sets.blocks) == blocks


def test_pooled_folds_do_not_learn_their_held_out_labels():
    (X, y), seen = noisy_sign(3000), []

    def record(model, rows, _):
        seen.append(model.decision_function(rows))
        return 0.0

    search = SVCCV(Cs=[0.5, 2], gammas=[GAMMA], cv=KFold(5), scoring=record, refit=False)
    for labels in (y, np.r_[y[:600][::-1], y[600:]]):
        search.set_params(tol=1e-8, device="cpu").fit(X, labels)
    assert_allclose(seen[0:10:5], seen[10::5], atol=1e-6)  # the first fold, at both values of C
    assert not np.allclose(seen[1], seen[11], atol=0.01)


@pytest.mark.parametrize("ratio", [2, 3.7])
def test_widening_scales_only_where_that_starts_lower(ratio):
    X, noisy = noisy_sign(100, noise=3)
    separable = np.arange(100) % 2 * 2 - 1
    X = np.column_stack([X[:, 0], X[:, 1] + 10 * separable]) / 4
    tasks, C = columns(np.stack([noisy, separable]), np.ones(100)), 30.0
    last = engine_for(CpuBackend(), X).solve(formulations.c_svc(tasks, C))
    problems, anchor = widen(formulations.c_svc(tasks, C * ratio), last, ratio)

    assert_allclose(problems.start, last.coefficients * np.repeat([ratio, 1], 100), rtol=1e-12)
    assert_array_equal(problems.start == problems.upper, last.coefficients == last.problems.upper)
    assert_array_equal(anchor.net, problems.start[0])  # So no kernel row is needed to start.
    assert_allclose(anchor.scores, products(X, problems, anchor.net), atol=1e-8)


def test_the_focus_adds_rows_that_drift_towards_the_margin():
    labels, weights = np.array([[1.0, -1, 1, -1, 1, 1, 1]]), np.array([1.0, 1, 1, 1, 1, 1, 0])
    problems = formulations.c_svc(replace(columns(labels, np.ones(7)), weights=weights), 2.0)

    def with_margins(*margins):
        return Solution.of(problems, labels * (np.arange(7) < 2), labels[0] * margins, np.zeros(1))

    # Two support vectors, two rows that close in, a slow one, one that leaves, one of no weight.
    earlier, last = with_margins(1, 1, 3, 3, 3, 1.1, 3), with_margins(1, 1, 2, 2, 2.8, 1.2, 2)
    assert np.flatnonzero(likely_support(last, None)).tolist() == [0, 1]
    assert np.flatnonzero(likely_support(last, earlier)).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("features", [4, 200], ids=["computed", "cached"])
@pytest.mark.parametrize("kind", ["binary", "pairs", "ovr", "regression"])
def test_every_fit_of_a_large_search_is_optimal(hardware, kind, features):
    """Large enough for float32, for a focus and for shrinking, at uneven steps in C."""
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
