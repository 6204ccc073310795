"""What the commands say alike."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={:g}"
)


def speaker(options: Namespace) -> Callable[[str], None]:
    """`print`, unless -q was given."""
    return (lambda _: None) if options.quiet else print


@contextmanager
def about(path: str) -> Iterator[None]:
    """Name the file in errors that its contents may have caused."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def regression_scores(predicted: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """LIBSVM's two, by its names."""
    with np.errstate(all="ignore"):
        a, b = predicted - predicted.mean(), y - y.mean()
        correlation = (a @ b) ** 2 / (a @ a) / (b @ b)
    squares = float(np.mean((predicted - y) ** 2))
    return {"Mean squared error": squares, "Squared correlation coefficient": correlation}
