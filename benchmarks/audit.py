"""Judging a fitted model from its public attributes, in float64, with no code of gpusvm's."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Any

import numpy as np
from joblib import cpu_count
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels
from threadpoolctl import threadpool_limits

MOST_ROWS = 100_000
"""A larger problem is audited on a fifth of this many rows, and gets no objective."""


def _dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, float)


def gamma_of(params: dict[str, Any], X: Any) -> float:
    """The workload's gamma as a number."""
    variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
    return float(params.get("gamma", 1 / (X.shape[1] * variance)))


def problems(model: Any, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each problem's rows, with their targets and coefficients."""
    coef = np.zeros((model.dual_coef_.shape[0], len(y)))
    coef[:, model.support_] = _dense(model.dual_coef_)
    if not hasattr(model, "classes_"):
        yield np.arange(len(y)), y, coef[0]
    elif len(model.classes_) == 2:
        yield np.arange(len(y)), np.where(y == model.classes_[1], 1.0, -1.0), coef[0]
    else:
        members = [np.flatnonzero(y == label) for label in model.classes_]
        for (i, first), (j, second) in combinations(enumerate(members), 2):
            signs = np.repeat([1.0, -1.0], [len(first), len(second)])
            yield np.r_[first, second], signs, np.r_[coef[j - 1, first], coef[i, second]]


def _scores(X: Any, vectors: Any, weights: np.ndarray, kernel: str, gamma: float) -> np.ndarray:
    if kernel == "linear":
        return X @ (vectors.T @ weights)
    step = max(4_000_000 // max(len(weights), 1), 1)
    tiles = (X[at : at + step] for at in range(0, X.shape[0], step))
    return np.concatenate(
        [pairwise_kernels(t, vectors, kernel, gamma=gamma) @ weights for t in tiles]
    )


def optimality(model: Any, X: Any, y: np.ndarray, params: dict[str, Any]) -> tuple[float, float]:
    """The dual objective summed over problems, and the largest KKT violation in any.

    A ν model has no C or epsilon to check against, so they are read off the model: C is the
    largest coefficient, and the violation is taken within each sign, on the dual's own scale.
    """
    kind, gamma, objective, violation = type(model).__name__, gamma_of(params, X), 0.0, 0.0
    for rows, r, b in problems(model, y):
        vectors, weights, step = X[rows[b != 0]], b[b != 0], -(-len(rows) // MOST_ROWS)
        if step > 1:
            rows, r, b, objective = rows[:: 5 * step], r[:: 5 * step], b[:: 5 * step], np.nan
        scores = _scores(X[rows], vectors, weights, params.get("kernel", "rbf"), gamma)
        C = np.abs(b).max() if kind == "NuSVC" else params.get("C", 1.0)
        # Peers that work in float32 miss their bounds by its rounding.
        up, down = b < C * (1 - 1e-7), b > -C * (1 - 1e-7)
        rising = falling = scores - r
        if kind == "SVR":
            epsilon = params.get("epsilon", 0.1)
            rising = rising + np.where(b < 0, -epsilon, epsilon)
            falling = falling + np.where(b > 0, epsilon, -epsilon)
            groups, linear = [(up, down)], epsilon * np.abs(b).sum() - r @ b
        elif kind == "SVC":
            groups, linear = [(up & ((r > 0) | (b < 0)), down & ((r < 0) | (b > 0)))], -r @ b
        elif kind == "NuSVR":
            groups, linear = [(up, b > 0), (b < 0, down)], -r @ b
        else:
            positive = (r > 0) | (kind == "OneClassSVM")
            groups = [(up & positive, b > 0), (b < 0, down & ~positive)]
            rising = falling = scores = scores / C
            b, linear = b / C, 0.0
        objective += b @ scores / 2 + linear
        for can_rise, can_fall in groups:
            gap = falling[can_fall].max(initial=-np.inf) - rising[can_rise].min(initial=np.inf)
            violation = max(violation, gap)
    return float(objective), float(violation)


def floor_seconds(model: Any, X: Any, y: np.ndarray, gamma: float, xp: Any = np) -> float:
    """The time of K(all rows, support vectors) @ b for each problem, as float32 GEMM and exp.

    On the CPU this is timed on a sample of the rows, with one-thread BLAS in each of the
    machine's threads and tiles that stay in cache, and scaled to the whole.
    """
    entries = sum(len(rows) * np.count_nonzero(b) for rows, _, b in problems(model, y))
    if X.shape[1] > 2000:  # Too wide to be dense, so no GEMM applies.
        return float("nan")
    Z = _dense(X[:: max(X.shape[0] // 8192, 1)][:8192]) * np.sqrt(2 * gamma)
    half, ones = -(Z * Z).sum(axis=1, keepdims=True) / 2, np.ones((len(Z), 1))
    left, right = (
        xp.asarray(np.hstack(p), dtype=np.float32) for p in ([Z, half, ones], [Z, ones, half])
    )
    height, width = (256, 512) if xp is np else (len(Z), len(Z))
    weights = xp.ones(len(Z), dtype=np.float32)

    def band(top: int) -> float:
        total = 0
        for at in range(0, len(Z), width):
            tile = left[top : top + height] @ right[at : at + width].T
            total = total + xp.exp(tile, out=tile) @ weights[at : at + width]
        return float(xp.sum(total))

    times = []
    with threadpool_limits(1), ThreadPoolExecutor(cpu_count()) as pool:
        for _ in range(4):
            start = time.perf_counter()
            list(pool.map(band, range(0, len(Z), height)))
            times.append(time.perf_counter() - start)
    return float(min(times) * entries / len(Z) ** 2)
