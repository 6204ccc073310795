"""Working sets of close rows: what they hold, and what they save."""

import numpy as np
import pytest

import gpusvm
from gpusvm._backends.cpu import CpuBackend
from gpusvm._backends.cuda import CudaBackend
from gpusvm._solvers.plan import costs
from gpusvm._solvers.smo import state

from ..support.oracle import assert_truthful, blobs, noisy_sign


@pytest.mark.parametrize("name", ["SVC", "SVR", "OneClassSVM"])
def test_members_are_distinct_and_hold_the_extremes(device, monkeypatch, name):
    for key, value in {"LARGEST_SET": 32, "STIFF": 0, "MANY_FREE": -1}.items():
        monkeypatch.setattr(costs, key, value)
    for kind in (CpuBackend, CudaBackend):
        sizes = kind.tuning._replace(largest_set=32, steps_per_wait=1)
        monkeypatch.setattr(kind, "tuning", sizes)
    choose, seen = state.neighbourhoods, []

    def watched(batch, gram, sets, problems):
        local = choose(batch, gram, sets, problems)
        members = batch.backend.download(local.members)[0][problems]
        _, scores, b, linear, lower, upper = batch.backend.download(*batch.variables)
        rising = np.where(b < upper, scores + linear, np.inf)
        falling = np.where(b > lower, scores + linear, -np.inf)
        for problem, slots in zip(problems, members, strict=True):
            own, span = slots[slots >= 0], batch.span(problem, problem + 1)
            assert len(set(own)) == len(own)
            assert (batch.owners(own % len(scores)) == problem).all()
            assert rising.ravel()[own].min() == rising[:, span].min()
            assert falling.ravel()[own].max() == falling[:, span].max()
            seen.append(len(own))
        return local

    monkeypatch.setattr(state, "neighbourhoods", watched)
    X, y = blobs(66, spread=3)
    model = getattr(gpusvm, name)(gamma=0.5, device=device).fit(X, y)
    assert assert_truthful(model, X, y) <= 2
    assert max(seen) > 16


def test_a_stiff_problem_takes_far_fewer_outer_steps(monkeypatch):
    random = np.random.default_rng(0)
    X, y, counts = random.standard_normal((2500, 4)), random.standard_normal(2500), []
    monkeypatch.setattr(costs, "LARGEST_SET", 256)
    for neighbourhoods in (costs.NEIGHBOURHOODS, 0):
        monkeypatch.setattr(costs, "NEIGHBOURHOODS", neighbourhoods)
        model, steps = gpusvm.SVR(C=30, gamma=1, device="cpu"), []
        assert assert_truthful(model._fit(X, y, None, steps.append), X, y) <= 2
        counts.append(len(steps))
    assert counts[0] < 0.7 * counts[1]


@pytest.mark.parametrize("params", [{"C": 0.1}, {"kernel": "poly", "C": 10}])
def test_other_problems_keep_to_global_sets(monkeypatch, params):
    monkeypatch.setattr(state, "neighbourhoods", None)
    X, y = noisy_sign(3000)
    assert assert_truthful(gpusvm.SVC(**params, device="cpu").fit(X, y), X, y) <= 2
