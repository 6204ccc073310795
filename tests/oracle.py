"""Test data, and the optimality conditions recomputed from a model's public attributes."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist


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
    if kernel == "rbf":
        return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))
    dots = X @ Z.T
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


def dual_problems(model, X, y, weights=None):
    """For each problem of a fitted SVC or SVR: K·b, b, targets, caps on |b|, and epsilon."""
    gamma = model.gamma_ if hasattr(model, "gamma_") else model._gamma
    K = kernel_values(X, X[model.support_], model.kernel, gamma, model.degree, model.coef0)
    coef, caps = (
        dense(model.dual_coef_),
        model.C * (np.ones(len(y)) if weights is None else weights),
    )

    def problem(support_coef, rows, targets, epsilon):
        b = np.zeros(len(y))
        b[model.support_] = support_coef
        return (K @ support_coef)[rows], b[rows], targets[rows], caps[rows], epsilon

    if not hasattr(model, "classes_"):
        for row, targets in zip(coef, np.reshape(y, (len(y), -1)).T, strict=True):
            yield problem(row, caps > 0, targets, model.epsilon)
        return
    labels = np.searchsorted(model.classes_, y)
    caps, own = caps * model.class_weight_[labels], labels[model.support_]
    if len(coef) in (1, len(model.classes_)):
        for k, row in enumerate(coef, start=len(coef) == 1):
            yield problem(row, caps > 0, np.where(labels == k, 1.0, -1.0), None)
        return
    for i, j in combinations(range(len(model.classes_)), 2):
        rows = np.isin(labels, [i, j]) & (caps > 0)
        row = coef[j - 1] * (own == i) + coef[i] * (own == j)
        yield problem(row, rows, np.where(labels == i, 1.0, -1.0), None)


def audit(model, X, y, weights=None):
    """Each problem's dual objective and KKT violation. Asserts that b is feasible."""
    objectives, violations = [], []
    for scores, b, targets, caps, epsilon in dual_problems(model, X, y, weights):
        lower, upper = -caps, caps
        if epsilon is None:
            lower, upper, epsilon = (
                np.where(targets < 0, -caps, 0),
                np.where(targets > 0, caps, 0),
                0,
            )
        assert np.all((lower <= b) & (b <= upper))
        assert abs(b.sum()) <= 1e-9 * max(np.abs(b).sum(), 1)
        rising = (scores - targets + np.where(b < 0, -epsilon, epsilon))[b < upper]
        falling = (scores - targets + np.where(b > 0, epsilon, -epsilon))[b > lower]
        violations.append(max(falling.max(initial=-np.inf) - rising.min(initial=np.inf), 0))
        objectives.append(b @ scores / 2 - b @ targets + epsilon * np.abs(b).sum())
    return np.array(objectives), np.array(violations)


def assert_optimal(model, X, y, weights=None):
    assert audit(model, X, y, weights)[1].max() <= 2 * model.tol
