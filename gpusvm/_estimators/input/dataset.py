"""Reading a caller's arguments, once: X, y, weights and metadata become one checked value."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import config_context

from ..._containers import Data, Input, to_host
from ..._distributed.chunks import Chunks, answers, client_for, read_chunks
from ..._distributed.lazy import computed
from ..._kernels.formulas import Formula, Function, Kernel, Precomputed, kind_of
from ..caller import warn
from ..state import Versioned, unfitted
from .symmetry import check_matrix
from .validation import check_column, check_input, check_weights, is_large_array


@dataclass(frozen=True)
class Dataset:
    """What a fit or a search learns from. All but X is on the host, and nothing is missing."""

    X: Data  # in the caller's kind of container, for scorers, callbacks and `fit_predict`
    rows: Input
    y: Data
    weights: np.ndarray  # one for each row, and none negative
    n_features: int | None
    feature_names: np.ndarray | None
    metadata: dict[str, Data] = field(default_factory=dict)  # with `sample_weight`, if given
    may_hold_nan: bool = False  # The device that is to have the rows can look through them soonest.
    chunks: Chunks | None = None  # the same rows on a cluster, if they were gathered from one

    def sharded(self) -> Self:
        """The same data, with the rows on the cluster if they came from one."""
        return self if self.chunks is None else replace(self, rows=Input(self.chunks, None))


def _check_square(rows: Input) -> None:
    if rows.data.shape != (rows.count, rows.count):
        raise ValueError(
            "Precomputed matrix must be a square matrix. "
            f"Input is a {rows.count}x{rows.data.shape[1]} matrix."
        )
    check_matrix(rows, "precomputed kernel matrix")


def _local_rows(X: Data, kind: type[Kernel], seen: Versioned, whole: bool) -> tuple[Input, bool]:
    """Checked rows, and whether a look for NaN is still owed."""
    deferred = not whole and issubclass(kind, Formula)
    unchecked = deferred and is_large_array(X)
    with_symmetry = kind is Precomputed and is_large_array(X)  # One pass finds both faults.
    with config_context(assume_finite=True) if unchecked or with_symmetry else nullcontext():
        rows = check_input(Input.of(X), kind, seen, reset=True)
    if kind is Precomputed:
        _check_square(rows)
    # An array that must take turns is converted a turn at a time.
    as_given = kind is Function or (deferred and isinstance(rows.data, np.ndarray))
    return rows if as_given else rows.as_floats(), unchecked


def _without_callbacks(estimator: Versioned) -> Versioned:
    bare = unfitted(estimator)
    bare.__dict__ = {name: value for name, value in vars(bare).items() if name[0] != "_"}
    return bare


def _check_chunk(
    chunk: Data, *, kind: type[Kernel], estimator: Versioned
) -> tuple[Input, dict[str, Any]]:
    seen = unfitted(estimator)
    rows = check_input(Input.of(chunk), kind, seen, reset=True)
    return rows, {name: value for name, value in vars(seen).items() if name.endswith("_in_")}


@contextmanager
def read(
    estimator: Any,
    X: Data,
    y: Data,
    metadata: Mapping[str, Data],
    *,
    whole: bool = False,
    reread: bool = False,
) -> Iterator[Dataset]:
    """Check an estimator's parameters and the arguments of its fit, without changing it.

    The chunks of a Dask X stay on the cluster until the block ends. With `whole`, the rows are
    in this process too, as floats. With `reread`, the cluster keeps X as it came, for predictions.
    """
    estimator._validate_params()
    if y is None and estimator.__sklearn_tags__().target_tags.required:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, "
            "but the target y is None."
        )
    kind, seen = kind_of(estimator.kernel), unfitted(estimator)
    client, chunks = client_for(X), None
    if client is not None and not issubclass(kind, Formula):
        client = None
        message = (
            f"A {kind.name} kernel cannot be sharded, so X is gathered and fitted in this process. "
            "Pass X.compute() to do that without this warning."
        )
        warn(UserWarning(message))
    with ExitStack() as stack:
        columns = [y, *metadata.values()]
        if client is None:
            X, *columns = computed(X, *columns)
        else:
            check = partial(_check_chunk, kind=kind, estimator=_without_callbacks(seen))
            reading = read_chunks(client, X, columns, check, gather=whole, hold=reread)
            chunks, X, columns = stack.enter_context(reading)
            seen.__dict__ |= chunks.columns
        if chunks is None or whole:
            rows, unchecked = _local_rows(X, kind, seen, whole)
        else:
            rows, unchecked = Input(chunks, None), False
        given = _check_metadata(dict(zip(metadata, columns[1:], strict=True)))
        yield Dataset(
            X=X,
            rows=rows,
            y=check_column(columns[0], "y"),
            weights=check_weights(given.get("sample_weight"), rows.count),
            n_features=getattr(seen, "n_features_in_", None),
            feature_names=getattr(seen, "feature_names_in_", None),
            metadata=given,
            may_hold_nan=unchecked,
            chunks=chunks,
        )


def _check_metadata(metadata: dict[str, Data]) -> dict[str, Data]:
    """All on the host. What is meant for a caller's own splitter or scorer is theirs to check."""
    known = ("sample_weight", "groups")
    return {
        name: check_column(values, name) if name in known else to_host(values)
        for name, values in metadata.items()
        if values is not None or name not in known
    }


def read_predictions(
    predict: Callable[[Data], Data], X: Data, y: Data, sample_weight: Data
) -> tuple[np.ndarray, Data, Data]:
    """What a score needs, on the host: the predictions for X, and its checked y and weights."""
    if (client := client_for(X)) is None:
        X, y, sample_weight = computed(X, y, sample_weight)
        predicted = to_host(predict(X))
    else:
        predicted, (y, sample_weight) = answers(client, X, predict, [y, sample_weight])
    return predicted, check_column(y, "y"), check_column(sample_weight, "sample_weight")


def read_whole(X: Data, y: Data, sample_weight: Data) -> tuple[Data, Data, Data]:
    """For those who hand X on: X in this process, and its checked y and weights on the host."""
    X, y, sample_weight = computed(X, y, sample_weight)
    return X, check_column(y, "y"), check_column(sample_weight, "sample_weight")
