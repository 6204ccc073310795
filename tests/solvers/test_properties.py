"""Small random fits through combinations of the fast paths, whose thresholds are turned down."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from gpusvm._solvers.plan import costs

from ..support import scenarios
from ..support.thresholds import cut_into_shards, turn_down

SEEDED = settings(
    derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=HealthCheck
)
RANDOM = st.randoms(use_true_random=True)
"""One seed for an example. Varying one choice at a time would cover far fewer combinations."""


def check(random, device, rows, max_iter, coarse=False, in_shards=False, **fixed):
    scenario = scenarios.draw(random.choice, rows, [2, 6, 40], max_iter)
    vars(scenario).update(fixed)
    if coarse:
        scenario.form = "far clusters"
        scenario.params |= {"kernel": "rbf", "precision": "auto", "solver": "smo"}
    with pytest.MonkeyPatch.context() as patch:
        cache_size = turn_down(patch, random.choice, scenario.rows)
        if coarse:
            patch.setattr(costs, "HOPELESS", np.inf)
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


@pytest.mark.slow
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


def test_a_margin_of_zero_is_no_fault(hardware):
    params = {"kernel": "laplacian", "tol": 0.01, "gamma": 0.1 / 6, "nu": 0.5, "max_iter": 200_000}
    scenario = scenarios.Scenario(
        "NuSVC", "cold", params, 5138, 6, 50, 2, 0.5, "one-hot", False, 589
    )
    assert scenarios.run(scenario, new_rows=0, device=hardware) == []  # It warns, and truly.


HARD_TO_ROUND = {
    "a large coefficient": (
        ("SVC", "search", 3000, 500, 50, 2, 0.1, "dense", True, 75),
        {"tol": 1e-5, "gamma": 0.006, "C": 100.0, "multi_class": "ovr", "shrinking": False},
    ),
    "equal rows of one sign": (
        ("OneClassSVM", "cold", 10_000, 8, 5, 1, 0.1, "sparse", False, 110),
        {"gamma": 0.0125, "nu": 0.5},
    ),
    "a row far worse than the trial's": (
        ("SVC", "search", 3000, 29, 2, 4, 0.1, "repeated", False, 856),
        {"gamma": 0.1 / 29, "C": 1000.0, "multi_class": "ovr", "max_iter": 50_000},
    ),
    "a long support vector": (
        ("NuSVC", "cold", 5138, 74, 50, 3, 0.5, "long rows", True, 245),
        {"tol": 1e-4, "gamma": 3 / 74, "nu": 0.1},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("cache_size", [None, 5])
@pytest.mark.parametrize("case", HARD_TO_ROUND)
def test_errors_that_are_no_random_walk(hardware, case, cache_size):
    (model, use, *data), params = HARD_TO_ROUND[case]
    scenario = scenarios.Scenario(model, use, params | {"kernel": "rbf"}, *data)
    assert max(scenarios.run(scenario, new_rows=0, device=hardware, cache_size=cache_size)) <= 2
