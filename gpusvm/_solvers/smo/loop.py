"""The outer loop of SMO, for a batch of problems that take their steps together.

LIBSVM (Chang and Lin, 2011) moves two variables, and then updates the gradient. Here an outer
step moves a working set of hundreds, by SMO on their block of the kernel matrix, and then updates
the gradient once. The set is *global*, with members from all over the data, unless a stiff problem
is due a local one (see neighbourhoods.py).

Shrinking is recursion: the active set is solved as a smaller batch, by this same loop, and then
all variables are checked. docs/glossary.md defines the words that are not LIBSVM's.
"""

from dataclasses import dataclass

import numpy as np

from ..progress import Progress
from .burst import Burst
from .convergence import Convergence
from .protocol import DualState


def outer_step(state: DualState, burst: Burst) -> None:
    """Move a working set of each problem."""
    working_sets = state.select_working_sets(burst)
    moves = state.solve_subproblems(working_sets, burst)
    state.update_gradient(moves, burst)


@dataclass(frozen=True)
class Smo:
    """The solver. `tol` has an entry for each problem of the original batch."""

    tol: np.ndarray
    progress: Progress
    shrinking: bool = True

    def solve(self, state: DualState, *, check_first: bool = False) -> np.ndarray:
        """Run each problem to its tolerance, its step limit or a stall. Return its extremes."""
        convergence = Convergence(state, self.tol, self.progress, self.shrinking)

        def check() -> None:
            if convergence.unsolved.size:
                convergence.check(state.run(outer_step, convergence.standstill()))

        if check_first and state.is_taken_whole:  # A warm start may be optimal already.
            convergence.check(state.solve_whole(convergence.standstill()))
        elif check_first:  # It may also be ready to shrink.
            check()
        while convergence.unsolved.size:
            if convergence.should_shrink:
                active = state.active_set(convergence.unsolved, convergence.unsolved_extremes)
                with state.shrunk(active) as smaller:
                    self.solve(smaller)
                check()  # all variables, now that their gradient is up to date
            elif state.is_taken_whole:
                convergence.conclude(state.solve_whole(convergence.goals()))
            else:
                convergence.record(state.run(outer_step, convergence.goals()))
        return convergence.extremes
