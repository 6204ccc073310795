"""The linear models against scikit-learn's, and how their time and memory grow.

python -m benchmarks.linear compare --data DIR [--workloads a9a casp]
python -m benchmarks.linear growth
python -m benchmarks.linear workers
"""

import argparse
import statistics
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.preprocessing import normalize

import gpusvm

from .workloads import Workload, fashion

Rows = tuple[Any, np.ndarray]


def text(rows: int) -> Rows:
    """Documents of up to 70 words, which follow Zipf's law."""
    random, words, vocabulary = np.random.default_rng(0), 70, 50_000
    columns = (random.zipf(1.2, rows * words) % vocabulary).astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * words
    X = sparse.csr_matrix((np.ones(len(columns)), columns, starts), (rows, vocabulary))
    X.sum_duplicates()
    X.data[:] = 1
    X = normalize(X)
    scores = X @ random.standard_normal(vocabulary)
    return X, scores + 0.3 * scores.std() * random.standard_normal(rows) > np.median(scores)


def dense(rows: int, seed: int = 0) -> Rows:
    """Fifty standard normal columns, and noisy labels. Every seed has the same true weights."""
    weights = np.random.default_rng(0).standard_normal(50)
    random = np.random.default_rng([1, seed])
    X = random.standard_normal((rows, 50))
    return X, X @ weights + 3 * random.standard_normal(rows) > 0


def shirts(folder: Path) -> Rows:
    X, y = fashion(folder, "train")
    return X, y == 6


class Linear(NamedTuple):
    """One data set, which is fitted with both losses."""

    load: Callable[[Path], Rows]
    model: str = "LinearSVC"
    C: float = 1.0


WORKLOADS = {
    "reuters": Linear(Workload("reuters", "csr", "SVC").load),
    "a9a": Linear(Workload("a9a", "csr", "SVC").load),
    "text-20k": Linear(lambda _: text(20_000)),
    "text-100k": Linear(lambda _: text(100_000)),
    "dense-500k": Linear(lambda _: dense(500_000)),
    "fashion-shirt": Linear(shirts, C=0.1),
    "banking77": Linear(Workload("banking77", "dense", "SVC").load),
    "sector": Linear(Workload("sector", "unit", "SVC").load),
    "casp": Linear(Workload("casp", "standard", "SVR").load, "LinearSVR"),
}
LOSSES = {"LinearSVC": "hinge", "LinearSVR": "epsilon_insensitive"}


def objective(model: Any, X: Any, y: np.ndarray) -> float:
    """The sum of the problems' primal objectives, from the model's attributes."""
    coef, intercept = np.atleast_2d(model.coef_), model.intercept_
    scores = X @ coef.T + intercept
    if hasattr(model, "classes_"):
        signs = np.where(y[:, None] == model.classes_[-len(coef) :], 1, -1)
        errors = np.maximum(1 - signs * scores, 0)
    else:
        errors = np.maximum(np.abs(y - scores[:, 0]) - model.epsilon, 0)
    power = 2 if model.loss.startswith("squared") else 1
    return float((np.sum(coef**2) + np.sum(intercept**2)) / 2 + model.C * np.sum(errors**power))


def seconds(work: Callable[[], object], patience: float = 2.0) -> float:
    """The median of three runs, or the first if that takes longer than `patience`."""
    times: list[float] = []
    while len(times) < 3 and not (times and times[0] > patience):
        began = perf_counter()
        work()
        times.append(perf_counter() - began)
    return statistics.median(times)


def compare(folder: Path, names: list[str]) -> None:
    """Each workload and loss. A star marks a fit of scikit-learn's that did not converge."""
    print(
        "| Workload | Loss | gpusvm, s | scikit-learn, s | Ratio | Objective over theirs, less 1 |"
    )
    print("|---|---|---|---|---|---|")
    ratios = []
    for name in names:
        load, model, C = WORKLOADS[name]
        X, y = load(folder)
        for loss in (LOSSES[model], f"squared_{LOSSES[model]}"):
            ours, theirs = (
                getattr(m, model)(C=C, loss=loss, random_state=0) for m in (gpusvm, svm)
            )
            ours.fit(X[::20], y[::20])  # This loads the compiled loops.
            own = seconds(partial(ours.fit, X, y))
            with warnings.catch_warnings(action="ignore"):
                peer = seconds(partial(theirs.fit, X, y))
            ratios.append(peer / own)
            star = "*" if theirs.n_iter_ >= theirs.max_iter else ""
            excess = objective(ours, X, y) / objective(theirs, X, y) - 1
            times = f"{own:.3g} | {peer:.3g}{star} | {peer / own:.1f}×"
            print(f"| {name} | {loss} | {times} | {excess:+.0e} |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}×")


def peak_bytes(work: Callable[[], object]) -> int:
    """The most that some work has allocated at once."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth() -> None:
    """Time at two sizes, and the memory beyond the data at the larger."""
    print("| Model | Data | Rows | Seconds | For ten times the rows | Growth | Memory over data |")
    print("|---|---|---|---|---|---|---|")
    for make, rows in ((dense, 50_000), (text, 10_000)):
        small, (X, y) = make(rows), make(10 * rows)
        size = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
        for model in (
            gpusvm.LinearSVC(),
            gpusvm.LinearSVC(loss="hinge"),
            gpusvm.SVC(kernel="linear"),
        ):
            model.fit(*small)
            few, many = seconds(partial(model.fit, *small)), seconds(partial(model.fit, X, y))
            memory = peak_bytes(partial(model.fit, X, y)) / size
            figures = f"{few:.3g} | {many:.3g} | {many / few:.1f}× | {memory:.2f}×"
            print(f"| `{model}` | {make.__name__} | {rows:,} | {figures} |", flush=True)


def workers(rows: int = 5_000_000, chunks: int = 20) -> None:
    """One and two local workers of one thread each, on rows that they already hold."""
    import dask
    import dask.array as da
    from distributed import Client, wait

    height = rows // chunks
    made = [dask.delayed(dense, nout=2)(height, seed) for seed in range(chunks)]
    lazy_X = da.concatenate([da.from_delayed(X, (height, 50), float) for X, _ in made])
    lazy_y = da.concatenate([da.from_delayed(y, (height,), bool) for _, y in made])
    print("| Workers | Loss | Seconds |\n|---|---|---|")
    for count in (1, 2):
        shape = {"n_workers": count, "threads_per_worker": 1, "memory_limit": 0}
        with Client(**shape, host="127.0.0.1", dashboard_address=None):
            X, y = dask.persist(lazy_X, lazy_y)
            wait([X, y])
            gpusvm.LinearSVC(loss="hinge").fit(X[::100], y[::100])
            for loss in ("hinge", "squared_hinge"):
                taken = seconds(partial(gpusvm.LinearSVC(loss=loss).fit, X, y))
                print(f"| {count} | {loss} | {taken:.3g} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["compare", "growth", "workers"])
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    given = parser.parse_args()
    studies = {"compare": partial(compare, given.data, given.workloads)}
    (studies | {"growth": growth, "workers": workers})[given.study]()


if __name__ == "__main__":
    main()
