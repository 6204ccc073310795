"""All that SMO's outer loop knows of the variables.

`state.py` keeps them on one device, and `_distributed/state.py` on several.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from ..._backends.types import Array, WorkingSets
from .burst import Burst, Goals, Outcome


class DualState(Protocol):
    """The coefficients and gradient of a batch of problems, wherever they are kept."""

    numbers: np.ndarray  # each problem's number in `Progress`
    counts: np.ndarray  # its positions
    constraints: int
    is_taken_whole: bool  # whether a working set holds all of its problem

    @property
    def can_gain_by_shrinking(self) -> bool:
        """Whether outer steps over fewer positions would be cheaper."""

    def solve_whole(self, goals: Goals) -> Outcome:
        """Take one outer step on problems that are taken whole. Report the extremes after it."""

    def run(self, outer_step: Callable[["DualState", Burst], None], goals: Goals) -> Outcome:
        """Take a burst of outer steps, and wait for the device."""

    def select_working_sets(self, burst: Burst) -> WorkingSets:
        """Propose variables to move. They include each problem's maximal violating pair."""

    def solve_subproblems(self, sets: WorkingSets, burst: Burst) -> WorkingSets:
        """Run SMO inside the sets, and list their moves in them. The gradient is left behind."""

    def update_gradient(self, moves: WorkingSets, burst: Burst) -> None:
        """Apply the moves to the gradient of every variable."""

    def active_set(self, problems: np.ndarray, extremes: np.ndarray) -> Array:
        """The positions that are in a violating pair, or nearly: see `Backend.screen`."""

    def work_owed(self) -> float:
        """About the multiply-adds that would bring all that shrinking set aside up to date."""

    def shrunk(self, active: Array) -> AbstractContextManager["DualState"]:
        """A state of only these positions. On leaving, its moves are applied to this one."""
