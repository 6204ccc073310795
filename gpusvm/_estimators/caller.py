"""Warnings that point at the caller's line, however deep in gpusvm they arise."""

import inspect
import warnings

INSIDE = ("gpusvm.", "contextlib.", "sklearn.callback.")


def warn(warning: Warning) -> None:
    """Issue a warning from the innermost frame that is not ours."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and f"{frame.f_globals.get('__name__')}.".startswith(INSIDE):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
