"""Serving: single rows, long runs of requests, and `compress`.

python -m benchmarks.serving {rows,requests,compress} --data FOLDER [--workloads NAME ...]
"""

import argparse
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.metrics import accuracy_score, r2_score

import gpusvm
from gpusvm._estimators.fitted import model_of

from .workloads import SUITES, WORKLOADS

TEST_SHARE = 5
"""A workload without a test split gives up one row in so many."""

HAVE_TEST_SPLITS = {"a9a", "a9a-hard", "ijcnn1", "fashion-20k", "reuters"}
HAVE_TEST_SPLITS |= {"banking77", "banking77-linear"}

ROUNDS, ROUND_SECONDS = 3, 0.03
REQUESTS = 10_000


class Case(NamedTuple):
    """A fitted model, its training rows, and rows that it has never seen."""

    model: Any
    X: Any
    X_test: Any


def fitted(name: str, data: Path) -> Case:
    """Fit a workload's model."""
    workload = WORKLOADS[name]
    X, y = workload.load(data)
    if name in HAVE_TEST_SPLITS:
        X_test, _ = workload.load_test(data, X, y)
    else:
        order = np.random.default_rng(0).permutation(len(y))
        test, train = np.split(order, [len(y) // TEST_SHARE])
        X, y, X_test = X[train], y[train], X[test]
    return Case(getattr(gpusvm, workload.model)(**workload.params).fit(X, y), X, X_test)


def kept(name: str, data: Path, folder: Path) -> Case:
    """`fitted`, which a folder keeps for the next run."""
    if not (path := folder / f"{name}.pkl").exists():
        path.write_bytes(pickle.dumps(tuple(fitted(name, data))))
    return Case(*pickle.loads(path.read_bytes()))


def plain_expression(model: Any) -> Callable[[Any], Any]:
    """What a user would write for one row of an RBF or linear model: float32, and no checks."""
    vectors, gamma = model.support_vectors_.astype(np.float32), np.float32(model.gamma_)
    squares = vectors.multiply(vectors) if sparse.issparse(vectors) else vectors**2
    norms = np.asarray(squares.sum(axis=1)).ravel()
    weights = sparse.csr_array(model_of(model).coefficient_rows(), dtype=np.float32)
    weights.eliminate_zeros()
    weights = weights if model_of(model).pairs else weights.toarray()
    intercept = model.intercept_.astype(np.float32)
    first, second = np.triu_indices(len(getattr(model, "classes_", ())), 1)

    def predict(row: Any) -> Any:
        x = (row.toarray() if sparse.issparse(row) else row)[0].astype(np.float32)
        values = vectors @ x
        if model.kernel == "rbf":
            values = np.exp(-gamma * (norms - 2 * values + x @ x))
        decisions = weights @ values + intercept
        if len(first) > 1:
            return np.bincount(np.where(decisions > 0, first, second)).argmax()
        return decisions

    return predict


def side_by_side(calls: list[Callable[[Any], Any]], rows: list[Any]) -> np.ndarray:
    """Each call's median microseconds for a row. They take turns, for some rounds."""
    times: list[list[float]] = [[] for _ in calls]
    for call, own in ROUNDS * list(zip(calls, times, strict=True)):
        call(rows[0])
        deadline = perf_counter() + ROUND_SECONDS
        while (start := perf_counter()) < deadline:
            call(rows[len(own) % len(rows)])
            own.append(perf_counter() - start)
    return 1e6 * np.array([np.median(own) for own in times])


def lone_rows(X: Any) -> list[Any]:
    return [X[at : at + 1] for at in range(min(X.shape[0], 200))]


def rows(case: Case) -> dict[str, str]:
    """`predict` of one row, beside scikit-learn with the same model and the plain expression."""
    model = case.model
    calls = [model.predict, gpusvm.to_sklearn(model).predict, plain_expression(model)]
    ours, theirs, plain = side_by_side(calls, lone_rows(case.X_test))
    return {
        "One row, µs": f"{ours:,.0f}",
        "scikit-learn": f"{theirs:,.0f}",
        "Plain NumPy": f"{plain:,.0f}",
        "Ours ÷ scikit-learn": f"{ours / theirs:.2f}",
        "Ours ÷ plain": f"{ours / plain:.2f}",
    }


def serve(path: str) -> None:
    """Print the milliseconds of each request to a pickled model. Every hundredth has 32 rows."""
    model, X = pickle.loads(Path(path).read_bytes())
    lone, times = lone_rows(X), []
    for number in range(REQUESTS):
        request = X[:32] if number % 100 == 99 else lone[number % len(lone)]
        start = perf_counter()
        model.predict(request)
        times.append(1e3 * (perf_counter() - start))
    print(*times)


def requests(case: Case) -> dict[str, str]:
    """Many requests in a fresh process."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(pickle.dumps((case.model, case.X_test[:200])))
        code = f"from benchmarks.serving import serve; serve({str(path)!r})"
        printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    first, *later = map(float, printed.split())
    return {
        "First request, ms": f"{first:.0f}",
        "Median": f"{np.median(later):.2f}",
        "Slowest after the first": f"{max(later):.1f}",
    }


def compress(case: Case) -> dict[str, str]:
    """`compress` at its default, given the training rows, and judged on the test rows."""
    model, start = case.model, perf_counter()
    small = gpusvm.compress(model, case.X)
    seconds = perf_counter() - start
    score = r2_score if is_regressor(model) else accuracy_score
    before, after = len(model.support_), len(small.support_)
    return {
        "Support vectors": f"{before:,}",
        "Kept": f"{after:,}",
        "Share": f"{after / before:.1%}",
        "`agreement_`": f"{small.agreement_:.4f}",
        "On test rows": f"{score(model.predict(case.X_test), small.predict(case.X_test)):.4f}",
        "Seconds": f"{seconds:.1f}",
    }


STUDIES = {study.__name__: study for study in (rows, requests, compress)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the data sets")
    parser.add_argument("--workloads", nargs="+", default=[*SUITES["main"], *SUITES["classes"]])
    parser.add_argument("--models", type=Path, help="a folder that keeps fitted models as pickles")
    options = parser.parse_args()
    case_of = partial(kept, folder=options.models) if options.models else fitted
    for number, name in enumerate(options.workloads):
        line = {"Workload": name} | STUDIES[options.study](case_of(name, options.data))
        if number == 0:
            print("| " + " | ".join(line) + " |\n" + "|---" * len(line) + "|")
        print("| " + " | ".join(line.values()) + " |", flush=True)


if __name__ == "__main__":
    main()
