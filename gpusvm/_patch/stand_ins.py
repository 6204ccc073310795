"""Our estimators, changed where a script that was written for scikit-learn's would notice."""

from abc import ABCMeta
from functools import wraps
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.svm import _classes as originals
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from .._containers import Data, to_host
from .._distributed.lazy import computed
from .._estimators import models
from .._estimators.linear import models as linear
from .._estimators.model import ATTRIBUTES, HostMatrix
from .._estimators.state import FORMAT, Versioned, is_fitted_attribute, unfitted
from .._io.scikit import from_sklearn

ANSWERS = ("predict", "decision_function", "predict_proba", "predict_log_proba", "score_samples")
"""The methods that give something for each row."""


def _fitted_attributes(estimator: object) -> dict[str, Any]:
    return {name: value for name, value in vars(estimator).items() if is_fitted_attribute(name)}


class StandInType(ABCMeta):
    """A stand-in has the instances of the two classes that it joins, such as old pickles."""

    ours: Any
    original: Any

    def __instancecheck__(cls, instance: object) -> bool:
        is_joined = cls in STAND_INS and isinstance(instance, (cls.ours, cls.original))
        return is_joined or super().__instancecheck__(instance)


class StandIn(Versioned, metaclass=StandInType):
    """What comes before one of our estimators among a stand-in's bases."""

    def _overrides(self) -> dict[str, object]:
        """The parameters with which our fit does as scikit-learn's would."""
        # Each of its fits draws this one number, so a script's later draws depend on it.
        random = check_random_state(getattr(self, "random_state", None))
        return {"random_state": random.randint(np.iinfo(np.intc).max)}

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model. Attributes that a subclass has set are kept."""
        self._validate_params()
        twin = unfitted(self, **vars(self) | self._overrides())
        type(self).ours.fit(twin, X, y, sample_weight)
        kept = {name: v for name, v in vars(self).items() if name not in ATTRIBUTES.values()}
        self.__dict__ = kept | _fitted_attributes(twin)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also take the state of a subclass that was pickled when its base was scikit-learn's."""
        is_fitted_by_sklearn = "intercept_" in state and "device_" not in state
        if is_fitted_by_sklearn and "_format" not in state:
            theirs = type(self).original()
            vars(theirs).update(state)
            state = state | _fitted_attributes(from_sklearn(theirs))
        super().__setstate__({"_format": FORMAT} | state)


def _private_name_of(public: str, signed: bool = False) -> property:
    """Another name for a fitted attribute. LIBSVM's sign is the opposite for two classes."""

    def negated_if_binary(estimator: StandIn, values: HostMatrix) -> HostMatrix:
        return -values if signed and len(getattr(estimator, "classes_", ())) == 2 else values

    def read(self: StandIn) -> HostMatrix:
        values = negated_if_binary(self, own := getattr(self, public))
        if values is not own:  # An edit of this copy would be lost.
            (values if isinstance(values, np.ndarray) else values.data).flags.writeable = False
        return values

    def write(self: StandIn, values: HostMatrix) -> None:
        setattr(self, public, negated_if_binary(self, values))

    return property(read, write)


class KernelStandIn(StandIn):
    """Adds the private attributes of scikit-learn's that scripts and exporters read."""

    _gamma = _private_name_of("gamma_")
    _n_support = _private_name_of("n_support_")
    _dual_coef_ = _private_name_of("dual_coef_", signed=True)
    _intercept_ = _private_name_of("intercept_", signed=True)


Class = TypeVar("Class", bound=StandInType)


def _answering_in_numpy(cls: Any, name: str) -> object:
    """A method whose answer is NumPy's, also for tensors and Dask arrays."""

    def inherited(self: StandIn) -> Any:
        return getattr(super(cls, self), name)

    @wraps(getattr(cls, name))
    def method(self: StandIn, X: Data) -> Data:
        return to_host(*computed(inherited(self)(X)))

    return available_if(inherited)(method)


def standing_in(cls: Class) -> Class:
    """Complete the stand-in for scikit-learn's class of the same name."""
    cls.ours, cls.original = cls.__bases__[1], getattr(originals, cls.__name__)
    cls.__doc__ = cls.ours.__doc__
    if hasattr(cls.original, "register"):
        cls.original.register(cls)  # For modules that imported the original before the patch
    for name in ANSWERS:
        if hasattr(cls, name):
            setattr(cls, name, _answering_in_numpy(cls, name))
    return cls


@standing_in
class SVC(KernelStandIn, models.SVC):
    """In place of `sklearn.svm.SVC`."""

    _sharpens = False


@standing_in
class NuSVC(KernelStandIn, models.NuSVC):
    """In place of `sklearn.svm.NuSVC`, whose solver pays no heed to `class_weight`."""

    _sharpens = False

    def _overrides(self) -> dict[str, object]:
        return super()._overrides() | {"class_weight": None}


@standing_in
class SVR(KernelStandIn, models.SVR):
    """In place of `sklearn.svm.SVR`."""


@standing_in
class NuSVR(KernelStandIn, models.NuSVR):
    """In place of `sklearn.svm.NuSVR`."""


@standing_in
class OneClassSVM(KernelStandIn, models.OneClassSVM):
    """In place of `sklearn.svm.OneClassSVM`."""

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit the region to X. `y` is ignored."""
        return super().fit(X, y, sample_weight)

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None) -> Data:
        """`fit` and then `predict`, either of which a subclass may have changed."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.fit(X, **weights).predict(X)


@standing_in
class LinearSVC(StandIn, linear.LinearSVC, originals.LinearSVC):
    """In place of `sklearn.svm.LinearSVC`, which has no `register` and so must be a base."""


@standing_in
class LinearSVR(StandIn, linear.LinearSVR):
    """In place of `sklearn.svm.LinearSVR`."""


STAND_INS = (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR)
