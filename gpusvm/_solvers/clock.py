"""Ending a fit early: at a time limit, or when someone asks."""

import math
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import TypeVar

Part = TypeVar("Part")

GRACE_SECONDS, GRACE_SHARE = 0.2, 0.04
"""How far a fit may plan to run over its limit: the larger of a time and a share of the limit."""


class Clock:
    """The time that a fit has left, over all of its solves. Once `stopped`, it stays so."""

    def __init__(self, seconds: float | None = None, began: float = 0.0) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self.deadline = began + self.seconds
        self.stopped = self.ran_out = False
        self.may_stop = self.limited  # whether outer steps must be short, so that it is seen soon
        self.pace = 0.0  # seconds for a multiply-add

    @property
    def limited(self) -> bool:
        return math.isfinite(self.seconds)

    @property
    def overran(self) -> bool:
        """Whether twice the time has passed or, of a share, whether the whole has stopped."""
        return perf_counter() > self.deadline + self.seconds

    def stop(self) -> None:
        """End the fit after its present step."""
        self.stopped = True

    def share(self, fraction: float) -> "Clock":
        """A clock for some of the time that is left. It runs until it is first checked."""
        return _Share(self, fraction)

    def measure(self, work: Callable[[], float]) -> None:
        """Set the `pace` from some work, which returns its multiply-adds."""
        for _ in range(3):  # The first may compile, and another may be disturbed.
            began = perf_counter()
            size = work()
            self.pace = min(self.pace or math.inf, (perf_counter() - began) / size)

    def has_time_for(self, work: float) -> bool:
        """Whether this many multiply-adds would end before the deadline."""
        return perf_counter() + self.pace * work <= self.deadline

    def affords(self, work: float) -> bool:
        """Whether they would end within the grace that follows it."""
        grace = max(GRACE_SECONDS, GRACE_SHARE * self.seconds)
        return not self.stopped and perf_counter() + self.pace * work <= self.deadline + grace

    def check(self, owed: float = 0.0) -> bool:
        """Stop if time is up, or if ending would take the rest of it. Return whether stopped."""
        if not self.stopped and (perf_counter() >= self.deadline or not self.affords(owed)):
            self.stopped = self.ran_out = True
        return self.stopped


class _Share(Clock):
    """One turn of work. It stops with the whole, but the whole goes on when its time is up."""

    def __init__(self, whole: Clock, fraction: float) -> None:
        now = perf_counter()
        super().__init__((whole.deadline - now) * fraction if whole.limited else None, now)
        self.whole, self.pace = whole, whole.pace

    @property
    def overran(self) -> bool:
        return self.whole.stopped or super().overran

    def stop(self) -> None:
        self.whole.stop()
        self.stopped = True

    def check(self, owed: float = 0.0) -> bool:
        self.stopped = self.whole.check(owed) or perf_counter() >= self.deadline
        return self.stopped


def in_turns(clock: Clock, parts: Sequence[Part]) -> Iterator[tuple[Part, Clock]]:
    """Each part of some work, with an equal share of the time that is left.

    Every part gets a turn, however late. One that its share cuts short gets another, if there
    is time. With no limit, that is one turn each, in order.
    """
    while parts:
        cut_short = []
        for done, part in enumerate(parts):
            share = clock.share(1 / (len(parts) - done))
            yield part, share
            if share.stopped:
                cut_short.append(part)
        parts = [] if clock.stopped else cut_short
