"""Float32's error is estimated from samples, which a row that repeats must not mislead."""

import numpy as np
import pytest

from gpusvm import SVC
from gpusvm._solvers import engine
from gpusvm._solvers.checks.sampling import unlike

from ..support.oracle import assert_truthful, noisy_sign


def mostly_one_row(seed, jitter):
    """All but a twentieth of the rows are about zero, in any of three classes."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((3000, 2))
    y = np.digitize(X[:, 0] + 0.3 * random.standard_normal(3000), [-0.4, 0.4])
    X[random.random(3000) < 0.95] *= jitter
    return X, y


@pytest.mark.parametrize("jitter", [0, 1e-9])
@pytest.mark.parametrize("cluster", [0, 1e7])
def test_a_key_that_repeats_does_not_crowd_out_the_others(jitter, cluster):
    keys = np.random.default_rng(0).standard_normal(640)
    keys[:600] *= jitter
    keys[-3:] += cluster
    chosen = unlike(keys, 10)
    assert 1 <= np.count_nonzero(chosen < 600) <= (11 if jitter else 1)
    assert len(set(chosen[chosen >= 600])) >= 9


def test_nor_do_outliers():
    keys = np.random.default_rng(0).standard_normal(640)
    keys[600:] *= 1e6
    assert np.count_nonzero(unlike(keys, 10) < 600) >= 9


def test_keys_that_differ_are_chosen_evenly():
    keys = np.random.default_rng(0).permutation(100).astype(float)
    assert keys[unlike(keys, 10)].tolist() == list(range(5, 100, 10))


@pytest.mark.parametrize("key", [0.0, np.inf, np.nan])
def test_equal_keys_give_one(key):
    assert len(unlike(np.full(50, key), 10)) == 1


@pytest.mark.parametrize("jitter", [0, 1e-9])
@pytest.mark.parametrize(("C", "seed"), [(10, 0), (10, 4), (10, 45), (100, 15), (100, 19)])
def test_the_fit_its_objective_and_its_predictions_hold(hardware, jitter, C, seed):
    X, y = mostly_one_row(seed, jitter)
    model = SVC(C=C, gamma=1.5, tol=1e-4, multi_class="ovr", device=hardware).fit(X, y)
    assert assert_truthful(model, X, y) <= 2


def test_refinement_corrects_an_estimate_that_was_too_low(hardware, monkeypatch):
    def hopeful(*arguments):
        found = audit(*arguments)
        return found._replace(error=found.error / 20)

    audit = engine.audit
    monkeypatch.setattr(engine, "audit", hopeful)
    X, y = noisy_sign(4000, features=2)
    model = SVC(C=1000, gamma=0.5, tol=1e-4, precision="float32", device=hardware).fit(X, y)
    assert assert_truthful(model, X, y) <= 1
