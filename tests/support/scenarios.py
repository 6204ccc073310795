"""Random fits of all five models, each judged by the oracle.

`choose` picks one of a list. It is Hypothesis in the tests, and a seeded generator in
`benchmarks/stress.py`.
"""

import itertools
import warnings
from contextlib import contextmanager
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

import gpusvm
from gpusvm._solvers.clock import Clock
from gpusvm._solvers.engine import Engine
from gpusvm._solvers.plan import costs

from .oracle import KERNELS, assert_truthful, audit, dense, dual_problems, kernel_values, unit_of
from .round_trips import assert_predicts

MODELS = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
FORMS = ["dense", "dense", "repeated", "sparse", "long rows", "far clusters", "float32"]
FORMS += ["one-hot", "binary", "sparse binary", "quantised", "bytes"]
FORMS += ["dated", "dated", "partly dated", "uneven", "mostly one row"]
DECAYING = ("rbf", "laplacian", "chi2")


@dataclass
class Scenario:
    model: str
    use: str  # a key of USES
    params: dict
    rows: int
    features: int
    rank: int
    outputs: int  # classes or targets
    noise: float
    form: str
    weighted: bool
    seed: int
    unit: float = 1.0  # of the targets or, where there are none, of the weights

    def data(self, more=0):
        """X, y and the weights, with `more` rows of the same kind at the end."""
        random, rows = np.random.default_rng(self.seed), self.rows + more
        latent = random.standard_normal((rows, min(self.rank, self.features)))
        if self.form == "repeated":
            latent = latent[random.integers(rows // 2, size=rows)]
        elif self.form == "mostly one row":
            latent[random.random(rows) < 0.9] = random.choice([0, 0.5])
        mixing = random.standard_normal((latent.shape[1], self.features))
        X = latent @ mixing / latent.shape[1] ** 0.5
        signal = np.sin(latent[:, :2] @ random.standard_normal((2, self.outputs))) + latent[:, :1]
        y = signal + self.noise * random.standard_normal(signal.shape)
        if self.model.endswith("SVC"):
            y = np.argsort(np.argsort(y[:, 0])) * self.outputs // rows
        elif self.outputs == 1:
            y = y[:, 0]
        if self.form == "sparse":
            X = sparse.csr_matrix(X * (random.random(X.shape) < max(0.05, 1 / self.features)))
        elif self.form == "one-hot":
            X = scale(X > 1.3)
        elif self.form == "binary":
            X = (random.choice([1.0, -1.0], self.features) < X) * random.choice([1.0, 0.7])
        elif self.form == "sparse binary":
            X = sparse.csr_matrix(X > 0.5, dtype=float)
        elif self.form == "quantised":
            X = np.round(20 * X + random.choice([0, 60])) / 19 + random.choice([0, 0.3])
        elif self.form == "bytes":
            X = np.round(60 * X + 40).clip(0, 255) / 64
        elif self.form == "long rows":
            X[:3] *= 10
        elif self.form == "far clusters" and self.params["kernel"] == "rbf":
            X[::2] += random.choice([30, 100, 300])  # No centre is near both, so float32 errs.
        elif self.form == "float32":
            X = X.astype(np.float32)
        elif self.form in ("dated", "partly dated", "uneven"):
            X = self._uneven(X, random)
        X = abs(X) if self.params["kernel"] == "chi2" else X
        return X, y, random.choice([0, 0.5, 1, 1, 3], rows) if self.weighted else None

    def _uneven(self, X, random):
        """Sparse rows of many densities. A kernel that allows it gets a column far from zero."""
        X = X * (random.random(X.shape) < random.uniform(0.02, 0.3, (len(X), 1)))
        if self.form != "uneven" and self.params["kernel"] in ("rbf", "laplacian"):
            X[:, -1] = random.choice([2010, 20_000, 20240101, 1.7e9]) + np.round(X[:, -1])
            X[:, -1] *= random.random(len(X)) < (0.7 if self.form == "partly dated" else 1)
        return sparse.csr_matrix(X) if random.random() < 0.8 else X


def in_units(name, params, y, weights, unit):
    """The same problem, with its targets or weights multiplied."""
    if unit == 1:
        return params, y, weights
    if name.endswith("SVR"):
        lengths = {"C": params["C"] * unit}
        lengths |= {"epsilon": params.get("epsilon", 0.1) * unit} if name == "SVR" else {}
        return params | lengths, y * unit, weights
    weights = unit * (np.ones(len(y)) if weights is None else weights)
    return params | ({"C": params["C"] / unit} if name == "SVC" else {}), y, weights


def draw(choose, rows, features, max_iter, solvers=("auto",) * 4 + ("smo", "pg")):
    model = choose(MODELS[:2] + MODELS)
    params = {
        "kernel": choose(["rbf"] * 4 + KERNELS),
        "tol": choose([1e-3, 1e-4, 1e-5, 1e-2]),
        "precision": choose(["auto"] * 4 + ["float32", "float64"]),
        "shrinking": choose([True] * 4 + [False]),
        "solver": choose(solvers),
    }
    params["max_iter"] = max_iter // 100 if params["solver"] == "pg" else max_iter
    width = choose(features)
    params["gamma"] = choose([1.0, 0.1, 3.0] if params["kernel"] in DECAYING else [0.1]) / width
    if params["kernel"] == "poly":
        params["coef0"] = 1.0
    if model in ("SVC", "SVR", "NuSVR"):
        params["C"] = choose([1.0, 10.0, 100.0, 1000.0, 0.1])
    if model not in ("SVC", "SVR"):
        params["nu"] = choose([0.3, 0.1, 0.5])
    uses = ["cold", "warm", "resumed", "hurried", "varied", "varied"]
    uses += ["search"] * (model in ("SVC", "SVR")) * 2
    if classifies := model.endswith("SVC"):
        params["multi_class"] = choose(["ovo", "ovo", "ovr"]) if model == "SVC" else "ovo"
    return Scenario(
        model,
        choose(uses + ["probability"] * classifies),
        params,
        rows=choose(rows),
        features=width,
        rank=choose([2, 5, 50]),
        outputs=choose([2, 2, 3, 4] if classifies else [1, 1, 2]),
        noise=choose([0.5, 0.1, 1.5]),
        form=choose(FORMS),
        weighted=choose([False, False, True]),
        seed=choose(range(1000)),
        unit=choose([1, 1, 1, 1, 1e-6, 1e-2, 1e6]),
    )


def run(scenario, new_rows=100, errors=None, **settings):
    """Fit, and judge every model. Returns each converged one's true violation, in tolerances.

    The last model also predicts `new_rows`. Its worst error is added to a list of `errors`.
    """
    (X, y, weights), count = scenario.data(new_rows), scenario.rows
    X, y, new = X[:count], y[:count], X[count:]
    weights = None if weights is None else weights[:count]
    params, y, weights = in_units(scenario.model, scenario.params, y, weights, scenario.unit)
    params, found, models = params | settings, [], []

    def judge(model, weights, X=X, y=y, **options):
        violation = assert_truthful(model, X, y, weights, **options)
        found.extend([] if model.fit_status_ else [violation])
        models.append(model)
        return model.fit_status_

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            unconverged = USES[scenario.use](scenario.model, params, X, y, weights, judge)
            last = models[-1]
            if new_rows and not (last.fit_status_ and scenario.model == "NuSVC"):
                ([] if errors is None else errors).append(assert_predicts(last, new))
        except Exception as error:
            if "leaves no margin" in str(error) and has_no_margin(params, X, y, weights):
                return []
            error.add_note(repr(scenario))
            raise
    assert not unconverged or any(w.category is ConvergenceWarning for w in caught)
    return found


def has_no_margin(params, X, y, weights):
    """Whether LIBSVM finds a margin under `tol` too. It divides its coefficients by the margin."""
    K = kernel_values(X, X, params["kernel"], params["gamma"], 3, params.get("coef0", 0.0))
    model = svm.NuSVC(kernel="precomputed", nu=params["nu"], tol=params["tol"])
    try:
        return np.abs(model.fit(K, y, weights).dual_coef_).max() > 1 / params["tol"]
    except ValueError as error:
        return "not finite" in str(error)


@contextmanager
def out_of_time_after(checks):
    """Let a timed fit look at its clock so many times, and then find its time up."""
    check, count = Clock.check, itertools.count()

    def late(clock, *owed):
        clock.deadline = -np.inf if next(count) >= checks else clock.deadline
        return check(clock, *owed)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Clock, "check", late)
        yield


def cold(name, params, X, y, weights, judge):
    return judge(getattr(gpusvm, name)(**params).fit(X, y, weights), weights)


def warm(name, params, X, y, weights, judge):
    earlier = {key: params[key] / 3 for key in ("C", "nu") if key in params}
    model = getattr(gpusvm, name)(**params | earlier, warm_start=True).fit(X, y, weights)
    return judge(model.set_params(**params).fit(X, y, weights), weights)


def resumed(name, params, X, y, weights, judge):
    """Time is up after the first outer step and then after some more. The third fit goes on."""
    model = getattr(gpusvm, name)(**params, warm_start=True, max_time=1e9)
    for checks in (0, 3):
        with out_of_time_after(checks):
            model.fit(X, y, weights)
        violation = audit(model, X, y, weights)[1]
        tol = model.tol * np.array([unit_of(model, d) for d in dual_problems(model, X, y, weights)])
        assert (violation <= model.kkt_violation_ + tol).all()
        assert model.fit_status_ or (violation <= 2 * tol).all()
    return judge(model.fit(X, y, weights), weights)


def hurried(name, params, X, y, weights, judge):
    """Time is so short that the fit solves samples first, and it runs out on the way."""
    model = getattr(gpusvm, name)(**params, max_time=1e9)
    with pytest.MonkeyPatch.context() as patch, out_of_time_after(len(y) % 23):
        patch.setattr(Clock, "has_time_for", lambda *_: False)
        patch.setattr(costs, "FIRST_SAMPLE", len(y) // 12)
        model.fit(X, y, weights)
    violation = audit(model, X, y, weights)[1]
    tol = model.tol * np.array([unit_of(model, d) for d in dual_problems(model, X, y, weights)])
    assert (violation <= model.kkt_violation_ + tol).all()
    return model.fit_status_ | judge(model.set_params(max_time=None).fit(X, y, weights), weights)


def _variants(name, params, X, y, weights):
    """The same problem in other forms: what is judged, what is passed, and the objective's unit."""
    order = np.random.default_rng(0).permutation(len(y))
    yield params, (X[order], y[order], None if weights is None else weights[order]), None, 1.0
    other = dense(X) if sparse.issparse(X) else sparse.csr_matrix(X)
    yield params, (other, y, weights), None, 1.0
    if params["kernel"] in ("rbf", "laplacian"):
        shifted = dense(X) + 2.0**20 * (np.arange(X.shape[1]) == 0)
        yield params, (sparse.csr_matrix(shifted) if len(y) % 2 else shifted, y, weights), None, 1.0
    scaled, *columns = in_units(name, params, y, weights, 2.0**-12)
    yield scaled, (X, *columns), None, 1.0 if name == "SVC" else 2.0**-24
    arrays = dense(X), y, np.ones(len(y)) if weights is None else weights
    yield params, arrays, [da.from_array(array, len(y) // 3) for array in arrays], 1.0


def varied(name, params, X, y, weights, judge):
    """Row order, layout, a shifted column, units and laziness change no optimum."""
    variants = list(_variants(name, params, X, y, weights))
    own_params, (own_X, own_y, own_weights), lazy, unit = variants[
        round(abs(X.sum()) * 997) % len(variants)
    ]
    other = getattr(gpusvm, name)(**own_params).fit(*lazy or (own_X, own_y, own_weights))
    unconverged = judge(other, own_weights, own_X, own_y)
    model = getattr(gpusvm, name)(**params).fit(X, y, weights)
    if not (unconverged := unconverged | judge(model, weights)) and params["kernel"] != "sigmoid":
        slack = model.dual_gap_ + other.dual_gap_ / unit + 3e-5 * np.abs(model.objective_)
        assert (np.abs(other.objective_ / unit - model.objective_) <= slack + 1e-8).all()
    return unconverged


def search(name, params, X, y, weights, judge):
    fold, own = np.arange(len(y)) % 3, np.ones(len(y)) if weights is None else weights
    C, gamma, calls = params.pop("C"), params.pop("gamma"), []
    epsilons = {"epsilons": [params.pop("epsilon")]} if "epsilon" in params else {}

    def score(model, *_, sample_weight=None):
        calls.append(judge(model, own * (fold != len(calls) % 3), objective_rtol=None))
        return 0.0

    axes = {"Cs": [C / 100, C / 10, C], **epsilons}
    axes["gammas"] = 1 if params["kernel"] in ("linear", "tanimoto") else [gamma]
    splits = [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(3)]
    searcher = getattr(gpusvm, f"{name}CV")(**axes, **params, cv=splits, scoring=score, refit=False)
    searcher.fit(X, y, weights)
    assert len(calls) == 9
    return any(calls)


def probability(name, params, X, y, weights, judge):
    """The folds never become models, so they are judged as the solver returns them."""
    solutions, solve = [], Engine.solve

    def watched(*arguments, **options):
        solutions.append(solve(*arguments, **options))
        return solutions[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "solve", watched)
        model = getattr(gpusvm, name)(**params, probability=True).fit(X, y, weights)
    assert len(solutions) > 1 and (model.probA_ <= 0).all()
    for solution in solutions[1:]:
        judge_folds(model, X, solution)
    return judge(model, weights)


def judge_folds(model, X, solution):
    p, (b,) = solution.point.problems, solution.point.coefficients
    for first in range(0, len(p), 5):
        span = slice(p.offsets[first], p.offsets[first + 5])
        rows = p.rows[span].reshape(5, -1)[0]
        own, linear, lower, upper = (
            a[..., span].reshape(5, -1) for a in (b, p.linear, p.lower, p.upper)
        )
        used, formula = own.any(axis=0), (model.kernel, model.gamma_, model.degree, model.coef0)
        gradient = own[:, used] @ kernel_values(X[rows[used]], X[rows], *formula) + linear
        for group in (True,) if p.constraints == 1 else (lower < 0, lower >= 0):
            low = np.where(group & (own < upper), gradient, np.inf).min(axis=1)
            high = np.where(group & (own > lower), gradient, -np.inf).max(axis=1)
            allowed = (solution.violation + model.tol * p.unit)[first : first + 5]
            assert (high - low <= allowed).all()


USES = {use.__name__: use for use in (cold, warm, resumed, hurried, varied, search, probability)}
