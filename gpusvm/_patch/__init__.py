"""Putting our estimators in place of `sklearn.svm`'s, here and in joblib's workers."""

from collections.abc import Callable
from typing import Any

import sklearn.calibration
import sklearn.svm
from joblib.parallel import BACKENDS, LokyBackend, register_parallel_backend

from .stand_ins import STAND_INS

HOLDERS = (sklearn.svm, sklearn.calibration)
"""Where scikit-learn looks the classes up. The second makes a LinearSVC if given no estimator.

The module that defines them is left alone, since its pickles must go on naming the originals.
"""


def patch_sklearn() -> None:
    """Put gpusvm's estimators in place of `sklearn.svm`'s, also in the workers that joblib starts.

    Call it before importing the code that uses them: a name that is already imported stays
    scikit-learn's. Calling it again changes nothing.
    """
    for stand_in in STAND_INS:
        _rebind(stand_in.original, stand_in)
    _replace_backend(LokyBackend, PatchedLokyBackend)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Names imported and models made in the meantime stay gpusvm's."""
    for stand_in in STAND_INS:
        _rebind(stand_in, stand_in.original)
    _replace_backend(PatchedLokyBackend, LokyBackend)


def load_ipython_extension(ipython: object) -> None:
    """What `%load_ext gpusvm` calls."""
    patch_sklearn()


def _rebind(old: type, new: type) -> None:
    for module in HOLDERS:
        if vars(module).get(old.__name__) is old:
            setattr(module, old.__name__, new)


def _replace_backend(old: type, new: type) -> None:
    if BACKENDS.get("loky") is old:
        register_parallel_backend("loky", new)


class PatchedLokyBackend(LokyBackend):
    """joblib's default backend, whose workers patch themselves before their first task.

    joblib starts new workers when the initializer changes, so none outlives the patch.
    """

    def configure(self, *args: Any, **options: Any) -> int:
        """Start the workers, with the caller's own initializer after ours."""
        options = getattr(self, "backend_kwargs", {}) | options  # joblib 1.4 has none.
        own = options.pop("initializer", None), *options.pop("initargs", ())
        return int(super().configure(*args, initializer=_start_worker, initargs=own, **options))


def _start_worker(initializer: Callable[..., object] | None, *arguments: object) -> None:
    patch_sklearn()
    if initializer is not None:
        initializer(*arguments)


def _publish(stand_in: type) -> None:
    """Give a class a path that pickles can name, and that holds whether or not the patch is on."""
    stand_in.__module__ = "gpusvm"
    stand_in.__qualname__ = f"{patch_sklearn.__name__}.{stand_in.__name__}"
    setattr(patch_sklearn, stand_in.__name__, stand_in)


for _stand_in in STAND_INS:
    _publish(_stand_in)
