"""gpusvm's own model file: a NumPy .npz archive of plain arrays and one JSON document."""

import json
import reprlib
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline, make_pipeline

from .._backends.types import Array
from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of
from .._estimators.integrity import check_integrity
from .._estimators.state import FORMAT, check_format, is_fitted_attribute
from .estimators import ESTIMATORS, storable_model
from .files import read_bytes
from .members import read_arrays
from .output import PathLike, writing
from .scaling import Scaling


def _encode(value: object, arrays: dict[str, Array]) -> object:
    """A value as JSON. Whatever JSON lacks becomes {kind: contents}; arrays are set aside."""

    def each(values: Iterable[object]) -> list[object]:
        return [_encode(value, arrays) for value in values]

    match value:
        case np.generic():
            return _encode(value.item(), arrays)
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return {"tuple": each(value)}
        case dict():
            return {"dict": each(value.items())}
        case np.ndarray() if value.dtype == object:
            return {"objects": each(value)}
        case np.ndarray():
            arrays[name := f"array{len(arrays)}"] = value
            return {"array": name}
        case sparse.csr_matrix() | sparse.csr_array():
            kind = "csr_array" if isinstance(value, sparse.csr_array) else "csr_matrix"
            return {kind: each([(value.data, value.indices, value.indptr), value.shape])}
        case np.random.RandomState():
            return {"random": each(value.get_state())}
    raise ValueError(f"gpusvm.save cannot hold a {type(value).__name__}. Use joblib.dump.")


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A dict, unless a key is given twice."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {reprlib.repr(key)} is repeated")
        found[key] = value
    return found


def _decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `_encode`. It takes each array out, since none is written for two uses."""
    if not isinstance(value, dict):
        return value
    ((kind, contents),) = value.items()
    if kind == "array":
        return arrays.pop(contents)
    parts = tuple(_decode(part, arrays) for part in contents)
    match kind:
        case "tuple":
            return parts
        case "dict":
            return _unique(parts)
        case "objects":
            return np.array(parts, object)
        case "csr_matrix" | "csr_array":
            return getattr(sparse, kind)(*parts)
        case "random":
            (random := np.random.RandomState()).set_state(parts)
            return random
    raise ValueError(f"unknown kind of value {reprlib.repr(kind)}")


def _belongs(name: str, estimator: BaseSVM) -> bool:
    return name in estimator.get_params() or (is_fitted_attribute(name) and name != "_held_out")


class Archive(NamedTuple):
    """An estimator, and how the command line made its columns from a data file."""

    estimator: BaseSVM
    scaling: Scaling | None = None
    label: str | None = None  # the name of a table's column
    first_index: int = 1  # a LIBSVM file's index of column 0

    def write(self, file: IO[bytes]) -> None:
        """Write the archive. Keys that hold their defaults are left out."""
        model, arrays = self.estimator, dict[str, Array]()
        state = {k: _encode(v, arrays) for k, v in vars(model).items() if _belongs(k, model)}
        header = {"gpusvm_format": FORMAT, "estimator": type(model).__name__, "state": state}
        for key, default in self._field_defaults.items():
            if (value := getattr(self, key)) != default:
                header[key] = _encode(value, arrays)
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def from_bytes(cls, contents: bytes, path: PathLike) -> "Archive":
        """Check and read a file's contents."""
        try:
            return _unpack(read_arrays(contents))
        except MemoryError:
            raise
        except ValueError as error:
            raise ValueError(f"{path} cannot be loaded: {error}") from error
        except Exception as error:  # The bytes are in memory, so whatever fails is their fault.
            raise ValueError(f"{path} is damaged or not a gpusvm model: {error}") from error


def _unpack(members: dict[str, np.ndarray]) -> Archive:
    header = json.loads(members.pop("header").tobytes(), object_pairs_hook=_unique)
    check_format(header["gpusvm_format"])
    if unknown := header.keys() - {"gpusvm_format", "state", *Archive._fields}:
        raise ValueError(f"its header has the unknown key {reprlib.repr(min(unknown))}")
    model = ESTIMATORS[header["estimator"]]()
    for name, value in header["state"].items():
        if not _belongs(name, model):
            raise ValueError(f"{reprlib.repr(name)} is not an attribute of a model")
        setattr(model, name, _decode(value, members))
    check_integrity(model_of(model), type(model).__name__)

    scaling, label, first_index = (
        _decode(header.get(key, default), members)
        for key, default in Archive._field_defaults.items()
    )
    if scaling is not None:
        (scaling := Scaling(*scaling)).check(model.n_features_in_)
    if not isinstance(label, str | None):
        raise ValueError(f"label is {reprlib.repr(label)}")
    if first_index not in (0, 1):
        raise ValueError(f"first_index is {reprlib.repr(first_index)}")
    if members:
        raise ValueError(f"it has the unknown member {reprlib.repr(min(members))}")
    return Archive(model, scaling, label, int(first_index))


def save(model: BaseSVM, path: PathLike) -> None:
    """Write a fitted estimator to one file, which holds no pickle.

    A file that is already there stays as it is unless the new one is written whole.
    """
    storable_model(model, "gpusvm.save")
    with writing(path) as file:
        Archive(model).write(file)


def load(path: PathLike) -> BaseSVM | Pipeline:
    """Read an estimator that `save` or the command line wrote. No code in the file can run.

    A model that was trained with `--scale` is a pipeline of a scaler and the estimator.
    """
    model, scaling, *_ = Archive.from_bytes(read_bytes(path), path)
    if scaling is None:
        return model
    scaler = scaling.as_scaler(model.n_features_in_)
    if hasattr(model, "feature_names_in_"):
        scaler.feature_names_in_ = model.feature_names_in_
        del model.feature_names_in_
    return make_pipeline(scaler, model)
