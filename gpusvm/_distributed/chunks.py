"""Dask arrays and frames on a cluster: checking, measuring and predicting each chunk in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .._containers import Data, Input, digest_of, to_host
from .._kernels.layout import is_sparse, to_device, variance
from .lazy import Graph, current_client, releasing

if TYPE_CHECKING:
    from distributed import Client, Future


def client_for(X: Data) -> Client | None:
    """The current Dask client, if there is one and X is a Dask array or frame of rows."""
    has_chunks = hasattr(type(X), "to_delayed") and getattr(X, "ndim", 0) == 2
    return current_client() if has_chunks else None


def _in_whole_rows(X: Data) -> Data:
    return X.rechunk({1: -1}) if hasattr(type(X), "rechunk") else X


def _answer(chunk: Data, evaluate: Callable[[Data], Data]) -> np.ndarray | None:
    return to_host(evaluate(chunk)) if chunk.shape[0] else None


def answers(
    client: Client, X: Data, evaluate: Callable[[Data], Data], columns: Sequence[Data] = ()
) -> tuple[np.ndarray, list[Data]]:
    """`evaluate` of every chunk, joined, and the values of some columns from the same run.

    The function goes to each worker once, with its model.
    """
    X = _in_whole_rows(X)
    graph = Graph(X, *columns)
    with releasing(client.scatter([evaluate], broadcast=True, hash=False)) as (sent,):
        keys = graph.map(_answer, graph.blocks(X), sent)
        with graph.run(columns, keys, []) as (values, found, _):
            found = [answer for answer in found if answer is not None]
    return np.concatenate(found) if found else evaluate(np.empty((0, X.shape[1]))), values


class Summary(NamedTuple):
    """What the client knows of a chunk."""

    height: int
    size: int  # stored entries
    on_gpu: bool
    digest: str
    columns: dict[str, Any]  # the attributes that validating it has set


class Checked(NamedTuple):
    """A chunk that has passed validation."""

    rows: Data
    summary: Summary


Check: TypeAlias = Callable[[Data], tuple[Input, dict[str, Any]]]
"""Validates some rows, and gives them with the attributes that describe their columns."""


def _checked(chunk: Data, *, check: Check) -> Checked | None:
    if not chunk.shape[0]:
        return None
    rows, columns = check(chunk)
    X = rows.on_host()
    digest = digest_of(f"{X.shape} {X.dtype}", X)
    return Checked(rows.data, Summary(rows.count, X.size, rows.gpu is not None, digest, columns))


def _summarise(chunk: Checked | None) -> Summary | None:
    return None if chunk is None else chunk.summary


def _moments(chunk: Checked) -> tuple[float, float]:
    """The mean and variance of all entries. A constant chunk's mean is exact."""
    rows = Input.of(chunk.rows).as_floats()
    X, home = rows.data, rows.home
    with home.active():
        own_variance = variance(home.xp, to_device(home, X), home.tuning.tile_bytes)
        values = X.data if is_sparse(X) else X
        size = X.shape[0] * X.shape[1]
        if own_variance == 0 and values.size == size:
            return float(home.xp.max(values)), 0.0
        return float(home.xp.sum(values, dtype=home.xp.float64)) / size, own_variance


class Chunks:
    """The rows of a fit, in the chunks that have any. Dask computes a lost chunk again."""

    def __init__(self, client: Client, futures: list[Future], found: list[Summary | None]) -> None:
        self.client = client
        self.filled = [future for future, own in zip(futures, found, strict=True) if own]
        summaries = [own for own in found if own]
        widths = {own.columns["n_features_in_"] for own in summaries}
        if len(widths) > 1:
            raise ValueError(f"The chunks of X differ in their numbers of features: {widths}.")
        self.counts = np.array([own.height for own in summaries])
        self.digests = [own.digest for own in summaries]
        self.shape = int(self.counts.sum()), widths.pop()
        self.size = sum(own.size for own in summaries)
        self.on_gpu = any(own.on_gpu for own in summaries)
        self.columns = summaries[0].columns

    def variance(self) -> float:
        """The variance of all entries. Constant data gives exactly zero."""
        with releasing(self.client.map(_moments, self.filled, pure=False)) as futures:
            means, variances = np.array(self.client.gather(futures)).T
        means -= means[0]
        between = (means - np.average(means, weights=self.counts)) ** 2
        return float(np.average(variances + between, weights=self.counts))


@contextmanager
def read_chunks(
    client: Client,
    X: Data,
    columns: Sequence[Data],
    check: Check,
    *,
    gather: bool,
    hold: bool,
) -> Iterator[tuple[Chunks, Data, list[Data]]]:
    """From one run: X's chunks after the `check`, X itself, and the values of some columns.

    X itself is gathered, or held on the workers, or else None. The cluster forgets all afterwards.
    """
    X = _in_whole_rows(X)
    graph = Graph(X, *columns)
    blocks = graph.blocks(X)
    checked = graph.map(partial(_checked, check=check), blocks)
    summaries = graph.map(_summarise, checked)
    arguments = [X if gather else None, *columns]
    kept = checked + blocks if hold else checked
    with graph.run(arguments, summaries, kept) as ((whole, *values), found, futures):
        if not any(found):
            check(np.empty((0, X.shape[1])))  # It refuses them.
        chunks = Chunks(client, futures[: len(checked)], found)
        yield chunks, graph.held(X, futures[len(checked) :]) if hold else whole, values
