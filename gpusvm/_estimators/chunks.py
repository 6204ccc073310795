"""Dask arrays and frames on a cluster: checking, measuring and predicting each chunk where it is.

Dask is optional. It is imported only for a caller who has passed one of its collections.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._kernels.formulas import Kernel
from .._kernels.layout import is_sparse, to_device, variance
from .callbacks import HAS_CALLBACKS
from .inputs import Data, Input, digest_of, is_lazy, to_host
from .state import Versioned, unfitted
from .validation import check_input

if TYPE_CHECKING:
    from distributed import Client, Future


def _is_in_a_task() -> bool:
    """A task that waited for others could be holding the only thread that can run them."""
    try:
        return sys.modules["distributed"].get_worker() is not None
    except ValueError:
        return False


def client_for(X: Data) -> Client | None:
    """The current Dask client, if there is one and X is a Dask array or frame of rows."""
    if is_lazy(X) and X.ndim == 2 and "distributed" in sys.modules:
        with suppress(ValueError):
            client = sys.modules["distributed"].Client.current()
            return None if client.asynchronous or _is_in_a_task() else client
    return None


@contextmanager
def releasing(futures: list[Future]) -> Iterator[list[Future]]:
    """Let the cluster forget these results, even if a traceback goes on holding their futures."""
    try:
        yield futures
    finally:
        for future in futures:
            future.release()


def _on_each_chunk(
    client: Client, X: Data, function: Callable[..., object], *arguments: object
) -> list[Future]:
    from dask import delayed

    blocks = X.rechunk({1: -1}).to_delayed().ravel() if hasattr(X, "rechunk") else X.to_delayed()
    return list(client.compute([delayed(function)(block, *arguments) for block in blocks]))


def _answer(chunk: Data, evaluate: Callable[[Data], Data]) -> np.ndarray | None:
    return to_host(evaluate(chunk)) if chunk.shape[0] else None


def answers(client: Client, X: Data, evaluate: Callable[[Data], Data]) -> np.ndarray:
    """`evaluate` of every chunk, joined. It goes to each worker once, with its model."""
    with (
        releasing(client.scatter([evaluate], broadcast=True, hash=False)) as (sent,),
        releasing(_on_each_chunk(client, X, _answer, sent)) as futures,
    ):
        found = [answer for answer in client.gather(futures) if answer is not None]
    return np.concatenate(found) if found else evaluate(np.empty((0, X.shape[1])))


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


def _check(chunk: Data, *, kind: type[Kernel], estimator: Versioned) -> Checked | None:
    if not chunk.shape[0]:
        return None
    rows = check_input(Input.of(chunk), kind, seen := unfitted(estimator), reset=True)
    X, columns = rows.on_host(), {k: v for k, v in vars(seen).items() if k.endswith("_in_")}
    digest = digest_of(f"{X.shape} {X.dtype}", X)
    return Checked(rows.data, Summary(rows.count, X.size, rows.gpu is not None, digest, columns))


def _summarise(chunk: Checked | None) -> Summary | None:
    return None if chunk is None else chunk.summary


def _moments(chunk: Checked) -> tuple[float, float]:
    """The mean and variance of all entries. A constant chunk's mean is exact."""
    rows = Input.of(chunk.rows).as_floats()
    X, home = rows.data, rows.home
    with home.active():
        spread = variance(home.xp, to_device(home, X), home.tuning.tile_bytes)
        values, size = X.data if is_sparse(X) else X, X.shape[0] * X.shape[1]
        if spread == 0 and values.size == size:
            return float(home.xp.max(values)), 0.0
        return float(home.xp.sum(values, dtype=home.xp.float64)) / size, spread


class Chunks:
    """The rows of a fit, in the chunks that have any. Dask computes a lost chunk again."""

    def __init__(self, client: Client, X: Data) -> None:
        self.client, self._given = client, X
        self.futures: list[Future] = []

    def check(self, kind: type[Kernel], estimator: Versioned) -> Input:
        """`check_input` of each chunk, which then stays on its worker."""
        client, bare = self.client, unfitted(estimator)
        bare.__dict__ = {k: v for k, v in vars(bare).items() if k[0] != "_"}  # Callbacks stay here.
        check = partial(_check, kind=kind, estimator=bare)
        self.futures += _on_each_chunk(client, self._given, check)
        with releasing(client.map(_summarise, self.futures, pure=False)) as futures:
            found = client.gather(futures)
        if not any(found):
            check_input(Input.of(np.empty((0, self._given.shape[1]))), kind, estimator, reset=True)
        self.filled = [future for future, own in zip(self.futures, found, strict=True) if own]
        counts, sizes, on_gpu, self.digests, columns = zip(*filter(None, found), strict=True)
        if len(widths := {own["n_features_in_"] for own in columns}) > 1:
            raise ValueError(f"The chunks of X differ in their numbers of features: {widths}.")
        estimator.__dict__ |= columns[0]
        self.counts, self.shape = np.array(counts), (sum(counts), *widths)
        self.size, self.on_gpu = sum(sizes), any(on_gpu)
        return Input(self, None)

    def gathered(self, kind: type[Kernel]) -> Data:
        """All rows, in this process, for a kernel that cannot be sharded."""
        warnings.warn(
            f"A {kind.name} kernel cannot be sharded, so X is gathered and fitted in this process. "
            "Pass X.compute() to do that without this warning.",
            stacklevel=5 + HAS_CALLBACKS,
        )
        return self._given.compute()

    def variance(self) -> float:
        """The variance of all entries. Constant data gives exactly zero."""
        with releasing(self.client.map(_moments, self.filled, pure=False)) as futures:
            means, spreads = np.array(self.client.gather(futures)).T
        means -= means[0]
        between = (means - np.average(means, weights=self.counts)) ** 2
        return float(np.average(spreads + between, weights=self.counts))


@contextmanager
def in_chunks(X: Data) -> Iterator[Data]:
    """X as `Chunks` if it is on a cluster, which forgets them afterwards. Otherwise X itself."""
    if (client := client_for(X)) is None:
        yield X
        return
    with releasing((chunks := Chunks(client, X)).futures):
        yield chunks
