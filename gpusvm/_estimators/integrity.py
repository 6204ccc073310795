"""Checking that fitted attributes agree with each other, before compiled code indexes by them."""

from typing import Any

import numpy as np

from .._kernels.formulas import LINKS
from .._kernels.layout import is_sparse


def _faults(model: Any) -> dict[str, Any]:
    form, support, counts = model._form, model.support_, model.n_support_
    vectors, classes = model.support_vectors_, len(getattr(model, "classes_", ()))
    has_rows = form["kernel"] in LINKS
    problems = classes * (classes - 1) // 2 if form["pairs"] else model.dual_coef_.shape[0]
    weight_rows = classes - 1 if form["pairs"] or classes == 2 else classes or problems
    for matrix in (vectors, model.dual_coef_):
        if is_sparse(matrix):
            matrix.check_format(full_check=True)
    sigmoids = {getattr(model, name, np.empty(0)).shape for name in ("probA_", "probB_")}
    return {
        "the kernel is unknown": not has_rows and form["kernel"] not in ("precomputed", "callable"),
        "degree is negative": form["degree"] < 0,
        "the precision is unknown": form["dtype"] not in ("float32", "float64"),
        "support_ is not a list of training rows": support.ndim != 1
        or support.dtype.kind != "i"
        or not np.all((support >= 0) & (support < model.shape_fit_[0])),
        "n_support_ does not count support_": counts.shape != (max(classes, 1),)
        or counts.dtype.kind != "i"
        or counts.min() < 0
        or counts.sum() != support.size,
        "dual_coef_ has the wrong shape": model.dual_coef_.shape != (weight_rows, support.size),
        "intercept_ has the wrong shape": model.intercept_.shape != (problems,),
        "support_vectors_ has the wrong shape or type": has_rows
        and (vectors.shape != (support.size, model.n_features_in_) or vectors.dtype != float),
        "support_vectors_ has unsorted indices": is_sparse(vectors)
        and not vectors.has_canonical_format,
        "the kernel matrix is not square": form["kernel"] == "precomputed"
        and model.shape_fit_[0] != model.n_features_in_,
        "probA_ or probB_ has the wrong shape": sigmoids not in ({(0,)}, {(problems,)}),
    }


def check_integrity(model: Any) -> None:
    """Raise a ValueError that lists what is inconsistent in a fitted model."""
    if faults := [fault for fault, found in _faults(model).items() if found]:
        name = type(model).__name__
        raise ValueError(f"The internal representation of {name} was altered: {'; '.join(faults)}.")
