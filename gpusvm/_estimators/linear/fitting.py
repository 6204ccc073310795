"""Putting a linear model's rows where they are computed on, solving, and saying how that ended."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..._backends import choose_backend, serial_blas
from ..._containers import Input
from ..._kernels.layout import to_device
from ..._solvers.clock import Clock
from ..._solvers.linear.objective import Objective
from ..._solvers.linear.part import Part, Rows
from ..._solvers.linear.primal import PER_CENT, Answer, Primal
from ..._solvers.problem.solution import Status
from ..input.dataset import Dataset
from ..input.validation import check_rows
from ..parameters import LinearParameters

PASSES_WORK = 1000
"""About the work of a fit for each entry of X and each problem, in a kernel's multiply-adds."""

OVERFLOW = (
    "The weights are not finite, because products of the features overflow. "
    "Rescale the data, for example with StandardScaler, or lower C."
)


@contextmanager
def _placed(given: LinearParameters, rows: Input, objective: Objective) -> Iterator[Rows]:
    work = PASSES_WORK * rows.data.size * objective.count
    backend = choose_backend(given.device, rows.gpu_index, work, np.float64)
    with backend.active(release=True), serial_blas(work):
        yield Part(backend, to_device(backend, rows.as_floats().for_backend(backend)), objective)


def solve(
    given: LinearParameters, data: Dataset, objective: Objective, clock: Clock
) -> tuple[Answer, str]:
    """The weights that minimise an objective, and the device that found them."""
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        rows = stack.enter_context(_placed(given, data.rows, objective))
        answer = Primal(rows, objective, float(given.tol), int(given.max_iter)).solve(clock)
        device = rows.backend.name
        del rows
    if not np.isfinite(answer.primal).all() or np.isnan(answer.dual).any():
        if data.may_hold_nan:
            check_rows(data.rows)
        raise ValueError(OVERFLOW)
    return answer, device


def complaints(given: LinearParameters, answer: Answer) -> list[Warning]:
    """What the user must be told."""
    if not (status := Status(answer.status.max())):
        return []
    short = answer.status > 0
    gap = np.max(1 - np.maximum(answer.dual[short], 0) / answer.primal[short]) / PER_CENT
    reached = f"The objective may be {gap:.3g}% above its least, against tol={given.tol:.3g}."
    if status is Status.OUT_OF_STEPS:
        text = f"The solver failed to converge, increase the number of iterations. {reached}"
    elif status is Status.OUT_OF_TIME:
        text = f"The solver ran out of time (max_time={given.max_time:g}). {reached}"
    else:
        text = f"The solver stalled. {reached} Scale the features, lower C or raise tol."
    return [ConvergenceWarning(text)]
