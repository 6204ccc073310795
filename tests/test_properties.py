"""Small random fits through combinations of the fast paths, whose thresholds are turned down."""

import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from gpusvm._backends.cpu import CpuBackend
from gpusvm._backends.cuda import CudaBackend, tiles
from gpusvm._distributed import kernel as sharded
from gpusvm._distributed import plan as shards
from gpusvm._distributed import shard
from gpusvm._estimators.fitting import fit as fitting
from gpusvm._kernels import row_format, used_columns
from gpusvm._solvers.plan import costs

from . import scenarios

SEEDED = settings(
    derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=HealthCheck
)
RANDOM = st.randoms(use_true_random=True)
"""One seed for an example. Varying one choice at a time would cover far fewer combinations."""


def turn_down(patch, choose, rows):
    """Let a few dozen rows take the paths of many thousands. Returns the `cache_size`."""
    slots, cache = choose([32, 32, 64, 960]), choose(["roomy", "roomy", "full", "none"])
    patch.setattr(costs, "SMALL", 0)
    patch.setattr(costs, "HOPELESS", choose([costs.HOPELESS, 1e4]))
    patch.setattr(costs, "SCREEN_EVERY", 10)
    patch.setattr(costs, "LARGEST_SET", slots)
    tuning = {
        "largest_set": slots,
        "cache_above": 1e9 if cache == "none" else 0,
        "halve_above": 1e9 if cache == "none" else 0,
        "wave_bytes": choose([1 << 24, 1 << 13]),
        "sparse_below": 0.2,
        "quantised_from": 32,
        "steps_per_wait": choose([1, 1, 3]),
        "shrink_above": 0,
    }
    patch.setattr(costs, "CACHE_PLANNING", 0)
    patch.setattr(tiles, "ITEMS_PER_PROCESSOR", choose([0, 8]))  # 0: never split over sources
    patch.setattr(tiles, "WIDE", 0)
    patch.setattr(tiles, "LARGE", choose([32, 1024]))
    patch.setattr(costs, "SWEEPS", choose([0, 0, 8]))  # 0: never the whole matrix
    patch.setattr(costs, "STIFF", choose([0, costs.STIFF]))
    patch.setattr(costs, "MANY_FREE", choose([-1, -1, costs.MANY_FREE]))
    patch.setattr(costs, "ONE_SIDED", choose([costs.ONE_SIDED, 100]))
    patch.setattr(row_format, "SURVEY_ROWS", 32)
    patch.setattr(used_columns, "SMALL_TABLE", choose([1 << 16, 1 << 16, -np.inf]))
    patch.setattr(costs, "POOL_SIZE", 4 * slots)
    patch.setattr(costs, "CELL_SIZE", min(slots, 64))
    patch.setattr(costs, "CHAIN", min(slots // 4, 16))
    compiled = choose([True, True, False])
    patch.setattr(CpuBackend, "repays_loading", lambda *_: compiled)
    for backend in (CpuBackend, CudaBackend):
        patch.setattr(backend, "tuning", backend.tuning._replace(**tuning))
    return rows * rows / 2**20 if cache == "full" else None


def cut_into_cells(patch, choose):
    """Make every lone problem with a decaying kernel take steps in cells, after its first burst."""
    sizes = {"LARGEST_SET": 32, "POOL_SIZE": choose([128, 32, 512]), "CELL_SIZE": choose([32, 64])}
    for name, value in (sizes | {"CHAIN": choose([8, 3, 20]), "LONG": 0, "SWEEPS": 99}).items():
        patch.setattr(costs, name, value)
    patch.setattr(costs, "PAIR_UPDATES_IN_A_STEP", 1e-9)
    tuning = {"largest_set": 32, "steps_per_wait": 3, "cache_above": choose([1e9, 1e9, 0])}
    for backend in (CpuBackend, CudaBackend):
        patch.setattr(backend, "tuning", backend.tuning._replace(**tuning))


class Workers:
    """`Shards` of uneven sizes that get copies of their messages, and now and then are lost."""

    def __init__(self, backend, kernel, rows, seed, room):
        self.random, count = np.random.default_rng(seed), rows.shape[0]
        order = self.random.permutation(count) if seed % 2 else np.arange(count)
        self.members = np.split(order, np.unique(self.random.integers(1, count, 1 + seed % 3)))
        self.shards = [shard.Shard(backend, kernel, rows[own], room) for own in self.members]
        self.keep_state = room is None

    def ask(self, function, arguments):
        if self.random.random() < 0.02:
            self.shards[self.random.integers(len(self.shards))].close()
        sent = pickle.loads(pickle.dumps(arguments, 4))
        replies = {number: self.shards[number].run(function, *own) for number, own in sent.items()}
        return pickle.loads(pickle.dumps(replies, 4))

    def close(self):
        for own in self.shards:
            own.close()


def cut_into_shards(patch, choose):
    """Make every fit a sharded one, as on a cluster or in turns."""
    seed, room = choose(range(1000)), choose([None, None, None, 0, 50])
    patch.setattr(fitting, "is_too_large", lambda *_: True)
    patch.setattr(fitting, "Turns", lambda *given: Workers(*given, seed, room))
    patch.setattr(shards, "WORTH_SHARDING", choose([0, 0, 2000]))
    patch.setattr(shard, "PIECE_BYTES", choose([0, 1 << 20]))
    patch.setattr(sharded, "SURVEY_ROWS", choose([16, 512]))


def check(random, device, rows, max_iter, coarse=False, in_shards=False, in_cells=False, **fixed):
    scenario = scenarios.draw(random.choice, rows, [2, 6, 40], max_iter)
    while in_cells and scenario.params["kernel"] not in scenarios.DECAYING:
        scenario = scenarios.draw(random.choice, rows, [2, 6, 40], max_iter)
    vars(scenario).update(fixed)
    if coarse:
        scenario.form = "far clusters"
        scenario.params |= {"kernel": "rbf", "precision": "auto", "solver": "smo"}
    with pytest.MonkeyPatch.context() as patch:
        cache_size = turn_down(patch, random.choice, scenario.rows)
        if coarse:
            patch.setattr(costs, "HOPELESS", np.inf)
        if in_cells:
            cut_into_cells(patch, random.choice)
        if in_shards:
            cut_into_shards(patch, random.choice)
        violations = scenarios.run(
            scenario, scenario.rows // 4, device=device, cache_size=cache_size
        )
    assert max(violations, default=0) <= 2, scenario


@settings(SEEDED, max_examples=250)
@given(RANDOM)
def test_every_fit_is_what_it_says(hardware, random):
    check(random, hardware, rows=[120, 250, 400], max_iter=30_000)


@settings(SEEDED, max_examples=100)
@given(RANDOM)
def test_so_is_every_fit_that_float32_gets_wrong(hardware, random):
    check(random, hardware, rows=[250, 400], max_iter=30_000, coarse=True)


@settings(SEEDED, max_examples=30)
@given(RANDOM)
def test_every_emulated_fit_is_what_it_says(emulated, random):
    check(random, "cuda:1", rows=[48, 72], max_iter=400, coarse=random.random() < 0.3)


@settings(SEEDED, max_examples=8)
@given(RANDOM)
def test_so_is_every_emulated_fit_of_bytes(emulated, random):
    check(random, "cuda:1", rows=[48, 72], max_iter=400, form="bytes", features=40)


@settings(SEEDED, max_examples=50)
@given(RANDOM)
def test_so_is_every_fit_in_shards(hardware, random):
    coarse = random.random() < 0.25
    check(random, hardware, rows=[120, 250, 400], max_iter=10_000, coarse=coarse, in_shards=True)


@settings(SEEDED, max_examples=60)
@given(RANDOM)
def test_so_is_every_fit_in_cells(hardware, random):
    coarse, in_shards = random.random() < 0.25, random.random() < 0.15
    check(random, hardware, [120, 250], 10_000, coarse, in_shards, in_cells=True)


@settings(SEEDED, max_examples=8)
@given(RANDOM)
def test_so_is_every_emulated_fit_in_cells(emulated, random):
    check(random, "cuda:1", rows=[48, 72], max_iter=600, in_cells=True)


HARD_TO_ROUND = {
    "a large coefficient": (
        ("SVC", "search", 3000, 500, 50, 2, 0.1, "dense", True, 75),
        {"tol": 1e-5, "gamma": 0.006, "C": 100.0, "multi_class": "ovr", "shrinking": False},
    ),
    "equal rows of one sign": (
        ("OneClassSVM", "cold", 10_000, 8, 5, 1, 0.1, "sparse", False, 110),
        {"gamma": 0.0125, "nu": 0.5},
    ),
    "a long support vector": (
        ("NuSVC", "cold", 5138, 74, 50, 3, 0.5, "long rows", True, 245),
        {"tol": 1e-4, "gamma": 3 / 74, "nu": 0.1},
    ),
}


@pytest.mark.parametrize("cache_size", [None, 5])
@pytest.mark.parametrize("case", HARD_TO_ROUND)
def test_errors_that_are_no_random_walk(hardware, case, cache_size):
    (model, use, *data), params = HARD_TO_ROUND[case]
    scenario = scenarios.Scenario(model, use, params | {"kernel": "rbf"}, *data)
    assert max(scenarios.run(scenario, new_rows=0, device=hardware, cache_size=cache_size)) <= 2
