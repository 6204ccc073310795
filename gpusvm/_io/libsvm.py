"""LIBSVM's model files.

A file lists its classes in any order, and the first of each pair is the positive one. Here a
`ModelFile` keeps that order by numbering the classes 0, 1, 2, ... beside their labels.
"""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor

from .._estimators.base import as_csr
from .._estimators.classifier import NEVER
from .._estimators.fitted import dense
from .._solvers.tasks import class_pairs
from .estimators import ESTIMATORS, assemble, check_libsvm_shaped, constant
from .files import parse_rows, read_text, writing_text
from .output import PathLike

TYPES = dict(
    zip(["c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr"], ESTIMATORS, strict=True)
)
KERNELS = {
    "linear": ("linear", ()),
    "poly": ("polynomial", ("degree", "gamma", "coef0")),
    "rbf": ("rbf", ("gamma",)),
    "sigmoid": ("sigmoid", ("gamma", "coef0")),
    "precomputed": ("precomputed", ()),
}
"""LIBSVM's name for each kernel and the parameters that it takes, in the order of `-t`."""


def calibration_key(model: Any) -> str:
    """The header line with a regressor's noise scale, or a one-class model's density marks."""
    return "prob_density_marks" if type(model).__name__ == "OneClassSVM" else "probA"


def check_labels(labels: np.ndarray) -> np.ndarray:
    """Labels as the 32-bit integers that LIBSVM keeps."""
    for label in labels.tolist():
        if not isinstance(label, int | float) or label != int(label) or abs(label) >= 2**31:
            raise ValueError(f"LIBSVM's class labels are 32-bit integers, and {label!r} is not.")
    return labels.astype(np.int64)


@dataclass(frozen=True)
class ModelFile:
    """An estimator, the label of each of its classes, and the file's index of its column 0."""

    model: Any
    labels: np.ndarray
    first_index: int

    def write(self, path: PathLike) -> None:
        """Write the file, with every digit of each number."""
        model, form = self.model, self.model._form
        sign = -1 if len(self.labels) == 2 else 1
        name, parameters = KERNELS[form["kernel"]]
        values = {"degree": form["degree"], "gamma": model.gamma_, "coef0": form["coef0"]}
        header = {
            "svm_type": next(key for key in TYPES if TYPES[key] == type(model).__name__),
            "kernel_type": name,
            **{parameter: values[parameter] for parameter in parameters},
            "nr_class": len(self.labels) or 2,
            "total_sv": len(model.support_),
            "rho": -sign * model.intercept_,
        }
        if len(self.labels):
            header |= {"label": self.labels, "probA": model.probA_, "probB": model.probB_}
            header["nr_sv"] = model.n_support_
        else:
            header[calibration_key(model)] = form.get("calibration", ())

        rows = {key: np.ravel(value).tolist() for key, value in header.items() if np.size(value)}
        if len(self.labels) == 1:  # These lines have a number for each pair of classes.
            rows |= {key: [] for key in ["rho", *(["probA", "probB"] if model.probability else [])]}
        with writing_text(path) as file:
            file.writelines(f"{k} {' '.join(map(str, row))}\n".encode() for k, row in rows.items())
            file.write(b"SV\n")
            for column, pairs in zip(sign * dense(model.dual_coef_).T, self._pairs(), strict=True):
                words = [*map(str, column.tolist()), *(f"{i}:{value}" for i, value in pairs)]
                file.write(f"{' '.join(words)} \n".encode())

    def _pairs(self) -> Any:
        """Each support vector's (index, value) pairs."""
        if self.model._form["kernel"] == "precomputed":
            return ([(0, row + 1)] for row in self.model.support_.tolist())
        X = as_csr(self.model.support_vectors_)
        return (
            zip((X.indices[a:b] + self.first_index).tolist(), X.data[a:b].tolist(), strict=True)
            for a, b in zip(X.indptr[:-1], X.indptr[1:], strict=True)
        )

    @classmethod
    def read(cls, path: PathLike, width: int = 0, first_index: int | None = None) -> "ModelFile":
        """Read a file, as a model of at least `width` features."""
        text = read_text(path)
        try:
            head, *body = re.split(r"(?m)^[ \t]*SV\b.*", text, maxsplit=1)
            if not body:
                raise ValueError("it has no SV line")
            header = {words[0]: words[1:] for words in map(str.split, head.split("\n")) if words}
            lines = [line for line in body[0].split("\n") if line.strip()]
            if not 0 <= (count := int(header["total_sv"][0])) <= len(lines):
                raise ValueError(f"it is cut, and has {len(lines)} of {count} support vectors")
            file = cls._parse(header, lines[:count], width, first_index)
        except KeyError as error:
            raise ValueError(
                f"{path} is not a LIBSVM model: {error} is missing or unknown"
            ) from error
        except (ValueError, IndexError, OverflowError) as error:
            raise ValueError(f"{path} is not a usable LIBSVM model: {error}") from error
        if len(lines) > count:
            warnings.warn(f"{path} has lines beyond its total_sv, which are ignored.", stacklevel=3)
        elif not text.rstrip(" \t").endswith("\n"):
            warnings.warn(f"{path} has no final newline, so it may be cut short.", stacklevel=3)
        return file

    @classmethod
    def _parse(
        cls, header: dict[str, list[str]], body: list[str], width: int, first_index: int | None
    ) -> "ModelFile":
        def numbers(key: str, kind: type = float) -> np.ndarray:
            return np.array(header[key], kind)

        kernel = {name: ours for ours, (name, _) in KERNELS.items()}[header["kernel_type"][0]]
        given = {p: numbers(p, int if p == "degree" else float).item() for p in KERNELS[kernel][1]}
        model = ESTIMATORS[TYPES[header["svm_type"][0]]](kernel=kernel, **given)
        labels = numbers("label", int) if hasattr(model, "probability") else np.empty(0, int)
        count, height = len(body), numbers("nr_class", int).item() - 1
        if len(labels) and "probA" in header and "probB" in header:
            model.probability = True
        if len(labels) == 1 and height == 0:
            return cls(constant(model, 0, max(width, 1)), labels, first_index or 0)
        if height < 1 or len(set(labels)) != len(labels):
            raise ValueError("its labels are not nr_class distinct classes")

        lines, rho = [f"{line} #".split(None, height) for line in body], numbers("rho")
        if not is_regressor(model):  # A class of no weight, or nu = 1, leaves LIBSVM no finite rho.
            rho = np.nan_to_num(rho, nan=-NEVER, posinf=-NEVER, neginf=NEVER)
        sign = -1 if len(labels) == 2 else 1
        dual_coef = (
            sign * np.array([line[:height] for line in lines], float).reshape(count, height).T
        )
        if not (np.isfinite(dual_coef).all() and np.isfinite(rho).all()):
            raise ValueError("a coefficient is NaN or infinite")
        vectors, _ = parse_rows("".join(f"0 {line[height]}\n" for line in lines))
        if first_index is None:
            first_index = int(kernel == "precomputed" or 0 not in vectors.indices)

        support = np.arange(count, dtype=np.int32)
        if kernel == "precomputed":
            support = dense(vectors[:, :1]).ravel().astype(np.int32) - 1
            width = count = max(width, int(support.max(initial=0)) + 1)
            vectors = np.empty((0, 0))
        else:
            width = max(width, vectors.shape[1] - first_index, 1)
            parts = (vectors.data, vectors.indices - first_index, vectors.indptr)
            vectors, dual_coef = as_csr(sparse.csr_array(parts, (count, width))), as_csr(dual_coef)

        fitted: dict[str, Any] = {"n_support_": np.array([len(support)], np.int32)}
        if len(labels):
            fitted = {"classes_": np.arange(len(labels)), "n_support_": numbers("nr_sv", np.int32)}
            if model.probability:
                fitted |= {"probA_": numbers("probA"), "probB_": numbers("probB")}
        assemble(
            model,
            support_=support,
            support_vectors_=vectors,
            dual_coef_=dual_coef,
            intercept_=-sign * rho,
            gamma_=given.get("gamma", 0.0),
            n_features_in_=width,
            shape_fit_=(count, width),
            **fitted,
        )
        if not len(labels) and calibration_key(model) in header:
            model._form["calibration"] = tuple(numbers(calibration_key(model)).tolist())
        return cls(model, labels, first_index)


def _sort_classes(model: Any, labels: np.ndarray) -> None:
    """Name a classifier's classes, and put them in order. A pair that turns round changes sign."""
    order, classes = np.argsort(labels), len(labels)
    first, second = order[class_pairs(classes)].T
    low, high = np.minimum(first, second), np.maximum(first, second)
    pair, turned = low * classes - low * (low + 1) // 2 + high - low - 1, np.sign(second - first)
    model.intercept_ = turned * model.intercept_[pair]
    if model.probA_.size:
        model.probA_, model.probB_ = model.probA_[pair], turned * model.probB_[pair]

    rank = np.repeat(np.argsort(order), model.n_support_)
    columns = np.argsort(rank, kind="stable")
    seat, rank = np.arange(classes - 1)[:, None], rank[columns]
    rival = seat + (seat >= rank)
    old_own, old_rival = order[rank], order[rival]
    weights = dense(model.dual_coef_)[old_rival - (old_rival > old_own), columns]
    weights *= np.where((rank < rival) == (old_own < old_rival), 1, -1)

    model.classes_, model.n_support_ = labels[order], model.n_support_[order]
    if model.kernel == "precomputed":
        model.dual_coef_, model.support_ = weights, model.support_[columns]
    else:
        model.dual_coef_, model.support_vectors_ = as_csr(weights), model.support_vectors_[columns]


def write_libsvm(model: Any, path: PathLike) -> None:
    """Write a fitted estimator as a model file for `svm-predict`. Column 0 is feature 1."""
    check_libsvm_shaped(model, "A LIBSVM model file")
    ModelFile(model, check_labels(getattr(model, "classes_", np.empty(0))), 1).write(path)


def read_libsvm(path: PathLike, *, n_features: int | None = None) -> Any:
    """Read a model file that `svm-train` wrote, as a fitted estimator.

    The file does not say how many features there were (for a precomputed kernel, training
    rows). By default that is the highest that a support vector uses; `n_features` sets it.
    """
    file = ModelFile.read(path, n_features or 0)
    if n_features not in (None, file.model.n_features_in_):
        raise ValueError(f"{path} uses {file.model.n_features_in_} features, not {n_features}.")
    if len(file.labels) == 1:
        file.model.classes_, file.model.probability = file.labels, False
    elif len(file.labels):
        _sort_classes(file.model, file.labels)
    return file.model
