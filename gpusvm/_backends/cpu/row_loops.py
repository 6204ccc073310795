"""The loops of row_products.py. An item is one piece of one list of rows."""

from typing import NamedTuple

import numpy as np

from .jit import compiled, inlined
from .simd import (
    claim,
    fma,
    full,
    get,
    lanes,
    load,
    load_as_float64,
    prefetch,
    smaller,
    store,
    total,
)

AHEAD, FETCHED = 4, 64
"""How many places ahead a row is sent for, and how many of its entries. The rest follow unasked."""


class Rows(NamedTuple):
    """A flat dense matrix, or CSR if there is an `indptr`."""

    values: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    width: int


@inlined
def _piece(item: int, pieces: int, length: int) -> tuple[int, int, int]:
    """An item's list, and its first and end places in that."""
    number, piece = divmod(item, pieces)
    return number, length * piece // pieces, length * (piece + 1) // pieces


@inlined
def _sparse_dot(X: Rows, row: int, vectors: np.ndarray, start: int) -> float:
    entry, end = get(X.indptr, row), get(X.indptr, row + 1)
    even = odd = 0.0  # Two sums, so that neither waits for the other.
    while entry + 1 < end:
        even += get(X.values, entry) * get(vectors, start + get(X.indices, entry))
        odd += get(X.values, entry + 1) * get(vectors, start + get(X.indices, entry + 1))
        entry += 2
    if entry < end:
        even += get(X.values, entry) * get(vectors, start + get(X.indices, entry))
    return even + odd


@inlined
def _dense_dot(X: Rows, row: int, vectors: np.ndarray, start: int) -> float:
    step, corner = lanes(vectors), row * X.width
    even = odd = full(vectors, 0.0)
    column = 0
    while column + 2 * step <= X.width:
        even = fma(load_as_float64(X.values, corner + column), load(vectors, start + column), even)
        column += step
        odd = fma(load_as_float64(X.values, corner + column), load(vectors, start + column), odd)
        column += step
    result = total(even + odd)
    for rest in range(column, X.width):
        result += get(X.values, corner + rest) * get(vectors, start + rest)
    return result


@inlined
def _dot(X: Rows, row: int, vectors: np.ndarray, number: int) -> float:
    if len(X.indptr):
        return _sparse_dot(X, row, vectors, number * vectors.shape[1])
    return _dense_dot(X, row, vectors, number * vectors.shape[1])


@inlined
def _add_sparse(X: Rows, row: int, weight: float, squared: bool, sums: np.ndarray) -> None:
    for entry in range(get(X.indptr, row), get(X.indptr, row + 1)):
        value = np.float64(get(X.values, entry))
        sums[np.uintp(get(X.indices, entry))] += weight * (value * value if squared else value)


@inlined
def _add_dense(X: Rows, row: int, weight: float, squared: bool, sums: np.ndarray) -> None:
    step, corner = lanes(sums), row * X.width
    column = 0
    while column + step <= X.width:
        values = load_as_float64(X.values, corner + column)
        store(sums, column, fma(values * values if squared else values, weight, load(sums, column)))
        column += step
    for rest in range(column, X.width):
        value = np.float64(get(X.values, corner + rest))
        sums[np.uintp(rest)] += weight * (value * value if squared else value)


@inlined
def _add(X: Rows, row: int, weight: float, squared: bool, sums: np.ndarray) -> None:
    if len(X.indptr):
        _add_sparse(X, row, weight, squared, sums)
    else:
        _add_dense(X, row, weight, squared, sums)


@inlined
def _row_at(X: Rows, rows: np.ndarray, number: int, place: int) -> int:
    """The row at a place of a list. Listed rows are far apart, so later ones are sent for."""
    if not len(rows):
        return place
    at = number * rows.shape[1] + place
    if place + 2 * AHEAD < rows.shape[1] and get(rows, at + AHEAD) >= 0:
        later = get(rows, at + AHEAD)
        start, end = later * X.width, (later + 1) * X.width
        if len(X.indptr):
            prefetch(X.indptr, get(rows, at + 2 * AHEAD))
            start, end = get(X.indptr, later), get(X.indptr, later + 1)
            for entry in range(start, smaller(end, start + FETCHED) + 15, 16):
                prefetch(X.indices, entry)
        for entry in range(start, smaller(end, start + FETCHED) + 7, 8):
            prefetch(X.values, entry)
    return get(rows, at)


@inlined
def _clear(sums: np.ndarray) -> None:
    for column in range(len(sums)):
        sums[column] = 0.0


@compiled
def dots(
    queue: np.ndarray, X: Rows, rows: np.ndarray, pieces: int, vectors: np.ndarray, out: np.ndarray
) -> None:
    """See `LinearMap.dots`. Empty `rows` are all rows."""
    while True:
        item = claim(queue)
        if item >= queue[1]:
            return
        number, first, end = _piece(item, pieces, out.shape[1])
        for place in range(first, end):
            row = _row_at(X, rows, number, place)
            out[number, place] = 0.0 if row < 0 else _dot(X, row, vectors, number)


@compiled
def sums(
    queue: np.ndarray,
    X: Rows,
    rows: np.ndarray,
    pieces: int,
    weights: np.ndarray,
    squared: bool,
    out: np.ndarray,
) -> None:
    """See `LinearMap.sums`. `out` is (lists, pieces, width)."""
    while True:
        item = claim(queue)
        if item >= queue[1]:
            return
        number, first, end = _piece(item, pieces, weights.shape[1])
        own = out[number, item % pieces]
        _clear(own)
        for place in range(first, end):
            weight = weights[number, place]
            if weight != 0 and squared:
                _add(X, _row_at(X, rows, number, place), weight, True, own)
            elif weight != 0:
                _add(X, _row_at(X, rows, number, place), weight, False, own)


@compiled
def sums_of_dots(
    queue: np.ndarray,
    X: Rows,
    rows: np.ndarray,
    pieces: int,
    vectors: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """See `LinearMap.sums_of_dots`. It reads each row from memory only once."""
    while True:
        item = claim(queue)
        if item >= queue[1]:
            return
        number, first, end = _piece(item, pieces, weights.shape[1])
        own = out[number, item % pieces]
        _clear(own)
        for place in range(first, end):
            if factors[number, place] != 0:
                row = _row_at(X, rows, number, place)
                weights[number, place] += factors[number, place] * _dot(X, row, vectors, number)
                _add(X, row, weights[number, place], False, own)


@compiled
def outer_sums(
    queue: np.ndarray, X: Rows, rows: np.ndarray, pieces: int, weights: np.ndarray, out: np.ndarray
) -> None:
    """The lower triangles of `LinearMap.outer_sums` of sparse rows, each flat."""
    while True:
        item = claim(queue)
        if item >= queue[1]:
            return
        number, first, end = _piece(item, pieces, weights.shape[1])
        own = out[number, item % pieces]
        _clear(own)
        for place in range(first, end):
            weight = weights[number, place]
            if weight == 0:
                continue
            row = _row_at(X, rows, number, place)
            start = get(X.indptr, row)
            for entry in range(start, get(X.indptr, row + 1)):
                scaled, corner = weight * get(X.values, entry), get(X.indices, entry) * X.width
                for other in range(start, entry + 1):
                    own[np.uintp(corner + get(X.indices, other))] += scaled * get(X.values, other)
