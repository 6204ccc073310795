"""The outer loop of SMO, for a whole batch of problems in lockstep.

LIBSVM (Chang and Lin, 2011) moves two variables, and then updates the gradient. Here an outer
step moves a working set of hundreds, by running that same SMO on their block of the kernel
matrix, and then updates the gradient once. The host waits for the device once in a step.

Shrinking is recursion: the active set is solved as a smaller batch, by this same loop. So every
depth ends with a check of all of its own variables, and the outermost with a check of all.
"""

from dataclasses import dataclass

import numpy as np

from ..progress import Progress
from .convergence import Convergence
from .protocol import DualState


@dataclass(frozen=True)
class Smo:
    """The solver. `tol` has an entry for each problem that `progress` counts."""

    tol: np.ndarray
    progress: Progress
    shrinking: bool = True

    def solve(self, state: DualState, *, nearly_done: bool = False) -> np.ndarray:
        """Run each problem to its tolerance, its step limit or a stall. Return its extremes."""
        convergence = Convergence(state, self.tol, self.progress, self.shrinking)
        if nearly_done:
            convergence.check()
        while convergence.unsolved.size:
            if convergence.should_shrink:
                active = state.active_set(convergence.unsolved, convergence.unsolved_extremes)
                with state.shrunk(active) as smaller:
                    self.solve(smaller)
                convergence.check()  # on all variables, now that their gradient is up to date
            else:
                working_sets = state.select_working_sets(convergence.unsolved)
                step = state.solve_subproblems(working_sets, convergence.goals())
                state.update_gradient(step)
                convergence.record(step)
        return convergence.extremes
