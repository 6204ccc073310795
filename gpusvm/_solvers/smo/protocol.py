"""All that SMO's outer loop knows of the variables. `state.py` keeps them on one device."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np

from ..._backends.types import Array, WorkingSets


class Goals(NamedTuple):
    """What one outer step is to do, for each of some problems."""

    problems: np.ndarray
    tol: np.ndarray
    steps: np.ndarray  # the most pair updates; with none, the step only finds the extremes
    screen_by: np.ndarray | None = None  # extremes by which to count the active sets on the way


class Step(NamedTuple):
    """What one outer step did, for each of its problems."""

    problems: np.ndarray
    report: np.ndarray  # see `Report`
    active: np.ndarray  # the size of each active set; empty unless asked for
    sets: WorkingSets  # with the variables that moved
    moves: list[np.ndarray]  # `moved_rows` and `moved_by` on the host, if the state needs them


class DualState(Protocol):
    """The coefficients and gradient of a batch of problems, wherever they are kept."""

    numbers: np.ndarray  # each problem's number in `Progress`
    counts: np.ndarray  # its positions
    groups: int

    @property
    def fits_working_sets(self) -> bool:
        """Whether each problem is taken whole, so that there is nothing to shrink."""

    def select_working_sets(self, problems: np.ndarray) -> WorkingSets:
        """Propose variables to move. They include each problem's maximal violating pair."""

    def solve_subproblems(self, sets: WorkingSets, goals: Goals) -> Step:
        """Run SMO inside the sets. That moves coefficients, and leaves the gradient behind."""

    def update_gradient(self, step: Step) -> None:
        """Apply a step's moves to the gradient of every variable."""

    def count_active(self, problems: np.ndarray, extremes: np.ndarray) -> np.ndarray:
        """The size of each problem's active set."""

    def active_set(self, problems: np.ndarray, extremes: np.ndarray) -> Array:
        """The positions that are in a violating pair, or nearly: see `Backend.screen`."""

    def work_owed(self) -> float:
        """About the multiply-adds that would bring all that shrinking set aside up to date."""

    def shrunk(self, active: Array) -> AbstractContextManager["DualState"]:
        """A state of only these positions. On leaving, its moves are applied to this one."""
