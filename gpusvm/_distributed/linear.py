"""A linear model's rows on a cluster. Each worker holds the losses of its own.

Targets go to the workers once. After that only weights travel, and sums over rows of their size.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._backends import Backend, cpu_backend, serial_blas
from .._containers import Input
from .._kernels.layout import to_device
from .._solvers.linear.audit import Sums
from .._solvers.linear.losses import Clipped, Reading, Simplex
from .._solvers.linear.objective import Objective
from .._solvers.linear.part import Part, used_columns, worth_keeping
from .cluster import Actors, Maker
from .lazy import MOST_LOSSES
from .shard import HostRows, Reply

Result = TypeVar("Result")


class _Forgotten(Exception):
    """A worker was lost, and the one that now has its rows knows nothing of the fit."""


class _Worker:
    """One worker's rows."""

    def __init__(self, backend: Backend, rows: HostRows) -> None:
        self.backend = backend
        with backend.active():
            self.matrix = to_device(backend, Input(rows, None).as_floats().data)
        self.part: Part | None = None
        self.loss: Clipped | Simplex | None = None

    def run(self, function: Callable[..., Reply], *arguments: object) -> Reply | _Forgotten:
        with self.backend.active(), np.errstate(all="ignore"), serial_blas(np.inf):
            try:
                return function(self, *arguments)
            except _Forgotten as error:
                return error

    def survey(self) -> tuple[str, np.ndarray]:
        return self.backend.name, used_columns(self.backend, self.matrix)

    def take(self, objective: Objective, columns: np.ndarray | None) -> None:
        self.part = Part(self.backend, self.matrix, objective, columns)

    def begin(self, run: slice, band: float) -> None:
        if self.part is None:
            raise _Forgotten
        self.loss = self.part.begin(run, band)

    def call(self, method: str, *arguments: object) -> list[np.ndarray]:
        """A method of the `Loss`, from the host's arrays to the host's."""
        if self.loss is None:
            raise _Forgotten
        sent = [self.backend.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
        if (reply := getattr(self.loss, method)(*sent)) is None:
            return []
        return self.backend.download(*(reply if isinstance(reply, tuple) else [reply]))

    def audit(self, run: slice, weights: np.ndarray) -> Sums:
        if self.part is None or self.loss is None:
            raise _Forgotten
        return self.part.audit(self.loss, run, weights)

    def close(self) -> None:
        with self.backend.active(release=True):
            self.matrix = self.part = self.loss = None


class LinearCluster(Actors):
    """The workers of a linear fit."""

    def _maker(self, shard: int) -> Maker:
        return _Worker

    def ask_all(self, function: Callable[..., Any], *arguments: object) -> list[Any]:
        """Each worker's reply, in a fixed order."""
        replies = self.ask(function, dict.fromkeys(range(len(self.members)), arguments))
        if any(isinstance(reply, _Forgotten) for reply in replies.values()):
            raise _Forgotten
        return list(replies.values())

    def solve(self, objective: Objective, work: Callable[["ShardedRows"], Result]) -> Result:
        """Do some work on the rows. It begins again if a worker is lost."""
        for _ in range(MOST_LOSSES + 1):
            with suppress(_Forgotten):
                return work(ShardedRows(self, objective))
        raise RuntimeError(
            f"A Dask worker was lost in each of {MOST_LOSSES + 1} attempts at the fit. The workers "
            "may have too little memory for their shares; their logs will say."
        )


class _ShardedLoss:
    """A `Loss` that is the sum of the workers'."""

    def __init__(self, cluster: LinearCluster) -> None:
        self._ask = partial(cluster.ask_all, _Worker.call)

    def _sum(self, method: str, *arguments: object) -> np.ndarray:
        return np.sum([reply for (reply,) in self._ask(method, *arguments)], axis=0)

    def read(self) -> Reading:
        parts = Reading(*zip(*self._ask("read"), strict=True))
        total = Reading(*(np.sum(values, axis=0) for values in parts))
        return total._replace(violation=np.max(parts.violation, axis=0))

    def tighten(self, growth: np.ndarray) -> np.ndarray:
        return self._sum("tighten", growth)

    def curve(self, vectors: np.ndarray) -> np.ndarray:
        return self._sum("curve", vectors)

    def diagonal(self) -> np.ndarray:
        return self._sum("diagonal")

    def hessian(self, first: int, end: int) -> np.ndarray:
        return self._sum("hessian", first, end)

    def aim(self, direction: np.ndarray) -> None:
        self._ask("aim", direction)

    def slope(self, length: np.ndarray) -> np.ndarray:
        return self._sum("slope", length)

    def move(self, length: np.ndarray) -> None:
        self._ask("move", length)

    def retire(self, ended: list[bool]) -> None:
        self._ask("retire", ended)


class ShardedRows:
    """See `Rows` for the contract of each method."""

    concurrent = False

    def __init__(self, cluster: LinearCluster, objective: Objective) -> None:
        self.cluster, self.backend = cluster, cpu_backend()
        height, width = cluster.chunks.shape
        devices, used = zip(*cluster.ask_all(_Worker.survey), strict=True)
        self.device: str = devices[0]
        self.columns = worth_keeping(np.unique(np.concatenate(used)), width)
        self.features = width if self.columns is None else len(self.columns)
        self.row_entries = cluster.chunks.size / height
        shares = ((objective.of_rows(rows), self.columns) for rows in cluster.members)
        cluster.ask(_Worker.take, dict(enumerate(shares)))

    def begin(self, run: slice, band: float) -> _ShardedLoss:
        self.cluster.ask_all(_Worker.begin, run, band)
        return _ShardedLoss(self.cluster)

    def audit(self, loss: _ShardedLoss, run: slice, weights: np.ndarray) -> Sums:
        parts = zip(*self.cluster.ask_all(_Worker.audit, run, weights), strict=True)
        return Sums(*(np.sum(values, axis=0) for values in parts))
