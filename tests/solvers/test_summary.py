"""The compiled summary of a point, against plain array expressions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm._backends import cpu_backend
from gpusvm._solvers.problem.iterate import Iterate

from ..support.primitive_checks import midway


@pytest.mark.parametrize("form", ["svc", "svr", "nu"])
def test_each_figure_is_its_definition(form):
    point = midway(cpu_backend(), form)[0]
    for number in range(len(point.problems)):
        own = point.subrange(number, number + 1)
        p, b, gradient = own.problems, own.coefficients, own.gradient
        gap = violation = 0.0
        for constraint in range(p.constraints):
            members = np.broadcast_to(p.in_constraint(constraint), b.shape)
            low = gradient[members & (b < p.upper)].min()
            high = gradient[members & (b > p.lower)].max()
            rho = gradient[members & own.free].mean()
            assert_array_equal(own.extremes[0, constraint], [low, high])
            assert_allclose(own.rho[0, constraint], rho)
            best = np.minimum((gradient - rho) * p.lower, (gradient - rho) * p.upper)
            gap += ((gradient - rho) * b - best)[members].sum()
            violation = max(violation, high - low)
        assert own.violation == violation
        assert_allclose(own.dual_gap, gap)
        assert_allclose(own.squared_norm, (b * own.scores).sum())
        assert_allclose(own.linear_term, (b * p.linear).sum())
        assert_allclose(own.length, np.linalg.norm(b))
        assert own.summary["support"] == np.count_nonzero(b)


@pytest.mark.parametrize(
    ("field", "value"), [("is_outside", 9.0), ("is_outside", np.nan), ("drift", 0.123)]
)
def test_a_wrong_coefficient_marks_only_its_problem(field, value):
    point = midway(cpu_backend(), "svc")[0]
    b = point.coefficients.copy()
    b[0, point.problems.offsets[1]] = value
    assert (replace(point, coefficients=b).summary[field] > 0).tolist() == [False, True, False]


def test_settling_cancels_both_sides_and_mends_a_missed_bound():
    p = midway(cpu_backend(), "svr")[0].problems
    b = np.zeros(p.start.shape)
    b[:, 0], b[0, 1] = (1.5, -0.5), 2 - 1e-14
    settled = Iterate.of(p, b, np.zeros(len(p.rows))).settled()
    assert_array_equal(settled.coefficients[:, :2], [[1, 2], [0, 0]])
    assert settled.settled() is settled
