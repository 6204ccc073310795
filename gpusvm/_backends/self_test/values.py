"""Questions about arrays, rows and kernel values."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from ..protocol import Backend
from ..types import (
    JOB,
    Computed,
    Csr,
    Features,
    Layout,
    Link,
    Matrix,
    Routine,
    Source,
    Stored,
    Term,
    table,
)
from .answers import Answers, quarters

Known: TypeAlias = tuple[str, Source, np.ndarray]

ROWS, WIDTH = 80, 37
SCALE, DEGREE, UNIT = 1 / 8, 5, 1 / 512
LOWEST = np.linspace(-255, 0, 4 * WIDTH + 1).round()
NAMES = {Layout.DENSE: "dense", Layout.CSR: "CSR", Layout.QUANTISED: "quantised"}
Function: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
TERMS: dict[Term, Function] = {
    Term.PRODUCT: np.multiply,
    Term.MANHATTAN: lambda x, z: abs(x - z),
    Term.CHI2: lambda x, z: (x - z) ** 2 / np.where(x + z > 0, x + z, 1),
}
LINKS: dict[Link, Function] = {
    Link.IDENTITY: lambda x, _: x,
    Link.POWER: lambda x, _: x**DEGREE,
    Link.EXP2: lambda x, _: np.exp2(x),
    Link.TANH: lambda x, _: np.tanh(x),
    Link.RATIO: lambda x, total: np.where(x == 0, 1, total / np.where(x == 0, 1, x)),
}


def _levels(random: Generator, count: int) -> np.ndarray:
    return UNIT * (LOWEST + random.integers(256, size=(count, len(LOWEST))))


def _matrix(backend: Backend, rows: np.ndarray, layout: Layout) -> Matrix:
    if layout is not Layout.CSR:
        return backend.asarray(np.ascontiguousarray(rows))
    owners, columns = rows.nonzero()
    indptr = owners.searchsorted(np.arange(len(rows) + 1))
    values, indices = rows[owners, columns], columns.astype(np.int32)
    return Csr._make([*map(backend.asarray, (values, indices, indptr)), rows.shape])


def transfers(backend: Backend, random: Generator, _: Routine) -> Answers:
    numbers = random.uniform(0, 99, (3, WIDTH))
    arrays = [numbers > 50, numbers.T, numbers.astype("f4"), numbers.astype("i8"), numbers[:0]]
    for chosen in (arrays, arrays[1:2]):
        for got, sent in zip(backend.download(*map(backend.asarray, chosen)), chosen, strict=True):
            yield f"{sent.dtype} arrays", got.ravel().view("u1"), sent.ravel().view("u1")


def scatter(backend: Backend, random: Generator, _: Routine) -> Answers:
    for lines in ((), (2,)):
        index, values = random.permutation(ROWS)[:70], quarters(random, *lines, 70)
        into, expected = backend.asarray(np.ones((*lines, ROWS))), np.ones((*lines, ROWS))
        backend.scatter(into, backend.asarray(index), backend.asarray(values))
        expected[..., index] = values
        yield f"a {expected.ndim}-D array", backend.download(into)[0], expected


def matmul(backend: Backend, random: Generator, _: Routine) -> Answers:
    """The array library's own, which the audit needs. CuPy loads cuBLAS only when first asked."""
    left, right = quarters(random, 5, WIDTH), quarters(random, WIDTH, 3)
    (got,) = backend.download(backend.asarray(left) @ backend.asarray(right))
    yield "float64 matrices", got, left @ right


def convert(backend: Backend, random: Generator, routine: Routine) -> Answers:
    forms = [(Layout.DENSE, random.random(WIDTH)), (Layout.DENSE, None), (Layout.CSR, None)]
    given, wanted = routine.types
    for layout, centre in forms:
        rows = (quarters(random, 11, WIDTH) / 3).astype(given)
        sent = None if centre is None else backend.asarray(centre)
        out, norms = backend.convert(_matrix(backend, rows, layout), sent, wanted)
        out, norms = backend.download(out.values if isinstance(out, Csr) else out, norms)
        rows = (rows if centre is None else rows - centre).astype(wanted)
        asked = f"{NAMES[layout]} {given} rows as {wanted}"
        yield asked, out, rows if layout is Layout.DENSE else rows[rows != 0]
        yield f"the lengths of {asked}", norms, np.square(rows, dtype=float).sum(axis=1)


def quantise(backend: Backend, random: Generator, routine: Routine) -> Answers:
    """Only whether rows are taken. What their codes give is asked of the tiles."""
    rows, send, (dtype,) = _levels(random, 11), backend.asarray, routine.types
    for last in (255, 7.25, 1e6):
        rows[-1, -1] = UNIT * (LOWEST[-1] + last)
        taken = backend.quantise(send(rows.astype(dtype)), UNIT, 1e-4, send(LOWEST)) is not None
        yield f"{dtype} rows that end at level {last}", np.array(taken), np.array(last == 255)


def _features(backend: Backend, rows: np.ndarray, shift: np.ndarray, layout: Layout) -> Features:
    features = Features(_matrix(backend, rows, layout), backend.asarray(shift.astype(rows.dtype)))
    if layout is not Layout.QUANTISED:
        return features
    codes = backend.quantise(features.matrix, UNIT, 0, backend.asarray(LOWEST))
    return features._replace(unit=UNIT, codes=codes)


def _sources(backend: Backend, random: Generator, routine: Routine) -> Iterator[Known]:
    """Sources for a routine, and their matrices. The right rows are the left ones in reverse."""
    _, (dtype, *read_as), term, layout = routine
    X, send, numbers = quarters(random, ROWS, WIDTH), backend.asarray, np.arange(ROWS)
    if layout is Layout.QUANTISED:
        X = _levels(random, ROWS)
    X[0] = 0
    X = abs(X) if term is Term.CHI2 else X
    shift, total = -SCALE * (X * X).sum(axis=1), TERMS[term](X[:, None], X[::-1]).sum(axis=2)
    argument = SCALE * total + shift[:, None] + shift[::-1]
    if read_as:
        starts, places = ROWS * numbers[:, None] + [0, 50], np.divmod(numbers, 50)
        stored = Stored(*map(send, (argument.T.astype(dtype).ravel(), starts, *places)))
        yield f"stored {dtype} values as {read_as[0]}", stored, argument.astype(read_as[0])
        return
    left, right = (
        _features(backend, X[at].astype(dtype), shift[at], layout)
        for at in (numbers, numbers[::-1])
    )
    for link in LINKS if term is Term.PRODUCT else [Link.IDENTITY]:
        source = Computed(left, right, link, SCALE, DEGREE, term)
        asked = (
            f"{link.name if term is Term.PRODUCT else term.name} of {NAMES[layout]} {dtype} rows"
        )
        yield asked, source, LINKS[link](argument, total).astype(dtype)


def evaluate(backend: Backend, random: Generator, routine: Routine) -> Answers:
    """`tiles`, or `products` with several columns of weights. A job goes each way."""
    weights = quarters(random, 5, ROWS) if routine.primitive == "products" else None
    targets = random.permutation(ROWS)
    lists = backend.asarray(targets), backend.asarray(ROWS - 1 - targets)
    jobs = table(
        JOB,
        2,
        target_start=[3, 0],
        target_count=[70, 33],
        source_start=[9, 0],
        source_count=[67, 66],
        out_start=[1, 5000],
        row_stride=[68, 1],
        column_stride=[1, 66],
    )
    for asked, source, K in _sources(backend, random, routine):
        jobs["mirrored"][1] = weights is None
        expected, listed = np.ones(10_000, K.dtype), K[np.ix_(targets, ROWS - 1 - targets)]
        out = backend.asarray(np.ones(10_000, K.dtype if weights is None else float))
        if weights is None:
            backend.tiles(source, *lists, jobs, out)
        else:
            backend.products(source, *lists, backend.asarray(weights), jobs, out)
        for top, height, left, width, start, down, across, mirrored, _ in jobs.tolist():
            block = listed[top : top + height, left : left + width]
            block = block if weights is None else 1 + block @ weights[:, left : left + width].T
            i, j = np.indices(block.shape)
            expected[start + i * down + j * across] = block
            if mirrored:
                expected[start + j * down + i * across] = block
        yield asked, backend.download(out)[0], expected
