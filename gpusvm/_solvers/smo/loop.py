"""The outer loop of SMO, for a batch of problems that take their steps together.

LIBSVM (Chang and Lin, 2011) moves two variables, and then updates the gradient. Here an outer
step moves a working set of hundreds, by running that same SMO on their block of the kernel
matrix, and then updates the gradient once.

Shrinking is recursion: the active set is solved as a smaller batch, by this same loop, and then
all variables are checked. docs/glossary.md defines the words that are not LIBSVM's.
"""

from dataclasses import dataclass

import numpy as np

from ..progress import Progress
from .convergence import Convergence
from .protocol import DualState


@dataclass(frozen=True)
class Smo:
    """The solver. `tol` has an entry for each problem of the original batch."""

    tol: np.ndarray
    progress: Progress
    shrinking: bool = True

    def solve(self, state: DualState, *, check_first: bool = False) -> np.ndarray:
        """Run each problem to its tolerance, its step limit or a stall. Return its -m and -M."""
        convergence = Convergence(state, self.tol, self.progress, self.shrinking)
        if check_first:  # A warm start may be optimal already, or ready to shrink.
            convergence.check()
        while convergence.unsolved.size:
            if convergence.should_shrink:
                active = state.active_set(convergence.unsolved, convergence.unsolved_extremes)
                with state.shrunk(active) as smaller:
                    self.solve(smaller)
                convergence.check()  # on all variables, now that their gradient is up to date
            else:
                working_sets = state.select_working_sets(convergence.unsolved)
                moves = state.solve_subproblems(working_sets, convergence.goals())
                state.update_gradient(moves)
                convergence.record(moves)
        return convergence.extremes
