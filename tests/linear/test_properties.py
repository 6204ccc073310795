"""Small random fits of the linear models, by every path, judged by an independent oracle."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from gpusvm import LinearSVC, LinearSVR
from gpusvm._backends.cpu import CpuBackend, row_products, threads
from gpusvm._solvers.linear import newton

from ..support.linear_oracle import assert_least

SEEDED = settings(
    derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=HealthCheck
)
RANDOM = st.randoms(use_true_random=True)

MODELS = [
    (LinearSVC, {"loss": "squared_hinge"}),
    (LinearSVC, {"loss": "hinge"}),
    (LinearSVC, {"penalty": "l1"}),
    (LinearSVC, {"multi_class": "crammer_singer"}),
    (LinearSVR, {"loss": "epsilon_insensitive"}),
    (LinearSVR, {"loss": "squared_epsilon_insensitive"}),
]


def draw(choose, rows, widths=(1, 4, 9, 40)):
    """A model, with X, y and weights."""
    random, width = np.random.default_rng(choose(range(10**6))), choose(widths)
    X = random.standard_normal((rows, width)) * (random.random((rows, width)) < choose([1, 1, 0.2]))
    X[: choose([0, 0, rows // 3])] = X[-1]
    y = X @ random.standard_normal(width) + choose([0.01, 1, 5]) * random.standard_normal(rows)
    X = X * 10 ** (choose([0, 0, 3]) * random.uniform(-1, 1, width)) + choose([0, 0, 0, 100])
    cls, params = choose(MODELS)
    params = params | {
        "C": choose([1e-3, 1, 1, 100, 1e4]),
        "fit_intercept": choose([True, True, False]),
        "intercept_scaling": choose([1, 1, 30]),
    }
    weights = choose([None, random.integers(0, 4, rows) * 1.0, 10 ** random.uniform(-2, 2, rows)])
    if cls is LinearSVR:
        unit = choose([1, 1, 1e-4, 1e4])
        y, params["epsilon"] = unit * (y + choose([0, 0, 50])), unit * choose([0, 0.3])
    else:
        classes = choose([2, 2, 3, 5])
        y = np.argsort(np.argsort(y)) * classes // rows
        params["class_weight"] = choose([None, {0: 0.2, 1: 5}])
        if weights is not None:
            weights[np.unique(y, return_index=True)[1]] = 1
    X = X.astype(choose([np.float64, np.float32]))
    return cls(**params), choose([np.asarray, sparse.csr_array])(X), y, weights


def turn_down(patch, choose):
    """Let a few dozen rows take the paths of many thousands."""
    patch.setattr(newton, "FEWEST_ITERATIONS", choose([newton.FEWEST_ITERATIONS, -1]))
    patch.setattr(newton, "CALL_COST", choose([newton.CALL_COST, 1]))
    patch.setattr(newton, "HESSIAN_BYTES", choose([newton.HESSIAN_BYTES, 0]))
    patch.setattr(row_products, "PIECE_ENTRIES", choose([row_products.PIECE_ENTRIES, 16]))
    patch.setattr(threads, "THREAD_COST", choose([threads.THREAD_COST] * 3 + [1]))
    size = choose([1 << 24, 1 << 13])
    patch.setattr(CpuBackend, "tuning", CpuBackend.tuning._replace(sub_batch_bytes=size))


def check(random, device):
    model, X, y, weights = draw(random.choice, random.choice([12, 30]))
    with pytest.MonkeyPatch.context() as patch:
        turn_down(patch, random.choice)
        model.set_params(device=device).fit(X, y, weights)
    assert_least(model, X, y, weights)
    values = getattr(model, "decision_function", model.predict)(X)
    expected = X.astype(float) @ model.coef_.T + model.intercept_
    assert_allclose(values, expected.squeeze(), rtol=0, atol=1e-9 * (1 + abs(expected).max()))


@settings(SEEDED, max_examples=50)
@given(RANDOM)
def test_every_fit_is_the_least(hardware, random):
    check(random, hardware)


@pytest.mark.slow
@settings(SEEDED, max_examples=400)
@given(RANDOM)
def test_so_are_many_more(hardware, random):
    check(random, hardware)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("cls", "params"), MODELS)
def test_a_gpu_gives_the_cpus_answers(gpu, cls, params, form):
    random = np.random.default_rng(0)
    X = form(random.standard_normal((12, 3)) * (random.random((12, 3)) < 0.7))
    y, weights = np.arange(12) % 3, np.arange(12) % 4
    params = params | ({"epsilon": 0.2} if cls is LinearSVR else {})
    ours, cpus = (cls(**params, device=device).fit(X, y, weights) for device in (gpu, "cpu"))
    assert ours.device_ == gpu and ours.n_iter_ == cpus.n_iter_
    assert_allclose(ours.coef_, cpus.coef_, atol=1e-10)
    assert_allclose(ours.intercept_, cpus.intercept_, atol=1e-10)
