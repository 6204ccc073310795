"""One adapter for each library that is timed."""

from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

PEER = {"cache_size": 4000}


@dataclass(frozen=True)
class Library:
    """A module with scikit-learn's estimators, the type of its input, and its settings."""

    module: str
    dtype: type | None = None  # by default the workload's own
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def installed(self) -> bool:
        return find_spec(self.module.partition(".")[0]) is not None

    def estimator(self, name: str, params: dict[str, Any]) -> Any:
        """The estimator, or None if the library has none of that name."""
        cls = getattr(import_module(self.module), name, None)
        return cls and cls(**self.settings | params)


LIBRARIES = {
    "gpusvm-cpu": Library("gpusvm", settings={"device": "cpu"}),
    "gpusvm-cuda": Library("gpusvm", settings={"device": "cuda"}),
    "intel-float32": Library("sklearnex.svm", np.float32, PEER),
    "intel-float64": Library("sklearnex.svm", np.float64, PEER),
    "scikit-learn": Library("sklearn.svm", np.float64, PEER),
    "cuml": Library("cuml.svm", np.float32, PEER),
}
