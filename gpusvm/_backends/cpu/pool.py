"""Threads that help where they can, even while the interpreter shuts down.

`ThreadPoolExecutor` refuses work once the main thread has ended. And if it cannot start a thread,
it raises but keeps the task, which may then run with nobody waiting for it.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue


class Pool:
    """Up to `most` daemon threads, which are started as they are needed."""

    def __init__(self, most: int) -> None:
        self._tasks: SimpleQueue[tuple[Future[object], Callable[[], object]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._most = most
        self._threads = 0
        self._unfinished = 0

    def offer(self, task: Callable[[], object]) -> Future[object]:
        """The task may never begin, so its caller must be able to cancel it and do without."""
        future: Future[object] = Future()
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._most:
                self._grow()
            if self._threads:
                self._unfinished += 1
                self._tasks.put((future, task))
        return future

    def _grow(self) -> None:
        with suppress(RuntimeError):  # A limit on threads or memory, or the interpreter's end
            threading.Thread(target=self._serve, name="gpusvm", daemon=True).start()
            self._threads += 1

    def _serve(self) -> None:
        while True:
            _carry_out(*self._tasks.get())  # So an idle thread keeps no task's arrays.
            with self._lock:
                self._unfinished -= 1


def _carry_out(future: Future[object], task: Callable[[], object]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
