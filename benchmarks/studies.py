"""Measurements that are not one fit in each library. Each prints a table."""

import argparse
import ctypes
import operator
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy.stats import gmean
from sklearn import svm
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MinMaxScaler

import gpusvm
from gpusvm._kernels.training import TrainingSet
from gpusvm._solvers import engine
from gpusvm._solvers.checks import precision

from .audit import optimality
from .measure import timed, timed_in_turn
from .regret import regret
from .report import markdown
from .run import alone
from .workloads import SUITES, WORKLOADS, read

Rows = Iterator[list[Any]]

CHECKS = [(engine, "audit"), (precision, "with_exact_norms")]
PAIRS = {"decision_function_shape": "ovo"}
SHARES = (0.2, 0.5, 0.8)


def sample(name: str, folder: Path, rows: int) -> tuple[Any, np.ndarray]:
    """Some random rows of a workload."""
    X, y = WORKLOADS[name].load(folder)
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    return X[chosen], y[chosen]


def guide(folder: Path) -> Rows:
    """The svmguide1 table of Hsu, Chang and Lin."""
    yield ["Columns", "C", "gamma", "Published", "gpusvm"]
    (X, y), (T, truth) = (read(folder / f"svmguide1{part}.svm.xz") for part in ("", ".t"))
    X, T = X.toarray(), T.toarray()
    scaler = MinMaxScaler((-1, 1)).fit(X)
    for scaled, C, gamma, published in [
        (0, 1, 0.25, 66.925),
        (1, 1, 0.25, 96.15),
        (1, 2, 2, 96.875),
    ]:
        train, test = map(scaler.transform if scaled else np.asarray, (X, T))
        accuracy = 100 * gpusvm.SVC(C=C, gamma=gamma).fit(train, y).score(test, truth)
        yield ["scaled" if scaled else "as stored", C, gamma, f"{published}%", f"{accuracy:g}%"]


FIRST_CALL = """
import pickle, sys, time
import numpy as np
from {module} import SVC

X = np.random.default_rng(0).normal(size=({rows}, 5))
model = pickle.load(sys.stdin.buffer)
began = time.perf_counter()
{call}
print(time.perf_counter() - began)
"""


def startup(folder: Path) -> Rows:
    """A new process's first call, with an empty cache of compiled code and then with that one."""
    yield ["First call", "Empty cache, s", "Later, s"]
    X, y = WORKLOADS["a9a"].load(folder)
    served, fit = pickle.dumps(gpusvm.SVC(device="cpu").fit(X, y)), "SVC().fit(X, X[:, 0] > 0)"
    for title, module, rows, call, model in [
        ("scikit-learn, fit 5,000 rows", "sklearn.svm", 5000, fit, pickle.dumps(None)),
        ("Fit 200 rows", "gpusvm", 200, fit, pickle.dumps(None)),
        ("Fit 5,000 rows", "gpusvm", 5000, fit, pickle.dumps(None)),
        ("Predict a row of a9a", "gpusvm", 1, f"model.predict({X[:1].tolist()})", served),
    ]:
        command = [sys.executable, "-c", FIRST_CALL.format(module=module, rows=rows, call=call)]
        with tempfile.TemporaryDirectory() as cache:
            options = {"input": model, "env": os.environ | {"NUMBA_CACHE_DIR": cache}}
            yield [title, *(float(subprocess.check_output(command, **options)) for _ in range(2))]


def linear(folder: Path) -> Rows:
    """A linear model's `predict` on sector's rows, against a product with its weights."""
    yield ["Model", "predict, s", "X @ coef_.T, s", "With dense weights, s"]
    X, y = WORKLOADS["sector"].load(folder)
    for title, labels, scheme in [
        ("105 classes, one-vs-rest", y, "ovr"),
        ("10 classes, one-vs-one", y % 10, "ovo"),
        ("2 classes", y % 2, "ovo"),
    ]:
        model = gpusvm.SVC(kernel="linear", multi_class=scheme, device="cpu").fit(X, labels)
        weights = model.coef_.T, model.coef_.T.toarray("C")
        products = (partial(operator.matmul, X, w) for w in weights)
        yield [title, *timed_in_turn([partial(model.predict, X), *products])]


def gradient(folder: Path) -> Rows:
    """Projected gradient against SMO, alone and as its start."""
    yield ["Data", "pg, s", "Its violation", "smo, s", "20 pg steps then smo, s", "scikit-learn, s"]
    for name, rows in [("a9a", 5000), ("cadata", 3000), ("ijcnn1", 3000), ("heart_scale", 270)]:
        yield [f"{name}, {rows:,} rows", *_gradient_row(name, *sample(name, folder, rows))]


def _gradient_row(name: str, X: Any, y: np.ndarray) -> list[Any]:
    kind, params = WORKLOADS[name].model, WORKLOADS[name].params
    pg, smo = (getattr(gpusvm, kind)(**params, solver=s, device="cpu") for s in ("pg", "smo"))

    def both() -> None:
        model = getattr(gpusvm, kind)(**params, solver="pg", max_iter=20, device="cpu")
        with warnings.catch_warnings(action="ignore"):
            model.fit(X, y).set_params(solver="smo", max_iter=-1, warm_start=True).fit(X, y)

    seconds = timed(lambda: pg.fit(X, y), 3)
    others = (lambda: smo.fit(X, y), both, lambda: getattr(svm, kind)(**params).fit(X, y))
    return [seconds, optimality(pg, X, y, params)[1], *map(timed, others)]


def one_vs_rest(folder: Path) -> Rows:
    """One batch against a binary fit for each class."""
    yield ["Data", "One batch, s", "K fits, s", "Ratio", "Same predictions"]
    for name in ("fashion-20k", "letter"):
        (X, y), params = WORKLOADS[name].load(folder), WORKLOADS[name].params
        models = gpusvm.SVC(**params, multi_class="ovr"), OneVsRestClassifier(gpusvm.SVC(**params))
        batch, apart = timed_in_turn(partial(model.fit, X, y) for model in models)
        same = np.mean(models[0].predict(X[:5000]) == models[1].predict(X[:5000]))
        yield [name, batch, apart, batch / apart, f"{same:.2%}"]


def probability(folder: Path) -> Rows:
    """The cost and quality of probabilities. Half of the rows are held out for the log loss."""
    yield ["Data", "Plain, s", "With probabilities, s", "Ratio", "Log loss", "LIBSVM's"]
    for name in ("a9a", "letter"):
        (X, y), params = sample(name, folder, 10**9), WORKLOADS[name].params
        models = [gpusvm.SVC(**params, probability=flag) for flag in (False, True)]
        plain, full = timed_in_turn((partial(model.fit, X, y) for model in models), 11)
        cut, losses = len(y) // 2, []
        for model in (
            models[1],
            svm.SVC(**params, probability=True, cache_size=4000, random_state=0),
        ):
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                chances = model.fit(X[:cut], y[:cut]).predict_proba(X[cut:])
            losses.append(f"{log_loss(y[cut:], chances):.4f}")
        yield [name, plain, full, full / plain, *losses]


@contextmanager
def _seconds_in(owner: object, name: str) -> Iterator[list[float]]:
    """Collect the length of each call of a function."""
    function, spans = getattr(owner, name), []

    def watched(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        spans.append(time.perf_counter() - start)
        return result

    with mock.patch.object(owner, name, watched):
        yield spans


def audit(folder: Path) -> Rows:
    """What the audit adds to the rest of a fit, and what the other two checks of float32 add."""
    yield ["Data", "Fit, s", "Audit", "Objective to six digits"]
    found = []
    for name in [*SUITES["main"], "iris"]:
        (X, y), workload = WORKLOADS[name].load(folder), WORKLOADS[name]
        fit = partial(getattr(gpusvm, workload.model)(**workload.params, device="cpu").fit, X, y)
        fit()
        with ExitStack() as stack:
            parts = [stack.enter_context(_seconds_in(*place)) for place in CHECKS]
            times = [timed(fit, 0.0) for _ in range(1000 if name == "iris" else 5)]
        rest = sum(times) - sum(map(sum, parts))
        found.append([1 + sum(part) / rest for part in parts])
        yield [name, float(np.median(times)), *(f"{ratio - 1:.1%}" for ratio in found[-1])]
    yield ["the ten, geometric mean", "", *(f"{ratio - 1:.1%}" for ratio in gmean(found[:-1]))]


def _tanimoto(X: np.ndarray) -> np.ndarray:
    dots, norms = X @ X.T, (X * X).sum(axis=1)
    return dots / (norms[:, None] + norms - dots)


def kernels(folder: Path) -> Rows:
    """10,000 rows, against scikit-learn given the matrix. Computing that is part of its time."""
    yield ["Kernel", "Data", "Fit, s", "scikit-learn, s", "Ratio", "Largest difference"]
    for kernel, name, gamma, matrix in [
        ("chi2", "letter", 0.25, partial(chi2_kernel, gamma=0.25)),
        ("laplacian", "cadata", 0.125, partial(laplacian_kernel, gamma=0.125)),
        ("tanimoto", "a9a", 1.0, _tanimoto),
    ]:
        (X, y), workload = sample(name, folder, 10_000), WORKLOADS[name]
        X = 15 * MinMaxScaler().fit_transform(X) if kernel == "chi2" else X  # letter's own counts
        params = workload.params | ({} if workload.model == "SVR" else PAIRS)
        ours = getattr(gpusvm, workload.model)(kernel=kernel, gamma=gamma, device="cpu", **params)
        theirs = getattr(svm, workload.model)(kernel="precomputed", cache_size=4000, **params)
        ours.fit(X, y)
        fits = partial(ours.fit, X, y), lambda t=theirs, m=matrix, X=X, y=y: t.fit(m(X), y)
        own, rival = timed_in_turn(fits, 3)
        answer = "predict" if workload.model == "SVR" else "decision_function"
        gap = getattr(ours, answer)(X[:1000]) - getattr(theirs, answer)(matrix(X)[:1000])
        yield [kernel, name, own, rival, rival / own, float(np.abs(gap).max())]


def _in_pieces(model: Any, X: Any, y: np.ndarray, limit: float) -> tuple[Any, list[float]]:
    """Four timed fits and a last one without a limit, saved and loaded in between."""
    model, times = model.set_params(warm_start=True), []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for seconds in [limit] * 4 + [None]:
            began = time.perf_counter()
            gpusvm.save(model.set_params(max_time=seconds).fit(X, y), f"{folder}/model")
            model = gpusvm.load(f"{folder}/model")
            times.append(time.perf_counter() - began)
    return model, times


def pieces(folder: Path) -> Rows:
    """a9a at C = 100, whole and in five pieces. A timed piece gets a fifth of the whole's time."""
    yield ["Whole, s", "Pieces, s", "Ratio", "Longest overrun, s", "Objectives"]
    X, y = WORKLOADS["a9a"].load(folder)
    model = partial(gpusvm.SVC, C=100, device="cpu")
    whole = model().fit(X, y)
    for _ in range(5):
        seconds = timed(partial(whole.fit, X, y), 0.0)
        resumed, times = _in_pieces(model(), X, y, seconds / 5)
        objectives = f"{whole.objective_[0]:,.2f}, {resumed.objective_[0]:,.2f}"
        yield [seconds, sum(times), sum(times) / seconds, max(times[:4]) - seconds / 5, objectives]


def overrun(folder: Path) -> Rows:
    """The time that a fit takes beyond `max_time`, at three shares of its whole time."""
    yield ["Data", "Whole, s", *(f"Over at {share:.0%}, s" for share in SHARES)]
    for name in [*SUITES["main"], "sector"]:
        (X, y), workload = WORKLOADS[name].load(folder), WORKLOADS[name]
        model = getattr(gpusvm, workload.model)(**workload.params, device="cpu")
        whole, over = timed(partial(model.fit, X, y), 0.0), []
        with warnings.catch_warnings(action="ignore"):
            for share in SHARES:
                model.set_params(max_time=share * whole)
                over.append(timed(partial(model.fit, X, y), 0.0) - share * whole)
        yield [name, whole, *over]


def small(folder: Path) -> Rows:
    """Fits whose time is mostly fixed cost."""
    yield ["Model", "Rows", "Fit, ms", "scikit-learn's"]
    X, y = sample("letter-10", folder, 800)
    for name, rows in product(("SVC", "SVR", "OneClassSVM"), (100, 200, 400, 800)):
        models = (getattr(library, name)() for library in (gpusvm, svm))
        fits = [partial(model.fit, X[:rows], y[:rows] % 2) for model in models]
        yield [name, rows, *(1000 * seconds for seconds in timed_in_turn(fits, 101))]


def _resident(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def _memory_of(name: str, folder: Path) -> list[Any]:
    workload, grams = WORKLOADS[name], []
    X, y = workload.load(folder)
    model = partial(getattr(gpusvm, workload.model), **workload.params)
    model().fit(X[:: len(y) // 2500], y[:: len(y) // 2500])
    ctypes.CDLL(None).malloc_trim(0)  # Else the fit would use memory that loading had freed.
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before, storing = _resident("VmRSS"), TrainingSet.storing_gram

    def noted(*arguments: Any) -> Any:
        grams.append(storing(*arguments))
        return grams[-1]

    with mock.patch.object(TrainingSet, "storing_gram", noted):
        model().fit(X, y)
    values = max(
        g.source.values.size if g.values.cost is None else getattr(g, "used", 0) for g in grams
    )
    return [name, round(_resident("VmHWM") - before), values * grams[0].dtype.itemsize >> 20]


def memory(folder: Path) -> Rows:
    """What fits of many classes take beyond data and imports, on Linux with glibc."""
    yield ["Workload", "Peak, MB", "Stored kernel values, MB"]
    names = "letter", "letter-10", "blobs", "casp-7", "banking77", "fashion-20k", "sector"
    yield from (alone(_memory_of, name, folder) for name in names)


STUDIES = {f.__name__: f for f in (guide, startup, gradient, one_vs_rest, probability, audit)} | {
    f.__name__: f for f in (kernels, pieces, overrun, regret, linear, small, memory)
}


def print_studies(studies: dict[str, Callable[[Path], Rows]], description: str | None) -> None:
    """Run the studies that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of data files")
    options = parser.parse_args()
    for name in options.studies:
        header, *rows = studies[name](options.data)
        cells = [[f"{c:.3g}" if isinstance(c, float) else str(c) for c in row] for row in rows]
        print(f"{name}\n\n{markdown(header, cells)}\n", flush=True)


if __name__ == "__main__":
    print_studies(STUDIES, __doc__)
