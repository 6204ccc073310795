"""The self-test passes a sound device, catches a faulty one, and keeps work away from that."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, SVCCV, SVR, _backends, kernel_matrix, show_versions
from gpusvm._backends import Backend, choose_backend, cuda_backend, fault_of, self_test, verdicts
from gpusvm._backends.cuda import CudaBackend, launch
from gpusvm._backends.self_test import ROUTINES, VARIANTS, fault_in
from gpusvm._backends.types import Epilogue, Layout, Term
from gpusvm._kernels.gram import Gram

from ..support.faults import WRONG_TILES, raising
from ..support.instantiations import INSTANTIATIONS
from ..support.oracle import assert_truthful, blobs, pixels, thinned
from ..support.transfers import send

# The primitive and variant that must be blamed, and the text that is replaced.
FAULTS = [
    ("convert", "lengths", "total = warp_sum(total);", ""),
    ("convert", "dense", "centre[k]", "centre[k % WARP]"),
    ("convert", "CSR", "indptr ? indptr[row] :", "indptr ? 0 :"),
    ("tiles", "dense float32", "__syncthreads();  // The features are staged.", ""),
    ("tiles", "IDENTITY of dense", "if (job.mirrored) mirror", "if (false) mirror"),
    ("tiles", "POWER", "x *= x)", "x *= 1)"),
    ("tiles", "EXP2", "exp2(lesser(x, T(0)))", "exp2(T(0.999) * x)"),
    ("tiles", "TANH of dense float64", "tanh(x)", "T(tanh(float(x)))"),
    ("tiles", "TANH of dense float32", "if (link == TANH) return tanh(x);", ""),
    ("tiles", "CSR", "entry = next[entry])", "entry = -1)"),
    ("tiles", "stored", "* blocks + own_block]", "* blocks]"),
    ("products", "dense", "job.column_stride] += sum", "job.column_stride] = sum"),
    ("products", "dense", "*out = before + sum", "*out = -sum"),
    ("select", "members", "other < variable", "other > variable"),
    ("select", "rows", "request.start : v % positions", "request.start : 0"),
    ("screen", "flags", "gradient <= own[1]", "gradient < own[1]"),
    ("screen", "counts", "% WARP == 0 && found", "== 0 && found"),
    ("solve_subproblems", "coefficients", "(diagonals[i] - from_i", "(diagonals[i] + from_i"),
    ("solve_subproblems", "coefficients", "request.problem / copies", "0"),
    ("solve_subproblems", "moves", "earlier += other < warp", "earlier += other > warps"),
    ("deal", "members", "value > most", "value >= most"),
    ("deal", "members", "lane < warp ?", "lane > warp ?"),
    ("deal", "coefficients", "slot] = v < 0 ? 0 : coefficients[v]", "slot] = 0"),
    ("deal", "centres", "* GOLDEN * positions", "* positions"),
    ("join", "coefficients", "turn < LENGTH_SWEEPS * CELLS", "turn < 2 * CELLS"),
    ("join", "coefficients", "totals[c][other] *", "totals[other][c] *"),
    ("join", "coefficients", "linear[v] - low", "linear[v]"),
    ("join", "scores", "scores[position] += total", "scores[position] -= total"),
    ("join", "counts", "(length_of[c] == 1) *", "(length_of[c] > 0) *"),
    ("join", "cleared", "changes[cell * positions + position] = 0", ""),
]


@pytest.fixture
def faulty(untested, monkeypatch):
    """GPUs that compute wrong tiles, and that `auto` would choose for any data."""
    monkeypatch.setattr(_backends, "WORTH_A_GPU", 0)
    untested.state.edit = lambda code: code.replace(*WRONG_TILES)
    return untested


@pytest.mark.parametrize(("term", "layout"), VARIANTS)
def test_a_sound_backend_passes(backend, term, layout):
    own = [routine for routine in ROUTINES if routine[2:] == (term, layout)]
    assert {fault_in(backend, routine) for routine in own} == {None}


def test_every_link_is_asked():
    """So a backend that lacks a link's case fails `test_a_sound_backend_passes`."""
    assert self_test.values.EPILOGUES.keys() == set(
        Epilogue
    ) and self_test.values.TERMS.keys() == set(Term)


def test_every_primitive_and_kernel_is_asked(untested, monkeypatch):
    methods = {name for name in vars(Backend) if not name.startswith("_")}
    others = {"active", "serial_blas", "free_bytes", "asarray", "download", "repeat"}
    others |= {"repays_loading", "zeros"}
    assert self_test.QUESTIONS.keys() == methods - others | {"transfers", "matmul"}

    launched, compiled = set(), launch._compiled
    monkeypatch.setattr(launch, "_compiled", lambda *a: launched.add(a[-1]) or compiled(*a))
    state, held = untested.state, untested.state.used
    fault_of(cuda_backend(1))
    assert state.counts["launches"] < 150 and state.counts["syncs"] < 80
    assert state.peak - held < 1 << 20 and state.used <= held
    assert not any(name.endswith((", 1>", ", 2>")) or "true" in name for name in launched)
    assert not any("quantise" in name for name in launched)
    for variant in VARIANTS:
        fault_of(cuda_backend(1), *variant)
    left = {name for names in INSTANTIATIONS.values() for name in names} - launched
    assert left == {"multiplied_tiles<float>", "multiplied_tiles<double>"}  # test_cuda_paths.py


@pytest.fixture
def kernels(untested, monkeypatch):
    """Those launched by the self-test, and by the work, which must never be the first."""
    asked, used, now, compiled = set(), set(), [], launch._compiled

    def asking(*given):
        now.append(given)
        return (fault_in(*given), now.pop())[0]

    def launching(*given):
        (asked if now else used).add(given[-1])
        assert used <= asked
        return compiled(*given)

    monkeypatch.setattr(verdicts, "fault_in", asking)
    monkeypatch.setattr(launch, "_compiled", launching)
    return asked, used


USES = {
    "float32": lambda X, y: SVC(device="cuda", precision="float32").fit(X, y),
    "float64": lambda X, y: SVC(device="cuda").fit(X.astype("f4"), y),
    "cells": lambda X, y: SVR(device="cuda", tol=0.1).fit(X, y),
    "sparse": lambda X, y: SVC(device="cuda", kernel="laplacian").fit(thinned(X), y),
    "bytes": lambda *_: SVC(device="cuda", tol=0.5).fit(*pixels(260, 64)),
    "stored": lambda X, y: SVC(device="cuda", kernel="precomputed").fit(X @ X.T, y),
    "predict": lambda X, y: SVC().fit(X, y).set_params(device="cuda").predict(X),
    "matrix": lambda X, _: kernel_matrix(cuda_backend().asarray(X), kernel="laplacian"),
}


@pytest.mark.parametrize("use", USES)
def test_only_what_is_used_is_compiled_and_it_is_tested_first(kernels, monkeypatch, use):
    if use == "cells":
        cut_into_cells(monkeypatch, lambda options: options[0])
    USES[use](*blobs(60))
    asked, used = kernels
    assert used and asked - used <= {"add_partials"}  # It comes with any product.
    assert ("shorten_moves" in used) == (use == "cells")


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_fault_that_shows_in_the_middle_of_a_fit(untested, monkeypatch, device):
    (X, y), seen = blobs(60), []
    cut_into_cells(monkeypatch, lambda options: options[0])
    untested.state.edit = lambda code: code.replace("scores[position] += total", "")
    model, rows = SVR(device=device), untested.asarray(X)
    if device == "cuda":
        with pytest.raises(RuntimeError, match="self-test in join"):
            model._fit(rows, y, None, seen.append)
        assert seen and not hasattr(model, "support_")
        return
    with pytest.warns(RuntimeWarning, match="Using the CPU. cuda:0 .* in join") as caught:
        assert model.fit(rows, y).device_ == "cpu"
    assert len(caught) == 1
    assert_array_equal(model.dual_coef_, SVR(device="cpu").fit(X, y).dual_coef_)


def test_a_fit_that_begins_again_measures_its_new_pace(untested, monkeypatch):
    untested.state.edit = lambda code: code.replace("request.problem / copies", "0")
    (X, y), sampled, sample = blobs(60), set(), Gram.sample_product
    monkeypatch.setattr(
        Gram, "sample_product", lambda gram, n: sampled.add(gram.backend.name) or sample(gram, n)
    )
    with pytest.warns(RuntimeWarning, match="in solve_subproblems"):
        SVC(max_time=1e6).fit(untested.asarray(X), y)
    assert sampled == {"cuda:0", "cpu"}


def test_prediction_takes_floats_if_the_byte_code_is_faulty(untested):
    untested.state.edit = lambda code: code.replace("k % 4 * 8", "k % 4 * 7")
    X, y = pixels(400, 64)
    model = SVC(device="cpu", C=0.01).fit(X, y)
    expected = model.decision_function(X[:9])
    assert_allclose(model.set_params(device="cuda").decision_function(X[:9]), expected, atol=1e-6)
    assert any(fault for own in _backends.VERDICTS.values() for fault in own.values())


def test_a_distance_is_tested_when_a_fit_needs_it(untested):
    untested.state.edit = lambda code: code.replace("fabs(x - z)", "x - z")
    SVC(device="cuda:1").fit(*blobs(30))
    with pytest.raises(RuntimeError, match=r"in tiles \(wrong answer for MANHATTAN"):
        SVC(kernel="laplacian", device="cuda:1").fit(*blobs(30))


@pytest.mark.parametrize(
    ("primitive", "old", "new"),
    [
        ("quantise", "fabs(multiple - code) <= slack &&", ""),
        ("tiles", "k % 4 * 8", "k % 4 * 7"),
        ("tiles", "right_sums[2 * source + 1]", "right_sums[2 * source]"),
        ("tiles", "__dp4a(x, z, total)", "__dp4a(x & 0x7f7f7f7f, z, total)"),
    ],
)
def test_rows_stay_floats_if_the_byte_code_is_faulty(untested, primitive, old, new):
    untested.state.edit = lambda code: code.replace(old, new)
    X, y = pixels(260, 64)
    model = SVC(device="cuda:1", tol=0.1).fit(X, y)
    assert assert_truthful(model, X, y) <= 2
    assert _backends.fault_of(cuda_backend(1), layout=Layout.QUANTISED).primitive == primitive


@pytest.mark.parametrize(("primitive", "variant", "old", "new"), FAULTS)
def test_a_corrupt_kernel_is_named(untested, primitive, variant, old, new):
    assert sum(launch.source(file).count(old) for file in INSTANTIATIONS) == 1
    untested.state.edit = lambda code: code.replace(old, new)
    with pytest.raises(RuntimeError, match=rf"cuda:1 .* in {primitive} \(wrong answer .*{variant}"):
        choose_backend("cuda:1", None, 0, sparse=True)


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
    with pytest.raises(RuntimeError, match=rf"self-test in convert \(.*{symptom}"):
        SVC(device="cuda").fit(*blobs(30))


def test_a_wrong_scatter_is_named(untested, monkeypatch):
    monkeypatch.setattr(CudaBackend, "scatter", lambda *_: None)
    assert fault_of(cuda_backend()).primitive == "scatter"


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
    monkeypatch.setattr(
        verdicts, "fault_in", lambda b, own: tested.append((b.name, own)) or fault_in(b, own)
    )

    def choose(device):
        together.wait()
        return choose_backend(device, None, 0).name

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(choose, devices := ["cuda:0", "cuda:1"] * 8)) == devices
    assert len(set(tested)) == len(tested) and {name for name, _ in tested} == set(devices)


def test_moving_data_needs_no_test(untested):
    X, y = blobs(30)
    rows = untested.asarray(X)
    SVC(device="cpu").fit(rows, y).predict(rows)
    SVC().fit(X, untested.asarray(y))
    kernel_matrix(rows)
    assert _backends.VERDICTS == {}


@pytest.mark.parametrize("layout", [np.asarray, thinned], ids=["dense", "csr"])
@pytest.mark.parametrize("first", ["host fit", "device fit", "host predict", "device predict"])
def test_auto_warns_once_and_uses_the_cpu(faulty, first, layout):
    X, y = blobs(45)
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
    with pytest.warns(RuntimeWarning, match="Using the CPU. cuda:0 .* in tiles") as caught:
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
            with pytest.raises(RuntimeError, match="cuda:0 failed its self-test in tiles"):
                use(*arguments)


def test_models_from_a_sound_gpu_share_one_warning(faulty):
    X, y = blobs(30)
    with pytest.warns(RuntimeWarning, match="self-test in tiles") as caught:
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
    with pytest.warns(RuntimeWarning, match="self-test in tiles"):
        K = kernel_matrix(faulty.csr_matrix(X))
    faulty.state.edit = raising(AssertionError("a kernel was launched"))
    for answer in (K, kernel_matrix(faulty.asarray(X.toarray()), faulty.csr_matrix(X))):
        assert_allclose(faulty.asnumpy(answer), kernel_matrix(X), atol=1e-13)


def test_info_tests_routines_that_its_small_fit_does_not_reach(untested, capsys):
    untested.state.edit = lambda code: code.replace("scores[position] += total", "")
    show_versions()
    assert "self-test in join" in capsys.readouterr().out.splitlines()[-1]


def test_info_shows_the_failure(faulty, capsys):
    show_versions()
    line = capsys.readouterr().out.splitlines()[-1]
    assert line.startswith("cuda:1: emulated GPU, fails") and "self-test in tiles" in line
