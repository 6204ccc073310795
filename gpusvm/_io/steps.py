"""The steps that come before the model in a file: which kinds there are, and their states."""

import reprlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)
from sklearn.utils.validation import check_is_fitted

from .scaling import Scaling
from .tables.encoding import Encoding

Step: TypeAlias = Encoding | Scaling | BaseEstimator | str | None
"""One of ours, one of scikit-learn's scalers, or what a Pipeline takes for a step left out."""

State: TypeAlias = dict[str, Any]

OWN_STEPS = (Encoding, Scaling)
"""The command line's: named tuples with `check`, `as_transformer` and `from_transformer`."""

FIGURES: dict[type[BaseEstimator], dict[str, str | None]] = {
    StandardScaler: {"mean_": "with_mean", "var_": "with_std", "scale_": "with_std"},
    MinMaxScaler: dict.fromkeys(["min_", "scale_", "data_min_", "data_max_", "data_range_"]),
    MaxAbsScaler: dict.fromkeys(["scale_", "max_abs_"]),
    RobustScaler: {"center_": "with_centering", "scale_": "with_scaling"},
    Normalizer: {},
}
"""Each scaler's arrays of a figure for each column, and the parameter that may switch one off."""

SCALERS = {cls.__name__: cls for cls in FIGURES}
SEEN = ("n_features_in_", "feature_names_in_", "n_samples_seen_")
LEFT_OUT = ("passthrough", None)


def storable_step(name: str, transformer: BaseEstimator | str | None) -> Step:
    """A pipeline's step as a file holds it."""
    if transformer in LEFT_OUT:
        return transformer
    if type(transformer) in FIGURES:
        check_is_fitted(transformer)
        return transformer
    for kind in OWN_STEPS:
        if (step := kind.from_transformer(transformer)) is not None:
            return step
    raise TypeError(
        f"gpusvm.save cannot hold the step {name!r}, a {type(transformer).__name__}. Before the "
        f"model it takes {', '.join(SCALERS)}. Use joblib.dump to store this pipeline."
    )


def as_transformer(step: Step, width: int) -> BaseEstimator | str | None:
    """The inverse of `storable_step`, for a step that gives so many columns."""
    return step.as_transformer(width) if isinstance(step, OWN_STEPS) else step


def state_of_step(step: Step) -> tuple[str | None, State]:
    """The name of a step's kind, and all that it holds."""
    if isinstance(step, OWN_STEPS):
        return type(step).__name__, step._asdict()
    if isinstance(step, str | None):
        return step, {}
    # Without the defaults, a scikit-learn that lacks a new parameter can still open the file.
    defaults = type(step)().get_params()
    state = {name: value for name, value in step.get_params().items() if value != defaults[name]}
    fitted = (*FIGURES[type(step)], *SEEN)
    state |= {name: value for name, value in vars(step).items() if name in fitted}
    # `set_output` has no public counterpart that reads.
    if output := getattr(step, "_sklearn_output_config", {}).get("transform"):
        state["output"] = output
    return type(step).__name__, state


def restored_step(kind: str | None, state: State) -> Step:
    """The inverse of `state_of_step`."""
    if kind in LEFT_OUT and not state:
        return kind
    for own in OWN_STEPS:
        if kind == own.__name__:
            return own(**state)
    if kind not in SCALERS:
        raise ValueError(f"it has a step of the unknown kind {reprlib.repr(kind)}")
    scaler = SCALERS[kind]()
    known = {*scaler.get_params(), *FIGURES[type(scaler)], *SEEN}
    for name, value in state.items():
        if name == "output" and value in ("default", "pandas", "polars"):
            scaler.set_output(transform=value)
        elif name in known:
            setattr(scaler, name, value)
        else:
            raise ValueError(f"this scikit-learn's {kind} has no {reprlib.repr(name)}")
    return scaler


def _check_scaler(scaler: BaseEstimator, width: int) -> None:
    kind = type(scaler).__name__
    scaler._validate_params()
    names: Any = getattr(scaler, "feature_names_in_", None)
    if getattr(scaler, "n_features_in_", width) != width or np.shape(names) not in ((), (width,)):
        raise ValueError(f"the {kind} does not have the model's {width} columns")
    for name, switch in FIGURES[type(scaler)].items():
        figures = getattr(scaler, name, None)
        if figures is None and switch and not getattr(scaler, switch):
            continue
        if not (
            isinstance(figures, np.ndarray)
            and figures.dtype.kind in "iuf"
            and figures.shape == (width,)
        ):
            raise ValueError(f"the {kind}'s {name} is not a number for each column")


def check_steps(steps: Sequence[Step], width: int) -> None:
    """Raise a ValueError unless each step is whole, and gives the columns that the model takes."""
    # Ours take more memory as transformers than in the file, so their number must be bounded.
    own = [type(step) for step in steps if isinstance(step, OWN_STEPS)]
    if len(own) > len(set(own)):
        raise ValueError("a step of the command line's is repeated")
    if any(isinstance(step, Encoding) for step in steps[1:]):
        raise ValueError("the table's encoding is not the first step")
    for step in steps:
        if isinstance(step, OWN_STEPS):
            step.check(width)
        elif step not in LEFT_OUT:
            _check_scaler(step, width)
