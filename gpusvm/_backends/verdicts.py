"""What the self-test has found on each GPU. A routine is asked once in a process, or never."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

from .protocol import Backend
from .self_test import AT_ONCE, ROUTINES, Fault, fault_in
from .types import Layout, Routine, Term

Result = TypeVar("Result")


class DeviceUnavailableError(RuntimeError):
    """The requested GPU cannot be used. The message says what is missing."""


class UnusableDeviceError(DeviceUnavailableError):
    """A GPU seems to be there, so even `auto` says why it cannot be used, and what to do."""


class SelfTestError(UnusableDeviceError):
    """The requested GPU failed its self-test. The message names the primitive."""


VERDICTS: dict[tuple[object, str], dict[Routine, Fault | None]] = {}
_TESTING = threading.Lock()


def _known(backend: Backend) -> dict[Routine, Fault | None]:
    return VERDICTS.setdefault((backend.xp, backend.name), {})


def _verdict(backend: Backend, routine: Routine) -> Fault | None:
    if routine not in (known := _known(backend)):
        from .cuda.launch import leave_stamp

        with _TESTING:
            if routine not in known:
                with backend.active(release=True):
                    pass  # Loading a kernel takes memory from the driver, not from the pool.
                known[routine] = fault_in(backend, routine)
        if has_fitted():
            leave_stamp()
    return known[routine]


def has_fitted() -> bool:
    """Whether this process has a sound solver, which is among the last things that a fit needs."""
    verdicts = (item for known in list(VERDICTS.values()) for item in list(known.items()))
    return any(own.primitive == "solve_subproblems" and not fault for own, fault in verdicts)


@cache
def _routines(term: Term, layout: Layout) -> list[Routine]:
    """All that such rows may need, with those of plain dense rows first."""
    terms, layouts = (Term.PRODUCT, term), (Layout.DENSE, layout)
    wanted = (own for own in ROUTINES if own.term in terms and own.layout in layouts)
    return sorted(wanted, key=lambda own: (own.term, own.layout))


def fault_of(
    backend: Backend, term: Term = Term.PRODUCT, layout: Layout = Layout.DENSE
) -> Fault | None:
    """The first fault in the code that such rows may need.

    On a backend that tests each routine `before_use`, only a fault that is already known counts.
    """
    known, lazily = _known(backend), backend.before_use is not None
    for routine in _routines(term, layout):
        waits = lazily and routine not in AT_ONCE
        if fault := known.get(routine) if waits else _verdict(backend, routine):
            return fault
    return None


def refuse(backend: Backend, fault: Fault | None) -> None:
    """Raise if there is a fault."""
    if fault is not None:
        raise SelfTestError(
            f"{backend.name} failed its self-test in {fault.primitive} ({fault.symptom})."
        )


def require(backend: Backend, routine: Routine) -> None:
    """Raise unless a routine passes. The `backend` must be one that is doing nothing else."""
    refuse(backend, _verdict(backend, routine))


def lazily_first(work: Callable[[bool], Result]) -> Result:
    """`work(lazily)`, on a GPU that compiles and tests only the routines that it is asked for.

    If one fails, the work begins again with all tested first, which picks the way around the fault.
    """
    with suppress(SelfTestError):
        return work(True)
    return work(False)
