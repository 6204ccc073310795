"""The state of an estimator, as pickles and model files hold it."""

from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from sklearn.base import BaseEstimator

FORMAT = 3
"""The version of the state that pickles and model files hold. See docs/models.md."""

PRIVATE = ("_training_items", "_checkpoint", "_held_out")
"""The parts of a `FittedModel` that have private attributes of their own."""


def check_format(version: int) -> None:
    """Refuse state that a later gpusvm wrote."""
    if version > FORMAT:
        raise ValueError(
            f"This model has format version {version}, but this gpusvm reads up to {FORMAT}. "
            "Upgrade gpusvm."
        )


@cache
def is_fitted_attribute(name: str) -> bool:
    """Whether `fit` sets an attribute of this name."""
    return name in ("_form", *PRIVATE) or (name.endswith("_") and name[0] != "_")


class Versioned(BaseEstimator):
    """An estimator whose pickles carry `FORMAT` in place of scikit-learn's version."""

    def __getstate__(self) -> dict[str, object]:
        return {k: v for k, v in vars(self).items() if k != "_held_out"} | {"_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["_format"])
        # A parameter that is newer than the state takes its default.
        defaults = {field.name: field.default for field in fields(self)}
        self.__dict__ = defaults | {name: v for name, v in state.items() if name != "_format"}


Same = TypeVar("Same", bound=Versioned)


def unfitted(estimator: Same, **attributes: object) -> Same:
    """A shallow copy without the fitted attributes, and then with these set."""
    twin = object.__new__(type(estimator))
    kept = {name: value for name, value in vars(estimator).items() if not is_fitted_attribute(name)}
    twin.__dict__ = kept | attributes
    return twin
