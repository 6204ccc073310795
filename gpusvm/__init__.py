"""Exact support vector machines on the CPU and on CUDA, as scikit-learn estimators."""

import contextlib as _contextlib
import importlib as _importlib
import typing as _typing

from ._version import __version__ as __version__

# joblib needs these, and they cannot be imported once the main thread has ended. A thread that
# outlives it may be the first to use a name below.
with _contextlib.suppress(RuntimeError):
    _importlib.import_module("concurrent.futures.process")
    _importlib.import_module("concurrent.futures.thread")

if _typing.TYPE_CHECKING:
    from ._estimators.compression import compress
    from ._estimators.linear.models import LinearSVC, LinearSVR
    from ._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM
    from ._estimators.pairwise import kernel_matrix
    from ._io.libsvm import read_libsvm, write_libsvm
    from ._io.native import load, save
    from ._io.scikit import from_sklearn, to_sklearn
    from ._io.versions import show_versions
    from ._patch import load_ipython_extension, patch_sklearn, unpatch_sklearn
    from ._search.models import SVCCV, SVRCV
    from ._search.resampling import cross_val_predict, permutation_test_score
else:
    # A name is imported at its first use, so that `gpusvm --help` waits for none of them.
    _HOMES = {
        "._estimators.compression": ("compress",),
        "._estimators.linear.models": ("LinearSVC", "LinearSVR"),
        "._estimators.models": ("SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"),
        "._estimators.pairwise": ("kernel_matrix",),
        "._io.libsvm": ("read_libsvm", "write_libsvm"),
        "._io.native": ("load", "save"),
        "._io.scikit": ("from_sklearn", "to_sklearn"),
        "._io.versions": ("show_versions",),
        "._patch": ("load_ipython_extension", "patch_sklearn", "unpatch_sklearn"),
        "._search.models": ("SVCCV", "SVRCV"),
        "._search.resampling": ("cross_val_predict", "permutation_test_score"),
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                value = getattr(_importlib.import_module(home, __name__), name)
                return globals().setdefault(name, value)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "compress",
    "cross_val_predict",
    "from_sklearn",
    "kernel_matrix",
    "load",
    "load_ipython_extension",
    "patch_sklearn",
    "permutation_test_score",
    "read_libsvm",
    "save",
    "show_versions",
    "to_sklearn",
    "unpatch_sklearn",
    "write_libsvm",
]
