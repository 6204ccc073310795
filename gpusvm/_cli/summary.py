"""What training says of its data and its model."""

import reprlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .._estimators.model import FittedModel, dense
from .._io.tables.encoding import DATE, TEXT
from .._io.tables.features import Features
from .training_file import TrainingFile

MOST_LISTED = 10
"""Pairs of classes that get lines of their own."""
MOST_NAMED = 5
"""In one list."""


def count(number: int, noun: str) -> str:
    """So many of something."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(items: Sequence[str]) -> str:
    """The first few."""
    more = f" and {len(items) - MOST_NAMED:,} more" * (len(items) > MOST_NAMED)
    return ", ".join(items[:MOST_NAMED]) + more


def named(names: Sequence[object]) -> str:
    """The first few, of which text is quoted."""
    return listed(list(map(reprlib.repr, names)))


def encoded(kinds: Mapping[str, str]) -> Iterator[str]:
    """The columns that are not numbers."""
    for kind, title in [(TEXT, "One-hot encoded"), (DATE, "Dates, as days")]:
        if names := [name for name in kinds if kinds[name] == kind]:
            yield f"{title}: {named(names)}"


def filled(missing: Mapping[str, int]) -> Iterator[str]:
    """A line if any column has missing numbers."""
    if names := [name for name in missing if missing[name]]:
        yield f"Filled with medians: {count(sum(missing.values()), 'cell')} of {named(names)}"


def _features(features: Features) -> Iterator[str]:
    yield from encoded(features.kinds)
    measured = {name: own.values for name, own in features.columns.items() if own.kind != TEXT}
    yield from filled({name: int(np.isnan(values).sum()) for name, values in measured.items()})
    by_reason = defaultdict(list)
    for name, reason in features.left_out.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield f"Left out ({reason}): {named(names)}"


def _classes(data: TrainingFile) -> str:
    sizes = data.y.sum(axis=0) if data.is_multilabel else np.bincount(data.y)
    pairs = zip(data.labels.tolist(), sizes.tolist(), strict=True)
    return listed([f"{reprlib.repr(label)} ({size:,})" for label, size in pairs])


def of_data(data: TrainingFile) -> Iterator[str]:
    """How a file was understood. Plain LIBSVM data leaves nothing to say."""
    rows = count(len(data.y), "row")
    if data.is_multilabel:
        yield f"Several labels to a row, on {rows}: {_classes(data)}"
    if (table := data.table) is None:
        return
    kind, label = data.options.type, reprlib.repr(table.label)
    task = f"Classification of {label}" if kind < 2 else f"Regression of {label}"
    size = f"{rows} of {count(data.X.shape[1], 'feature')}"
    yield f"{'Novelty detection' if kind == 2 else task}, from {size}"
    if kind < 2:
        yield f"Classes: {_classes(data)}"
    elif kind > 2 and data.options.scale:
        yield f"Target scaled by its deviation, {data.y.std():g}"
    yield from _features(table.features)


def _problems(model: FittedModel) -> Iterator[str]:
    """LIBSVM's lines for each."""
    sign, objective = 1 if model.n_classes == 2 else -1, np.asarray(model.objective)
    for at, row in enumerate(model.coefficient_rows()):
        yield f"optimization finished, #iter = {np.ravel(model.n_iter)[at]}"
        yield f"obj = {objective[at]:f}, rho = {sign * model.intercept[at]:f}"
        yield f"nSV = {np.count_nonzero(dense(row))}"


def of_model(data: TrainingFile, model: FittedModel) -> Iterator[str]:
    """What `svm-train` prints or, for a file that it cannot read, only its last line."""
    if not (data.table or data.is_multilabel):
        if (problems := len(model.intercept)) > MOST_LISTED:
            yield f"optimization finished, #iter = {np.sum(model.n_iter)}"
            yield f"{model.n_classes} classes, {problems} pairs"
        elif model.n_classes != 1:
            yield from _problems(model)
    yield f"Total nSV = {len(model.support)}"
