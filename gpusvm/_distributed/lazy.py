"""Computing Dask collections together, so that all that belongs to a row comes from one run.

A merge or a shuffle may order its rows differently each time. Dask is optional, and is imported
only for a caller who has passed one of its collections.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import uuid4

import numpy as np

from .._containers import Data, is_lazy, to_host

if TYPE_CHECKING:
    from distributed import Client, Future, Scheduler

Keys: TypeAlias = list[Any]
"""The names of tasks, in lists of any depth."""

MOST_LOSSES = 3
"""Times in a row that work begins anew. Work that kills each worker must not go on for ever."""


def _is_in_a_task() -> bool:
    """A task that waited for others could be holding the only thread that can run them."""
    try:
        return sys.modules["distributed"].get_worker() is not None
    except ValueError:
        return False


def current_client() -> Client | None:
    """The current Dask client, if there is one that can be waited for."""
    if "distributed" in sys.modules:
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


def _last_loss(dask_scheduler: Scheduler) -> float | None:
    """When a worker last left the cluster with results or unfinished tasks."""
    for when, event in reversed(dask_scheduler.get_events("all")):
        if event.get("lost-computed-tasks") or event.get("processing-tasks"):
            return float(when)
    return None


def _optimised(collection: Data) -> Data:
    """A frame that reads only its own columns. `dask.optimize` would lose a persisted array."""
    return collection.optimize() if hasattr(type(collection), "optimize") else collection


def _is_cut_from_a_frame(collection: Data) -> bool:
    """Whether an array has a private copy of a frame's tasks, as `frame.values` has."""
    layers = getattr(getattr(collection, "dask", None), "layers", ())
    return any({"values", "to_records"} & set(str(name).split("-")) for name in layers)


def _are_equal(first: Data, second: Data) -> bool:
    left, right = np.asarray(to_host(first)), np.asarray(to_host(second))
    try:
        return np.array_equal(left, right, equal_nan=left.dtype.kind == "f")
    except TypeError:  # Missing values, which are refused by name later.
        return True


class Graph:
    """The tasks of some arguments, in which those that they share are there once."""

    def __init__(self, *arguments: Data) -> None:
        from dask.utils import ensure_dict

        self._lazy = {id(argument): argument for argument in arguments if is_lazy(argument)}
        if len(self._lazy) == 1:  # Of several, Dask would give each its own copy of shared tasks.
            self._lazy = {key: _optimised(lone) for key, lone in self._lazy.items()}
        self._tasks: dict[Hashable, object] = {}
        for collection in self._lazy.values():
            self._tasks |= ensure_dict(collection.__dask_graph__())

    def _keys(self, argument: Data) -> Keys:
        return list(self._lazy[id(argument)].__dask_keys__()) if is_lazy(argument) else []

    def _value(self, argument: Data, blocks: Sequence[Data]) -> Data:
        if not is_lazy(argument):
            return argument
        join, further = self._lazy[id(argument)].__dask_postcompute__()
        return join(blocks, *further)

    def blocks(self, argument: Data) -> Keys:
        """The key of each of an argument's chunks."""
        from dask.core import flatten

        return list(flatten(self._keys(argument)))

    def map(self, function: Callable[..., object], keys: Keys, *further: Future) -> Keys:
        """Add a task for each of these keys, and return the new ones."""
        name = f"gpusvm-{uuid4().hex}"
        added = {(name, k): (function, key, *further) for k, key in enumerate(keys)}
        self._tasks.update(added.items())
        return list(added)

    def held(self, argument: Data, futures: list[Future]) -> Data:
        """An argument as a collection of the futures of its `blocks`."""
        rebuild, further = self._lazy[id(argument)].__dask_postpersist__()
        return rebuild(dict(zip(self.blocks(argument), futures, strict=True)), *further)

    @contextmanager
    def run(
        self, arguments: Sequence[Data], fetched: Keys, kept: Keys
    ) -> Iterator[tuple[list[Data], list[Data], list[Future]]]:
        """The values of some arguments and of the `fetched` keys, and futures of the `kept` ones.

        The cluster forgets those when the block ends.
        """
        with self._get([*map(self._keys, arguments), fetched], kept) as (results, futures):
            values = list(map(self._value, arguments, results))
            self._check_order(arguments, values)
            yield values, list(results[-1]), futures

    @contextmanager
    def _get(self, fetched: Keys, kept: Keys) -> Iterator[tuple[list[Data], list[Future]]]:
        """One run. If a worker is lost, results could come from two, so it starts over."""
        from dask.base import get_scheduler
        from dask.core import flatten

        if (client := current_client()) is None:
            get = get_scheduler(collections=[next(iter(self._lazy.values()))])
            yield list(get(self._tasks, fetched)), []
            return
        for _ in range(MOST_LOSSES + 1):
            before = client.run_on_scheduler(_last_loss)
            wanted, futures = client.get(self._tasks, [fetched, kept], sync=False)
            staying = set(futures)
            with releasing(futures):
                with releasing([future for future in flatten(wanted) if future not in staying]):
                    results = client.gather(wanted)
                sys.modules["distributed"].wait(futures)
                if client.run_on_scheduler(_last_loss) == before:
                    yield results, futures
                    return
        raise RuntimeError(
            f"A Dask worker was lost {MOST_LOSSES + 1} times in a row while the input was "
            "computed. The workers may have too little memory; their logs will say."
        )

    def _check_order(self, arguments: Sequence[Data], values: list[Data]) -> None:
        """Arrays that were cut from a frame cannot share its run, so all its runs must agree."""
        if len(self._lazy) < 2 or not any(map(_is_cut_from_a_frame, self._lazy.values())):
            return
        pairs = [pair for pair in zip(arguments, values, strict=True) if is_lazy(pair[0])]
        if not pairs:
            return
        argument, value = min(pairs, key=lambda pair: np.size(pair[1]))
        if not _are_equal(value, *computed(argument)):
            raise ValueError(
                "The Dask frame behind these arrays orders its rows differently in each run, and "
                "each array runs it anew. Pass the frame's columns without `.values` or "
                "`.to_dask_array()`, or persist the frame first."
            )


def computed(*arguments: Data) -> list[Data]:
    """The arguments in this process. Those that are lazy come from one run."""
    if not any(map(is_lazy, arguments)):
        return list(arguments)
    with Graph(*arguments).run(arguments, [], []) as (values, _, _):
        return values
