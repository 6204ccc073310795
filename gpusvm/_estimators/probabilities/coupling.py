"""From decision values to class probabilities: a sigmoid for each problem, then coupling.

Pairwise probabilities are coupled by the second method of Wu, Lin and Weng (2004).
"""

from ..._backends import Backend, serial_blas
from ..._backends.types import Array, Namespace
from ..prediction.predictor import FEW_ROWS, Pairs

SUREST = 1e-7
"""How near a pairwise probability may come to 0 or 1."""

LARGEST_BATCHED = 256
"""CuPy solves larger systems one at a time, from Python."""


def sigmoid(xp: Namespace, z: Array) -> Array:
    """1 / (1 + exp(z)), kept off 0 and 1."""
    return xp.minimum(xp.maximum((1 - xp.tanh(z / 2)) / 2, SUREST), 1 - SUREST)


def solve_definite(xp: Namespace, matrices: Array, sides: Array) -> Array:
    """Solve a stack of positive definite systems, large ones by eliminating half at a time."""
    if (size := matrices.shape[1]) <= LARGEST_BATCHED:
        return xp.linalg.solve(matrices, sides)
    half = size // 2
    (first, above), (below, rest) = (
        (part[..., :half], part[..., half:])
        for part in (matrices[:, :half, :], matrices[:, half:, :])
    )
    solved = solve_definite(xp, first, xp.concat([above, sides[:, :half, :]], axis=2))
    coupling, alone = solved[..., : size - half], solved[..., size - half :]
    last = solve_definite(xp, rest - below @ coupling, sides[:, half:, :] - below @ alone)
    return xp.concat([alone - coupling @ last, last], axis=1)


def couple(pairs: Pairs, first_wins: Array) -> Array:
    """(classes, samples): the p that minimises Σ (r[j,i] p[i] - r[i,j] p[j])² with Σp = 1."""
    xp, classes = pairs.xp, pairs.classes
    seated = pairs.by_class(first_wins)
    wins = xp.where(pairs.comes_first, seated, 1 - seated)
    # Seat k of class i is rival k + (k >= i), so a blank after every `classes` seats squares it.
    rows = xp.reshape(wins, (classes - 1, classes, -1))
    blank = xp.zeros((classes - 1, 1, rows.shape[2]), dtype=rows.dtype)
    flat = xp.reshape(xp.concat([blank, rows], axis=1), (classes**2 - 1, -1))
    r = xp.reshape(xp.concat([flat, blank[0, ...]]).T, (-1, classes, classes))

    diagonal = xp.eye(classes, dtype=r.dtype) * xp.sum(r * r, axis=1)[:, None, :]
    # Adding a constant leaves the minimiser on Σp = 1 as it is, and makes the form definite.
    form = diagonal - r * xp.matrix_transpose(r) + 1
    p = solve_definite(xp, form, xp.ones((r.shape[0], classes, 1), dtype=r.dtype))[..., 0]
    p = xp.maximum(p, SUREST**2)
    return (p / xp.sum(p, axis=1, keepdims=True)).T


def chances(backend: Backend, pairs: Pairs | None, exponents: Array) -> Array:
    """(classes, samples), from each problem's A·decision + B, for three or more classes."""
    wins = sigmoid(backend.xp, exponents)
    if pairs is None:
        return wins / backend.xp.sum(wins, axis=0)
    # The limit is the whole process's, and would change the last bits of other threads' requests.
    rows = exponents.shape[1]
    with serial_blas(rows * pairs.classes**3 / 2 if rows > FEW_ROWS else 0):
        return couple(pairs, wins)
