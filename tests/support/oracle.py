"""Test data, and the optimality conditions recomputed from a model's public attributes."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import additive_chi2_kernel

KERNELS = ["linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "tanimoto"]


def noisy_sign(rows=200, features=5, seed=0, noise=0.5):
    """Standard normal rows, labelled by the sign of the first column plus noise."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, features))
    return X, np.where(X[:, 0] + noise * random.standard_normal(rows) > 0, 1, -1)


def noisy_wave(rows=120, features=4, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, features))
    return X, np.sin(X[:, 0]) + 0.3 * X[:, -1] + 0.1 * random.standard_normal(rows)


def blobs(rows=120, features=4, classes=3, seed=0, spread=1.0):
    random = np.random.default_rng(seed)
    y = random.permutation(rows) % classes
    centres = 1.2 * random.standard_normal((classes, features))
    return centres[y] + spread * random.standard_normal((rows, features)), y


def pixels(rows=900, width=45):
    X = np.random.default_rng(0).integers(256, size=(rows, width))
    return X, X[:, 0] + X[:, 1] > X[:, 2] + 128


def tags(rows, offset, columns=60, rates=(0.02, 0.2), seed=0):
    """Sparse marks that depend on the label, and a last column like a year or a date."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, rows)
    favoured = np.arange(columns) % 2 == y[:, None]
    rate = random.uniform(*rates, (rows, 1)) * np.where(favoured, 1.7, 0.3)
    marks = random.random((rows, columns)) < rate
    X = np.column_stack([marks, offset + random.integers(0, 3, rows)])
    return sparse.csr_matrix(X, dtype=float), y


def thinned(X, width=400, seed=0):
    """The same dot products and distances as X, in a CSR matrix that stays sparse."""
    columns = np.sort(np.random.default_rng(seed).choice(width, X.shape[1], replace=False))
    wide = np.zeros((len(X), width))
    wide[:, columns] = X
    return sparse.csr_matrix(wide)


def dense(matrix):
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, float)


def kernel_values(X, Z, kernel, gamma=1.0, degree=3, coef0=0.0):
    X, Z = dense(X), dense(Z)
    if kernel == "rbf" and X.size * len(Z) > 3e7:  # Too many for a loop over differences.
        far = gamma * np.ptp(np.vstack([X, Z]), axis=0) ** 2 > 1e4
        squares = cdist(X[:, far], Z[:, far], "sqeuclidean") if far.any() else 0.0
        X, Z = X[:, ~far] - (centre := np.median(Z[:, ~far], axis=0)), Z[:, ~far] - centre
        squares += ((X * X).sum(1)[:, None] + (Z * Z).sum(1) - 2 * X @ Z.T).clip(0)
        return np.exp(-gamma * squares)
    if kernel == "rbf":
        return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))
    if kernel == "laplacian":
        return np.exp(-gamma * cdist(X, Z, "cityblock"))
    if kernel == "chi2":
        if not len(X):  # A fit that was stopped at once has no support vectors.
            return np.empty((0, len(Z)))
        return np.exp(gamma * additive_chi2_kernel(X.copy(), Z.copy()))
    dots = X @ Z.T
    if kernel == "tanimoto":
        union = (X * X).sum(1)[:, None] + (Z * Z).sum(1) - dots
        return np.divide(dots, union, out=np.ones_like(dots), where=union > 0)
    if kernel == "linear":
        return dots
    return (gamma * dots + coef0) ** degree if kernel == "poly" else np.tanh(gamma * dots + coef0)


def libsvm_values(model, rows):
    """LIBSVM's predictions and decision values. Its `svm_predict` overruns a buffer on ν-SVC."""
    from libsvm.svm import c_double, gen_svm_nodearray, libsvm

    width = max(model.get_nr_class() * (model.get_nr_class() - 1) // 2, 1)
    predicted, decisions = [], []
    for row in rows:
        nodes, _ = gen_svm_nodearray(row, isKernel=model.param.kernel_type == 4)
        predicted.append(libsvm.svm_predict_values(model, nodes, values := (c_double * width)()))
        decisions.append(list(values))
    return np.array(predicted), np.array(decisions)


class Dual(NamedTuple):
    """One problem of a fitted model, on the rows that take part in it."""

    scores: np.ndarray  # Kb
    b: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    rows: np.ndarray


def expansions(model, X):
    """(rows of dual_coef_ or class pairs, rows of X): K @ b, by the textbook formula."""
    coef, vectors = dense(model.dual_coef_), dense(model.support_vectors_)
    classes = len(getattr(model, "classes_", ()))
    if len(coef) == classes - 1 > 1:
        own = np.arange(classes).repeat(model.n_support_)
        pairs = combinations(range(classes), 2)
        coef = np.array([coef[j - 1] * (own == i) + coef[i] * (own == j) for i, j in pairs])
    gamma = model.gamma_ if hasattr(model, "gamma_") else model._gamma
    formula = model.kernel, gamma, model.degree, model.coef0
    tiles = (X[at : at + 1000] for at in range(0, X.shape[0], 1000))
    return coef, np.hstack([coef @ kernel_values(vectors, tile, *formula) for tile in tiles])


def dual_problems(model, X, y, weights=None):
    """Each `Dual` of any of the five models."""
    count = X.shape[0]
    assert_array_equal(dense(X[model.support_]), dense(model.support_vectors_))
    coef, scores = expansions(model, X)
    b, weights = np.zeros((len(coef), count)), np.ones(count) if weights is None else weights
    b[:, model.support_] = coef
    if hasattr(model, "classes_"):
        labels, classes = np.searchsorted(model.classes_, y), np.arange(len(model.classes_))
        weights = weights * model.class_weight_[labels]
        if model.dual_coef_.shape[0] in (1, len(classes)):
            targets = [np.where(labels == k, 1.0, -1.0) for k in classes[-len(coef) :]]
        else:
            targets = [1.0 * (labels == i) - (labels == j) for i, j in combinations(classes, 2)]
        members = [(r != 0) & (weights > 0) for r in targets]
    else:
        one_class = type(model).__name__ == "OneClassSVM"
        targets = np.ones((1, count)) if one_class else np.reshape(y, (count, -1)).T
        members = [weights > 0] * len(targets)
    for own_scores, own, r, rows in zip(scores, b, targets, members, strict=True):
        assert not own[~rows].any()
        yield Dual(own_scores[rows], own[rows], r[rows], weights[rows], np.flatnonzero(rows))


def extremes(b, lower, upper, rising, falling):
    """The lowest gradient that can rise, and the highest that can fall. Asserts the bounds."""
    hair = 1e-11 * np.abs(b).max()  # ν-SVC's bounds are known only to rounding.
    assert np.all((lower - hair <= b) & (b <= upper + hair))
    low, high = rising[b < upper - hair], falling[b > lower + hair]
    return low.min(initial=np.inf), high.max(initial=-np.inf)


def conditions(model, dual):
    """One problem's objective and violation, and the interval in which its intercept belongs."""
    kind, (scores, b, r, weights, _) = type(model).__name__, dual
    caps, scale, size = getattr(model, "C", 1.0) * weights, 1.0, np.abs(b).sum()
    if kind == "NuSVC":  # The model is the solution over a scale, which the sum reveals.
        scale = model.nu * weights.sum() / (b @ r)
        scores, b, size = scale * scores, scale * b, abs(scale) * size
    total = model.nu * weights.sum() if kind == "OneClassSVM" else 0.0
    assert abs(b.sum() - total) <= 1e-9 * max(size, 1)
    epsilon, linear = getattr(model, "epsilon", 0.0), -r * (kind in ("SVC", "SVR", "NuSVR"))
    objective, g = b @ scores / 2 + b @ linear + epsilon * size, scores + linear

    if kind == "NuSVR":
        allowed = model.nu * caps.sum()
        assert size <= allowed * (1 + 1e-9)
        if size < allowed * (1 - 1e-9):
            # The tube has no width, and the two signs hide each other's coefficients. Then the
            # violation may be that of both signs together.
            low, high = extremes(b, -caps, caps, g, g)
            return objective, max(high - low, 0) / 2, (-max(low, high), -min(low, high))
        found = [extremes(b.clip(0), 0, caps, g, g), extremes(b.clip(None, 0), -caps, 0, g, g)]
    elif kind == "SVR":
        rising, falling = (g + np.where(up, epsilon, -epsilon) for up in (b >= 0, b > 0))
        found = [extremes(b, -caps, caps, rising, falling)]
    else:
        arrays = b, np.where(r < 0, -caps, 0), np.where(r > 0, caps, 0), g, g
        groups = (r > 0, r < 0) if kind == "NuSVC" else (r != 0,)
        found = [extremes(*(array[group] for array in arrays)) for group in groups]
    ends = -np.sort(found, axis=1).mean(axis=0) / scale
    return objective, max(0, *(high - low for low, high in found)), tuple(np.sort(ends))


def audit(model, X, y, weights=None):
    """Each problem's dual objective and KKT violation. Asserts that b is feasible."""
    found = [conditions(model, dual)[:2] for dual in dual_problems(model, X, y, weights)]
    return tuple(np.array(found).T)


def assert_optimal(model, X, y, weights=None):
    assert audit(model, X, y, weights)[1].max() <= 2 * model.tol


def unit_of(model, dual):
    """What `tol` is multiplied by, at the most: see the rule in docs/algorithm.md."""
    kind, size = type(model).__name__, dual.weights.mean() if len(dual.weights) else 1.0
    if kind == "SVC":
        return 1.0
    if kind.endswith("SVR"):
        size = dual.targets.std() or 1.0
    return min(size, max(size / 1024, 1.0))


def prediction_unit(model, values):
    """A classifier's values are in margins. Others are held to their own size, if that is small."""
    if hasattr(model, "classes_"):
        return 1.0
    size = np.abs(values - model.intercept_).max(axis=0)
    size = np.maximum(size, 1e-4 * np.abs(dense(model.dual_coef_)).max(initial=1e-290))  # w ≈ 0
    return np.minimum(size, np.maximum(size / 1024, 1.0))


def assert_truthful(model, X, y, weights=None, objective_rtol=1e-5):
    """The model is as good as it says, and predicts what its coefficients say.

    Returns the largest violation, in tolerances.
    """
    worst = 0.0
    predicted = np.reshape(model._decisions(X), (X.shape[0], -1)).T
    for at, dual in enumerate(dual_problems(model, X, y, weights)):
        objective, violation, (least, most) = conditions(model, dual)
        reported, intercept = model.kkt_violation_[at], model.intercept_[at]
        tol = model.tol * (unit := unit_of(model, dual))
        value_tol = model.tol if hasattr(model, "classes_") else tol
        assert violation <= reported + tol, f"violation {violation}, reported as {reported}"
        assert reported <= violation * (1 + 1e-6) + tol or type(model).__name__ == "NuSVR"
        assert model.fit_status_ or reported <= tol
        if not (model.fit_status_ and type(model).__name__ == "NuSVC"):  # It may have no margin.
            values = dual.scores + intercept
            assert_allclose(predicted[at, dual.rows], values, rtol=1e-7, atol=value_tol)
            assert least - value_tol <= intercept <= most + value_tol
        if type(model).__name__ == "NuSVC" and not model.fit_status_:  # It holds as rescaled too.
            scale = model.nu * dual.weights.sum() / abs(dual.b @ dual.targets)
            tol = min(tol, model.tol * scale)
        if objective_rtol:
            assert_allclose(
                model.objective_[at],
                objective,
                rtol=objective_rtol,
                atol=1e-8 * max(unit, 1024 * unit * (unit > 1)) ** 2,
            )
        if type(model).__name__ in ("SVC", "SVR") and np.isfinite(model.C):
            assert_gap(model, dual, objective, at, tol)
        worst = max(worst, violation / tol)
    return worst


def assert_gap(model, dual, objective, at, tol):
    """`dual_gap_` is the primal less the dual, to within tol on each row at the margin."""
    values, caps = dual.scores + model.intercept_[at], model.C * dual.weights
    svc = hasattr(model, "classes_")
    loss = 1 - dual.targets * values if svc else np.abs(values - dual.targets) - model.epsilon
    gap = dual.b @ dual.scores / 2 + caps @ loss.clip(0) + objective
    unsettled = (np.abs(loss) <= model.kkt_violation_[at] + 2 * tol) @ caps
    assert abs(model.dual_gap_[at] - gap) <= tol * unsettled + 1e-9 * abs(objective) + 1e-12
