"""Python values as JSON and plain arrays, and back. Reading them runs no code of the file's."""

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from .._backends.types import Array
from .packing import FEWEST_PACKED, Packed, is_packable


@dataclass
class Encoder:
    """Turns values into JSON. Whatever JSON lacks becomes {kind: contents}."""

    arrays: dict[str, Array] = field(default_factory=dict)  # set aside, by their names

    def encode(self, value: object) -> object:
        """A value as JSON."""
        match value:
            case np.number() if is_packable(value.dtype):
                return {"number": [value.dtype.name, value.item()]}
            case np.bool_() | np.str_():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case tuple():
                return {"tuple": self._each(value)}
            case dict():
                return {"dict": self._each(value.items())}
            case np.ndarray():
                return self._array(value)
            case sparse.csr_matrix() | sparse.csr_array():
                kind = "csr_array" if isinstance(value, sparse.csr_array) else "csr_matrix"
                return {kind: self._each([(value.data, value.indices, value.indptr), value.shape])}
            case np.random.RandomState():
                return {"random": self._each(value.get_state())}
        raise ValueError(f"gpusvm.save cannot hold a {type(value).__name__}. Use joblib.dump.")

    def _each(self, values: Iterable[object]) -> list[object]:
        return [self.encode(value) for value in values]

    def _array(self, array: np.ndarray) -> object:
        if array.dtype == object:
            return {"objects": self._each(array)}
        if array.size < FEWEST_PACKED or not is_packable(array.dtype):
            return self._member(array)
        *layout, nonzero, values = Packed.of(array)
        bits = None if nonzero is None else self._member(nonzero)
        return {"packed": [*self._each(layout), bits, self._member(values)]}

    def _member(self, array: np.ndarray) -> object:
        name = f"array{len(self.arrays)}"
        self.arrays[name] = array
        return {"array": name}


def unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A dict, unless a key is given twice."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {reprlib.repr(key)} is repeated")
        found[key] = value
    return found


@dataclass
class Decoder:
    """The inverse of `Encoder`. It takes each array out, since none is written for two uses."""

    arrays: dict[str, np.ndarray]
    most_unpacked: int  # bytes, of all packed arrays together
    unpacked: int = 0

    def decode(self, value: Any) -> Any:
        """The value that some JSON stands for."""
        if not isinstance(value, dict):
            return value
        ((kind, contents),) = value.items()
        if kind == "array":
            return self.arrays.pop(contents)
        parts = tuple(map(self.decode, contents))
        match kind, parts:
            case "number", (str(name), int() | float() as number) if is_packable(np.dtype(name)):
                return np.dtype(name).type(number)
            case "tuple", _:
                return parts
            case "dict", _:
                return unique(parts)
            case "objects", _:
                return np.fromiter(parts, object)
            case "packed", _:
                return self._unpack(Packed(*parts))
            case "csr_matrix" | "csr_array", ((data, indices, indptr), shape):
                return getattr(sparse, kind)((data, indices, indptr), shape)
            case "random", _:
                (random := np.random.RandomState()).set_state(parts)
                return random
        raise ValueError(f"a value of the kind {reprlib.repr(kind)} is unknown or malformed")

    def _unpack(self, packed: Packed) -> np.ndarray:
        self.unpacked += packed.nbytes
        if self.unpacked > self.most_unpacked:
            raise ValueError(
                f"its arrays unpack to over {self.most_unpacked / 1e6:,.0f} MB, which is the limit "
                "for a file of its size. If it is compressed, unpack it first."
            )
        return packed.unpack()
