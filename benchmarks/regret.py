"""How much the planner loses against the best plan that could have been forced."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import gpusvm
from gpusvm._backends.types import GRAIN
from gpusvm._kernels.training import Storage
from gpusvm._solvers.plan import costs, planner

from .measure import timed, timed_in_turn
from .workloads import WORKLOADS

SHAPES = {
    name: replace(WORKLOADS[name], rows=rows, shuffled=True)
    for name, rows in {
        "a9a": 10_000,
        "w8a-standard": 8000,
        "ijcnn1": 15_000,
        "letter": 8000,
        "fashion": 6000,
        "reuters": None,
        "cadata": 6000,
        "casp-7": 5000,
        "a9a-standard": 6000,
        "sector-20": None,
        "sector-6": 4000,
        "sector": 4000,
        "abalone": 2500,
        "dna": None,
        "spambase-standard": None,
    }.items()
} | {f"sector-{cut}": replace(WORKLOADS["sector-20"], cut=cut) for cut in (2, 3)}
FACTORS = (0.5, 1, 2)


def _fit(model: Any, X: Any, y: Any, storage: Storage | None, factor: float) -> None:
    """Fit with this storage, and with working sets so many times as large as the planner's."""
    set_size = costs.set_size

    def scaled(shape: Any, values: Any, tuning: Any, room: float, active: bool = False) -> int:
        size, grain = set_size(shape, values, tuning, room, active), GRAIN * shape.constraints
        size = min(size * factor, costs.whole_set(shape), tuning.largest_set)
        return int(-(-size // grain) * grain)

    with ExitStack() as stack:
        if storage is not None:
            forced = (storage, X.shape[0] ** 2, "forced")
            stack.enter_context(mock.patch.object(planner, "_storage", lambda *_: forced))
            stack.enter_context(mock.patch.object(costs, "set_size", scaled))
        model.fit(X, y)


def regret(folder: Path) -> Iterator[list[Any]]:
    """Each forced plan runs once. The best of them then takes turns with the planner's choice."""
    yield ["Data", "Rows", "Chosen, s", "Best forced plan", "Its fit, s", "Regret"]
    for name, workload in SHAPES.items():
        X, y = workload.load(folder)
        fit = partial(_fit, getattr(gpusvm, workload.model)(**workload.params, device="cpu"), X, y)
        fit(None, 1)
        plans = [(storage, factor) for storage in Storage for factor in FACTORS]
        best = min(plans, key=lambda plan: timed(partial(fit, *plan), 0.0))
        chosen, forced = timed_in_turn([partial(fit, None, 1), partial(fit, *best)], 3)
        plan = f"{best[0].name.lower()}, sets × {best[1]}"
        yield [name, f"{len(y):,}", chosen, plan, forced, chosen / forced]
