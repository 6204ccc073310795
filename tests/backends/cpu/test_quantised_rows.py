"""Dense rows on evenly spaced levels, whose dot products are taken in integers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm import SVC, kernel_matrix
from gpusvm._backends import cpu_backend
from gpusvm._backends.types import Spacing
from gpusvm._kernels.formulas import Rbf, Tanimoto
from gpusvm._kernels.gram import Gram
from gpusvm._kernels.levels import levels_of
from gpusvm._kernels.training import FeatureSet

from ...support.formats import ON_X86, PRODUCT_KERNELS, unit_for
from ...support.oracle import assert_truthful, kernel_values, pixels

pytestmark = pytest.mark.skipif(not ON_X86, reason="only on x86")


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("kernel", PRODUCT_KERNELS)
def test_a_quantised_model_predicts_any_rows(kernel, precision):
    X, y = pixels()
    X = X / 255
    assert unit_for(X, kernel, np.dtype(precision).type) == pytest.approx(1 / 255)
    model = SVC(kernel=kernel, gamma=0.05, precision=precision, device="cpu").fit(X, y)
    assert assert_truthful(model, X, y) <= 2
    for new in (X, 2 * X, X + 1e-3, 0 * X):
        expected = model.dual_coef_[0] @ kernel_values(X[model.support_], new, kernel, 0.05)
        assert_allclose(model.decision_function(new), expected + model.intercept_, atol=2e-3)


@pytest.mark.parametrize("given", [np.float32, np.float64])
def test_levels_need_not_include_zero_if_rows_are_centred(given):
    X, y = pixels()
    X = ((X - X.mean()) / X.std()).astype(given)
    assert unit_for(X) > 0 and unit_for(X, "linear") == 0
    assert assert_truthful(SVC(device="cpu").fit(X, y), X, y) <= 2


def test_float32_levels_are_too_coarse_for_float64():
    X = (pixels()[0] / 255).astype(np.float32)
    assert unit_for(X) > 0 and unit_for(X, dtype=np.float64) == 0


@pytest.mark.parametrize("value", [7.001, 7000, 2.0**16 + 7, 1e30])
def test_one_value_off_the_levels_or_too_large_makes_rows_ordinary(value):
    X = pixels()[0].astype(float)
    assert unit_for(X, "linear", np.float64) == 1
    X[451, 7] = value
    assert unit_for(X, "linear", np.float64) == 0
    assert_allclose(kernel_matrix(X, kernel="linear"), X @ X.T, rtol=1e-13)


@pytest.mark.parametrize(("width", "unit"), [(2052, 1), (2053, 0)])
def test_sums_never_overflow(width, unit):
    X = np.random.default_rng(0).integers(1, 1024, size=(300, width)).astype(float)
    X[1], X[2] = 1023, -1023
    assert unit_for(X, "linear", np.float64) == unit
    assert np.array_equal(kernel_matrix(X, kernel="linear"), X @ X.T)


@pytest.mark.parametrize("values", [[3.0], [0, 1, 2.3], [0, 1, 5000], [0, 1e-12], [0, 1e200]])
def test_values_without_usable_levels(values):
    assert levels_of(np, np.tile(np.array(values, float), (4, 9)), False) is None


def test_float32_is_judged_as_rows_off_the_levels_would_round():
    X, _ = pixels(2500, 784)
    data = FeatureSet(cpu_backend(), Rbf(0.01), X / 255, None)
    off = FeatureSet(cpu_backend(), Rbf(0.01), X / 255 + 1e-5 * np.sin(X), None)
    assert data.rounded.unit and not off.rounded.unit
    rows = np.linspace(0, 2499, 128).astype(int)
    exact = data.reference(rows).values(rows)
    with_codes, without = (
        np.sqrt(np.mean((Gram(cpu_backend(), source).matrix(rows, rows) - exact) ** 2))
        for source in (data.rounded, data.rounded.without_codes)
    )
    assert data.rounding.typical == pytest.approx(without, rel=1e-3)
    assert with_codes < 0.7 * off.rounding.typical < without


@pytest.mark.parametrize(("dtype", "tiny"), [(np.float32, 1e-5), (np.float64, 1e-14)])
def test_tanimoto_tells_tiny_rows_from_zeros(backend, dtype, tiny):
    X = np.random.default_rng(0).integers(256, size=(300, 64)).astype(float)
    X[1], X[3], X[5] = tiny, 2 * tiny, 0
    data = FeatureSet(backend, Tanimoto(), backend.asarray(X), None)
    assert data.format.levels
    rows = backend.asarray(np.array([1, 3, 5]))
    (K,) = backend.download(data.gram(dtype).matrix(rows, rows))
    assert_allclose(K, [[1, 2 / 3, 0], [2 / 3, 1, 0], [0, 0, 1]], atol=1e-5)


def test_a_row_off_its_levels_ends_the_search_for_codes_among_many_rows():
    """The loop that finds it gives up with items left in its queue."""
    X = np.random.default_rng(0).integers(256, size=(1500, 64)).astype(float)
    X[1, 3] = 0.37
    assert cpu_backend().prepare_rows(X, None, np.float32, Spacing(1.0, 1e-4)).codes is None
