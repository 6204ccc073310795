"""Going on from an earlier fit, and keeping a fit that Ctrl-C interrupts."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ..._containers import Input, digest_of
from ..._distributed.chunks import Chunks
from ..._kernels.formulas import Formula, Kernel
from ..._solvers.clock import Clock
from ..._solvers.problem.feasible import restart
from ..._solvers.problem.problems import Problems
from ..._solvers.problem.solution import Solution
from ..._solvers.problem.tasks import Tasks
from ..._solvers.problem.warm_start import WarmStart
from ..model import FittedModel
from .assembly import coefficients_at


def _fingerprint(kernel: Kernel, rows: Input, problems: Problems) -> str:
    """A digest of all that the scores depend on, besides the coefficients."""
    X = np.array(rows.data.digests) if isinstance(rows.data, Chunks) else rows.on_host()
    title = f"{kernel!r} {X.shape} {X.dtype} {problems.start.shape}"
    return digest_of(title, problems.rows, problems.offsets, X)


def with_checkpoint(model: FittedModel, rows: Input, solution: Solution) -> FittedModel:
    """Keep an unfinished fit's scores. Computing them again could use up the next one's time."""
    if not model.fit_status or not isinstance(model.kernel, Formula):
        return model
    point, error = solution.point, float(solution.findings.error.max())
    key = _fingerprint(model.kernel, rows, point.problems)
    return replace(model, checkpoint=(key, point.coefficients, point.scores, error))


def start_from(
    last: FittedModel, kernel: Kernel, rows: Input, tasks: Tasks, problems: Problems
) -> tuple[Problems, WarmStart | None]:
    """Start at the last model, if it has these tasks' layout, with its scores if they hold."""
    if last.checkpoint is not None and isinstance(kernel, Formula):
        key, coefficients, scores, error = last.checkpoint
        if key == _fingerprint(kernel, rows, problems):
            if (coefficients.shape, scores.shape) != (problems.start.shape, problems.rows.shape):
                raise ValueError("The model's checkpoint was altered. Fit with warm_start=False.")
            known = WarmStart(coefficients.sum(axis=0), scores, error)
            return restart(problems, coefficients), known
    if (guess := coefficients_at(last, tasks)) is None:
        return problems, None
    if problems.rescaled:
        held, wanted = tasks.total(np.abs(guess)), tasks.total(np.abs(problems.start[0]))
        guess *= tasks.per_position(wanted / np.where(held > 0, held, 1.0))
    return restart(problems, guess), None


@contextmanager
def deferring_ctrl_c(clock: Clock) -> Iterator[None]:
    """Let Ctrl-C stop the clock, and raise it after the block. A second one raises at once."""
    clock.may_stop = True
    ours = threading.current_thread() is threading.main_thread()
    if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def defer(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        clock.stop()

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        pressed = signal.signal(signal.SIGINT, signal.default_int_handler) is not defer
    if pressed:
        raise KeyboardInterrupt
