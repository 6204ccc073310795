"""What the engine returns: a point, what the audit found there, and why the solver ended."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from ..clock import Clock
from ..progress import Progress
from .iterate import Iterate


class Status(IntEnum):
    """Why the solver ended. Of several problems' statuses, the highest is reported."""

    CONVERGED = 0
    NO_MARGIN = 1  # converged, but not as rescaled: ν-SVC's margin is too thin to be resolved
    STALLED = 2  # the violation stopped falling, or float64 cannot resolve the tolerance
    STOPPED = 3  # by the observer, a callback or Ctrl-C
    OUT_OF_TIME = 4
    OUT_OF_STEPS = 5  # as in LIBSVM, even if the last step reached the tolerance


def _cause(clock: Clock) -> Status:
    return Status.OUT_OF_TIME if clock.ran_out else Status.STOPPED


class Findings(NamedTuple):
    """What an audit found."""

    positions: np.ndarray  # its sample, in order
    scores: np.ndarray  # recomputed at those positions
    error: np.ndarray  # (problems,) an estimate of the largest error of any score
    fault: str | None  # what is wrong, if rounding cannot explain it
    squared_norm: np.ndarray | None = None  # bᵀKb, if that has been recomputed too


@dataclass(frozen=True)
class Solution:
    """An audited batch. Arrays have one entry for each problem."""

    point: Iterate
    findings: Findings  # Here a fault is that of a first attempt, which a second has repaired.
    steps: np.ndarray
    violation: np.ndarray
    status: np.ndarray

    @classmethod
    def concluded(cls, point: Iterate, findings: Findings, progress: Progress, tol: float) -> Self:
        """The solution at a point that has passed its audit."""
        # After refinement, float32's error is far from the margin. Float64's is everywhere.
        # So is float32's in a stopped fit, where nothing bears out its estimate: allow double.
        clock, p = progress.clock, point.problems
        float32_noise = 2 * findings.error if clock.stopped else 0.0
        noise = np.where(point.partly_rounded, float32_noise, findings.error)
        solver_tol = tol * p.unit
        violation = point.violation + np.where(noise > solver_tol / 2, 2 * noise, 0.0)
        status = np.zeros(len(p), np.int64)
        if p.unit_may_shrink:
            unresolved = violation > tol * point.unit
            unresolved |= p.rescaled & (noise > tol / 4 * np.abs(point.scale))
            status[unresolved] = _cause(clock) if clock.stopped else Status.NO_MARGIN
        status[violation > solver_tol] = _cause(clock) if clock.stopped else Status.STALLED
        status[progress.steps >= progress.limit] = Status.OUT_OF_STEPS
        return cls(point, findings, progress.steps, violation, status)

    def short_of(self, tol: float, clock: Clock) -> Self:
        """This stage as the end of a fit that was stopped on its way to `tol`."""
        short = (self.status < Status.STALLED) & (self.violation > tol * self.point.unit)
        return replace(self, status=np.where(short, _cause(clock), self.status))

    def subrange(self, first: int, end: int) -> Self:
        """The solution of a run of the problems."""
        found, run, span = self.findings, slice(first, end), self.point.problems.span(first, end)
        own = slice(*found.positions.searchsorted([span.start, span.stop]))
        sample = found.positions[own] - span.start, found.scores[own]
        findings = Findings(*sample, found.error[run], found.fault)
        arrays = self.steps[run], self.violation[run], self.status[run]
        return type(self)(self.point.subrange(first, end), findings, *arrays)

    def is_within(self, tol: float) -> bool:
        """Whether the scores give the model's values to within `tol`."""
        point = self.point
        unit = np.abs(point.scale) if point.problems.rescaled else point.unit
        return bool((self.findings.error <= tol * unit).all())

    @property
    def squared_norm(self) -> np.ndarray:
        """|w|² = bᵀKb."""
        exact = self.findings.squared_norm
        return self.point.squared_norm if exact is None else exact

    @property
    def objective(self) -> np.ndarray:
        return np.asarray(self.squared_norm / 2 + self.point.linear_term)
