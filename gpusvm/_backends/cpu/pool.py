"""Threads that help where they can, even while the interpreter shuts down.

`ThreadPoolExecutor` refuses work once the main thread has ended. And if it cannot start a thread,
it raises but keeps the task, which may then run with nobody waiting for it.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue


class Offer:
    """A task that a thread may take up. It is made of bare locks, since a `Future` is slow."""

    def __init__(self, task: Callable[[], object]) -> None:
        self._task: Callable[[], object] | None = task
        self._error: BaseException | None = None
        self._lock = threading.Lock()  # held while the task runs

    def carry_out(self) -> None:
        """Run the task, unless it has been withdrawn."""
        with self._lock:
            task, self._task = self._task, None
            try:
                if task is not None:
                    task()
            except BaseException as error:
                self._error = error

    def withdraw_or_wait(self) -> None:
        """See that the task never begins, or has ended. Raise what it raised."""
        with self._lock:
            self._task = None
        if self._error is not None:
            raise self._error


class Pool:
    """Up to `most` daemon threads, which are started as they are needed."""

    def __init__(self, most: int) -> None:
        self._offers: SimpleQueue[Offer] = SimpleQueue()
        self._lock = threading.Lock()
        self._most = most
        self._threads = 0
        self._unfinished = 0

    def offer(self, task: Callable[[], object]) -> Offer:
        """The task may never begin, so its caller must be able to withdraw it and do without."""
        offer = Offer(task)
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._most:
                self._grow()
            if self._threads:
                self._unfinished += 1
                self._offers.put(offer)
        return offer

    def _grow(self) -> None:
        with suppress(RuntimeError):  # A limit on threads or memory, or the interpreter's end
            threading.Thread(target=self._serve, name="gpusvm", daemon=True).start()
            self._threads += 1

    def _serve(self) -> None:
        while True:
            self._offers.get().carry_out()
            with self._lock:
                self._unfinished -= 1
