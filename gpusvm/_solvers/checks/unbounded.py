"""Recognising a hard margin or hard tube that does not exist.

The dual is then unbounded, and the solver walks off along a ray. Any b on it proves that an
exact solution needs |w| ≥ -linearᵀb / sqrt(bᵀKb), and that bound grows without end.
"""

import numpy as np

from ..._kernels.gram import Gram
from ..problem.iterate import Iterate

STEEPEST = 1e5
"""|w| times the data's diameter, over the targets' range, beyond which none is said to exist."""


class NoHardSolutionError(ValueError):
    """C is infinite, and the constraints cannot all be met."""


def refuse_if_unbounded(gram: Gram, point: Iterate) -> None:
    """Raise if some problem's coefficients prove it infeasible, to working precision."""
    backend, p = gram.backend, point.problems
    sample = backend.asarray(p.rows[:: -(-len(p.rows) // 64)].copy())
    (block,) = backend.download(gram.matrix(sample, sample))
    diameter = np.sqrt(max((np.add.outer(block.diagonal(), block.diagonal()) - 2 * block).max(), 0))

    gain = -point.linear_term
    allowed = STEEPEST * np.ptp(p.linear) * np.sqrt(np.maximum(point.squared_norm, 0))
    if np.any((gain > 0) & (gain * (diameter or 1.0) > allowed)):
        tube = p.sides == 2
        raise NoHardSolutionError(
            "No hard-tube solution exists: with this kernel, no tube of this epsilon holds the "
            "data. Use a finite C or a larger epsilon."
            if tube
            else "No hard-margin solution exists: the classes are not separable with this "
            "kernel. Use a finite C."
        )
