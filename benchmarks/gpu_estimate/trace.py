"""Run a fit through the CUDA backend's real host code, on the tests' stand-in for CuPy.

Every call of CuPy becomes an event. The time between calls is the host's own, and is measured.
"""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np

import gpusvm
from gpusvm import _backends
from gpusvm._backends import cuda
from gpusvm._backends.cuda import launch
from tests.emulator import fake_cupy

from ..workloads import WORKLOADS
from . import twins

Event = dict[str, Any]
MOST_RUNS, PATIENCE = 5, 25
"""A fit is traced again within so many seconds, and each stretch of host time is a median."""
COUNTED = ("launches", "uploads", "uploads bytes", "downloads bytes", "syncs")


class Tracer:
    """Collects the events of one fit."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.inside, self.host, self.left = False, 0.0, time.perf_counter()

    def __call__(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.inside:
            return function(*args, **kwargs)
        self.host += time.perf_counter() - self.left
        self.inside, counts = True, fake_cupy.state.counts
        counts.clear()
        result = function(*args, **kwargs)
        if name != "free":
            event = {"name": name, "host": self.host} | {key: counts[key] for key in COUNTED}
            self.events.append(
                event | (result if isinstance(result, dict) else _work(name, args, result))
            )
            self.host = 0.0
        self.inside, self.left = False, time.perf_counter()
        return result


def _work(name: str, args: Any, result: Any) -> Event:
    """The bytes that an array operation reads and writes, and a matrix product's multiply-adds."""
    arrays = [a for a in (*args, result) if isinstance(a, fake_cupy.ndarray)]
    if name in ("take", "getitem", "setitem"):  # Most of the indexed array is not touched.
        arrays = arrays[1:] + arrays[-1:]
    work = {"bytes": sum(array.nbytes for array in arrays)}
    return work | ({"multiply-adds": result.size * args[0].shape[-1]} if "matmul" in name else {})


def _twin(_: object, device: int, file: str, expression: str) -> Callable[..., None]:
    name, parameters = expression.partition("<")[0], launch.signature(file, expression)

    def value(parameter: launch.Parameter, given: Any) -> Any:
        if isinstance(given, fake_cupy.ndarray):
            return given.hidden.view(parameter.dtype)
        return None if parameter.is_pointer else given.item()

    @fake_cupy.traced(name)
    def kernel(grid: tuple[int], block: tuple[int], args: Any) -> Event:
        fake_cupy.state.counts["launches"] += 1
        named = {p.name: value(p, given) for p, given in zip(parameters, args, strict=True)}
        return {"blocks": grid[0], "warps": block[0] // 32} | getattr(twins, name)(
            named | {"threads": block[0]}
        )

    return kernel


def trace(name: str, folder: Path, rows: int | None = None) -> dict[str, Any]:
    """One fit's events, after a small fit has loaded all that it needs."""
    workload, kernels = WORKLOADS[name], dict[tuple[Any, ...], Any]()
    X, y = (array[:rows] for array in workload.load(folder))
    model = getattr(gpusvm, workload.model)(**workload.params, device="cuda")
    # Giving memory back to the system is slow, and is no part of the host's work.
    free = fake_cupy.traced("free")(lambda array: array.__dict__.clear())
    verdicts = getattr(_backends, "verdicts", _backends)  # The baseline has no self-test.
    with (
        mock.patch.object(cuda, "_runtime", lambda: (fake_cupy, fake_cupy.xp)),
        mock.patch.object(verdicts, "_verdict", lambda *_: None, create=True),
        mock.patch.object(
            launch, "_compiled", lambda *a: kernels.get(a) or kernels.setdefault(a, _twin(*a))
        ),
        mock.patch.object(fake_cupy.ndarray, "__del__", free, create=True),
        mock.patch.object(fake_cupy.state, "limit", 78 << 30),
    ):
        sample = np.random.default_rng(0).permutation(len(y))[:3000]
        model.fit(X[sample], y[sample])
        np.ones(8 * X.size)  # Pages in the heap that the fit will use.
        runs, began = [], time.perf_counter()
        while len(runs) < MOST_RUNS and time.perf_counter() - began < PATIENCE:
            with mock.patch.object(fake_cupy.state, "tracer", tracer := Tracer()):
                model.fit(X, y)
                tracer("end", dict, (), {})
            runs.append(tracer.events)
    runs = [run for run in runs if len(run) == len(runs[-1])]  # The first may also try cuBLAS out.
    events = [
        same[0] | {"host": median(e["host"] for e in same)} for same in zip(*runs, strict=True)
    ]
    return {"events": events, "objective": float(model.objective_.sum())}
