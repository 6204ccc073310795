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
    Epilogue,
    Features,
    Matrix,
    Source,
    Stored,
    Term,
    table,
)
from .answers import Answers, Routine, quarters

Known: TypeAlias = tuple[str, Source, np.ndarray]

ROWS, WIDTH = 80, 37
SCALE, DEGREE = 1 / 8, 5
NAMES = {False: "dense", True: "CSR"}
Function: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
TERMS: dict[Term, Function] = {
    Term.PRODUCT: np.multiply,
    Term.MANHATTAN: lambda x, z: abs(x - z),
    Term.CHI2: lambda x, z: (x - z) ** 2 / np.where(x + z > 0, x + z, 1),
}
EPILOGUES: dict[Epilogue, Function] = {
    Epilogue.IDENTITY: lambda x, _: x,
    Epilogue.POWER: lambda x, _: x**DEGREE,
    Epilogue.EXP2: lambda x, _: np.exp2(x),
    Epilogue.TANH: lambda x, _: np.tanh(x),
    Epilogue.RATIO: lambda x, total: np.where(x == 0, 1, total / np.where(x == 0, 1, x)),
}


def _matrix(backend: Backend, rows: np.ndarray, sparse: bool) -> Matrix:
    if not sparse:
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


def linear_map(backend: Backend, random: Generator, routine: Routine) -> Answers:
    """Only what has a kernel of its own. An audit checks every linear fit in full."""
    rows, vectors = quarters(random, 9, 2 * WIDTH), quarters(random, 2, 2 * WIDTH + 1)
    products = backend.linear_map(_matrix(backend, rows.astype(routine.types[0]), routine.sparse))
    (got,) = backend.download(products.dots(backend.asarray(vectors), None))
    yield f"{NAMES[routine.sparse]} rows", got, vectors[:, :-1] @ rows.T


def scatter(backend: Backend, random: Generator, _: Routine) -> Answers:
    for lines in ((), (2,)):
        index = random.permutation(ROWS)[:70]
        values = quarters(random, *lines, 70)
        expected = np.ones((*lines, ROWS))
        into = backend.asarray(expected.copy())
        backend.scatter(into, backend.asarray(index), backend.asarray(values))
        expected[..., index] = values
        yield f"a {expected.ndim}-D array", backend.download(into)[0], expected


def matmul(backend: Backend, random: Generator, _: Routine) -> Answers:
    """The array library's own, which the audit needs. CuPy loads cuBLAS only when first asked."""
    left, right = quarters(random, 5, WIDTH), quarters(random, WIDTH, 3)
    (got,) = backend.download(backend.asarray(left) @ backend.asarray(right))
    yield "float64 matrices", got, left @ right


def prepare_rows(backend: Backend, random: Generator, routine: Routine) -> Answers:
    forms = [(False, random.random(WIDTH)), (False, None), (True, None)]
    given, wanted = routine.types
    for sparse, centre in forms:
        rows = (quarters(random, 11, WIDTH) / 3).astype(given)
        sent = None if centre is None else backend.asarray(centre)
        out, norms, _ = backend.prepare_rows(_matrix(backend, rows, sparse), sent, wanted)
        out, norms = backend.download(out.values if isinstance(out, Csr) else out, norms)
        rows = (rows if centre is None else rows - centre).astype(wanted)
        asked = f"{NAMES[sparse]} {given} rows as {wanted}"
        yield asked, out, rows[rows != 0] if sparse else rows
        yield f"the lengths of {asked}", norms, np.square(rows, dtype=float).sum(axis=1)


def _features(backend: Backend, rows: np.ndarray, shift: np.ndarray, sparse: bool) -> Features:
    return Features(_matrix(backend, rows, sparse), backend.asarray(shift.astype(rows.dtype)))


def _sources(backend: Backend, random: Generator, routine: Routine) -> Iterator[Known]:
    """Sources for a routine, and their matrices. The right rows are the left ones in reverse."""
    dtype, *read_as = routine.types
    term, sparse = routine.term, routine.sparse
    X = quarters(random, ROWS, WIDTH)
    X[0] = 0
    if term is Term.CHI2:
        X = abs(X)
    shift = -SCALE * (X * X).sum(axis=1)
    total = TERMS[term](X[:, None], X[::-1]).sum(axis=2)
    argument = SCALE * total + shift[:, None] + shift[::-1]
    if read_as:
        numbers = np.arange(ROWS)
        starts = ROWS * numbers[:, None] + [0, 50]
        arrays = argument.T.astype(dtype).ravel(), starts, *np.divmod(numbers, 50)
        stored = Stored(*map(backend.asarray, arrays))
        yield f"stored {dtype} values as {read_as[0]}", stored, argument.astype(read_as[0])
        return
    left = _features(backend, X.astype(dtype), shift, sparse)
    right = _features(backend, X[::-1].astype(dtype), shift[::-1], sparse)
    for epilogue in EPILOGUES if term is Term.PRODUCT else [Epilogue.IDENTITY]:
        name = epilogue.name if term is Term.PRODUCT else term.name
        source = Computed(left, right, epilogue, SCALE, DEGREE, term)
        expected = EPILOGUES[epilogue](argument, total).astype(dtype)
        yield f"{name} of {NAMES[sparse]} {dtype} rows", source, expected


def evaluate(backend: Backend, random: Generator, routine: Routine) -> Answers:
    """Blocks, or products with several columns of weights. A job goes each way."""
    weights = quarters(random, 5, ROWS) if routine.primitive == "kernel_products" else None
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
        out = backend.asarray(np.ones(10_000, K.dtype if weights is None else float))
        if weights is None:
            backend.kernel_blocks(source, *lists, jobs, out)
        else:
            backend.kernel_products(source, *lists, backend.asarray(weights), jobs, out)
        expected = np.ones(10_000, K.dtype)
        listed = K[np.ix_(targets, ROWS - 1 - targets)]
        for job in jobs:
            down = slice(job["target_start"], job["target_start"] + job["target_count"])
            across = slice(job["source_start"], job["source_start"] + job["source_count"])
            block = listed[down, across]
            if weights is not None:
                block = 1 + block @ weights[:, across].T
            i, j = np.indices(block.shape)
            out_of_job = expected[job["out_start"] :]
            out_of_job[i * job["row_stride"] + j * job["column_stride"]] = block
            if job["mirrored"]:
                out_of_job[j * job["row_stride"] + i * job["column_stride"]] = block
        yield asked, backend.download(out)[0], expected
