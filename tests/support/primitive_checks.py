"""Each backend primitive against a plain array expression."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpusvm._backends.types import JOB, MOST_ONES, Report, Term, table
from gpusvm._kernels.formulas import KERNELS as KINDS
from gpusvm._kernels.formulas import Rbf
from gpusvm._kernels.gram import Gram, MatrixGram, Values, stored
from gpusvm._kernels.layout import to_device
from gpusvm._kernels.row_format import RowFormat
from gpusvm._solvers.plan import costs
from gpusvm._solvers.plan.planner import Method, Plan
from gpusvm._solvers.problem import formulations
from gpusvm._solvers.problem.feasible import restart
from gpusvm._solvers.problem.iterate import Iterate
from gpusvm._solvers.problem.tasks import columns, one_vs_one
from gpusvm._solvers.smo.batch import Batch
from gpusvm._solvers.smo.working_set import Subproblems

from .formats import ON_X86
from .oracle import blobs, kernel_values, noisy_wave


def make_source(backend, name, layout, dtype):
    """A source over 150 rows, and its matrix."""
    random = np.random.default_rng(0)
    X = random.standard_normal((150, 37)) / 4
    if layout == "csr":
        X = sparse.random(150, 3000, 0.015, "csr", random_state=0)
        X.data[::3] *= -1
        X.data[: X.indptr[2]] = 0
    elif layout == "binary":
        ones = random.random((150, 3000)) < 0.015
        ones[:2], ones[2] = np.arange(3000) < MOST_ONES, False
        X = sparse.csr_matrix(ones * 0.125)
    elif layout == "quantised":
        X = np.tile(random.integers(-4, 5, X.shape) * 0.125, (2, 1))  # Few rows would not be.
    X = abs(X) if name == "chi2" else X
    K = kernel_values(X, X, name, 0.2, 3, 0.5)
    if layout == "stored":
        return stored(backend, K.astype(dtype)), K
    matrix = to_device(backend, X)
    form_of_rows = RowFormat(backend, KINDS[name](0.2, 3, 0.5), matrix)
    assert form_of_rows.sparse == (layout in ("csr", "binary"))
    features, _ = form_of_rows.prepare(matrix, dtype)
    whole = {
        "binary": backend.tuning.binary_below > 0,
        "quantised": ON_X86 and backend.name == "cpu" and KINDS[name].term is Term.PRODUCT,
    }
    assert features.unit == 0.125 * whole.get(layout, False)
    return form_of_rows.source(features, features), K


def check_tiles_and_products(backend, name="rbf", layout="dense", dtype=np.float32):
    """Ragged jobs, with an empty one and sizes on both sides of a tile, in both orientations."""
    source, K = make_source(backend, name, layout, dtype)
    random, send = np.random.default_rng(1), backend.asarray
    heights, widths = np.array([1, 65, 7, 129, 0, 64]), np.array([5, 49, 0, 130, 3, 400])
    targets, sources = (random.integers(150, size=n.sum()) for n in (heights, widths))
    weights = random.standard_normal((5, widths.sum()))
    runs = {
        "target_start": heights.cumsum() - heights,
        "target_count": heights,
        "source_start": widths.cumsum() - widths,
        "source_count": widths,
    }
    blocks = [
        K[np.ix_(t, s)]
        for t, s in zip(
            *(np.split(a, n.cumsum()[:-1]) for a, n in [(targets, heights), (sources, widths)]),
            strict=True,
        )
    ]
    close = {"rtol": 0, "atol": 200 * np.finfo(dtype).eps * np.abs(K).max()}

    sizes = heights * widths
    for order, down, across in [("C", widths, 1), ("F", 1, heights)]:
        places = {"out_start": sizes.cumsum() - sizes, "row_stride": down, "column_stride": across}
        out = backend.xp.empty(sizes.sum(), dtype=Gram(backend, source).dtype)
        backend.kernel_blocks(
            source, send(targets), send(sources), table(JOB, 6, **runs, **places), out
        )
        expected = np.concatenate([block.ravel(order) for block in blocks])
        assert_allclose(backend.download(out)[0], expected, **close)

    out = send(np.ones(5 * heights.sum()))
    jobs = table(JOB, 6, **runs, out_start=5 * runs["target_start"], row_stride=5, column_stride=1)
    backend.kernel_products(source, send(targets), send(sources), send(weights), jobs, out)
    shares = np.split(weights, widths.cumsum()[:-1], axis=1)
    expected = np.vstack([1 + block @ w.T for block, w in zip(blocks, shares, strict=True)])
    assert_allclose(backend.download(out)[0].reshape(-1, 5), expected, **close)


def midway(backend, form, dtype=np.float64):
    """A batch at a random feasible point, with too many variables for its working sets."""
    random = np.random.default_rng(0)
    if form == "svr":
        X, y = noisy_wave(700)
        problems = formulations.epsilon_svr(columns(np.stack([y, -y]), np.ones(700)), 2.0, 0.1)
    else:
        X, y = blobs(1700)
        tasks = one_vs_one(y, 3, np.ones(1700))
        problems = formulations.nu_svc(tasks, 0.3) if form == "nu" else formulations.c_svc(tasks, 2)
    problems = restart(problems, random.normal(0, 2, problems.start.shape))
    K = kernel_values(X, X, "rbf", 0.5)
    pieces = (np.split(a, problems.offsets[1:-1]) for a in (problems.rows, problems.start.sum(0)))
    scores = np.concatenate([K[np.ix_(rows, rows)] @ b for rows, b in zip(*pieces, strict=True)])
    batch = Batch.upload(backend, problems, scores, 0)
    matrix = to_device(backend, X)
    form_of_rows = RowFormat(backend, Rbf(0.5), matrix)
    features, _ = form_of_rows.prepare(matrix, dtype)
    gram = Gram(backend, form_of_rows.source(features, features))
    size = costs.set_size(batch, Values(gram.cost), backend.tuning, 0)
    subproblems = Subproblems(batch, gram, Plan(dtype, Method.SMO, reasons={}), size)
    assert not subproblems.whole and len(subproblems.sets.blocks) == len(problems)
    return Iterate.of(problems, problems.start, scores), batch, subproblems, K


def check_selection(backend, form="svc"):
    now, batch, subproblems, _ = midway(backend, form)
    p, sets = now.problems, subproblems.sets
    size = sets.members.shape[1]
    buckets, before = size // (4 * p.constraints), np.full((len(p), size), -1)
    b, gradient, lower, upper = (a.ravel() for a in (p.start, now.gradient, p.lower, p.upper))
    for _ in range(3):
        backend.select(batch.variables, sets, batch.requests(np.arange(len(p))), p.constraints)
        members, rows = (a.copy() for a in backend.download(sets.members, sets.rows))
        assert_array_equal(rows[members >= 0], p.rows[members[members >= 0] % len(p.rows)])
        slots, old = (a.reshape(len(p), p.constraints, 4, buckets) for a in (members, before))
        for problem, constraint, bucket in np.ndindex(len(p), p.constraints, buckets):
            ranked = [v for v in old[problem, constraint, ::-1, bucket] if v >= 0]
            kept = [*sorted(ranked, key=lambda v: not lower[v] < b[v] < upper[v]), -1, -1][:2]
            own = np.arange(p.offsets[problem] + bucket, p.offsets[problem + 1], buckets)
            own = np.concatenate([own + side * len(p.rows) for side in range(len(p.start))])
            own = [
                v
                for v in own
                if v not in kept and (p.constraints == 1 or (lower[v] < 0) == constraint)
            ]
            riser = min((v for v in own if b[v] < upper[v]), key=lambda v: gradient[v], default=-1)
            faller = max((v for v in own if b[v] > lower[v]), key=lambda v: gradient[v], default=-1)
            expected = [kept[1], kept[0], riser, -1 if faller == riser else faller]
            assert slots[problem, constraint, :, bucket].tolist() == expected
        before = members


def check_subproblems(backend, form="svc", dtype=np.float32, steps=60):
    now, batch, subproblems, K = midway(backend, form, dtype)
    p, requests = now.problems, batch.requests(np.arange(len(now.problems)), steps=steps, tol=1e-3)
    report = backend.xp.zeros((len(p), int(Report.WIDTH)))
    sets = subproblems.select(requests["problem"])
    subproblems.write_blocks(sets, requests)
    settings = p.constraints, 0.01, 1.3
    backend.solve_subproblems(batch.variables, sets, requests, *settings, report)
    report, moved_rows, moved_by = backend.download(report, sets.moved_rows, sets.moved_by)
    after = batch.download()[0]

    assert_array_equal(report[:, : 2 * p.constraints], now.extremes.reshape(len(p), -1))
    assert_array_equal(report[:, Report.STEPS], steps)
    assert_array_equal(report[:, Report.MOVED], p.reduce(np.add, 1 * (after != p.start)))
    assert_array_equal(
        report[:, Report.NEW_SUPPORT], p.reduce(np.add, 1 * (p.start == 0) - (after == 0))
    )
    assert np.all((p.lower <= after) & (after <= p.upper))
    for constraint in range(p.constraints):
        assert_allclose(
            p.reduce(np.add, (after - p.start) * p.in_constraint(constraint)), 0, atol=1e-12
        )
    for number, span in enumerate(map(slice, p.offsets[:-1], p.offsets[1:])):
        change, count = (after - p.start)[:, span], int(report[number, Report.MOVED])
        listed = np.bincount(moved_rows[number, :count], moved_by[number, :count], len(K))
        assert_allclose(listed[p.rows[span]], change.sum(axis=0), atol=1e-14)
        assert (change * now.gradient[:, span]).sum() + listed @ K @ listed / 2 < 0
    return after


def check_whole(backend, form, name, dtype, from_matrix=False, budget=1 << 30):
    """Solve the first and last of three unequal problems, from a random feasible point."""
    random = np.random.default_rng(0)
    X, y = np.abs(random.standard_normal((110, 3))), np.arange(110) ** 2 % 7 % 3
    tasks = one_vs_one(y, 3, np.where(np.arange(110) % 9, 1.0, 0.0))
    p = {
        "svc": lambda: formulations.c_svc(tasks, 2.0),
        "nu": lambda: formulations.nu_svc(tasks, 0.2),
        "svr": lambda: formulations.epsilon_svr(tasks, 2.0, 0.1),
        "nu-svr": lambda: formulations.nu_svr(tasks, 2.0, 0.4),
    }[form]()
    p = restart(p, random.normal(0, 1, p.start.shape))
    K = kernel_values(X, X, name, 0.3, 2, 0.5)
    owners = p.per_position(np.arange(3))
    within = K[np.ix_(p.rows, p.rows)] * (owners[:, None] == owners)
    batch = Batch.upload(backend, p, within @ p.start.sum(axis=0), 0)
    matrix = to_device(backend, X)
    form_of_rows = RowFormat(backend, KINDS[name](0.3, 2, 0.5), matrix)
    gram = Gram(backend, form_of_rows.source(*[form_of_rows.prepare(matrix, dtype)[0]] * 2))
    if from_matrix:
        gram = MatrixGram(gram, y.argsort(kind="stable"))

    wanted, report = np.array([0, 2]), backend.xp.zeros((2, int(Report.WIDTH)))
    requests = batch.requests(wanted, steps=10**5, tol=1e-2)
    settings = p.constraints, 1.3, budget
    backend.solve_whole(gram.source, gram.dtype, batch.variables, requests, *settings, report)
    (b, scores), (report,) = batch.download(), backend.download(report)

    assert_array_equal(b[:, owners == 1], p.start[:, owners == 1])
    assert np.all((p.lower <= b) & (b <= p.upper))
    assert_allclose(scores, within @ b.sum(axis=0), rtol=0, atol=2e3 * np.finfo(dtype).eps)
    gradient = scores + p.linear
    for line, problem in zip(report, wanted, strict=True):
        own = owners == problem
        for constraint in range(p.constraints):
            members = own & p.in_constraint(constraint) & np.ones(b.shape, bool)
            low, high = (
                gradient[members & (b < p.upper)].min(),
                gradient[members & (b > p.lower)].max(),
            )
            assert_array_equal(line[2 * constraint : 2 * constraint + 2], [low, high])
            assert high - low <= 1e-2 and abs((b - p.start)[members].sum()) < 1e-11
        gained = np.count_nonzero(b[:, own]) - np.count_nonzero(p.start[:, own])
        assert line[Report.STEPS] > 0 and line[Report.NEW_SUPPORT] == gained
    return b
