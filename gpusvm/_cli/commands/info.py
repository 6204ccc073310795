"""`gpusvm info`."""

from argparse import Namespace
from collections.abc import Iterator

from sklearn.base import is_regressor

from ..._io.versions import show_versions
from .. import summary
from ..options import FLAGS
from ..reporting import say
from ..trained_model import TrainedModel


def _flags(trained: TrainedModel) -> str:
    """The figures that shaped the model. LIBSVM's files keep only the kernel's."""
    params = {} if trained.is_libsvm else trained.estimator.get_params()
    figures = {name: params[name] for name in ("C", "nu", "epsilon") if name in params}
    if (model := trained.kernel_model) is not None:
        figures |= {name: getattr(model.kernel, name) for name in model.kernel.parameters}
    return "".join(f" {FLAGS[name]} {value:g}" for name, value in figures.items())


def _features(trained: TrainedModel) -> Iterator[str]:
    encoding = trained.encoding
    if names := trained.names:
        yield f"Features ({len(names):,}): {summary.named(names)}"
    elif indices := trained.indices:
        yield f"Features: indices {indices[0]} to {indices[-1]}"
    if encoding is not None:
        yield from summary.encoded(encoding.kinds)
    if trained.scalers:
        kinds = (type(scaler).__name__ for scaler in trained.scalers)
        yield f"Scaled by: {', '.join(kinds).replace('Scaling', '--scale')}"


def _describe(trained: TrainedModel) -> Iterator[str]:
    estimator, model = trained.estimator, trained.kernel_model
    kernel = "" if model is None else f" -t {model.kernel.name}"
    yield f"Model: {type(estimator).__name__}{kernel}{_flags(trained)}"
    yield f"Format: {'LIBSVM' if trained.is_libsvm else 'gpusvm'}"
    if trained.label:
        yield f"Label: {trained.label!r}"
    if labels := trained.labels.tolist():
        title = "Labels, of which a row may have several" if trained.is_multilabel else "Classes"
        yield f"{title} ({len(labels):,}): {summary.named(labels)}"
    yield from _features(trained)
    if model is None:
        return
    if is_regressor(estimator) and len(model.intercept) > 1:
        yield f"Targets: {len(model.intercept):,}"
    rows = "" if trained.is_libsvm else f" of {summary.count(model.shape_fit[0], 'row')}"
    yield f"Support vectors: {len(model.support):,}{rows}"
    yield f"Probabilities: {'yes' if trained.has_probabilities else 'no'}"
    if model.fit_status:
        yield "Its fit did not converge."


def run(options: Namespace) -> None:
    """Describe a model file or, without one, print versions and which devices work."""
    if options.model_file is None:
        show_versions()
    else:
        say(*_describe(TrainedModel.read(options.model_file)))
