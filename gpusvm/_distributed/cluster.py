"""Shards on a Dask cluster: an actor on each worker, which is made anew if its worker is lost."""

from __future__ import annotations

import asyncio
import gc
import math
import pickle
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .._backends import Backend, choose_backend
from .._backends.cpu.threads import granted
from .._containers import Input
from .._kernels.formulas import Formula
from .._kernels.jobs import offsets_of, ranges
from .chunks import Checked, Chunks
from .lazy import MOST_LOSSES, releasing
from .out_of_core import plan_shards
from .shard import HostRows, Reply, Shard, row_bytes, stack

if TYPE_CHECKING:
    from distributed import Actor, Future

SLACK = 1.02
"""A worker keeps its rows unless they are over so many even shares. All wait for the slowest."""

POLL, REPLACEMENT, ANY_WORKER = 0.2, 10, 300
"""Seconds between looks at a silent worker, to wait for a lost one's successor, and for any."""


class Piece(NamedTuple):
    """A run of the rows of a chunk."""

    chunk: int
    start: int
    stop: int


class _Assignment(NamedTuple):
    """What a `Shard` is made from, and where it starts."""

    worker: str
    pieces: list[Piece]
    most_resident: int | None = None


def share_out(
    counts: np.ndarray, holders: Sequence[str | None], workers: Sequence[str]
) -> dict[str, list[Piece]]:
    """Even shares of the chunks' rows. Only those that a worker has too many of must move."""
    even = math.ceil(counts.sum() / len(workers))
    shares: dict[str, list[Piece]] = {worker: [] for worker in workers}
    loads = Counter[str]()

    def give(worker: str, piece: Piece, most: int) -> Piece:
        """Add what fits of a piece to a share, and return the rest."""
        stop = min(piece.stop, piece.start + max(most - loads[worker], 0))
        if stop > piece.start:
            shares[worker].append(piece._replace(stop=stop))
        loads[worker] += stop - piece.start
        return piece._replace(start=stop)

    left = []
    for chunk, (count, holder) in enumerate(zip(counts.tolist(), holders, strict=True)):
        piece = Piece(chunk, 0, count)
        if holder in shares:
            if_kept = loads[holder] + count
            piece = give(holder, piece, if_kept if if_kept <= SLACK * even else even)
        left.append(piece)
    for piece in left:
        while piece.start < piece.stop:
            piece = give(min(workers, key=loads.__getitem__), piece, even)
    return {worker: pieces for worker, pieces in shares.items() if pieces}


def _within(pieces: list[Piece], run: slice) -> list[Piece]:
    """A run of the rows of some pieces that lie end to end."""
    found = []
    first = 0
    for chunk, start, stop in pieces:
        low = max(start + run.start - first, start)
        high = min(start + run.stop - first, stop)
        if low < high:
            found.append(Piece(chunk, low, high))
        first += stop - start
    return found


def _cut(chunk: Checked | None, digest: str, start: int, stop: int) -> HostRows:
    if chunk is None or chunk.summary.digest != digest:
        raise RuntimeError(
            "A Dask worker was lost, and its chunk of X held other rows when it was computed "
            "again. Make X reproducible: fix its seeds, or write it to storage first."
        )
    return Input.of(chunk.rows).take(slice(start, stop)).on_host()


def _free_bytes(device: str, work: float) -> int:
    gc.collect()  # The traceback of a failed attempt may still hold device memory.
    with (backend := choose_backend(device, None, work)).active():
        return backend.free_bytes()


Maker: TypeAlias = Callable[[Backend, HostRows], Any]
"""Makes what holds a worker's rows. That has `run` and `close`, as a `Shard` does."""


class ShardActor:
    """A shard on a worker. Messages are bytes, which Dask passes on without looking inside."""

    def __init__(self, device: str, work: float, make: Maker, *pieces: HostRows) -> None:
        from distributed import get_worker

        self.threads = int(get_worker().state.nthreads)
        self.shard = make(choose_backend(device, None, work), stack(pieces))

    def run(self, message: bytes) -> bytes:
        with granted(self.threads):
            return _pickled(self.shard.run(*pickle.loads(message)))


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except CancelledError as error:
        raise RuntimeError(
            "A Dask worker was lost with chunks of X that cannot be computed again, as after "
            "`scatter`. Let the workers load their chunks from storage."
        ) from error


def _pickled(value: object) -> bytes:
    return pickle.dumps(value, 4)  # Version 5 keeps arrays read-only, and Numba compiles again.


class Actors(ABC):
    """Shards on the workers that a client has when the fit begins.

    A worker has one or, `out_of_core`, as many as it takes for each to fit on its device.
    """

    def __init__(self, chunks: Chunks, device: str, work: float, out_of_core: bool = False) -> None:
        self.client, self.chunks = chunks.client, chunks
        self.keep_state = not out_of_core
        held = self.client.who_has(chunks.filled)
        holders = [min(held.get(future.key, ()), default=None) for future in chunks.filled]
        workers = self._workers()
        shares = share_out(chunks.counts, holders, workers)
        self._worker_count = len(workers)
        self._device = "cuda" if device == "auto" and chunks.on_gpu else device
        self._work = work / len(shares)
        if out_of_core:
            self._assignments = self._cut_to_fit(shares)
        else:
            self._assignments = [_Assignment(*share) for share in shares.items()]
        self.workers = [own.worker for own in self._assignments]
        self.members = [self._rows_of(own.pieces) for own in self._assignments]
        self._futures: dict[int, Future] = {}
        self._actors: dict[int, Actor] = {}

    @abstractmethod
    def _maker(self, shard: int) -> Maker:
        """It is sent to the shard's worker."""

    def borrowing_threads(self) -> AbstractContextManager[None]:
        """Let the client use as many threads as its loopback workers have. They wait for it.

        Starting a `LocalCluster` sets OMP_NUM_THREADS=1 in the client's process too.
        """
        threads = self.client.nthreads().items()
        return granted(max(sum(count for address, count in threads if "//127." in address), 1))

    def _rows_of(self, pieces: list[Piece]) -> np.ndarray:
        chunk, start, stop = np.array(pieces).T
        return ranges(offsets_of(self.chunks.counts)[chunk] + start, stop - start)

    def _cut_to_fit(self, shares: dict[str, list[Piece]]) -> list[_Assignment]:
        """Each worker's share, in shards that fit on the fullest device."""
        submit = partial(self.client.submit, _free_bytes, self._device, self._work, pure=False)
        futures = [submit(workers=[worker], allow_other_workers=True) for worker in shares]
        with releasing(futures):
            free = min(self.client.gather(futures))
        shards = []
        for worker, pieces in shares.items():
            count = sum(piece.stop - piece.start for piece in pieces)
            runs, most_resident = plan_shards(count, row_bytes(self.chunks), free)
            shards += [_Assignment(worker, _within(pieces, run), most_resident) for run in runs]
        return shards

    def _workers(self, wanted: int = 1) -> list[str]:
        """The live workers, after a wait for there to be so many, or else for any."""
        began = time.monotonic()  # `wait_for_workers` may go by a list that still has the lost.
        while len(workers := sorted(self.client.nthreads())) < wanted:
            waited = time.monotonic() - began
            if workers and waited > REPLACEMENT:
                break
            if waited > ANY_WORKER:
                raise RuntimeError(f"The Dask cluster has had no workers for {ANY_WORKER} seconds.")
            time.sleep(POLL)
        return workers

    def _start(self, shard: int) -> None:
        chunks, own = self.chunks, self._assignments[shard]
        submit = partial(self.client.submit, pure=False)
        recipe = self._device, self._work, self._maker(shard)
        with _unless_gone():
            cuts = [
                submit(_cut, chunks.filled[chunk], chunks.digests[chunk], start, stop)
                for chunk, start, stop in own.pieces
            ]
            with releasing(cuts):
                self._futures[shard] = submit(
                    ShardActor, *recipe, *cuts, workers=[self.workers[shard]], actor=True
                )

    def _await_start(self, shard: int) -> None:
        """Wait for an actor, unless its worker goes first."""
        future = self._futures[shard]
        while shard not in self._actors and self.workers[shard] in self.client.nthreads():
            try:
                with _unless_gone():
                    self._actors[shard] = future.result(POLL)
            except TimeoutError:
                continue
            except Exception:
                if self.workers[shard] in self.client.nthreads():
                    raise

    def _move(self, lost: Iterable[int]) -> None:
        """Give these shards to the workers that have fewest: new ones, if the lost are replaced."""
        gone = [self.workers[shard] for shard in lost]
        for shard in lost:
            self._actors.pop(shard, None)
            self._futures.pop(shard).cancel()  # Releasing it would leave the actor's own handle.
        workers = self._workers(self._worker_count)
        self._worker_count = len(workers)
        loads = Counter(self.workers) - Counter(gone)
        for shard in lost:
            self.workers[shard] = min(workers, key=lambda w: (loads[w], w in gone))
            loads[self.workers[shard]] += 1

    async def _reply(self, shard: int, message: bytes) -> bytes | None:
        """An actor's answer, or None if it is lost."""
        future = self._futures[shard]
        if shard not in self._actors or future.status != "finished":
            return None
        call = asyncio.ensure_future(self._actors[shard].run(message))
        while future.status == "finished" and not call.done():
            await asyncio.wait([call], timeout=POLL)
        if call.cancel():
            return None
        if isinstance(call.exception(), OSError):  # Give the scheduler time to see it too.
            await asyncio.sleep(POLL)
            return None
        return bytes(call.result())

    def exchange(self, messages: Mapping[int, bytes]) -> list[bytes | None]:
        """One round trip to some of the shards."""

        async def all_replies() -> list[bytes | None]:
            return await asyncio.gather(*map(self._reply, messages, messages.values()))

        return list(self.client.sync(all_replies))

    def ask(
        self, function: Callable[..., Reply], arguments: Mapping[int, tuple[object, ...]]
    ) -> dict[int, Reply]:
        messages = {shard: _pickled((function, *own)) for shard, own in arguments.items()}
        replies = {}
        for losses in range(MOST_LOSSES + 1):
            if losses:
                self._move(messages)
            missing = [shard for shard in messages if shard not in self._futures]
            for shard in missing:
                self._start(shard)
            for shard in missing:
                self._await_start(shard)
            for shard, reply in zip(list(messages), self.exchange(messages), strict=True):
                if reply is not None:
                    replies[shard] = pickle.loads(reply)
                    del messages[shard]
            if not messages:
                return {shard: replies[shard] for shard in arguments}
        raise RuntimeError(
            f"A shard of the rows lost its Dask worker {MOST_LOSSES + 1} times in a row. The "
            "workers may have too little memory for their shares; their logs will say."
        )

    def close(self) -> None:
        """Leave nothing on the workers. One that is busy is not waited for."""

        async def tell() -> None:
            message = _pickled((methodcaller("close"),))
            calls = [self._reply(shard, message) for shard in self._actors]
            await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), POLL)

        with suppress(Exception):
            self.client.sync(tell)
        with suppress(Exception):
            self.client.cancel(list(self._futures.values()))
        self._actors.clear()


def _shard(kernel: Formula, most_resident: int | None, backend: Backend, rows: HostRows) -> Shard:
    return Shard(backend, kernel, rows, most_resident)


class Cluster(Actors):
    """The `Shards` of a kernel model."""

    def __init__(
        self, chunks: Chunks, device: str, kernel: Formula, work: float, out_of_core: bool
    ) -> None:
        super().__init__(chunks, device, work, out_of_core)
        self.kernel = kernel

    def _maker(self, shard: int) -> Maker:
        return partial(_shard, self.kernel, self._assignments[shard].most_resident)
