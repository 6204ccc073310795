"""The linear models' problems as the textbook writes them, with slack variables, and their optima.

Nothing here shares code or method with the solver: it is a dense interior-point method.
"""

import numpy as np
from scipy import sparse


def _interior_point(curvature, linear, G, h):
    """Minimise ½ Σ curvature·x² + linear·x subject to Gx ≥ h. Yield each iterate."""
    x, slack, dual = np.zeros(len(linear)), np.ones(len(h)), np.full(len(h), abs(linear).max() + 1)
    for _ in range(70):
        aim = 0.2 * np.mean(slack * dual)
        push = aim / slack - dual / slack * (G @ x - h - slack)
        system = np.diag(curvature) + (G.T * (dual / slack)) @ G
        unit = 1 / np.sqrt(system.diagonal() + 1e-300)
        system = system * unit * unit[:, None] + 1e-15 * np.eye(len(x))
        step = unit * np.linalg.solve(system, unit * (G.T @ push - curvature * x - linear))
        of_slack = G @ (x + step) - h - slack
        of_dual = (aim - dual * of_slack) / slack - dual
        length = 0.99 / max(np.max(-of_slack / slack), np.max(-of_dual / dual), 0.99)
        x, slack, dual = x + length * step, slack + length * of_slack, dual + length * of_dual
        yield x


class Problem:
    """penalty(w) + Σ cost·ξ (or ξ²), where each row's ξ ≥ 0 is at least each of its h - A w."""

    def __init__(self, A, h, owners, costs, squared=False, lasso=False):
        kept = costs[owners] > 0
        rows, self.owners = np.unique(owners[kept], return_inverse=True)
        self.A, self.h, self.costs = A[kept], h[kept], costs[rows]
        self.power, self.lasso = 1 + squared, lasso

    def value(self, w):
        errors = np.zeros(len(self.costs))
        np.maximum.at(errors, self.owners, self.h - self.A @ w)
        return (abs(w).sum() if self.lasso else w @ w / 2) + self.costs @ errors**self.power

    def least(self):
        """The value at some weights, so never below the true least, and very near it."""
        rows, width = len(self.costs), self.A.shape[1]
        A = np.hstack([self.A, -self.A]) if self.lasso else self.A  # w is split by sign.
        size = A.shape[1]
        signs = np.eye(size + rows)[0 if self.lasso else size :]
        G = np.vstack([np.hstack([A, np.eye(rows)[self.owners]]), signs])
        curvature = np.r_[np.full(size, 1.0 - self.lasso), 2 * self.costs * (self.power == 2)]
        linear = np.r_[np.full(size, 1.0 * self.lasso), self.costs * (self.power == 1)]
        points = _interior_point(curvature, linear, G, np.r_[self.h, np.zeros(len(signs))])
        return min(self.value(x[:width] - self.lasso * x[size - width : size]) for x in points)


def problems_of(model, X, y, weights=None):
    """Each of a fitted model's problems, with the model's weights for it."""
    X = np.asarray(X.toarray() if sparse.issparse(X) else X, float)
    costs = model.C * (np.ones(len(y)) if weights is None else np.asarray(weights, float))
    coef, rows = np.atleast_2d(model.coef_), np.arange(len(y))
    if model.fit_intercept:
        X = np.c_[X, np.full(len(y), model.intercept_scaling)]
        coef = np.c_[coef, model.intercept_ / model.intercept_scaling]
    squared = model.loss.startswith("squared")
    if not hasattr(model, "classes_"):
        edges = np.r_[y, -y] - model.epsilon
        return [(Problem(np.r_[X, -X], edges, np.r_[rows, rows], costs, squared), coef[0])]
    member = y[:, None] == model.classes_
    factors = np.array([(model.class_weight or {}).get(label, 1) for label in model.classes_])
    if model.multi_class == "crammer_singer":
        owners, rivals = np.nonzero(~member)
        signs = member[owners] - np.eye(len(factors))[rivals]
        A = (signs[:, :, None] * X[owners, None]).reshape(len(owners), -1)
        w = np.r_[-coef[0], coef[0]] / 2 if len(factors) == 2 else coef.ravel()
        return [(Problem(A, np.ones(len(A)), owners, costs * (member @ factors)), w)]
    found = []
    for k, w in enumerate(coef, len(factors) - len(coef)):
        own = costs * np.where(member[:, k] | (len(factors) == 2), member @ factors, 1)
        A = np.where(member[:, [k]], X, -X)
        found.append((Problem(A, np.ones(len(y)), rows, own, squared, model.penalty == "l1"), w))
    return found


def assert_least(model, X, y, weights=None):
    """The model is within its tolerance of the optimum, and its diagnostics are true."""
    assert model.fit_status_ == 0
    pairs = problems_of(model, X, y, weights)
    for (problem, w), dual, gap in zip(pairs, -model.objective_, model.dual_gap_, strict=True):
        value, least = problem.value(w), problem.least()
        noise = (1e-13 * abs(problem.h).max()) ** problem.power * problem.costs.sum() + 1e-300
        assert value <= least * (1 + 2 * model.tol / 100) + noise  # Residuals round.
        if not (getattr(model, "multi_class", "") == "crammer_singer" and len(model.coef_) == 1):
            assert dual <= least * (1 + 1e-9) + 1e-300
            assert abs(dual + gap - value) <= 1e-7 * value + noise
