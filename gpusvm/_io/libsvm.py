"""LIBSVM's model files.

A file lists its classes in any order, and the first of each pair is the positive one. Here a
`ModelFile` keeps that order by numbering the classes 0, 1, 2, ... beside their labels.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

from .._estimators.base import BaseSVM
from .._estimators.classifier import NEVER
from .._estimators.fitted import model_of, with_model
from .._estimators.linear.base import BaseLinear
from .._estimators.model import FittedModel, as_csr, dense
from .._kernels.formulas import KERNELS, Precomputed
from .._solvers.problem.tasks import class_pairs
from .estimators import ESTIMATORS, check_storable, constant, imported, libsvm_shaped_model
from .files import numbered_lines, read_text, warn_if_unended, writing_text
from .libsvm_header import Header
from .linear import as_kernel_model
from .output import PathLike
from .rows import parse_vectors

TYPE_NAMES = "c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr"
TYPES = dict(zip(TYPE_NAMES, ESTIMATORS, strict=True))
KERNEL_TYPES = {kind.libsvm_name: kind for kind in KERNELS.values() if kind.libsvm_name}


def calibration_key(estimator: BaseSVM) -> str:
    """The header line with a regressor's noise scale, or a one-class model's density marks."""
    return "probA" if is_regressor(estimator) else "prob_density_marks"


def check_labels(labels: np.ndarray) -> np.ndarray:
    """Labels as the 32-bit integers that LIBSVM keeps."""
    for label in labels.tolist():
        if not isinstance(label, int | float) or label != int(label) or abs(label) >= 2**31:
            raise ValueError(f"LIBSVM's class labels are 32-bit integers, and {label!r} is not.")
    return labels.astype(np.int64)


def _vector_lines(lines: Iterator[tuple[int, str]], count: int) -> list[tuple[int, str]]:
    """The rest of a file, which must be so many lines."""
    body = list(islice(lines, count))
    if len(body) < count:
        raise ValueError(f"it is cut, and has {len(body)} of {count} support vectors")
    if surplus := next(lines, None):
        raise ValueError(f"line {surplus[0]} is beyond its total_sv of {count}")
    return body


def _labels(header: Header, estimator: BaseSVM) -> np.ndarray:
    """A classifier's labels. Other models have none, and LIBSVM counts them as two classes."""
    classes = header.count("nr_class")
    if not is_classifier(estimator):
        if classes != 2:
            raise ValueError(f"its nr_class is {classes}, but that of its svm_type is 2")
        return np.empty(0, int)
    labels = header.integers("label", classes)
    if not 0 < len(set(labels)) == classes:
        raise ValueError("its labels are not nr_class distinct classes")
    return labels


def _training_rows(vectors: sparse.csr_matrix, body: list[tuple[int, str]]) -> np.ndarray:
    """The row that each support vector of a precomputed kernel names, counted from 0."""
    named = dense(vectors[:, :1]).ravel()
    sound = (np.diff(vectors.indptr) == 1) & (named % 1 == 0) & (named >= 1) & (named < 2**31)
    if not sound.all():
        line = body[sound.argmin()][0]
        raise ValueError(f"line {line}: the vector must be 0:n, where n is a training row")
    return named.astype(np.int32) - 1


def _calibration(header: Header, estimator: BaseSVM) -> tuple[float, ...] | None:
    key = calibration_key(estimator)
    if is_classifier(estimator) or key not in header:
        return None
    return tuple(header.numbers(key, 1 if is_regressor(estimator) else 10).tolist())


@dataclass(frozen=True)
class ModelFile:
    """An estimator, the label of each of its classes, and the file's index of its column 0."""

    estimator: BaseSVM
    labels: np.ndarray
    first_index: int

    def write(self, path: PathLike) -> None:
        """Write the file, with every digit of each number."""
        estimator, model = self.estimator, model_of(self.estimator)
        kernel, sign = model.kernel, -1 if len(self.labels) == 2 else 1
        header = {
            "svm_type": next(key for key in TYPES if TYPES[key] == type(estimator).__name__),
            "kernel_type": kernel.libsvm_name,
            **{parameter: getattr(kernel, parameter) for parameter in kernel.parameters},
            "nr_class": len(self.labels) or 2,
            "total_sv": len(model.support),
            "rho": -sign * model.intercept,
        }
        if len(self.labels):
            header |= {"label": self.labels, "probA": model.probA, "probB": model.probB}
            header["nr_sv"] = model.n_support
        else:
            header[calibration_key(estimator)] = model.calibration or ()

        rows = {key: np.ravel(value).tolist() for key, value in header.items() if np.size(value)}
        if len(self.labels) == 1:  # These lines have a number for each pair of classes.
            rows |= {key: [] for key in ["rho", *["probA", "probB"] * bool(estimator.probability)]}
        with writing_text(path) as file:
            file.writelines(f"{k} {' '.join(map(str, row))}\n".encode() for k, row in rows.items())
            file.write(b"SV\n")
            columns = sign * dense(model.dual_coef).T
            for column, pairs in zip(columns, self._entries(model), strict=True):
                words = [*map(str, column.tolist()), *(f"{i}:{value}" for i, value in pairs)]
                file.write(f"{' '.join(words)} \n".encode())

    def _entries(self, model: FittedModel) -> Iterator[Iterable[tuple[int, float]]]:
        """Each support vector's (index, value) pairs."""
        if isinstance(model.kernel, Precomputed):
            return ([(0, row + 1)] for row in model.support.tolist())
        X = as_csr(model.support_vectors)
        return (
            zip((X.indices[a:b] + self.first_index).tolist(), X.data[a:b].tolist(), strict=True)
            for a, b in zip(X.indptr[:-1], X.indptr[1:], strict=True)
        )

    @classmethod
    def from_text(
        cls, text: str, path: PathLike, width: int = 0, first_index: int | None = None
    ) -> "ModelFile":
        """Read a file's text, as a model of at least `width` features."""
        try:
            lines = numbered_lines(text)
            header = Header(lines)
            body = _vector_lines(lines, header.count("total_sv"))
            file = cls._parse(header, body, width, first_index)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{path} is not a usable LIBSVM model: {error}") from error
        warn_if_unended(text, path)
        return file

    @classmethod
    def _parse(
        cls, header: Header, body: list[tuple[int, str]], width: int, first_index: int | None
    ) -> "ModelFile":
        kind = KERNEL_TYPES[header.choice("kernel_type", KERNEL_TYPES)]
        given: dict[str, Any] = {
            name: header.count(name) if name == "degree" else header.number(name)
            for name in kind.parameters
        }
        name = TYPES[header.choice("svm_type", TYPES)]
        estimator = ESTIMATORS[name](kernel=kind.name, **given)
        labels, count = _labels(header, estimator), len(body)
        classes = len(labels) or 2
        problems = classes * (classes - 1) // 2
        if calibrated := len(labels) and "probA" in header and "probB" in header:
            estimator.set_params(probability=True)
        if classes == 1:
            if body:
                raise ValueError("it has one class, and yet support vectors")
            lone = imported(estimator, constant(kind(**given), 0, max(width, 1)))
            return cls(lone, labels, first_index or 0)

        n_support = header.integers("nr_sv", classes) if len(labels) else np.array([count])
        if n_support.min() < 0 or n_support.sum() != count:
            raise ValueError(f"its nr_sv are not counts that add up to its total_sv of {count}")
        if is_regressor(estimator):
            rho = np.array([header.number("rho")])
        else:  # LIBSVM's rho is infinite at nu = 1, or for no weight.
            rho = header.numbers("rho", problems)
            rho = np.nan_to_num(rho, nan=-NEVER, posinf=-NEVER, neginf=NEVER)
        sign = -1 if len(labels) == 2 else 1
        coefficients, vectors = parse_vectors(body, classes - 1)
        dual_coef = sign * coefficients.T
        if first_index is None:
            first_index = int(kind is Precomputed or 0 not in vectors.indices)

        support = np.arange(count, dtype=np.int32)
        if kind is Precomputed:
            support = _training_rows(vectors, body)
            width = count = max(width, int(support.max(initial=0)) + 1)
            vectors = np.empty((0, 0))
        else:
            width = max(width, vectors.shape[1] - first_index, 1)
            parts = (vectors.data, vectors.indices - first_index, vectors.indptr)
            vectors, dual_coef = as_csr(sparse.csr_array(parts, (count, width))), as_csr(dual_coef)

        model = FittedModel(
            kernel=kind(**given),
            support=support,
            support_vectors=vectors,
            n_support=n_support.astype(np.int32),
            dual_coef=dual_coef,
            intercept=-sign * rho,
            n_features_in=width,
            shape_fit=(count, width),
            classes=np.arange(len(labels)) if len(labels) else None,
            probA=header.numbers("probA", problems) if calibrated else None,
            probB=header.numbers("probB", problems) if calibrated else None,
            calibration=_calibration(header, estimator),
        )
        return cls(imported(estimator, model), labels, first_index)


def _with_sorted_classes(model: FittedModel, labels: np.ndarray) -> FittedModel:
    """Name a classifier's classes, and put them in order. A pair that turns round changes sign."""
    order, classes = np.argsort(labels), len(labels)
    first, second = order[class_pairs(classes)].T
    low, high = np.minimum(first, second), np.maximum(first, second)
    pair, turned = low * classes - low * (low + 1) // 2 + high - low - 1, np.sign(second - first)
    if model.probA is not None and model.probB is not None and model.probA.size:
        model = replace(model, probA=model.probA[pair], probB=turned * model.probB[pair])

    rank = np.repeat(np.argsort(order), model.n_support)
    columns = np.argsort(rank, kind="stable")
    seat, rank = np.arange(classes - 1)[:, None], rank[columns]
    rival = seat + (seat >= rank)
    old_own, old_rival = order[rank], order[rival]
    weights = dense(model.dual_coef)[old_rival - (old_rival > old_own), columns]
    weights *= np.where((rank < rival) == (old_own < old_rival), 1, -1)

    intercept, counts = turned * model.intercept[pair], model.n_support[order]
    model = replace(model, classes=labels[order], n_support=counts, intercept=intercept)
    if isinstance(model.kernel, Precomputed):
        return replace(model, dual_coef=weights, support=model.support[columns])
    return replace(model, dual_coef=as_csr(weights), support_vectors=model.support_vectors[columns])


def write_libsvm(model: BaseSVM | BaseLinear, path: PathLike) -> None:
    """Write a fitted estimator as a model file for `svm-predict`. Column 0 is feature 1.

    A LinearSVC or LinearSVR is written with a linear kernel, and its weights as support vectors.
    """
    target = "A LIBSVM model file"
    if isinstance(model, BaseLinear):
        check_storable(model, target)
        model, labels = as_kernel_model(model)
    else:
        classes = libsvm_shaped_model(model, target).classes
        labels = np.empty(0) if classes is None else classes
    ModelFile(model, check_labels(labels), 1).write(path)


def read_libsvm(path: PathLike, *, n_features: int | None = None) -> BaseSVM:
    """Read a model file that `svm-train` wrote, as a fitted estimator.

    The file does not say how many features there were (for a precomputed kernel, training
    rows). By default that is the highest that a support vector uses; `n_features` sets it.
    """
    file = ModelFile.from_text(read_text(path), path, n_features or 0)
    estimator, model = file.estimator, model_of(file.estimator)
    if n_features not in (None, model.n_features_in):
        raise ValueError(f"{path} uses {model.n_features_in} features, not {n_features}.")
    if len(file.labels) == 1:
        model = replace(model, classes=file.labels)
        estimator.set_params(probability=False)
    elif len(file.labels):
        model = _with_sorted_classes(model, file.labels)
    return with_model(estimator, model)
