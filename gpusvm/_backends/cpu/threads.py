"""One pool of threads for the compiled loops.

Numba's own `parallel=True` aborts under concurrent calls or after a fork, so loops run here
instead. A loop claims numbered items from a shared queue (`simd.claim`) until none is left. Each
item has one owner and a fixed order of summation, so the number of threads changes no result.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from ..types import Part, Result
from .pool import Pool

THREAD_COST = 3e6
"""The least work that repays waking a thread, in multiply-adds: about 80 microseconds."""

SLICE_COST = 1e10
"""A thread's work between chances to see Ctrl-C: about a quarter of a second."""


@cache
def cores() -> int:
    """The cores that this process may use, within its affinity and container limits."""
    return int(joblib.cpu_count())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """The threads that the user allows BLAS, which `serial` lowers for a while."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._saved = 0  # the user's limit, while it is lowered

    def threads(self) -> int:
        """The user's limit, even while it is lowered."""
        with self._lock:
            limits = (library.num_threads for library in _blas().lib_controllers)
            return self._saved or int(min(limits, default=cores()))

    @contextmanager
    def serial(self) -> Iterator[None]:
        """Hold BLAS at one thread. Its threads spin while they wait, so a busy machine crawls.

        The limit belongs to the whole process, so only one caller at a time changes it.
        """
        limit = self.threads()
        with self._lock:
            owner = limit > 1 and not self._saved
            if owner:
                self._limiter = _blas().limit(limits=1)
                self._saved = limit
        try:
            yield
        finally:
            if owner:
                self._restore()

    def _restore(self) -> None:
        with self._lock, self._limiter:
            self._saved = 0

    def after_fork(self) -> None:
        """Whoever held the lock or the limit is a thread of the parent."""
        self._lock = threading.Lock()
        if self._saved:
            self._restore()


blas_limit = _BlasLimit()


def serial_blas(work: float) -> AbstractContextManager[None]:
    """Keep the host's BLAS to one thread, for small products of `work` multiply-adds in all."""
    return blas_limit.serial() if work > THREAD_COST / 10 else nullcontext()


@cache
def _pool() -> Pool:
    return Pool(max(cores() - 1, 1))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=blas_limit.after_fork)


_granted = ContextVar("granted", default=1)


@contextmanager
def granted(threads: int) -> Iterator[None]:
    """Allow at least so many threads: a Dask worker's own, whatever it has told BLAS."""
    token = _granted.set(min(threads, cores()))
    try:
        yield
    finally:
        _granted.reset(token)


def _allowed() -> int:
    settings = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    limits = [int(setting) for setting in settings if setting.isdigit()]
    return min([cores(), *limits, blas_limit.threads()])


_ask = ContextVar[Callable[[], int]]("ask", default=_allowed)


@contextmanager
def limit_read_once() -> Iterator[None]:
    """Ask for the user's limit at most once in a fit, since asking is slow."""
    answers: list[int] = []

    def ask() -> int:
        if not answers:
            answers.append(_allowed())
        return answers[0]

    token = _ask.set(ask)
    try:
        yield
    finally:
        _ask.reset(token)


def thread_limit() -> int:
    """The threads allowed now by the usual variables, joblib and `threadpool_limits`."""
    return max(_ask.get()(), _granted.get())


def _together(own: Callable[[], None], others: Iterable[Callable[[], None]]) -> None:
    """Do one task here, while any idle threads do the others. Those are dropped if none begins."""
    helpers = [_pool().offer(task) for task in others]
    try:
        own()
    finally:
        for helper in helpers:
            helper.withdraw_or_wait()


def _drain(loop: Callable[..., None], queue: np.ndarray, arguments: tuple[object, ...]) -> None:
    """Call a loop until no item is left, or it claims none.

    One whose work cannot be foretold returns now and then, so that Ctrl-C is seen.
    """
    try:
        claimed = -1
        while claimed < queue[0] < queue[1]:
            claimed = queue[0]
            loop(queue, *arguments)
    except BaseException:
        queue[1] = 0  # The other threads begin no more items.
        raise


def run(
    loop: Callable[..., None], arguments: Callable[[], tuple[object, ...]], items: int, cost: float
) -> None:
    """Call `loop(queue, *arguments())` on as many threads as `cost` repays, until all is done.

    Every thread's arguments are made first, so that the threads do not take turns at the GIL.
    """
    threads = min(items, int(cost / THREAD_COST))
    if threads < 2:  # One item, or too little work to share or to interrupt.
        _drain(loop, np.array((0, items), np.int64), arguments())
        return
    threads = min(threads, thread_limit())
    stride = threads * max(int(items * SLICE_COST / max(cost, SLICE_COST)), 1)
    each_threads = [arguments() for _ in range(threads)]
    for start in range(0, items, stride):
        queue = np.array([start, min(start + stride, items)], np.int64)
        own, *others = [partial(_drain, loop, queue, theirs) for theirs in each_threads]
        _together(own, others)


def each(work: Callable[[Part], Result], parts: Iterable[Part]) -> list[Result]:
    """See `Backend.each`. NumPy releases the GIL, so threads can share work on large arrays."""
    waiting = deque(enumerate(parts))
    if len(waiting) < 2:
        return [work(part) for _, part in waiting]
    results: dict[int, Result] = {}

    def take_parts() -> None:
        try:
            while True:
                try:
                    number, part = waiting.popleft()
                except IndexError:
                    return
                results[number] = work(part)
        finally:  # After an error or Ctrl-C, no thread begins another.
            waiting.clear()

    helpers = range(min(len(waiting), thread_limit()) - 1)
    _together(take_parts, [partial(copy_context().run, take_parts) for _ in helpers])
    return [results[number] for number in range(len(results))]
