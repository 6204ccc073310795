"""gpusvm's own model file: a NumPy .npz archive of plain arrays and one JSON document."""

import json
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .._backends.types import Array
from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of
from .._estimators.integrity import check_integrity
from .._estimators.state import FORMAT, check_format, is_fitted_attribute
from .estimators import ESTIMATORS, storable_model
from .output import PathLike, writing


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


def _decode(value: Any, arrays: np.lib.npyio.NpzFile) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, contents),) = value.items()
    if kind == "array":
        return arrays[contents]
    parts = tuple(_decode(part, arrays) for part in contents)
    match kind:
        case "tuple":
            return parts
        case "dict":
            return dict(parts)
        case "objects":
            return np.array(parts, object)
        case "csr_matrix" | "csr_array":
            return getattr(sparse, kind)(*parts)
        case "random":
            (random := np.random.RandomState()).set_state(parts)
            return random
    raise ValueError(f"unknown kind of value {kind!r}")


def _belongs(name: str, estimator: BaseSVM) -> bool:
    return name in estimator.get_params() or (is_fitted_attribute(name) and name != "_held_out")


def save(model: BaseSVM, path: PathLike) -> None:
    """Write a fitted estimator to one file, which holds no pickle.

    A file that is already there stays as it is unless the new one is written whole.
    """
    storable_model(model, "gpusvm.save")
    arrays: dict[str, Array] = {}
    state = {name: _encode(v, arrays) for name, v in vars(model).items() if _belongs(name, model)}
    header = {"gpusvm_format": FORMAT, "estimator": type(model).__name__, "state": state}
    with writing(path) as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def _unpack(archive: np.lib.npyio.NpzFile) -> BaseSVM:
    # NumPy stops reading where an array's header says that it ends, which may skip the checksum.
    if archive.zip and (member := archive.zip.testzip()):
        raise ValueError(f"{member} is damaged")
    header = json.loads(archive["header"].tobytes())
    check_format(header["gpusvm_format"])
    model = ESTIMATORS[header["estimator"]]()
    for name, value in header["state"].items():
        if not _belongs(name, model):
            raise ValueError(f"{name!r} is not an attribute of a model")
        setattr(model, name, _decode(value, archive))
    check_integrity(model_of(model), type(model).__name__)
    return model


def load(path: PathLike) -> BaseSVM:
    """Read an estimator that `save` wrote. No code in the file can run."""
    contents = BytesIO(Path(path).read_bytes())
    try:
        with np.lib.npyio.NpzFile(contents) as archive:
            return _unpack(archive)
    except MemoryError:
        raise
    except ValueError as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from error
    except Exception as error:  # The bytes are in memory, so whatever fails is their fault.
        raise ValueError(f"{path} is damaged or not a gpusvm model: {error}") from error
