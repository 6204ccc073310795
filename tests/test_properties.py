"""Small random fits through combinations of the fast paths, whose thresholds are turned down."""

import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from gpusvm._backends.cpu import CpuBackend
from gpusvm._backends.cuda import CudaBackend
from gpusvm._solvers import engine, precision, standing, working_set

from . import scenarios

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)


def turn_down(patch, choose, rows):
    """Let a few dozen rows take the paths of many thousands. Returns the `cache_size`."""
    slots, cache = choose([32, 32, 64, 960]), choose(["roomy", "roomy", "full", "none"])
    patch.setattr(precision, "SMALL", 0)
    patch.setattr(standing, "SCREEN_EVERY", 10)
    for module in (engine, working_set):
        patch.setattr(module, "LARGEST", slots)
    tuning = {
        "largest_set": slots,
        "cache_above": 1e9 if cache == "none" else 0,
        "wave_bytes": choose([1 << 24, 1 << 13]),
        "sparse_below": 0.2,
    }
    patch.setattr(engine, "FEWEST_OUTER_STEPS", choose([0, 0, 8]))  # 0: never the whole matrix
    for backend in (CpuBackend, CudaBackend):
        patch.setattr(backend, "tuning", backend.tuning._replace(**tuning))
    return rows * rows / 2**20 if cache == "full" else None


def check(data, device, rows, max_iter):
    def choose(options):
        return data.draw(st.sampled_from(options))

    scenario = scenarios.draw(choose, rows, [2, 6, 40], max_iter)
    note(scenario)
    with pytest.MonkeyPatch.context() as patch:
        cache_size = turn_down(patch, choose, scenario.rows)
        violations = scenarios.run(scenario, device=device, cache_size=cache_size)
    assert max(violations, default=0) <= 2


@settings(SEEDED, max_examples=300)
@given(st.data())
def test_every_fit_is_what_it_says(hardware, data):
    check(data, hardware, rows=[120, 250, 400], max_iter=100_000)


@settings(SEEDED, max_examples=30)
@given(st.data())
def test_every_emulated_fit_is_what_it_says(emulated, data):
    check(data, "cuda:1", rows=[48, 72], max_iter=400)
