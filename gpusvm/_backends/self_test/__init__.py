"""Small questions with known answers, for every routine of a backend.

The answers are NumPy expressions and closed forms. The sizes cross a warp of 32 and a tile of 64.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..protocol import Backend
from ..types import Layout, Routine, Term
from . import cells, solver, values
from .answers import Answers, agree

QUESTIONS: dict[str, Callable[[Backend, Generator, Routine], Answers]] = {
    "transfers": values.transfers,
    "matmul": values.matmul,
    "scatter": values.scatter,
    "convert": values.convert,
    "quantise": values.quantise,
    "tiles": values.evaluate,
    "products": values.evaluate,
    "select": solver.select,
    "screen": solver.screen,
    "solve_subproblems": solver.solve_subproblems,
    "deal": cells.deal,
    "join": cells.join,
}

FLOATS: list[np.dtype] = [np.dtype("f4"), np.dtype("f8")]
SINGLE, DOUBLE = FLOATS
VARIANTS = [*product(Term, (Layout.DENSE, Layout.CSR)), (Term.PRODUCT, Layout.QUANTISED)]
"""Each term and layout that has code of its own."""

AT_ONCE = [Routine("transfers"), Routine("matmul")]
"""What the array library does without telling the backend. All questions rely on the first."""

ROUTINES = [
    *AT_ONCE,
    Routine("scatter"),
    *(Routine("convert", types) for types in product(FLOATS, FLOATS)),
    *(Routine("quantise", (dtype,), layout=Layout.QUANTISED) for dtype in FLOATS),
    *(Routine("tiles", (dtype,), *variant) for variant in VARIANTS for dtype in FLOATS),
    *(Routine("tiles", types) for types in [(SINGLE, SINGLE), (SINGLE, DOUBLE), (DOUBLE, DOUBLE)]),
    *(Routine("products", (dtype,), *variant) for variant in VARIANTS for dtype in FLOATS),
    *(Routine("products", (dtype, DOUBLE)) for dtype in FLOATS),
    *map(Routine, ("select", "screen", "join")),
    *(Routine(name, (dtype,)) for name in ("solve_subproblems", "deal") for dtype in FLOATS),
]


class Fault(NamedTuple):
    """The primitive that failed, and how."""

    primitive: str
    symptom: str


def fault_in(backend: Backend, routine: Routine) -> Fault | None:
    """Ask one routine's questions. Running out of memory is no answer, and raises `MemoryError`."""
    primitive, random = routine.primitive, np.random.default_rng(0)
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
