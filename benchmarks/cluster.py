"""Fits on a `LocalCluster` of one-thread workers on loopback. docs/clusters.md has the results.

python -m benchmarks.cluster workloads --data FOLDER
python -m benchmarks.cluster flights --data FOLDER --rows 250000 --alone
python -m benchmarks.cluster flights --data FOLDER --rows 1000000 --out record.json
"""

import argparse
import json
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import gpusvm
from gpusvm._backends.cpu.threads import granted
from gpusvm._distributed.cluster import Cluster
from gpusvm._distributed.state import ShardedState

from . import audit
from .run import alone
from .workloads import SUITES

FLIGHTS = {"C": 1, "gamma": 0.5, "device": "cpu"}
TEST_ROWS, CHUNK_ROWS, WARM_UP_ROWS = 50_000, 25_000, 25_000


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """One-thread workers without Dask's profiler. The client borrows their cores in turn."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=workers, **options) as cluster,
        Client(cluster, direct_to_workers=True) as client,
        threadpool_limits(1),
    ):
        yield client


@contextmanager
def metered() -> Iterator[dict[str, list[tuple[float, ...]]]]:
    """Record the round trips as (bytes, seconds), and the outer steps that run on the shards.

    A step is (round trips, bytes, seconds, seconds in round trips).
    The first of a run is left out, since it sends the variables out.
    """
    log: dict[str, list[tuple[float, ...]]] = {"trips": [], "steps": []}
    exchange, run = Cluster.exchange, ShardedState.run

    def timed_exchange(self: Cluster, messages: dict[int, bytes]) -> Any:
        began = time.perf_counter()
        replies = exchange(self, messages)
        size = sum(len(message or b"") for message in (*messages.values(), *replies))
        log["trips"].append((size, time.perf_counter() - began))
        return replies

    def timed_run(self: ShardedState, outer_step: Any, goals: Any) -> Any:
        follows_a_step = bool(self._unsent)
        first, began = len(log["trips"]), time.perf_counter()
        outcome = run(self, outer_step, goals)
        if follows_a_step and goals.steps.any():
            seconds = time.perf_counter() - began
            size, waited = np.sum(log["trips"][first:], 0)
            log["steps"].append((len(log["trips"]) - first, size, seconds, waited))
        return outcome

    with (
        patch.object(Cluster, "exchange", timed_exchange),
        patch.object(ShardedState, "run", timed_run),
    ):
        yield log


def peak_megabytes() -> float:
    """This process's largest resident size. `ru_maxrss` would inherit its parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def timed_fit(model: Any, X: Any, y: Any) -> float:
    began = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - began


def in_chunks(client: Client, X: Any, count: int) -> Any:
    """Dense or CSR rows as a Dask array that is already on the workers."""
    step = -(-X.shape[0] // count)
    chunks = [X[at : at + step] for at in range(0, X.shape[0], step)]
    sent = zip(client.scatter(chunks, hash=False), chunks, strict=True)
    empty = np.empty((0, 0))
    return da.concatenate([da.from_delayed(own, chunk.shape, float, empty) for own, chunk in sent])


def workloads(options: argparse.Namespace) -> bool:
    """Whether two workers reach each workload's single-process objective, by `audit.py`."""
    print("| Workload | Objective | Relative difference | Violation | One process | Two workers |")
    passed = True
    with local_client(2) as client:
        for name in options.only or SUITES["main"]:
            workload = SUITES["main"][name]
            X, y = workload.load(options.data)
            make = getattr(gpusvm, workload.model)
            single, sharded = (make(**workload.params, device="cpu") for _ in range(2))
            with granted(2), threadpool_limits(2):  # Dask has set OMP_NUM_THREADS=1 here too.
                single.fit(X[:: len(y) // 2500], y[:: len(y) // 2500])  # It loads the loops.
                seconds = timed_fit(single, X, y)
            on_cluster = timed_fit(sharded, in_chunks(client, X, 4), y)
            with threadpool_limits(2):
                objective, violation = audit.optimality(sharded, X, y, workload.params)
            difference = abs(objective / single.objective_.sum() - 1)
            passed &= difference < 1e-6 and violation <= 2 * sharded.tol
            print(
                f"| {name} | {objective:,.3f} | {difference:.0e} "
                f"| {violation / sharded.tol:.2f} tol | {seconds:.1f} s | {on_cluster:.1f} s |",
                flush=True,
            )
    return bool(passed)


def write_flights(folder: Path, into: Path) -> None:
    """Eight standard columns and `delay > 0`, shuffled, from the two files of vega-datasets."""
    import pandas as pd

    table = pd.read_parquet(folder / "flights-3m.parquet")
    places = pd.read_csv(folder / "airports.csv", index_col="iata")[["latitude", "longitude"]]
    date, ends = table["date"].dt, (places.loc[table[end]] for end in ("origin", "destination"))
    times = date.dayofyear, date.dayofweek, 60 * date.hour + date.minute
    order = np.random.default_rng(0).permutation(len(table))
    np.save(into / "X.npy", scale(np.column_stack([*times, table["distance"], *ends]))[order])
    np.save(into / "y.npy", (table["delay"] > 0).to_numpy()[order])


def read(path: Path, start: int, stop: int | None) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[start:stop])


def on_workers(path: Path, start: int, stop: int) -> Any:
    """Rows that the workers have read for themselves."""
    runs = [(at, min(at + CHUNK_ROWS, stop)) for at in range(start, stop, CHUNK_ROWS)]
    chunks = [da.from_delayed(dask.delayed(read)(path, a, b), (b - a, 8), float) for a, b in runs]
    wait(rows := da.concatenate(chunks).persist())
    return rows


def flights_alone(folder: Path, rows: int) -> dict[str, float]:
    """The same fit on one thread, without Dask."""
    X, y = (read(folder / name, 0, rows) for name in ("X.npy", "y.npy"))
    with threadpool_limits(1):
        model = gpusvm.SVC(**FLIGHTS).fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
        return {"seconds": timed_fit(model, X, y), "objective": float(model.objective_[0])}


def flights_on_cluster(folder: Path, rows: int, workers: int) -> dict[str, Any]:
    """One fit, after a small one that loads the compiled loops."""
    y, path, model = np.load(folder / "y.npy"), folder / "X.npy", gpusvm.SVC(**FLIGHTS)
    with local_client(workers) as client:
        model.fit(on_workers(path, 0, WARM_UP_ROWS), y[:WARM_UP_ROWS])
        X, idle = on_workers(path, 0, rows), peak_megabytes()
        with metered() as log:
            seconds = timed_fit(model, X, y[:rows])
        peaks = [peak_megabytes(), *client.run(peak_megabytes).values()]
        accuracy = model.score(on_workers(path, len(y) - TEST_ROWS, len(y)), y[-TEST_ROWS:])
    trips, size, spent, waited = np.array(log["steps"]).T
    return {
        "rows": rows,
        "workers": workers,
        "seconds": seconds,
        "accuracy": accuracy,
        "support vectors": len(model.support_),
        "objective": float(model.objective_[0]),
        "violation": float(model.kkt_violation_[0]),
        "client's peak MB before the fit": idle,
        "peak MB of the client and each worker": peaks,
        "outer steps": len(trips),
        "most round trips in a step": trips.max(),
        "median and most bytes in a step": [np.median(size), size.max()],
        "other round trips": len(log["trips"]) - trips.sum(),
        "other bytes": np.sum(log["trips"], 0)[0] - size.sum(),
        "seconds in round trips": np.sum(log["trips"], 0)[1],
        "subproblem seconds": (spent - waited).sum(),
    }


def flights(options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as name:
        alone(write_flights, options.data, folder := Path(name))
        record = flights_on_cluster(folder, options.rows, options.workers)
        if options.alone:
            print(f"On the cluster: {record['seconds']:.1f} s", flush=True)
            record["one thread"] = alone(flights_alone, folder, options.rows)
            record["speed-up"] = record["one thread"]["seconds"] / record["seconds"]
    print(text := json.dumps(record, indent=1))
    if options.out:
        options.out.write_text(text)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    each = {run: commands.add_parser(run.__name__) for run in (workloads, flights)}
    for run, command in each.items():
        command.set_defaults(run=run)
    each[workloads].add_argument("--data", type=Path, required=True)
    each[workloads].add_argument("--only", nargs="+", choices=SUITES["main"])
    each[flights].add_argument(
        "--data", type=Path, required=True, help="vega-datasets' data folder"
    )
    each[flights].add_argument("--rows", type=int, default=250_000)
    each[flights].add_argument("--workers", type=int, default=2)
    each[flights].add_argument("--alone", action="store_true", help="also time one thread")
    each[flights].add_argument("--out", type=Path)
    options = parser.parse_args()
    return 0 if options.run(options) else 1


if __name__ == "__main__":
    sys.exit(main())
