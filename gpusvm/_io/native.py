"""gpusvm's own model file: a NumPy .npz archive of plain arrays and one JSON document."""

import json
import reprlib
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from .._estimators.state import FORMAT, check_format
from .estimators import check_storable, restored_estimator, state_of_estimator
from .files import FREELY_UNPACKED, MOST_GROWTH, OPENERS, read_bytes
from .members import read_arrays
from .output import PathLike, writing
from .scaling import Scaling
from .steps import Step, as_transformer, check_steps, restored_step, state_of_step, storable_step
from .values import Decoder, Encoder, unique


class Archive(NamedTuple):
    """An estimator, and how its columns are made from raw ones."""

    estimator: BaseEstimator
    steps: tuple[Step, ...] = ()  # what rows go through before the estimator, in order
    step_names: tuple[str, ...] | None = None  # a saved Pipeline's, with the estimator's last
    label: str | None = None  # the name of a table's column
    first_index: int = 1  # a LIBSVM file's index of column 0

    @classmethod
    def of(cls, model: BaseEstimator) -> Self:
        """The archive of an estimator or a pipeline, if a file can hold it."""
        if type(model) is not Pipeline:
            check_storable(model, "gpusvm.save")
            return cls(model)
        *before, (_, estimator) = model.steps
        check_storable(estimator, "gpusvm.save")
        steps = tuple(storable_step(name, step) for name, step in before)
        archive = cls(estimator, steps, tuple(name for name, _ in model.steps))
        archive.check()
        return archive

    def as_model(self) -> BaseEstimator:
        """The inverse of `of`. The result shares the archive's objects, and may change them."""
        estimator = self.estimator
        steps = [as_transformer(step, estimator.n_features_in_) for step in self.steps]
        if self.step_names is not None:
            return Pipeline(list(zip(self.step_names, [*steps, estimator], strict=True)))
        if not steps:
            return estimator
        if hasattr(estimator, "feature_names_in_"):  # The command line of format 2 kept them there.
            vars(steps[0])["feature_names_in_"] = vars(estimator).pop("feature_names_in_")
        return make_pipeline(*steps, estimator)

    def check(self) -> None:
        """Raise a ValueError unless the other fields suit the estimator."""
        check_steps(self.steps, self.estimator.n_features_in_)
        names = self.step_names
        if names is not None and [type(name) for name in names] != [str] * (len(self.steps) + 1):
            raise ValueError(f"step_names is {reprlib.repr(names)}")
        if not isinstance(self.label, str | None):
            raise ValueError(f"label is {reprlib.repr(self.label)}")
        if type(self.first_index) is not int or self.first_index not in (0, 1):
            raise ValueError(f"first_index is {reprlib.repr(self.first_index)}")

    def write(self, file: IO[bytes]) -> None:
        """Write the archive. Keys that hold their defaults are left out."""
        encoder = Encoder()
        kind, state = state_of_estimator(self.estimator)
        state = {name: encoder.encode(value) for name, value in state.items()}
        header = {"gpusvm_format": FORMAT, "estimator": kind, "state": state}
        fields = self._asdict() | {"steps": tuple(map(state_of_step, self.steps))}
        for key, default in self._field_defaults.items():
            if fields[key] != default:
                header[key] = encoder.encode(fields[key])
        text = json.dumps(header).encode()
        np.savez(file, header=np.frombuffer(text, np.uint8), **encoder.arrays)

    @classmethod
    def from_bytes(cls, contents: bytes, path: PathLike) -> "Archive":
        """Check and read a file's contents."""
        stored = Path(path).stat().st_size if Path(path).suffix in OPENERS else len(contents)
        most_unpacked = max(FREELY_UNPACKED, MOST_GROWTH * stored)
        try:
            return _read(Decoder(read_arrays(contents), most_unpacked))
        except MemoryError:
            raise
        except ValueError as error:
            raise ValueError(f"{path} cannot be loaded: {error}") from error
        except Exception as error:  # The bytes are in memory, so whatever fails is their fault.
            raise ValueError(f"{path} is damaged or not a gpusvm model: {error}") from error


def _migrate(fields: dict[str, Any], version: int) -> None:
    """Bring the optional keys of an older file up to date."""
    if version < 3 and (scaling := fields.pop("scaling", None)) is not None:
        fields["steps"] = (state_of_step(Scaling(*scaling)),)


def _read(decoder: Decoder) -> Archive:
    header = json.loads(decoder.arrays.pop("header").tobytes(), object_pairs_hook=unique)
    check_format(version := header.pop("gpusvm_format"))
    state = {name: decoder.decode(value) for name, value in header.pop("state").items()}
    estimator = restored_estimator(header.pop("estimator"), state)

    fields = {key: decoder.decode(value) for key, value in header.items()}
    _migrate(fields, version)
    if unknown := fields.keys() - Archive._field_defaults.keys():
        raise ValueError(f"its header has the unknown key {reprlib.repr(min(unknown))}")
    if decoder.arrays:
        raise ValueError(f"it has the unknown member {reprlib.repr(min(decoder.arrays))}")
    fields["steps"] = tuple(restored_step(*step) for step in fields.get("steps", ()))
    archive = Archive(estimator, **fields)
    archive.check()
    return archive


def save(model: BaseEstimator, path: PathLike) -> None:
    """Write a fitted estimator to one file, which holds no pickle.

    It may end a Pipeline of scikit-learn's StandardScaler, MinMaxScaler, MaxAbsScaler,
    RobustScaler and Normalizer. A file that is already there stays as it is unless the new one
    is written whole.
    """
    archive = Archive.of(model)
    with writing(path) as file:
        archive.write(file)


def load(path: PathLike) -> BaseEstimator:
    """Read what `save` or the command line wrote. No code in the file can run.

    A model that was trained on a table or with `--scale` is a pipeline, which takes raw columns.
    """
    return Archive.from_bytes(read_bytes(path), path).as_model()
