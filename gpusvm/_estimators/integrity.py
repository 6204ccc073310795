"""Checking that a model's parts agree with each other, before compiled code indexes by them."""

import numpy as np

from .._kernels.formulas import Formula, Precomputed
from .model import FittedModel


def _faults(model: FittedModel) -> dict[str, bool | np.bool_]:
    support, counts, vectors = model.support, model.n_support, model.support_vectors
    classes, height = model.n_classes, model.dual_coef.shape[0]
    problems = classes * (classes - 1) // 2 if model.pairs else height
    weight_rows = classes - 1 if model.pairs or classes == 2 else classes or problems
    for matrix in (vectors, model.dual_coef):
        if not isinstance(matrix, np.ndarray):
            matrix.check_format(full_check=True)
    sigmoids = {(0,) if line is None else line.shape for line in (model.probA, model.probB)}
    return {
        "degree is negative": model.kernel.degree < 0,
        "the precision is unknown": model.dtype not in ("float32", "float64"),
        "support_ is not a list of training rows": support.ndim != 1
        or support.dtype.kind != "i"
        or not np.all((support >= 0) & (support < model.shape_fit[0])),
        "n_support_ does not count support_": counts.shape != (max(classes, 1),)
        or counts.dtype.kind != "i"
        or counts.min() < 0
        or counts.sum() != support.size,
        "dual_coef_ has the wrong shape": model.dual_coef.shape != (weight_rows, support.size),
        "intercept_ has the wrong shape": model.intercept.shape != (problems,),
        "classes_ does not list the labels": model.multilabel
        and np.shape(np.asarray(model.classes)) != (problems,),
        "support_vectors_ has the wrong shape or type": isinstance(model.kernel, Formula)
        and (vectors.shape != (support.size, model.n_features_in) or vectors.dtype != float),
        "support_vectors_ has unsorted indices": not isinstance(vectors, np.ndarray)
        and not vectors.has_canonical_format,
        "the kernel matrix is not square": isinstance(model.kernel, Precomputed)
        and model.shape_fit[0] != model.n_features_in,
        "probA_ or probB_ has the wrong shape": sigmoids not in ({(0,)}, {(problems,)}),
    }


def check_integrity(model: FittedModel, name: str) -> None:
    """Raise a ValueError that lists what is inconsistent in the model of a class of this name."""
    if faults := [fault for fault, found in _faults(model).items() if found]:
        raise ValueError(f"The internal representation of {name} was altered: {'; '.join(faults)}.")
