"""Searches and resampling, against scikit-learn's loops. Each study prints a table."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn import datasets, model_selection, svm
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, check_cv
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm

from .libraries import LIBRARIES
from .measure import timed
from .run import alone
from .studies import Rows, print_studies, sample
from .workloads import WORKLOADS, read

FOLDS, PERMUTATIONS = 5, 1000
PEER_PERMUTATIONS, PEER_LEFT_OUT = 20, 40
"""A peer is timed on so many of its like repeats, and that time is scaled up."""

SEARCHES = [
    ("ijcnn1", 5000, FOLDS),
    ("letter", 2000, FOLDS),
    ("cadata", 2000, FOLDS),
    ("banking77", 2000, 1),
]
"""The data, its rows, and the folds on which a grid is timed."""


class Timing(NamedTuple):
    """What a whole job takes, and what the part of it that all libraries did has found."""

    seconds: float
    result: Any


def _timing(job: Callable[[], Any], warm_up: Callable[[], Any], *, ours: bool) -> Timing:
    """The median of three of our runs, or one of a peer's."""
    results = []
    with warnings.catch_warnings(action="ignore"):  # A class may have fewer rows than folds.
        warm_up()
        seconds = timed(lambda: results.append(job()), 10.0 if ours else 0.0)
    get_reusable_executor(reuse=True).shutdown()  # Idle workers would delay the exit by minutes.
    return Timing(seconds, results[0])


def _best_peer(measure: Callable[..., Timing], *arguments: Any) -> Timing:
    """The better of one job and one for each core."""
    runs = [alone(measure, *arguments, n_jobs) for n_jobs in (1, -1)]
    return min(runs, key=lambda run: run.seconds)


def _grid(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return 2.0 ** np.arange(-3, 9), np.array([0.25, 1, 4]) / (X.shape[1] * float(X.var()))


def _our_search(name: str, folder: Path, rows: int, compared: int) -> Timing:
    (X, y), kind = sample(name, folder, rows), WORKLOADS[name].model
    (Cs, gammas), more = _grid(X), {"epsilons": [0.1]} if kind == "SVR" else {}
    cls = partial(getattr(gpusvm, f"{kind}CV"), Cs=Cs, refit=False, device="cpu", **more)
    job, warm_up = (partial(cls(gammas=some).fit, X, y) for some in (gammas, gammas[:1]))
    seconds, search = _timing(job, warm_up, ours=True)
    scores = [search.cv_results_[f"split{fold}_test_score"] for fold in range(compared)]
    return Timing(seconds, np.mean(scores, axis=0).max())


def _grid_search(
    library_name: str, name: str, folder: Path, rows: int, folds: int, n_jobs: int
) -> Timing:
    (X, y), kind = sample(name, folder, rows), WORKLOADS[name].model
    library = LIBRARIES[library_name]
    (Cs, gammas), plain = _grid(X), library.estimator(kind, {})
    with warnings.catch_warnings(action="ignore"):
        splits = list(check_cv(FOLDS, y, classifier=kind == "SVC").split(X, y))[:folds]
    X = X.astype(library.dtype)

    def grid(axes: dict[str, Any], cv: list[Any]) -> float:
        return GridSearchCV(plain, axes, cv=cv, refit=False, n_jobs=n_jobs).fit(X, y).best_score_

    job = partial(grid, {"C": Cs, "gamma": gammas}, splits)
    seconds, best = _timing(job, partial(grid, {"C": [1, 100]}, splits[:1]), ours=False)
    return Timing(seconds * FOLDS / folds, best)


def search(folder: Path) -> Rows:
    """5 folds by 12 values of C by 3 of gamma."""
    rivals = ["Grid over gpusvm, s", "Ratio", "Grid over Intel, s", "Ratio"]
    yield ["Data", "Search, s", *rivals, "Best scores"]
    for name, rows, folds in SEARCHES:
        job = name, folder, rows, folds
        ours, own = alone(_our_search, *job), alone(_grid_search, "gpusvm-cpu", *job, 1)
        intel = _best_peer(_grid_search, "intel-float32", *job)
        times = [x for run in (own, intel) for x in (run.seconds, run.seconds / ours.seconds)]
        scores = ", ".join(f"{run.result:.4f}" for run in (ours, own, intel))
        yield [f"{name}, {rows:,} rows", ours.seconds, *times, scores]


def _wide() -> tuple[np.ndarray, np.ndarray]:
    """200 rows of 3,000 standard normal columns. Thirty differ by a half between two classes."""
    X, y = np.random.default_rng(0).standard_normal((200, 3000)), np.arange(200) % 2
    X[:, :30] += y[:, None] / 2
    return X, y


PERMUTED = {
    "200 × 3,000, scaler, linear, `KFold`": (_wide, "linear", KFold(FOLDS)),
    "200 × 3,000, scaler, linear, stratified": (_wide, "linear", FOLDS),
    "breast cancer, scaler, RBF, stratified": (
        partial(datasets.load_breast_cancer, return_X_y=True),
        "rbf",
        FOLDS,
    ),
}


def _permutation_test(name: str, ours: bool, n_jobs: int) -> Timing:
    load, kernel, cv = PERMUTED[name]
    (X, y), count = load(), PERMUTATIONS if ours else PEER_PERMUTATIONS
    model = gpusvm.SVC(kernel=kernel, device="cpu") if ours else svm.SVC(kernel=kernel)
    function = (gpusvm if ours else model_selection).permutation_test_score
    test = partial(function, make_pipeline(StandardScaler(), model), X, y, cv=cv, n_jobs=n_jobs)
    job, warm_up = (partial(test, n_permutations=n) for n in (count, 20 if ours else 2))
    seconds, (_, scores, _) = _timing(job, warm_up, ours=ours)
    if not ours:  # It scores the true labels alone, before it shares out the permutations.
        once = timed(partial(model_selection.cross_val_score, *test.args, cv=cv), 0.0)
        seconds = once + (seconds - once) * PERMUTATIONS / count
    return Timing(seconds, scores[:PEER_PERMUTATIONS])


def _leave_one_out(name: str, folder: Path, ours: bool, n_jobs: int) -> Timing:
    (X, y), kind = sample(name, folder, 2000), WORKLOADS[name].model
    gamma = 1 / (X.shape[1] * X.var())
    if ours:
        model = getattr(gpusvm, kind)(gamma=gamma, device="cpu")
        job = partial(gpusvm.cross_val_predict, model, X, y, cv=LeaveOneOut())
        seconds, predicted = _timing(job, job, ours=True)
        return Timing(seconds, predicted[:PEER_LEFT_OUT])

    def first(count: int) -> np.ndarray:
        splits = islice(LeaveOneOut().split(X), count)
        options = {"cv": splits, "scoring": _prediction, "n_jobs": n_jobs}
        return model_selection.cross_val_score(getattr(svm, kind)(gamma=gamma), X, y, **options)

    seconds, predicted = _timing(partial(first, PEER_LEFT_OUT), partial(first, 4), ours=False)
    return Timing(seconds * len(y) / PEER_LEFT_OUT, predicted)


def _prediction(model: Any, row: np.ndarray, _: np.ndarray) -> float:
    return float(model.predict(row)[0])


def resampling(folder: Path) -> Rows:
    """1,000 permutations of five folds, and leave-one-out at a fixed gamma."""
    rivals = ["scikit-learn, s", "Ratio", "With all cores, s", "Ratio"]
    yield ["Job", "gpusvm, s", *rivals, "Largest difference"]
    jobs = {f"Permutations: {name}": (_permutation_test, name) for name in PERMUTED}
    for name in ("a9a", "ijcnn1", "letter", "cadata"):
        jobs[f"Leave-one-out: {name}, 2,000 rows"] = _leave_one_out, name, folder
    for title, job in jobs.items():
        ours, peers = alone(*job, True, 1), [alone(*job, False, n_jobs) for n_jobs in (1, -1)]
        times = [x for run in peers for x in (run.seconds, run.seconds / ours.seconds)]
        yield [title, ours.seconds, *times, float(np.abs(ours.result - peers[0].result).max())]


def defaults(folder: Path) -> Rows:
    """What the default searches find."""
    yield ["Search", "Best score"]
    X, y = read(folder / "cadata.svm.xz")
    chosen = np.random.default_rng(0).permutation(len(y))[:1000]
    for unit, factor in [("millions", 1e-6), ("dollars", 1.0), ("cents", 100.0)]:
        found = gpusvm.SVRCV(preprocessor=StandardScaler(), refit=False)
        found.fit(X[chosen].toarray(), factor * y[chosen])
        yield [f"cadata, 1,000 rows, in {unit}", f"{found.best_score_:.4f}"]
    noise, labels = np.random.default_rng(0).standard_normal((200, 3000)), np.arange(200) % 2
    before = gpusvm.SVCCV().fit(SelectKBest(k=50).fit_transform(noise, labels), labels)
    inside = gpusvm.SVCCV(preprocessor=SelectKBest(k=50)).fit(noise, labels)
    yield ["Noise, with 50 columns selected before the search", before.best_score_]
    yield ["Noise, with `SelectKBest` as the preprocessor", inside.best_score_]


STUDIES = {study.__name__: study for study in (search, resampling, defaults)}


if __name__ == "__main__":
    print_studies(STUDIES, __doc__)
