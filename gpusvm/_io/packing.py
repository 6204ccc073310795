"""Arrays of numbers in fewer bytes, from which every bit comes back."""

import math
from typing import Literal, NamedTuple, Self

import numpy as np

NARROW_TYPES = (np.uint8, np.int8, np.int16, np.float16, np.int32, np.float32)
"""By rising size. Pixels, counts, indices and embeddings are each exact in one of them."""

FEWEST_PACKED = 256
"""With fewer entries, a second member of the archive can cost more than packing saves."""


def _bits(values: np.ndarray) -> np.ndarray:
    """Integers that are equal only if the values are the same: -0.0 is not 0.0, and NaN is NaN."""
    return values.view(f"u{values.itemsize}")


def _is_exact_in(dtype: type[np.number], values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(_bits(values.astype(dtype).astype(values.dtype)), _bits(values))


def _narrowest(values: np.ndarray) -> np.ndarray:
    for dtype in NARROW_TYPES:
        if np.dtype(dtype).itemsize >= values.itemsize:
            break
        # The first few values rule most types out.
        if _is_exact_in(dtype, values[:FEWEST_PACKED]) and _is_exact_in(dtype, values):
            return values.astype(dtype)
    return values


def is_packable(dtype: np.dtype) -> bool:
    """Whether these are integers or floats of an ordinary size."""
    return dtype.kind in "iuf" and dtype.itemsize <= 8


class Packed(NamedTuple):
    """An array's entries in the narrowest type that holds them, without the zeros if that pays."""

    dtype: str
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    nonzero: np.ndarray | None  # a bit for each entry, which says whether it is among the values
    values: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        """Pack an array whose type `is_packable`."""
        order: Literal["C", "F"] = "F" if np.isfortran(array) else "C"
        values = _narrowest(array.ravel(order))
        nonzero = _bits(values) != 0
        zeros = values.size - np.count_nonzero(nonzero)
        if zeros * values.itemsize <= values.size / 8:
            return cls(array.dtype.str, array.shape, order, None, values)
        return cls(array.dtype.str, array.shape, order, np.packbits(nonzero), values[nonzero])

    @property
    def nbytes(self) -> int:
        """The size of the unpacked array."""
        return self._size() * np.dtype(self.dtype).itemsize

    def _size(self) -> int:
        if not all(isinstance(length, int) and length >= 0 for length in self.shape):
            raise ValueError("a packed array has no proper shape")
        return math.prod(self.shape)

    def unpack(self) -> np.ndarray:
        """The array. A ValueError if the parts do not agree."""
        dtype, size = np.dtype(self.dtype), self._size()
        if not (is_packable(dtype) and is_packable(self.values.dtype)):
            raise ValueError("a packed array does not hold numbers")
        if self.nonzero is None:
            return self.values.astype(dtype, copy=False).reshape(self.shape, order=self.order)
        if self.nonzero.shape != (math.ceil(size / 8),):
            raise ValueError("a packed array does not have a bit for each entry")
        nonzero = np.unpackbits(self.nonzero, count=size).view(bool)
        if self.values.shape != (np.count_nonzero(nonzero),):
            raise ValueError("a packed array does not have a value for each bit that is set")
        entries = np.zeros(size, dtype)
        entries[nonzero] = self.values
        return entries.reshape(self.shape, order=self.order)
