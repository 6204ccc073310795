"""Small questions with known answers, for every routine of a backend.

The answers are NumPy expressions and closed forms. The sizes cross a warp of 32 and a tile of 64.
"""

from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..protocol import Backend
from ..types import Term
from . import solver, values
from .answers import Answers, Routine, agree

QUESTIONS: dict[str, Callable[[Backend, Generator, Routine], Answers]] = {
    "transfers": values.transfers,
    "matmul": values.matmul,
    "scatter": values.scatter,
    "prepare_rows": values.prepare_rows,
    "linear_map": values.linear_map,
    "kernel_blocks": values.evaluate,
    "kernel_products": values.evaluate,
    "select": solver.select,
    "screen": solver.screen,
    "solve_subproblems": solver.solve_subproblems,
    "solve_whole": solver.solve_whole,
}

SINGLE, DOUBLE = np.dtype("f4"), np.dtype("f8")
FLOATS: list[np.dtype] = [SINGLE, DOUBLE]

SMALL_TEST = [
    Routine("transfers"),  # All other questions rely on it.
    Routine("matmul"),
    Routine("scatter"),
    Routine("prepare_rows", (DOUBLE, SINGLE)),
    Routine("linear_map", (SINGLE,), sparse=True),
    Routine("kernel_blocks", (SINGLE,)),
    Routine("kernel_products", (SINGLE,)),
    Routine("select"),
    Routine("screen"),
    Routine("solve_subproblems", (SINGLE,)),
    Routine("solve_whole", (SINGLE,)),
]
"""Each primitive once, as a large dense fit uses it. Audits and trials watch over the rest."""

_VARIANTS = [
    Routine("linear_map", (DOUBLE,), sparse=True),
    *(Routine("prepare_rows", types) for types in product(FLOATS, FLOATS)),
    *(
        Routine(primitive, (dtype,), term, sparse)
        for primitive in ("kernel_blocks", "kernel_products")
        for sparse, term, dtype in product((False, True), Term, FLOATS)
    ),
    Routine("kernel_blocks", (SINGLE, SINGLE)),
    *(Routine("kernel_blocks", (stored, DOUBLE)) for stored in FLOATS),
    *(Routine("kernel_products", (stored, DOUBLE)) for stored in FLOATS),
    Routine("solve_subproblems", (DOUBLE,)),
]
FULL_TEST = list(dict.fromkeys(SMALL_TEST + _VARIANTS))
"""Every form that is compiled apart. `gpusvm info` runs it."""


class Fault(NamedTuple):
    """The primitive that failed, and how."""

    primitive: str
    symptom: str

    def __str__(self) -> str:
        return f"failed its self-test in {self.primitive} ({self.symptom})."


def first_fault(backend: Backend, routines: Iterable[Routine]) -> Fault | None:
    """Ask each routine's questions. Running out of memory is no answer, and raises."""
    for routine in routines:
        primitive = routine.primitive
        random = np.random.default_rng(0)
        try:
            with backend.active(), np.errstate(all="ignore"):
                for asked, got, expected in QUESTIONS[primitive](backend, random, routine):
                    if not agree(got, expected):
                        return Fault(primitive, f"wrong answer for {asked}")
        except MemoryError:
            raise
        except Exception as error:  # The driver, the runtime and the compiler share no error type.
            return Fault(primitive, f"{type(error).__name__}: {error}")
    return None
