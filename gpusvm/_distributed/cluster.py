"""Shards on a Dask cluster: an actor on each worker, which is made anew if its worker is lost."""

from __future__ import annotations

import asyncio
import gc
import pickle
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._backends import choose_backend
from .._backends.cpu.threads import granted
from .._containers import Input
from .._kernels.formulas import Formula
from .._kernels.jobs import offsets_of, ranges
from .chunks import Checked, Chunks
from .lazy import MOST_LOSSES, releasing
from .out_of_core import plan_turns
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


def share_out(
    counts: np.ndarray, holders: Sequence[str | None], workers: Sequence[str]
) -> dict[str, list[Piece]]:
    """Even shares of the chunks' rows. Only those that a worker has too many of must move."""
    even = -(-int(counts.sum()) // len(workers))
    shares: dict[str, list[Piece]] = {worker: [] for worker in workers}
    loads, left = Counter[str](), []

    def give(worker: str, piece: Piece, most: int) -> Piece:
        """Add what fits of a piece to a share, and return the rest."""
        stop = min(piece.stop, piece.start + max(most - loads[worker], 0))
        shares[worker] += [piece._replace(stop=stop)] * (stop > piece.start)
        loads[worker] += stop - piece.start
        return piece._replace(start=stop)

    for chunk, (count, holder) in enumerate(zip(counts.tolist(), holders, strict=True)):
        piece = Piece(chunk, 0, count)
        if holder in shares:
            piece = give(holder, piece, even if loads[holder] + count > SLACK * even else 2 * even)
        left.append(piece)
    for piece in left:
        while piece.start < piece.stop:
            piece = give(min(workers, key=loads.__getitem__), piece, even)
    return {worker: pieces for worker, pieces in shares.items() if pieces}


def _within(pieces: list[Piece], run: slice) -> list[Piece]:
    """A run of the rows of some pieces that lie end to end."""
    found, first = [], 0
    for chunk, start, stop in pieces:
        low, high = max(start + run.start - first, start), min(start + run.stop - first, stop)
        found += [Piece(chunk, low, high)] * (low < high)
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


class ShardActor:
    """A `Shard` on a worker. Messages are bytes, which Dask passes on without looking inside."""

    def __init__(
        self, device: str, work: float, kernel: Formula, room: int | None, *pieces: HostRows
    ) -> None:
        from distributed import get_worker

        rows, self.threads = stack(pieces), int(get_worker().state.nthreads)
        backend = choose_backend(device, None, work)
        self.shard = Shard(backend, kernel, rows, room)

    def run(self, message: bytes) -> bytes:
        with granted(self.threads):
            return _pack(self.shard.run(*pickle.loads(message)))


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except CancelledError as error:
        raise RuntimeError(
            "A Dask worker was lost with chunks of X that cannot be computed again, as after "
            "`scatter`. Let the workers load their chunks from storage."
        ) from error


def _pack(value: object) -> bytes:
    return pickle.dumps(value, 4)  # Version 5 keeps arrays read-only, and Numba compiles again.


class Cluster:
    """`Shards` on the workers that a client has when the fit begins.

    A worker has one or, `in_turns`, as many as it takes for each to fit on its device.
    """

    def __init__(
        self, chunks: Chunks, device: str, kernel: Formula, work: float, in_turns: bool
    ) -> None:
        self.client, self.chunks, self.kernel = chunks.client, chunks, kernel
        held, workers = self.client.who_has(chunks.filled), self._workers()
        holders = [min(held.get(future.key, ()), default=None) for future in chunks.filled]
        shares, firsts = share_out(chunks.counts, holders, workers), offsets_of(chunks.counts)
        self._device = "cuda" if device == "auto" and chunks.on_gpu else device, work / len(shares)
        self.keep_state, self._size = not in_turns, len(workers)
        shards = self._turns(shares) if in_turns else [(*share, None) for share in shares.items()]
        self.workers = [worker for worker, *_ in shards]
        self._contents = [(pieces, room) for _, pieces, room in shards]
        runs = (np.array(pieces).T for pieces, _ in self._contents)
        self.members = [ranges(firsts[chunk] + start, stop - start) for chunk, start, stop in runs]
        self._futures: dict[int, Future] = {}
        self._actors: dict[int, Actor] = {}

    def borrowing_threads(self) -> AbstractContextManager[None]:
        """Let the client use as many threads as its loopback workers have. They wait for it.

        Starting a `LocalCluster` sets OMP_NUM_THREADS=1 in the client's process too.
        """
        threads = self.client.nthreads().items()
        return granted(max(sum(count for address, count in threads if "//127." in address), 1))

    def _turns(self, shares: dict[str, list[Piece]]) -> list[tuple[str, list[Piece], int | None]]:
        """Each turn's worker, pieces and room."""
        ask = partial(self.client.submit, _free_bytes, *self._device, pure=False)
        with releasing([ask(workers=[w], allow_other_workers=True) for w in shares]) as futures:
            free, each = min(self.client.gather(futures)), row_bytes(self.chunks)
        turns: list[tuple[str, list[Piece], int | None]] = []
        for worker, pieces in shares.items():
            runs, room = plan_turns(sum(stop - start for _, start, stop in pieces), each, free)
            turns += [(worker, _within(pieces, run), room) for run in runs]
        return turns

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
        chunks, (pieces, room) = self.chunks, self._contents[shard]
        submit = partial(self.client.submit, pure=False)
        with _unless_gone():
            cuts = [submit(_cut, chunks.filled[k], chunks.digests[k], *run) for k, *run in pieces]
            with releasing(cuts):
                recipe, place = (*self._device, self.kernel, room, *cuts), [self.workers[shard]]
                self._futures[shard] = submit(ShardActor, *recipe, workers=place, actor=True)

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
        workers = self._workers(self._size)
        self._size, loads = len(workers), Counter(self.workers) - Counter(gone)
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
        messages, replies = {k: _pack((function, *own)) for k, own in arguments.items()}, {}
        for losses in range(MOST_LOSSES + 1):
            if losses:
                self._move(messages)
            missing = [shard for shard in messages if shard not in self._futures]
            for action in (self._start, self._await_start):
                for shard in missing:
                    action(shard)
            for shard, reply in zip(list(messages), self.exchange(messages), strict=True):
                if reply is not None:
                    replies[shard], _ = pickle.loads(reply), messages.pop(shard)
            if not messages:
                return {shard: replies[shard] for shard in arguments}
        raise RuntimeError(
            f"A shard of the rows lost its Dask worker {MOST_LOSSES + 1} times in a row. The "
            "workers may have too little memory for their shares; their logs will say."
        )

    def close(self) -> None:
        """Leave nothing on the workers. One that is busy is not waited for."""

        async def tell() -> None:
            calls = [self._reply(shard, _pack((Shard.close,))) for shard in self._actors]
            await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), POLL)

        with suppress(Exception):
            self.client.sync(tell)
        with suppress(Exception):
            self.client.cancel(list(self._futures.values()))
        self._actors.clear()
