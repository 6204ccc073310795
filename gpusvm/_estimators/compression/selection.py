"""Forward selection of columns for least squares: the method of Chen, Billings and Luo (1989)."""

import numpy as np


def forward_selection(
    normal: np.ndarray, moments: np.ndarray, given: int, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The columns to add to the first `given` ones, in order, and the error that each removes.

    For columns A and targets F, `normal` is AᵀA plus a ridge, and `moments` is AᵀF. This is
    Cholesky's factorisation, whose next pivot is the column that removes the most squared error.
    """
    shares = np.linalg.solve(normal[:given, :given], normal[:given, given:]).T
    moments = moments[given:] - shares @ moments[:given]
    normal = normal[given:, given:] - shares @ normal[:given, given:]

    steps = min(steps, len(normal))
    factor = np.empty((steps, len(normal)))
    order, gains = np.empty(steps, np.int64), np.empty(steps)
    lengths = normal.diagonal().copy()  # of what is left of each column
    for step in range(steps):
        offers = np.vecdot(moments, moments) / np.where(lengths > 0, lengths, np.inf)
        best = int(offers.argmax())
        if not offers[best] > 0:
            return order[:step], gains[:step]
        order[step], gains[step] = best, offers[best]
        pivot = np.sqrt(lengths[best])
        factor[step] = line = (normal[best] - factor[:step, best] @ factor[:step]) / pivot
        moments -= np.outer(line, moments[best] / pivot)
        lengths -= line**2
        lengths[best] = 0
    return order, gains
