"""Missing values in every spelling: NaN, None, NA, NaT, nulls and masked entries."""

import numpy as np

from ..._containers import Data


def _missing(name: str, spelling: str) -> ValueError:
    return ValueError(f"Input {name} contains NaN or other missing values: it has {spelling}.")


def unmasked(values: Data, name: str) -> Data:
    """A masked array as a plain one, unless it hides an entry. Anything else is left as it is."""
    parts = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise _missing(name, "masked entries")
    return np.asarray(values) if isinstance(values, np.ma.MaskedArray) else values


def refuse_missing(values: Data, name: str) -> None:
    """Refuse dense values on the host if any is missing."""
    array = np.asarray(unmasked(values, name))
    if array.dtype.kind in "biu":
        return
    # NumPy turns the NaN in a list of strings into the string "nan".
    if array.dtype.kind == "T" or (array.dtype.kind in "US" and isinstance(values, list | tuple)):
        array = np.asarray(values, object)
    try:
        found = (array != array).any() or (array.dtype == object and (array == None).any())  # noqa: E711
    except TypeError:  # pandas's NA is neither equal nor unequal to itself.
        found = True
    if found:
        raise _missing(name, "NaN, None, NA or nulls")
