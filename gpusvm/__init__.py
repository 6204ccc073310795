"""Exact kernel support vector machines on the CPU and on CUDA, as scikit-learn estimators."""

from ._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from ._estimators.pairwise import kernel_matrix
from ._io.libsvm import read_libsvm, write_libsvm
from ._io.native import load, save
from ._io.scikit import from_sklearn, to_sklearn
from ._io.versions import show_versions
from ._search.models import SVCCV, SVRCV
from ._version import __version__ as __version__

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "from_sklearn",
    "kernel_matrix",
    "load",
    "read_libsvm",
    "save",
    "show_versions",
    "to_sklearn",
    "write_libsvm",
]
