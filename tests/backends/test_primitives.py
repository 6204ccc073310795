"""Each backend primitive against a plain array expression."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpusvm._backends import cpu_backend
from gpusvm._backends.types import Csr, whole_job
from gpusvm._kernels.formulas import Rbf
from gpusvm._kernels.jobs import block_jobs
from gpusvm._kernels.layout import densify, sparsify, take_rows, to_device, variance
from gpusvm._kernels.row_format import RowFormat

from ..support.oracle import KERNELS, kernel_values
from ..support.primitive_checks import (
    check_selection,
    check_subproblems,
    check_tiles_and_products,
    check_whole,
    make_source,
    midway,
)


def loops():
    """Each compiles anew. The quick ones cover every kernel, and every layout in both types."""
    layouts = "dense", "csr", "binary", "quantised", "stored"
    for name, layout, dtype in product(KERNELS, layouts, (np.float32, np.float64)):
        quick = name == "rbf" or (layout, dtype) == ("dense", np.float64)
        yield pytest.param(name, layout, dtype, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "layout", "dtype"), list(loops()))
def test_tiles_and_products(backend, name, layout, dtype):
    check_tiles_and_products(backend, name, layout, dtype)


def test_float32_sums_on_the_cpu_do_not_suffer_from_weights_in_order_of_sign():
    """A model's support vectors come class by class. In that order the error is over 1e-3."""
    random, backend = np.random.default_rng(0), cpu_backend()
    X, weights = random.standard_normal((8003, 4)), np.where(np.arange(8003) < 4000, 10.0, -10.0)
    form = RowFormat(backend, Rbf(0.01), X)
    rows, out = np.arange(len(X)), np.zeros(500)
    source = form.source(*[form.prepare(X, np.float32)[0]] * 2)
    backend.kernel_products(source, rows, rows, weights[None], whole_job(500, len(X)), out)
    assert_allclose(out, kernel_values(X[:500], X, "rbf", 0.01) @ weights, rtol=0, atol=5e-4)


@pytest.mark.parametrize("layout", ["dense", "csr", "binary", "quantised"])
def test_mirrored_blocks(backend, layout):
    source, K = make_source(backend, "rbf", layout, np.float64)
    rows, size = np.random.default_rng(0).integers(150, size=(3, 160)), 160
    out, sent = backend.asarray(np.zeros(3 * size * size)), backend.asarray(rows.ravel())
    backend.kernel_blocks(source, sent, sent, block_jobs(np.array([0, 2]), size, band=64), out)
    expected = [K[np.ix_(own, own)] * (at != 1) for at, own in enumerate(rows)]
    assert_allclose(backend.download(out)[0].reshape(3, size, size), expected, atol=1e-14)


@pytest.mark.parametrize("halved", [False, True])
def test_partly_used_blocks(backend, halved):
    source, K = make_source(backend, "rbf", "dense", np.float64)
    rows, used = np.random.default_rng(0).integers(150, size=(3, 96)), np.array([5, 96, 70])
    out, sent = backend.asarray(np.zeros(3 * 96 * 96)), backend.asarray(rows.ravel())
    backend.kernel_blocks(
        source, sent, sent, block_jobs(np.arange(3), 96, used, band=64 * halved), out
    )
    expected = [
        np.pad(K[np.ix_(r[:n], r[:n])], (0, 96 - n)) for r, n in zip(rows, used, strict=True)
    ]
    assert_allclose(backend.download(out)[0].reshape(3, 96, 96), expected, atol=1e-14)


@pytest.mark.parametrize("given", [np.float32, np.float64])
@pytest.mark.parametrize("wanted", [np.float32, np.float64])
def test_prepare_rows(backend, given, wanted):
    X = np.random.default_rng(0).standard_normal((300, 41)).astype(given)
    centre = X.mean(axis=0, dtype=float)
    prepared = backend.prepare_rows(backend.asarray(X), backend.asarray(centre), wanted)
    rows, norms = backend.download(prepared.matrix, prepared.norms)
    assert_array_equal(rows, (X - centre).astype(wanted))
    assert_allclose(norms, (rows.astype(float) ** 2).sum(axis=1), rtol=1e-13)


def test_layouts(backend):
    X = sparse.random(40, 30, 0.05, "csr", random_state=0)
    matrix, rows = to_device(backend, X), np.array([39, 0, 7, 7])
    again = sparsify(backend, densify(backend, matrix))
    assert isinstance(again, Csr)
    for got, expected in zip(
        backend.download(*again[:3]), (X.data, X.indices, X.indptr), strict=True
    ):
        assert_array_equal(got, expected)
    (taken,) = backend.download(densify(backend, take_rows(backend, matrix, rows)))
    assert_array_equal(taken, X[rows].toarray())
    assert variance(backend.xp, matrix) == pytest.approx(X.toarray().var())
    assert variance(backend.xp, backend.asarray(np.full((9, 3), 0.1))) == 0


@pytest.mark.parametrize("form", ["svc", "svr", "nu"])
def test_selection(backend, form):
    check_selection(backend, form)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["svc", "svr", "nu"])
def test_subproblems(backend, form, dtype):
    check_subproblems(backend, form, dtype)


@pytest.mark.parametrize("from_matrix", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["svc", "svr", "nu", "nu-svr"])
def test_whole_problems_have_one_solution_under_any_budget(backend, form, dtype, from_matrix):
    solutions = [
        check_whole(backend, form, "rbf", dtype, from_matrix, budget)
        for budget in (0, 20_000, 1 << 30)
    ]
    assert_array_equal(solutions[1:], solutions[:-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", KERNELS)
def test_whole_problems_compute_the_rows_of_every_kernel(name, dtype):
    check_whole(cpu_backend(), "svc", name, dtype)


@pytest.mark.parametrize("form", ["svc", "svr", "nu"])
def test_screen(backend, form):
    now, batch, _, _ = midway(backend, form)
    p = now.problems
    extremes = np.median(now.gradient) + np.array([[[-0.1, 0.2], [0.3, 0.4]][: p.constraints]])
    active, counts = backend.download(*batch.screen(np.array([1]), extremes))
    low, high = np.moveaxis(extremes[0, (p.lower < 0) * (p.constraints - 1)], -1, 0)
    rises, falls = (
        (p.start < p.upper) & (now.gradient <= high),
        (p.start > p.lower) & (now.gradient >= low),
    )
    expected = (rises | falls).any(axis=0) & (p.per_position(np.arange(len(p))) == 1)
    assert_array_equal(active, expected)
    assert 0 < counts[0] == expected.sum() < p.counts[1]
