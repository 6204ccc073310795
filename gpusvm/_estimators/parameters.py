"""Each parameter's default and description, written once for all the estimators that take it."""

import inspect
import textwrap
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from .kernels import KernelFunction


@dataclass(kw_only=True, eq=False, repr=False)
class SharedParameters:
    """Those of all models and searches."""

    kernel: str | KernelFunction = "rbf"
    degree: int = 3
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = 1e-3
    cache_size: float | None = None
    verbose: bool | int = False
    max_iter: int = -1
    device: str = "auto"
    solver: str = "auto"
    precision: str = "auto"


@dataclass(kw_only=True, eq=False, repr=False)
class ModelParameters(SharedParameters):
    """Those of the five models."""

    gamma: str | float = "scale"
    warm_start: bool = False
    max_time: float | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierParameters:
    """Those that classifiers add."""

    probability: bool | str = False
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: int | np.random.RandomState | None = None
    multi_class: str = "ovo"


DESCRIPTIONS = {
    "C": "The cost of an error. numpy.inf asks for a hard margin or tube.",
    "nu": "In (0, 1]: the least share of support vectors, and the greatest share of errors.",
    "epsilon": "The half-width of the tube inside which errors cost nothing.",
    "kernel": "'linear', 'poly', 'rbf', 'sigmoid', 'laplacian', 'chi2', 'tanimoto', 'precomputed', "
    "or a function of two containers of rows that returns their kernel matrix.",
    "degree": "The degree of the polynomial kernel.",
    "gamma": "The scale of the kernel. 'scale' is 1 / (n_features * X.var()), and 'auto' is "
    "1 / n_features.",
    "coef0": "The constant in the polynomial and sigmoid kernels.",
    "shrinking": "Set settled rows aside while solving. Convergence is still checked on all rows.",
    "tol": "The largest violation of the optimality conditions that counts as converged.",
    "cache_size": "The most memory for stored kernel values, in MB. None takes up to half of what "
    "is free.",
    "verbose": "Show a progress bar and, from 2 on, the plan of the fit.",
    "max_iter": "The most pair updates (for 'pg', gradient steps) in each problem; -1 for any.",
    "max_time": "The seconds after which a fit ends with the model that it has; None for any.",
    "probability": "Also fit what predict_proba needs, by five-fold cross-validation.",
    "class_weight": "A factor on each class's weights, or 'balanced' for inverse frequencies.",
    "decision_function_shape": "'ovr' for a column per class, 'ovo' for a column per pair.",
    "break_ties": "Settle tied votes by the decision values, instead of by class order.",
    "random_state": "Seeds the folds of `probability`. None is a fixed seed.",
    "multi_class": "'ovo' trains each pair of classes, and 'ovr' each class against the rest. "
    "'ovr' also takes a y of 0 and 1 with a column for each label.",
    "device": "'cpu', 'cuda', 'cuda:N', or 'auto', which leaves device input where it is and sends "
    "large host input to a GPU if there is one.",
    "solver": "'smo', 'pg' (projected gradient), or 'auto' for the fastest.",
    "precision": "The type of kernel values: 'float32', 'float64', or 'auto' for float32 where it "
    "is expected to help. What float32 gets wrong is finished in float64.",
    "warm_start": "Start from the last fit's solution, and keep a fit's progress on Ctrl-C.",
    "Cs": "The values of C, or how many to spread from 0.1 to 1,000 on a log scale.",
    "gammas": "The values of gamma, or how many to spread in factors of four around 'scale'.",
    "epsilons": "The values of epsilon, or how many to spread in factors of three around a tenth "
    "of the targets' standard deviation.",
    "cv": "The folds: a count, a splitter or a list of splits, as in GridSearchCV.",
    "scoring": "A name, a scorer, or a list or dict of them, as in GridSearchCV.",
    "refit": "Fit the best parameters on all rows. It may name a scorer or be a function of "
    "cv_results_, as in GridSearchCV.",
    "error_score": "The score of a fit or scorer that fails, or 'raise' to let its error through.",
    "n_jobs": "How many pieces of the search joblib runs at once.",
}

Estimator = TypeVar("Estimator", bound=type)


@dataclass_transform(kw_only_default=True, eq_default=False)
def public_estimator(cls: Estimator) -> Estimator:
    """Publish a class as `gpusvm.Name`, with a constructor and a docstring for its parameters."""
    lines = [inspect.cleandoc(cls.__doc__ or ""), "", "Parameters", "----------"]
    dataclass(cls, kw_only=True, eq=False, repr=False)
    for name in sorted(inspect.signature(cls).parameters, key=list(DESCRIPTIONS).index):
        lines.append(f"{name} : default={getattr(cls, name)!r}")
        lines.append(textwrap.indent(textwrap.fill(DESCRIPTIONS[name], 84), "    "))
    cls.__doc__ = "\n".join(lines)
    cls.__module__ = "gpusvm"  # Pickles name the public path, so private modules are free to move.
    return cls
