"""What the commands say alike."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={:g}"
)


def say(*lines: str) -> None:
    """Print lines, with escapes for the letters that the terminal lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding))


def speaker(options: Namespace) -> Callable[..., None]:
    """`say`, unless -q was given."""
    return (lambda *_: None) if options.quiet else say


@contextmanager
def about(path: str) -> Iterator[None]:
    """Name the file in errors that its contents may have caused."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def right_rows(predicted: np.ndarray, y: np.ndarray) -> int:
    """The rows that have their label, or all of their labels."""
    return int((predicted == y).reshape(len(y), -1).all(axis=1).sum())


def r_squared(mean_squared_error: float, y: np.ndarray) -> float:
    """The share of the targets' variance that predictions explain."""
    return float(1 - mean_squared_error / y.var()) if np.ptp(y) else np.nan


def regression_scores(predicted: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """LIBSVM's two, by its names, and R². The correlation is blind to a wrong scale or offset."""
    with np.errstate(all="ignore"):
        a, b = predicted - predicted.mean(), y - y.mean()
        correlation = (a @ b) ** 2 / (a @ a) / (b @ b)
    squares = float(np.mean((predicted - y) ** 2))
    return {
        "Mean squared error": squares,
        "Squared correlation coefficient": correlation,
        "R^2": r_squared(squares, y),
    }
