"""The audit, with parts of a backend broken on purpose.

Everywhere else in the tests a firing of the audit is an error; see `filterwarnings`.
"""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm import SVC, SVCCV
from gpusvm._backends import choose_backend
from gpusvm._backends.types import Report
from gpusvm._kernels.formulas import KERNELS as KINDS
from gpusvm._kernels.layout import to_device
from gpusvm._kernels.training import FeatureSet, PrecomputedSet
from gpusvm._solvers.checks import audit
from gpusvm._solvers.checks.audit import AuditError, AuditWarning

from ..support.oracle import assert_truthful, blobs, kernel_values, noisy_sign, noisy_wave, thinned
from ..support.scenarios import MODELS
from ..support.thresholds import turn_down


def scaled(out):
    out *= 1.02


def partly_lost(out):
    out[3::8] = 0


def shifted(out):
    out[1:] = out[:-1].copy()


def not_a_number(out):
    out[-1:] = np.nan


def misreported_moves(variables, sets, report):
    sets.moved_by[...] *= 0.9


def lost_move(variables, sets, report):
    report[:, Report.MOVED] = (report[:, Report.MOVED] - 1).clip(0)


def broken_sum(variables, sets, report):
    variables.coefficients[variables.coefficients > 0] *= 0.9


def early_end(variables, sets, report):
    report[...] = 0


FAULTS = [
    *(("kernel_products", harm) for harm in (scaled, partly_lost, shifted, not_a_number)),
    *(("kernel_blocks", harm) for harm in (scaled, partly_lost, shifted, not_a_number)),
    *(("solve_subproblems", h) for h in (misreported_moves, lost_move, broken_sum, early_end)),
]


def corrupt(patch, device, primitive, harm, times=np.inf, after=0):
    """Harm what a primitive returns, `times` times. Returns a list with an item for each."""
    cls, calls, harmed = type(choose_backend(device, None, 0)), [], []
    sound = getattr(cls, primitive)

    def memory(array):
        if isinstance(array, tuple):
            return type(array)(*map(memory, array))
        return array if isinstance(array, np.ndarray) else array.hidden

    def broken(self, *arguments):
        sound(self, *arguments)
        calls.append(primitive)
        if len(calls) > after and len(harmed) < times:
            solves = primitive == "solve_subproblems"
            outputs = (*arguments[:2], arguments[6]) if solves else arguments[-1:]
            if primitive == "solve_whole":
                outputs = (arguments[2].scores,)
            harmed.append(harm(*map(memory, outputs)))

    patch.setattr(cls, primitive, broken)
    return harmed


@pytest.fixture(params=["cpu", "emulated"])
def breakable(request, monkeypatch):
    """A device whose small fits select, shrink and cache, and a row count that it can bear."""
    if request.param == "emulated":
        request.getfixturevalue("emulated")
    turn_down(monkeypatch, lambda options: options[0], None)
    monkeypatch.setattr(audit, "FEW_VALUES", 0)
    return ("cpu", 600) if request.param == "cpu" else ("cuda:1", 70)


@pytest.mark.parametrize("times", [1, np.inf], ids=["once", "always"])
@pytest.mark.parametrize("at", range(len(FAULTS)), ids=[f"{p}-{h.__name__}" for p, h in FAULTS])
def test_no_fault_gives_a_wrong_model_in_silence(breakable, monkeypatch, at, times):
    (device, rows), (primitive, harm) = breakable, FAULTS[at]
    for name in MODELS if device == "cpu" else [MODELS[at % 5]]:
        X, y = noisy_wave(rows) if name.endswith("SVR") else noisy_sign(rows)
        model = getattr(gpusvm, name)(device=device, max_iter=10 * rows)
        with monkeypatch.context() as patch, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            # The first tiles only choose the precision and look for repeated rows.
            harmed = corrupt(
                patch, device, primitive, harm, times, 4 * (primitive == "kernel_blocks")
            )
            try:
                model.fit(X, y)
            except AuditError:
                assert times > 1 and not hasattr(model, "support_")
                continue
        assert harmed
        if times == 1 or not {AuditWarning, ConvergenceWarning} & {w.category for w in caught}:
            assert_truthful(model, X, y)
            assert not model.fit_status_ or ConvergenceWarning in {w.category for w in caught}


@pytest.mark.parametrize("harm", [scaled, partly_lost, shifted, not_a_number])
@pytest.mark.parametrize("name", MODELS)
def test_a_fault_in_a_problem_that_is_solved_whole_is_repaired(monkeypatch, name, harm):
    X, y = noisy_wave(200) if name.endswith("SVR") else noisy_sign(200)
    corrupt(monkeypatch, "cpu", "solve_whole", harm, times=1)
    with pytest.warns(AuditWarning):
        model = getattr(gpusvm, name)(device="cpu").fit(X, y)
    assert assert_truthful(model, X, y) <= 1


def test_a_passing_fault_is_repaired_and_a_lasting_one_raises(breakable, monkeypatch):
    (X, y), model = blobs(breakable[1]), SVC(device=breakable[0], max_iter=5000)
    with monkeypatch.context() as patch, pytest.warns(AuditWarning, match="score is off by"):
        corrupt(patch, model.device, "kernel_products", partly_lost, times=1)
        model.fit(X, y)
    assert assert_truthful(model, X, y) <= 1

    corrupt(monkeypatch, model.device, "kernel_products", scaled)
    before = model.dual_coef_
    with pytest.raises(AuditError, match=f"on {model.device} failed its audit twice"):
        model.fit(X, y)
    assert model.dual_coef_ is before


@pytest.mark.parametrize("solver", ["smo", "pg"])
def test_a_miscompiled_kernel_is_caught(emulated, solver):
    emulated.state.edit = lambda code: code.replace("scale * total +", "scale * total * T(0.99) +")
    with pytest.raises(AuditError):
        SVC(device="cuda", solver=solver).fit(*noisy_sign(40))


@pytest.mark.parametrize("kernel", ["precomputed", lambda a, b: a @ b.T], ids=["given", "called"])
@pytest.mark.parametrize("cache_size", [None, 0.01])
def test_other_kernels_are_audited(monkeypatch, kernel, cache_size):
    X, y = noisy_sign(100)
    for primitive in ("kernel_products", "solve_whole"):
        corrupt(monkeypatch, "cpu", primitive, scaled)
    with pytest.raises(AuditError):
        SVC(kernel=kernel, cache_size=cache_size, max_iter=999).fit(X @ X.T, y)


def test_folds_and_warm_starts_are_audited(monkeypatch):
    X, y = noisy_sign(300)
    warm = SVC(warm_start=True).fit(X, y)
    for model, primitive, after, message in [
        (warm, "kernel_products", 0, "failed its audit"),
        (SVC(probability=True), "kernel_products", 0, "failed its audit"),  # The main fit has none.
        (SVCCV(Cs=[1, 2], gammas=1, refit=False), "solve_whole", 1, "5 of 10 fits were repaired"),
    ]:
        with monkeypatch.context() as patch, pytest.warns(AuditWarning, match=message):
            corrupt(patch, "cpu", primitive, partly_lost, times=1, after=after)
            model.fit(X, y)


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid", "precomputed"])
@pytest.mark.parametrize("form", [np.asarray, thinned, sparse.csr_matrix])
def test_the_reference_uses_no_primitive(backend, monkeypatch, name, form):
    X = noisy_sign(50)[0] + 1e3 * (name == "rbf" and form is not thinned)
    K = kernel_values(X, X, "poly" if name == "precomputed" else name, 0.2, 3, 0.5)
    data = PrecomputedSet(backend, None, K, None)
    if name != "precomputed":
        data = FeatureSet(backend, KINDS[name](0.2, 3, 0.5), to_device(backend, form(X)), None)
    for primitive in ("kernel_blocks", "kernel_products", "prepare_rows"):
        monkeypatch.delattr(type(backend), primitive)
    sample, rows = np.array([1, 7, 49]), np.arange(40)[::-1].copy()
    (values,) = backend.download(data.reference(sample).values(rows))
    assert_allclose(values, K[np.ix_(rows, sample)], atol=1e-12)


def test_the_sample_has_rows_of_each_kind_in_every_problem(monkeypatch):
    (X, y), seen, recompute = blobs(3000, classes=5, spread=1.5), [], audit._recompute
    X[17] *= 20
    monkeypatch.setattr(audit, "_recompute", lambda *a: seen.append((a[1], a[3])) or recompute(*a))
    SVC().fit(X, y), SVC().fit(X, y)
    (point, rows), (_, again) = seen
    sampled = np.isin(point.problems.rows, rows)
    sizes = np.abs(point.dual_coef[sampled])
    assert min((sizes == 0).sum(), (sizes == 1).sum(), (sizes % 1 > 0).sum()) >= 8
    assert point.problems.reduce(np.logical_or, sampled[None]).all()
    assert 17 in rows and len(rows) < 100 and rows.tolist() == again.tolist()


@pytest.mark.parametrize("name", ["SVR", "NuSVC"])
def test_rounding_in_long_sums_is_a_stall_and_no_fault(name):
    X, y = noisy_sign(3000, 10)
    with pytest.warns(ConvergenceWarning, match="stalled|no margin"):
        getattr(gpusvm, name)(kernel="linear").fit(X + 1e9, y)
