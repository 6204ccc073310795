"""The self-test passes a sound device, catches a faulty one, and keeps work away from that."""

import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVCCV, _backends, kernel_matrix, show_versions
from gpusvm._backends import Backend, choose_backend, cuda_backend, self_test
from gpusvm._backends.cuda import CudaBackend, first_use, launch
from gpusvm._backends.self_test import FULL_TEST, SMALL_TEST, first_fault
from gpusvm._backends.types import Epilogue, Term
from gpusvm._estimators.prediction.predictor import FEW_ROWS
from gpusvm._solvers.checks.audit import AuditError

from ..support.faults import WRONG_TILES, raising
from ..support.instantiations import INSTANTIATIONS
from ..support.oracle import blobs, thinned
from ..support.transfers import send

# The primitive and the question that the small test must blame, and the text that is replaced.
FAULTS = [
    ("prepare_rows", "lengths", "total = warp_sum(total);", ""),
    ("prepare_rows", "dense", "centre[k]", "centre[k % WARP]"),
    ("prepare_rows", "CSR", "indptr ? indptr[row] :", "indptr ? 0 :"),
    ("kernel_blocks", "dense float32", "__syncthreads();  // The features are staged.", ""),
    ("kernel_blocks", "IDENTITY of dense", "if (job.mirrored) mirror", "if (false) mirror"),
    ("kernel_blocks", "POWER", "x *= x)", "x *= 1)"),
    ("kernel_blocks", "EXP2", *WRONG_TILES),
    ("kernel_blocks", "TANH of dense float32", "if (epilogue == TANH) return tanh(x);", ""),
    ("kernel_products", "dense", "job.column_stride] += sum", "job.column_stride] = sum"),
    ("kernel_products", "dense", "*out = before + sum", "*out = -sum"),
    ("linear_map", "CSR", "place / height * stride", "0"),
    ("select", "members", "other < variable", "other > variable"),
    ("select", "rows", "request.start : v % positions", "request.start : 0"),
    ("screen", "flags", "gradient <= own[1]", "gradient < own[1]"),
    ("screen", "counts", "% WARP == 0 && found", "== 0 && found"),
    ("solve_subproblems", "coefficients", "(diagonals[i] - from_i", "(diagonals[i] + from_i"),
    ("solve_subproblems", "coefficients", "request.problem / folds", "0"),
    ("solve_subproblems", "moves", "earlier += other < warp", "earlier += other > warps"),
]

# Faults in kernel values that only the full test finds: the question, the edit, and a model and
# a layout of rows that meet it.
DEEP_FAULTS = {
    "float64": (
        "IDENTITY of dense float64",
        ("return scale * total +", "return scale * total * T(sizeof(T) == 8 ? 0.99 : 1) +"),
        {"precision": "float64"},
        np.asarray,
    ),
    "CSR": ("CSR", ("= left.values[at], z", "= T(0.9) * left.values[at], z"), {}, thinned),
    "manhattan": ("MANHATTAN", ("fabs(x - z)", "fabs(x + z)"), {"kernel": "laplacian"}, np.asarray),
    "chi2": ("CHI2", ("/ (x + z))", "/ (x + x + z))"), {"kernel": "chi2"}, abs),
}
# Others of those: the question, and the edit.
SUBTLE_FAULTS = {
    "TANH of dense float64": ("tanh(x)", "T(tanh(float(x)))"),
    "CSR": ("entry = next[entry])", "entry = -1)"),
    "stored": ("* blocks + own_block]", "* blocks]"),
}


def corrupt(cupy, old, new):
    assert sum(launch.source(file).count(old) for file in INSTANTIATIONS) == 1
    cupy.state.edit = lambda code: code.replace(old, new)


def line_of_info(capsys):
    show_versions()
    return capsys.readouterr().out.splitlines()[-1]


@pytest.fixture
def faulty(untested, monkeypatch):
    """GPUs that compute wrong tiles, and that `auto` would choose for any data."""
    monkeypatch.setattr(_backends, "WORTH_A_GPU", 0)
    untested.state.edit = lambda code: code.replace(*WRONG_TILES)
    return untested


def test_a_sound_backend_passes_the_small_test(backend):
    assert first_fault(backend, SMALL_TEST) is None


@pytest.mark.slow
def test_a_sound_backend_passes_the_full_test(backend):
    assert first_fault(backend, FULL_TEST) is None


def test_every_epilogue_and_term_is_asked():
    """So a backend that lacks the case for one fails the full test."""
    assert self_test.values.EPILOGUES.keys() == set(Epilogue)
    assert self_test.values.TERMS.keys() == set(Term)


def test_the_small_test_asks_every_primitive():
    methods = {name for name in vars(Backend) if not name.startswith("_")}
    others = {"active", "free_bytes", "asarray", "download", "repeat", "each", "zeros"}
    asked = {routine.primitive for routine in SMALL_TEST}
    assert asked == self_test.QUESTIONS.keys() == methods - others | {"transfers", "matmul"}


@pytest.fixture
def launched(untested, monkeypatch):
    """The instantiations that have been launched."""
    names, compiled = set(), launch._compiled

    def noting(cupy, device, file, name):
        names.add(name)
        return compiled(cupy, device, file, name)

    monkeypatch.setattr(launch, "_compiled", noting)
    return names


def test_the_small_test_is_small_and_is_taken_once(untested, launched):
    state, held = untested.state, untested.state.used
    choose_backend("cuda:1", None, 0)
    assert 0 < state.counts["launches"] < 150 and state.counts["syncs"] < 80
    assert state.peak - held < 1 << 20 and state.used <= held
    assert {name for name in launched if "tiles" in name} == {"computed_tiles<float, false, 0>"}
    state.reset()
    choose_backend("cuda:1", None, 0)
    assert state.counts["launches"] == 0


@pytest.mark.slow
def test_info_launches_every_kernel(launched, capsys):
    assert line_of_info(capsys) == "cuda:1: emulated GPU, works"
    left = {name for names in INSTANTIATIONS.values() for name in names} - launched
    assert left == {"multiplied_tiles<float>", "multiplied_tiles<double>"}  # cuda/test_paths.py


@pytest.mark.slow
@pytest.mark.parametrize(("primitive", "asked", "old", "new"), FAULTS)
def test_a_corrupt_kernel_is_named(untested, primitive, asked, old, new):
    corrupt(untested, old, new)
    with pytest.raises(RuntimeError, match=rf"cuda:1 .* in {primitive} \(wrong answer .*{asked}"):
        choose_backend("cuda:1", None, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "edit"),
    [*SUBTLE_FAULTS.items(), *((asked, edit) for asked, edit, _, _ in DEEP_FAULTS.values())],
)
def test_info_names_a_fault_that_the_small_test_passes(untested, capsys, asked, edit):
    corrupt(untested, *edit)
    assert first_use.verdict(cuda_backend(1)) is None
    line = line_of_info(capsys)
    assert re.search(rf"fails: cuda:1 .* in kernel_blocks \(wrong answer .*{asked}", line), line


@pytest.fixture(
    params=[
        name if name == "float64" else pytest.param(name, marks=pytest.mark.slow)
        for name in DEEP_FAULTS
    ]
)
def deep_fault(request, untested):
    """A model for a GPU that passes the small test but computes its kernel wrongly, and data."""
    _, edit, parameters, layout = DEEP_FAULTS[request.param]
    corrupt(untested, *edit)
    X, y = blobs(60)
    return SVC(device="cuda:1", **parameters), layout(X), y


def test_the_audit_refuses_a_fit_that_meets_such_a_fault(deep_fault):
    model, X, y = deep_fault
    with pytest.raises(AuditError, match="on cuda:1 failed its audit twice"):
        model.fit(X, y)
    assert not hasattr(model, "support_")


def test_the_trial_keeps_such_a_fault_out_of_predictions(deep_fault):
    model, X, y = deep_fault
    expected = model.set_params(device="cpu").fit(X, y).decision_function(X)
    with pytest.warns(RuntimeWarning, match="cuda:1"):
        found = model.set_params(device="cuda:1").decision_function(X)
    assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("old", "new", "symptom"),
    [
        ("double total = 0;", "double total = ;", "CalledProcessError"),
        ("if (row >= height)", "if (row >= height || !threadIdx.x)", "barrier"),
    ],
    ids=["compile", "launch"],
)
def test_an_exception_is_a_failure(untested, old, new, symptom):
    untested.state.edit = lambda code: code.replace(old, new)
    with pytest.raises(RuntimeError, match=rf"self-test in prepare_rows \(.*{symptom}"):
        SVC(device="cuda").fit(*blobs(30))


def test_a_wrong_scatter_is_named(untested, monkeypatch):
    monkeypatch.setattr(CudaBackend, "scatter", lambda *_: None)
    assert first_use.verdict(cuda_backend()).primitive == "scatter"


def test_data_is_not_taken_through_wrong_transfers(untested, monkeypatch):
    X, y = blobs(30)
    monkeypatch.setattr(untested, "asnumpy", lambda a: np.flip(a.hidden).copy())
    with pytest.raises(RuntimeError, match="self-test in transfers"):
        SVC().fit(untested.asarray(X), y)
    with pytest.warns(RuntimeWarning, match="self-test in transfers"):
        assert choose_backend("auto", None, np.inf).name == "cpu"


def test_running_out_of_memory_is_no_verdict(untested):
    state = untested.state
    state.limit = state.used + 50_000
    with pytest.raises(MemoryError, match="bytes free"):
        choose_backend("cuda", None, 0)
    state.reset()
    state.edit = raising(RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"))
    with pytest.raises(MemoryError, match="too full"):
        choose_backend("auto", None, np.inf)
    state.reset()
    assert choose_backend("cuda", None, 0).name == "cuda:0"
    assert state.counts["solve_subproblems"] > 0


def test_each_gpu_is_tested_once_by_many_threads(untested, monkeypatch):
    tested, together = [], threading.Barrier(8, timeout=120)

    def noting(gpu, routines):
        tested.append(gpu.name)
        return first_fault(gpu, routines)

    monkeypatch.setattr(first_use, "first_fault", noting)

    def choose(device):
        together.wait()
        return choose_backend(device, None, 0).name

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(choose, devices := ["cuda:0", "cuda:1"] * 8)) == devices
    assert sorted(tested) == ["cuda:0", "cuda:1"]


def test_moving_data_needs_no_test(untested):
    X, y = blobs(30)
    rows = untested.asarray(X)
    SVC(device="cpu").fit(rows, y).predict(rows)
    SVC().fit(X, untested.asarray(y))
    kernel_matrix(rows)
    assert first_use.VERDICTS == {}


@pytest.mark.parametrize("layout", [np.asarray, thinned], ids=["dense", "csr"])
@pytest.mark.parametrize("first", ["host fit", "device fit", "host predict", "device predict"])
def test_auto_warns_once_and_uses_the_cpu(faulty, first, layout):
    X, y = blobs(FEW_ROWS + 2)  # A smaller request on the host would look for no GPU.
    X = layout(X)
    rows = faulty.csr_matrix(X) if layout is thinned else faulty.asarray(X)
    model = SVC(device="cpu").fit(X, y)
    expected = model.decision_function(X)
    model.set_params(device="auto")
    uses = {
        "host fit": lambda: SVC().fit(X, y).decision_function(X),
        "device fit": lambda: SVC().fit(rows, y).decision_function(X),
        "host predict": lambda: model.decision_function(X),
        "device predict": lambda: faulty.asnumpy(model.decision_function(rows)),
    }
    with pytest.warns(RuntimeWarning, match="Using the CPU. cuda:0 .* in kernel_blocks") as caught:
        assert_array_equal(uses[first](), expected)
    assert len(caught) == 1
    faulty.state.edit = raising(AssertionError("a kernel was launched"))
    with warnings.catch_warnings(action="error"):
        for use in uses.values():
            assert_array_equal(use(), expected)
        assert SVCCV(Cs=1, gammas=1, cv=2).fit(rows, y).best_estimator_.device_ == "cpu"


@pytest.mark.parametrize("device", ["cuda", "cuda:0"])
def test_a_named_gpu_raises_every_time(faulty, device):
    X, y = blobs(30)
    rows, model = faulty.asarray(X), SVC(device="cpu").fit(X, y).set_params(device=device)
    for given in (X, rows):
        for use, arguments in [(model.fit, (given, y)), (model.predict, (given,))]:
            with pytest.raises(RuntimeError, match="cuda:0 failed its self-test in kernel_blocks"):
                use(*arguments)


def test_models_from_a_sound_gpu_share_one_warning(faulty):
    X, y = blobs(30)
    with pytest.warns(RuntimeWarning, match="self-test in kernel_blocks") as caught:
        for _ in range(2):
            model = SVC().fit(X, y)
            expected, model.device_ = model.predict(X), "cuda:0"
            assert_array_equal(model.predict(X), expected)
    assert len(caught) == 1


def test_a_fault_of_one_gpu_leaves_the_other(untested):
    X, y = blobs(30)
    untested.state.edit = lambda c: c.replace(*WRONG_TILES) if untested.machine.current == 0 else c
    with pytest.warns(RuntimeWarning, match="cuda:0"):
        assert SVC().fit(untested.asarray(X), y).device_ == "cpu"
    assert SVC().fit(send("cuda:1", X), y).device_ == "cuda:1"


def test_sparse_kernel_matrix_uses_the_cpu(faulty):
    X = thinned(blobs(45)[0])
    with pytest.warns(RuntimeWarning, match="self-test in kernel_blocks"):
        K = kernel_matrix(faulty.csr_matrix(X))
    faulty.state.edit = raising(AssertionError("a kernel was launched"))
    for answer in (K, kernel_matrix(faulty.asarray(X.toarray()), faulty.csr_matrix(X))):
        assert_allclose(faulty.asnumpy(answer), kernel_matrix(X), atol=1e-13)


def test_info_shows_the_failure(faulty, capsys):
    line = line_of_info(capsys)
    assert line.startswith("cuda:1: emulated GPU, fails") and "self-test in kernel_blocks" in line
