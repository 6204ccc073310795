"""Each parameter and fitted attribute, described once for all the estimators that have it."""

import inspect
import re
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


@dataclass(kw_only=True, eq=False, repr=False)
class LinearParameters:
    """Those of both linear models."""

    C: float = 1.0
    dual: bool | str = "auto"
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    verbose: bool | int = 0
    random_state: int | np.random.RandomState | None = None
    max_iter: int = 1000
    max_time: float | None = None
    device: str = "auto"


DESCRIPTIONS = {
    "C": "The cost of an error. numpy.inf asks for a hard margin or tube.",
    "nu": "In (0, 1]: the least share of support vectors, and the greatest share of errors.",
    "epsilon": "The half-width of the tube inside which errors cost nothing.",
    "kernel": "'linear', 'poly', 'rbf', 'sigmoid', 'laplacian', 'chi2', 'tanimoto', 'precomputed', "
    "or a function of two containers of rows that returns their kernel matrix. The last two must "
    "be symmetric.",
    "degree": "The degree of the polynomial kernel.",
    "gamma": "The scale of the kernel. 'scale' is 1 / (n_features * X.var()), and 'auto' is "
    "1 / n_features. Weights play no part in either.",
    "coef0": "The constant in the polynomial and sigmoid kernels.",
    "shrinking": "Set settled rows aside while solving. Convergence is still checked on all rows.",
    "tol": "The largest violation of the optimality conditions that counts as converged. It "
    "follows the units of targets and weights that are far from 1.",
    "cache_size": "The most memory for stored kernel values, in MB. None takes up to half of what "
    "is free.",
    "verbose": "Show a progress bar. From 2 on, a model also prints the plan of its fit.",
    "max_iter": "The most pair updates (for 'pg', gradient steps) in each problem. -1 is no "
    "cap, but a stall still ends the fit.",
    "max_time": "The seconds after which a fit ends with the model that it has; None for any. A "
    "search ends with the best candidate so far, and then refits.",
    "probability": "Also fit what predict_proba needs, by five-fold cross-validation.",
    "class_weight": "A factor on each class's weights, or 'balanced' for inverse frequencies, "
    "which ignore sample weights.",
    "decision_function_shape": "'ovr' for a column per class, 'ovo' for a column per pair. "
    "multi_class='ovr' refuses the latter.",
    "break_ties": "Settle tied votes by the decision values, instead of by class order.",
    "random_state": "Seeds the folds of `probability`. None is a fixed seed.",
    "multi_class": "'ovo' trains each pair of classes, and 'ovr' each class against the rest. "
    "'ovr' also takes a y of 0 and 1 with a column for each label.",
    "device": "'cpu', 'cuda', 'cuda:N', or 'auto', which leaves device input where it is and sends "
    "large host input to a GPU if there is one.",
    "solver": "'smo', 'pg' (projected gradient), or 'auto' for the fastest.",
    "precision": "The type of kernel values: 'float32', 'float64', or 'auto' for float32 where it "
    "is expected to help. What float32 gets wrong is solved again in float64.",
    "warm_start": "Start from the last fit's solution, and keep a fit's progress on Ctrl-C.",
    "Cs": "The values of C, or how many to spread from 0.1 to 1,000 on a log scale, in units "
    "that follow the scale of the target and of the kernel.",
    "gammas": "The values of gamma, or how many to spread in factors of four around 'scale'. A "
    "kernel without gamma ignores them, with a warning.",
    "epsilons": "The values of epsilon, or how many to spread in factors of three around a tenth "
    "of the targets' standard deviation.",
    "cv": "The folds: a count, a splitter or a list of splits, as in GridSearchCV.",
    "scoring": "A name, a scorer, or a list or dict of them, as in GridSearchCV.",
    "refit": "Fit the best parameters on all rows. It may name a scorer or be a function of "
    "cv_results_, as in GridSearchCV.",
    "error_score": "The score of a fit or scorer that fails, or 'raise' to let its error through.",
    "n_jobs": "How many pieces of the search joblib runs at once.",
    "preprocessor": "A transformer that is fitted anew on each fold's training rows. The best "
    "estimator is then a pipeline of it and the SVM.",
    "return_train_score": "Add the scores on the training rows to cv_results_.",
}

LINEAR_DESCRIPTIONS = {
    "penalty": "'l2' for ½‖w‖², or 'l1' for ‖w‖₁, which makes weights exactly zero and needs the "
    "squared hinge.",
    "loss": "What a row's error costs: its size or, if the name says so, its square.",
    "C": "The cost of an error.",
    "epsilon": DESCRIPTIONS["epsilon"],
    "multi_class": "'ovr' trains each class against the rest. 'crammer_singer' trains all at once, "
    "and ignores `penalty` and `loss`.",
    "fit_intercept": "Add a constant column, whose weight is penalised as the others are.",
    "intercept_scaling": "That column's value. A larger one penalises the intercept less.",
    "class_weight": "A factor on each class's weights, or 'balanced' to give all classes the same "
    "total. Of three or more classes against the rest, it counts only in the class's own problem.",
    "tol": "How far the objective may be above its least, in per cent. A duality gap proves it.",
    "max_iter": "The most Newton steps in each problem.",
    "max_time": DESCRIPTIONS["max_time"],
    "device": DESCRIPTIONS["device"],
    "verbose": "Show a progress bar.",
    "dual": "Checked as in scikit-learn. One solver serves both forms.",
    "random_state": "Taken as in scikit-learn. Nothing in a fit is random.",
}

MODEL_ATTRIBUTES = {
    "support_": "The indices of the support vectors in the X of the fit.",
    "support_vectors_": "Those rows. `predict` makes them read-only: assign a new array to edit.",
    "n_support_": "How many there are; in a classifier, of each class.",
    "dual_coef_": "Their coefficients, laid out as in scikit-learn. With multi_class='ovr' or "
    "several targets, there is a row for each problem.",
    "intercept_": "Each problem's constant. A problem is a pair of classes, a class against the "
    "rest, or a target.",
    "gamma_": "The number that `gamma` stood for.",
    "device_": "Where the fit ran: 'cpu' or 'cuda:N'. On a cluster, the first worker's device.",
    "fit_status_": "0 if the fit converged, and otherwise 1.",
    "n_iter_": "Each problem's pair updates (for 'pg', gradient steps).",
    "objective_": "Each problem's dual objective, as a minimum.",
    "kkt_violation_": "Each problem's largest violation, on all rows, in its own units. NuSVC's is "
    "before rescaling.",
    "dual_gap_": "Each problem's primal objective less its dual one.",
    "shape_fit_": "The shape of the X of the fit.",
}

LINEAR_ATTRIBUTES = {
    "coef_": "The weight of each feature. A classifier has a row for each class, or one for two.",
    "intercept_": "The constant beside each row of weights; 0.0 without `fit_intercept`.",
    "n_iter_": "The most Newton steps that any problem took.",
    **{
        name: MODEL_ATTRIBUTES[name]
        for name in ("device_", "fit_status_", "objective_", "dual_gap_")
    },
}

CLASSIFIER_ATTRIBUTES = {
    "class_weight_": "The factor on each class's weights.",
    "margin_": "Each problem's 1 / ‖w‖.",
    "probA_": "With probability=True, the slope of each problem's sigmoid.",
    "probB_": "With probability=True, the offset of each problem's sigmoid.",
}

SEARCH_ATTRIBUTES = {
    "cv_results_": "Each candidate's parameters, scores and times, as in GridSearchCV.",
    "best_index_": "The best candidate's place in `cv_results_`.",
    "best_params_": "Its parameters.",
    "best_score_": "Its mean score over the folds.",
    "best_estimator_": "With `refit`, its model of all rows.",
    "n_iter_": "That model's `n_iter_`.",
    "n_splits_": "The number of folds.",
}

INPUT_ATTRIBUTES = {
    "n_features_in_": "The number of columns of X.",
    "feature_names_in_": "Their names, if X had any.",
}

Estimator = TypeVar("Estimator", bound=type)


def _attributes(cls: type) -> dict[str, str]:
    is_model = issubclass(cls, ModelParameters)
    attributes = dict(MODEL_ATTRIBUTES if is_model else SEARCH_ATTRIBUTES)
    if issubclass(cls, LinearParameters):
        attributes = dict(LINEAR_ATTRIBUTES)
    if hasattr(cls, "class_weight"):
        attributes["classes_"] = "The labels, sorted."
        if is_model:
            attributes |= CLASSIFIER_ATTRIBUTES
    return attributes | INPUT_ATTRIBUTES


def _heading(parameter: inspect.Parameter) -> str:
    """Its name, type and default. The type is without the names of modules."""
    kind = re.sub(r"\w+\.", "", inspect.formatannotation(parameter.annotation))
    return f"{parameter.name} : {kind}, default={parameter.default!r}"


def _section(title: str, entries: dict[str, str]) -> str:
    """A section of a docstring in NumPy's style."""
    lines = [title, "-" * len(title)]
    for head, text in entries.items():
        lines += [head, textwrap.indent(textwrap.fill(text, 84, break_on_hyphens=False), "    ")]
    return "\n".join(lines)


@dataclass_transform(kw_only_default=True, eq_default=False)
def public_estimator(cls: Estimator) -> Estimator:
    """Publish a class as `gpusvm.Name`, with a constructor and a full docstring."""
    summary = inspect.cleandoc(cls.__doc__ or "")
    dataclass(cls, kw_only=True, eq=False, repr=False)
    taken = inspect.signature(cls).parameters
    described = LINEAR_DESCRIPTIONS if issubclass(cls, LinearParameters) else DESCRIPTIONS
    names = sorted(taken, key=list(described).index)
    parameters = {_heading(taken[name]): described[name] for name in names}
    sections = _section("Parameters", parameters), _section("Attributes", _attributes(cls))
    cls.__doc__ = "\n\n".join([summary, *sections])
    cls.__module__ = "gpusvm"  # Pickles name the public path, so private modules are free to move.
    return cls
