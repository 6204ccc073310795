"""Putting a linear model's rows where they are computed on, solving, and saying how that ended."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from ..._backends import Backend, choose_backend, cpu_backend, serial_blas
from ..._containers import Input
from ..._distributed.chunks import Chunks
from ..._distributed.linear import LinearCluster
from ..._kernels.layout import to_device
from ..._solvers.clock import Clock
from ..._solvers.linear.objective import Objective
from ..._solvers.linear.part import Part, Rows, used_columns, worth_keeping
from ..._solvers.linear.primal import PER_CENT, Answer, Primal
from ..._solvers.problem.solution import Status
from ..input.dataset import Dataset
from ..input.validation import check_rows
from ..parameters import LinearParameters

PASSES_WORK = 1000
"""About the work of a fit for each entry of X and each problem, in a kernel's multiply-adds."""

DEVICE_BYTES = 40
"""The most that an entry of X takes on a GPU, where sparse rows are also sorted by column."""

OVERFLOW = (
    "The weights are not finite, because products of the features overflow. "
    "Rescale the data, for example with StandardScaler, or lower C."
)


class Weights(NamedTuple):
    """A fit's answer, and how it maps to the columns of X."""

    answer: Answer
    coef: np.ndarray  # (vectors, features), without the intercepts
    device: str


@contextmanager
def _observer(given: LinearParameters) -> Iterator[Callable[[float], None] | None]:
    """A bar that fills as the relative duality gap falls from 1 to its goal, on a log scale."""
    if not given.verbose:
        yield None
        return
    name, tol = type(given).__name__, min(given.tol, 1.0) * PER_CENT
    with tqdm(total=100, desc=name, bar_format="{l_bar}{bar}| {elapsed}{postfix}") as bar:

        def show(gap: float) -> None:
            bar.set_postfix_str(f"duality gap {gap:.1e}", refresh=False)
            if gap < 1:
                bar.update(max(int(100 * math.log(max(gap, tol), tol)) - bar.n, 0))

        yield show


def _backend(device: str, rows: Input, work: float) -> Backend:
    """Left to choose, it keeps host rows from a GPU that has too little room for them."""
    backend = choose_backend(device, rows.gpu_index, work, np.float64)
    if device == "auto" and rows.gpu is None and backend.name != cpu_backend().name:
        with backend.active():
            if DEVICE_BYTES * rows.data.size > backend.free_bytes():
                return cpu_backend()
    return backend


def _on_rows(
    device: str, rows: Input, objective: Objective, solve: Callable[[Rows], Weights]
) -> Weights:
    """Solve on the rows' cluster, or else on one device."""
    work = PASSES_WORK * rows.data.size * objective.count
    if isinstance(rows.data, Chunks):
        with closing(LinearCluster(rows.data, device, work)) as cluster, serial_blas(work):
            return cluster.solve(objective, solve)
    backend = _backend(device, rows, work)
    with backend.active(release=True), serial_blas(work):
        matrix = to_device(backend, rows.as_floats().for_backend(backend))
        columns = worth_keeping(used_columns(backend, matrix), matrix.shape[1])
        found = solve(Part(backend, matrix, objective, columns))
        del matrix  # Its memory must be free when the device is released.
    return found


def minimise(given: LinearParameters, data: Dataset, objective: Objective, clock: Clock) -> Weights:
    """The weights that minimise an objective over some data."""

    def solve(rows: Rows) -> Weights:
        with _observer(given) as show, np.errstate(all="ignore"):
            answer = Primal(rows, objective, float(given.tol), int(given.max_iter), show).solve(
                clock
            )
        coef = np.zeros((objective.count, data.rows.data.shape[1]))
        columns = slice(None) if rows.columns is None else rows.columns
        coef[:, columns] = answer.weights[:, : rows.features]
        return Weights(answer, coef, rows.device)

    found = _on_rows(given.device, data.rows, objective, solve)
    if not np.isfinite(found.answer.primal).all() or np.isnan(found.answer.dual).any():
        if data.may_hold_nan:
            check_rows(data.rows)
        raise ValueError(OVERFLOW)
    return found


def complaints(given: LinearParameters, answer: Answer) -> list[Warning]:
    """What the user must be told."""
    if not (status := Status(answer.status.max())):
        return []
    short = answer.status > 0
    gap = np.max(1 - answer.dual[short] / answer.primal[short]) / PER_CENT
    reached = f"The objective may be {gap:.3g}% above its least, against tol={given.tol:.3g}."
    if status is Status.OUT_OF_STEPS:
        text = f"The solver failed to converge, increase the number of iterations. {reached}"
    elif status is Status.STOPPED:
        text = f"The solver ran out of time (max_time={given.max_time:g}). {reached}"
    else:
        text = f"The solver stalled. {reached} Scale the features, lower C or raise tol."
    return [ConvergenceWarning(text)]
