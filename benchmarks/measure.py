"""One library on one workload. This runs in a process of its own."""

import resource
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from . import audit
from .libraries import LIBRARIES
from .workloads import WORKLOADS


def timed(action: Callable[[], Any], patience: float = np.inf) -> float:
    """The median of three runs, or of more if they are quick, or one run that passes `patience`."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 0.5 and len(times) < 301):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
        if times[0] > patience:
            break
    return median(times)


def timed_in_turn(actions: Iterable[Callable[[], Any]], rounds: int = 5) -> list[float]:
    """Each action's median time. They take turns, so that a drift in speed falls on all alike."""
    actions = list(actions)
    times = [[timed(action, 0.0) for action in actions] for _ in range(rounds)]
    return list(map(median, zip(*times, strict=True)))


def gain_of_threads(action: Callable[[], Any]) -> float:
    """An action's time on one thread, over its time on all."""
    controller = ThreadpoolController()

    def alone() -> None:
        with controller.limit(limits=1):
            action()

    one, all_ = timed_in_turn([alone, action], rounds=3)
    return one / all_


def measure(library_name: str, name: str, folder: Path, patience: float) -> dict[str, Any] | None:
    """Times and quality, or None if the library lacks the model."""
    library, workload = LIBRARIES[library_name], WORKLOADS[name]
    if (model := library.estimator(workload.model, workload.params)) is None:
        return None
    X, y = workload.load(folder)
    X_test, y_test = workload.load_test(folder, X, y)
    given, X_test = (rows.astype(library.dtype or X.dtype, copy=False) for rows in (X, X_test))
    ours = library.module == "gpusvm"

    sample = slice(None, None, max(len(y) // (3000 if ours else 1000), 1))
    model.fit(given[sample], y[sample]).predict(given[:100])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        record: dict[str, Any] = {"fit": timed(lambda: model.fit(given, y), patience)}
    if ours:
        record["firings"] = sum("failed its audit" in str(warning.message) for warning in caught)
    record["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    record["data_mb"] = (X.nbytes if isinstance(X, np.ndarray) else 12 * X.nnz) / 2**20

    answers = []
    record["predict"] = timed(lambda: answers.append(model.predict(X_test)), 2.0)
    record["predict_one"] = timed(lambda row=X_test[:1]: model.predict(row), 0.5)
    if workload.model.endswith("SVR"):
        record["score"] = float(1 - np.mean((answers[0] - y_test) ** 2) / y_test.var())
    else:
        expected = 1 if workload.model == "OneClassSVM" else y_test
        record["score"] = float(np.mean(answers[0] == expected))
    record["support"] = len(model.support_)

    X = X.astype(float, copy=False)
    if ours or len(getattr(model, "classes_", ())) <= 2:
        record["objective"], record["violation"] = audit.optimality(model, X, y, workload.params)
    if ours and "kernel" not in workload.params:
        from gpusvm._backends import cuda_backend

        xp = cuda_backend().xp if library_name == "gpusvm-cuda" else np
        record["floor"] = audit.floor_seconds(model, X, y, model.gamma_, xp)
    if library_name == "gpusvm-cpu" and record["fit"] < 30:
        record["thread_gain"] = gain_of_threads(lambda: model.fit(given, y))
    return record
