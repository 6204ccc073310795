"""Ending a fit early: at a time limit, or when someone asks."""

import math
from collections.abc import Callable
from time import perf_counter

GRACE_SECONDS, GRACE_SHARE = 0.2, 0.04
"""How far a fit may plan to run over its limit: the larger of a time and a share of the limit."""


class Clock:
    """The time that a fit has left, over all of its solves. Once `stopped`, it stays so."""

    def __init__(self, seconds: float | None = None, began: float = 0.0) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self.deadline = began + self.seconds
        self.stopped = self.ran_out = False
        self.pace = 0.0  # seconds for a multiply-add

    @property
    def limited(self) -> bool:
        return math.isfinite(self.seconds)

    def stop(self) -> None:
        """End the fit after its present step."""
        self.stopped = True

    def measure(self, work: Callable[[], float]) -> None:
        """Set the `pace` from some work, which returns its multiply-adds."""
        for _ in range(3):  # The first may compile, and another may be disturbed.
            began = perf_counter()
            size = work()
            self.pace = min(self.pace or math.inf, (perf_counter() - began) / size)

    def affords(self, work: float) -> bool:
        """Whether there is time for this many multiply-adds."""
        grace = max(GRACE_SECONDS, GRACE_SHARE * self.seconds)
        return not self.stopped and perf_counter() + self.pace * work <= self.deadline + grace

    def check(self, owed: float = 0.0) -> bool:
        """Stop if time is up, or if ending would take the rest of it. Return whether stopped."""
        if not self.stopped and (perf_counter() >= self.deadline or not self.affords(owed)):
            self.stopped = self.ran_out = True
        return self.stopped
