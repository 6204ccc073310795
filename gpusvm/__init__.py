"""Exact kernel support vector machines on the CPU and on CUDA, as scikit-learn estimators."""

from ._estimators.models import SVC, SVR, NuSVC, NuSVR, OneClassSVM

__version__ = "0.1.0"

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
