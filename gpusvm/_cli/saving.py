"""Writing a trained model, in LIBSVM's format if that can hold it and otherwise in our own."""

from dataclasses import replace
from io import BytesIO

from .._estimators.base import BaseSVM
from .._estimators.fitted import model_of, with_model
from .._estimators.model import FittedModel, as_csr
from .._io.columns import shift, widen
from .._io.files import writing_text
from .._io.libsvm import ModelFile
from .._io.native import Archive
from .._io.output import PathLike
from .._io.scaling import Scaling
from .._kernels.formulas import Precomputed
from .training import Prepared
from .training_file import TrainingFile


def _by_file_indices(data: TrainingFile, model: FittedModel) -> FittedModel:
    """A model of LIBSVM data, with the columns that no row used put back."""
    if data.kernel is Precomputed:
        return replace(model, support=data.columns[model.support] - 1)
    return replace(model, support_vectors=widen(as_csr(model.support_vectors), data.columns))


def _labelled(data: TrainingFile, estimator: BaseSVM, model: FittedModel) -> BaseSVM:
    """The estimator as Python would have fitted it: on labels, not on their numbers."""
    if model.classes is not None:
        model = replace(model, classes=data.labels[model.classes])
    estimator = with_model(estimator, model)
    if weights := getattr(estimator, "class_weight", None):
        estimator.class_weight = {data.labels[at]: weights[at] for at in weights}
    return estimator


def _archive(prepared: Prepared, estimator: BaseSVM) -> Archive:
    data, model = prepared.data, model_of(estimator)
    steps = {} if prepared.steps is None else prepared.steps.named_steps
    scaling = steps["scaler"].scaling_ if "scaler" in steps else None
    if data.table:
        both = steps["encoder"].encoding(), scaling
        return Archive(_labelled(data, estimator, model), tuple(filter(None, both)))
    if data.kernel is Precomputed:
        width, model = int(data.columns.max()), _by_file_indices(data, model)
        model = replace(model, n_features_in=width, shape_fit=(width, width))
        return Archive(_labelled(data, estimator, model))

    # Feature 1 is column 0, unless the file uses the index 0.
    first = 0 if as_csr(data.X[:, :1]).nnz or len(data.columns) == 1 else 1
    vectors = shift(_by_file_indices(data, model).support_vectors, -first)
    width, rows = vectors.shape[1], model.shape_fit[0]
    model = replace(model, support_vectors=vectors, n_features_in=width, shape_fit=(rows, width))
    archive = Archive(_labelled(data, estimator, model), first_index=first)
    if scaling is None:
        return archive
    scaling = Scaling(data.columns[first:] - first, scaling.mean[first:], scaling.scale[first:])
    return archive._replace(steps=(scaling,))


def write_model(prepared: Prepared, estimator: BaseSVM, path: PathLike) -> None:
    """Write a model that was fitted on these rows."""
    if (data := prepared.data).suits_libsvm:
        model = _by_file_indices(data, model_of(estimator))
        labels = data.labels if model.classes is None else data.labels[model.classes]
        ModelFile(with_model(estimator, model), labels, first_index=0).write(path)
        return
    # The packers cannot seek, as an archive's writer does.
    _archive(prepared, estimator).write(contents := BytesIO())
    with writing_text(path) as file:
        file.write(contents.getbuffer())
