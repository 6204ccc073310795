"""Saving, pickling and converting models."""

import bz2
import errno
import gzip
import itertools
import json
import lzma
import os
import pickle
import pickletools
import re
import stat
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline, make_pipeline

import gpusvm
from gpusvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gpusvm._estimators.state import FORMAT
from gpusvm._io.steps import OWN_STEPS, SCALERS

from ..support.oracle import blobs, dense, kernel_values, libsvm_values, thinned

X, Y = blobs(60, classes=4)
CASES = {
    "binary": (SVC(gamma=1 / 3, probability=True), X, 5 - 12 * (Y % 2)),
    "multiclass": (SVC(kernel="poly", coef0=1, degree=2, probability=True), X, Y),
    "nu sparse": (NuSVC(gamma=1 / 3, probability=True), thinned(X), Y),
    "precomputed": (SVC(kernel="precomputed"), kernel_values(X, X, "rbf"), Y),
    "svr": (SVR(kernel="sigmoid", gamma=0.01), X, Y),
    "nu svr": (NuSVR(kernel="linear"), thinned(X), Y),
    "one class": (OneClassSVM(gamma=1 / 3), X, Y),
    "no support": (SVR(), X, np.full(60, 2.0)),
    "no support sparse": (SVR(), thinned(X), np.full(60, 2.0)),
}
BEYOND_LIBSVM = {
    "ovr": (
        SVC(multi_class="ovr", class_weight={"a": 2}),
        X,
        pd.Series(list("abcd"), dtype=object)[Y],
    ),
    "targets": (SVR(C=np.float32(2)), pd.DataFrame(X, columns=list("wxyz")), X[:, :2]),
    "hard": (SVC(C=np.inf, gamma=2, random_state=np.random.RandomState(0)), X, Y > 1),
}
STORED = Path(__file__).parents[1] / "stored"


def fitted(case):
    model, rows, y = (CASES | BEYOND_LIBSVM)[case]
    return clone(model).fit(rows, y), rows


def assert_same_answers(first, second, rows, atol=0.0):
    for method in ("predict", "decision_function", "predict_proba"):
        assert hasattr(first, method) == hasattr(second, method)
        if hasattr(first, method):
            got, expected = getattr(first, method)(rows), getattr(second, method)(rows)
            # LIBSVM stops coupling probabilities early.
            close = 5e-3 if method == "predict_proba" and atol else atol
            assert_allclose(got, expected, 0, close) if atol else assert_array_equal(got, expected)


@pytest.mark.parametrize("case", CASES | BEYOND_LIBSVM)
def test_exact_round_trip(case, tmp_path):
    model, rows = fitted(case)
    model.predict(rows)
    gpusvm.save(model, tmp_path / "model")
    for again in (gpusvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert type(again) is type(model)
        assert vars(again).keys() == vars(model).keys()
        for name, value in vars(model).items():
            if name != "random_state":
                other = getattr(again, name)
                assert_array_equal(*(dense(v) if hasattr(v, "nnz") else v for v in (other, value)))
        assert_same_answers(again, model, rows)
    texts = {arg for _, arg, _ in pickletools.genops(pickle.dumps(model)) if isinstance(arg, str)}
    assert {text for text in texts if text.startswith(("gpusvm", "cupy"))} == {"gpusvm"}


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_stored_models_of_every_format_open(version):
    """A file's name is its class, and then what is special about it."""
    record = json.loads((STORED / f"v{version}" / "answers.json").read_text())
    paths = [path for path in (STORED / f"v{version}").iterdir() if path.suffix != ".json"]
    assert {path.stem for path in paths} == record.keys() - {"rows", "table"}
    assert record.keys() >= {"SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVCCV", "SVRCV"}
    for path in paths:
        model = gpusvm.load(path) if path.suffix == ".npz" else pickle.loads(path.read_bytes())
        own = model[-1] if isinstance(model, Pipeline) else model
        assert type(own).__name__ == path.stem.split("-")[0]
        assert own.get_params().keys() == type(own)().get_params().keys()
        rows = record["rows"]
        if "table" in path.stem or "named" in path.stem:
            rows = pd.DataFrame(record["table"])[model.feature_names_in_]
        for name, expected in record[path.stem].items():
            found = getattr(model, name)
            assert_allclose(found(rows) if callable(found) else found, expected, atol=1e-12)


def test_the_stored_files_have_every_kind_of_step_and_packing():
    headers = ""
    for path in (STORED / "v3").glob("*.npz"):
        with np.load(path) as archive:
            headers += archive["header"].tobytes().decode()
    words = [*SCALERS, *(kind.__name__ for kind in OWN_STEPS), "passthrough", "output", "number"]
    assert [word for word in words if f'"{word}"' not in headers] == []
    bits = set(re.findall(r'"packed": .*?"[CF]", (null|\{)', headers))
    assert bits == {"null", "{"}


def test_what_cannot_be_saved_is_named(tmp_path):
    path = tmp_path / "model"
    with pytest.raises(ValueError, match=r"callable kernel.*joblib"):
        gpusvm.save(SVC(kernel=lambda a, b: a @ b.T).fit(X, Y), path)
    with pytest.raises(TypeError, match=r"sklearn.*SVC.*joblib"):
        gpusvm.save(make_pipeline(svm.SVC()).fit(X, Y), path)
    with pytest.raises(NotFittedError):
        gpusvm.save(SVC(), path)
    for case, message in [("ovr", "multi_class='ovr'"), ("targets", "several targets")]:
        with pytest.raises(ValueError, match=message):
            gpusvm.write_libsvm(fitted(case)[0], path)
    with pytest.raises(ValueError, match="labels are 32-bit integers, and 'a'"):
        gpusvm.write_libsvm(SVC().fit(X, np.array(list("abcd"))[Y]), path)
    assert not list(tmp_path.iterdir())


def test_the_old_file_survives_a_failed_save(tmp_path, monkeypatch):
    model, path = fitted("binary")[0], tmp_path / "model"
    gpusvm.save(model, path)
    before = path.read_bytes()

    def full_disk(file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match=r"No space.*model"):
        gpusvm.save(model, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


each_format = pytest.mark.parametrize(
    ("write", "read"), [(gpusvm.save, gpusvm.load), (gpusvm.write_libsvm, gpusvm.read_libsvm)]
)


@each_format
@pytest.mark.parametrize("name", ["m", "m.npz", "m.gz", "m.bz2", "m.xz"])
def test_any_name_is_read_back(tmp_path, write, read, name):
    model, rows = fitted("binary")
    write(model, tmp_path / name)
    assert_same_answers(read(tmp_path / name), model, rows, atol=1e-12)


@pytest.mark.parametrize(("name", "library"), [("m.gz", gzip), ("m.bz2", bz2), ("m.xz", lzma)])
def test_compressed_files_unpack_to_the_plain_one(tmp_path, name, library):
    for path in (tmp_path / name, tmp_path / "m"):
        gpusvm.write_libsvm(fitted("svr")[0], path)
    packed = (tmp_path / name).read_bytes()
    assert library.decompress(packed) == (tmp_path / "m").read_bytes()
    assert b".part" not in packed


@each_format
@pytest.mark.parametrize("mode", [0o600, 0o666, 0o750], ids=oct)
def test_a_replaced_file_keeps_its_mode_owner_and_link(tmp_path, write, read, mode):
    (model, rows), path, link = fitted("svr"), tmp_path / "model", tmp_path / "link"
    link.symlink_to("model")
    write(fitted("binary")[0], link)
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode

    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(path, *owner)
    path.chmod(mode)
    write(model, link)
    now = path.stat()
    assert (stat.S_IMODE(now.st_mode), now.st_uid, now.st_gid) == (mode, *owner)
    assert link.is_symlink()
    assert_same_answers(read(path), model, rows, atol=1e-12)


def test_paths_that_cannot_be_written_are_named(tmp_path, monkeypatch):
    model, path = fitted("svr")[0], tmp_path / "model"
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=r"symbolic links.*loop"):
        gpusvm.save(model, tmp_path / "loop")
    with pytest.raises(IsADirectoryError):
        gpusvm.save(model, tmp_path)

    path.write_text("old")
    monkeypatch.setattr(os, "access", lambda asked, _: asked != path)  # Root may write anything.
    with pytest.raises(PermissionError, match="model"):
        gpusvm.save(model, path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("obstacle", ["read-only folder", "mount point"])
@pytest.mark.parametrize("size", [100, 100_000])
def test_a_file_that_cannot_be_replaced_is_overwritten(tmp_path, monkeypatch, obstacle, size):
    (model, rows), path = fitted("svr"), tmp_path / "model"
    path.write_bytes(bytes(size))
    inode = path.stat().st_ino

    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    if obstacle == "mount point":
        monkeypatch.setattr(Path, "replace", busy)
    else:
        monkeypatch.setattr(os, "access", lambda asked, _: asked != tmp_path)
    gpusvm.save(model, path)
    assert [file.stat().st_ino for file in tmp_path.iterdir()] == [inode]
    assert_same_answers(gpusvm.load(path), model, rows)


def test_a_full_disk_spares_a_file_that_is_overwritten_in_place(tmp_path, monkeypatch):
    model, path = fitted("svr")[0], tmp_path / "model"
    path.write_text("old")

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "access", lambda asked, _: asked != tmp_path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model"):
        gpusvm.save(model, path)
    assert path.read_text() == "old"


@each_format
@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_descriptor_is_written_at_its_position(tmp_path, write, read, mode):
    (model, rows), path = fitted("svr"), tmp_path / "log"
    with path.open(mode, buffering=0) as log:
        (tmp_path / "link").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write(b"before")
        write(model, tmp_path / "link")
        log.write(b"after")
    logged = path.read_bytes()
    assert (logged[:6], logged[-5:]) == (b"before", b"after")
    path.write_bytes(logged[6:-5])
    assert_same_answers(read(path), model, rows, atol=1e-12)


@each_format
def test_through_a_pipe(write, read):
    (model, rows), (outlet, inlet) = fitted("svr"), os.pipe()
    with open(outlet), open(inlet, "w") as end:
        write(model, f"/dev/fd/{inlet}")
        end.close()
        assert_same_answers(read(f"/dev/fd/{outlet}"), model, rows, atol=1e-12)


def test_a_flipped_bit_is_an_error_or_changes_nothing(tmp_path):
    """The support vectors outgrow zipfile's read-ahead, so that NumPy can stop short of the end."""
    gpusvm.save(SVC().fit(*blobs(40, 60)), path := tmp_path / "model")
    whole, expected = path.read_bytes(), pickle.dumps(gpusvm.load(path))
    array, directory = (
        whole.index(b"(%d,)" % gpusvm.load(path).support_vectors_.size) - 65,
        whole.index(b"PK\1\2"),
    )
    places = [*range(array, array + 80), *range(directory, directory + 56), *range(-22, 0)]
    for at, bit in itertools.product(places, range(8)):
        damaged = bytearray(whole)
        damaged[at] ^= 1 << bit
        path.write_bytes(damaged)
        try:
            assert pickle.dumps(gpusvm.load(path)) == expected
        except ValueError as error:
            assert str(path) in str(error)


@each_format
def test_truncated_files(tmp_path, write, read):
    write(fitted("multiclass")[0], path := tmp_path / "cut")
    whole = path.read_bytes()
    # A LIBSVM file that is cut within its last line may be whole, for all that can be told.
    end = len(whole) if read is gpusvm.load else whole.rindex(b"\n", 0, -1) + 2
    for length in [*range(0, end, 97), end - 5, end - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut"):
            read(path)


def test_a_cut_within_the_last_line_never_passes_in_silence(tmp_path):
    gpusvm.write_libsvm(fitted("multiclass")[0], path := tmp_path / "model")
    whole = path.read_bytes()
    for length in range(whole.rindex(b"\n", 0, -1), len(whole)):
        path.write_bytes(whole[:length])
        with (
            warnings.catch_warnings(action="error"),
            pytest.raises((ValueError, UserWarning), match=r"not a usable|may be cut"),
        ):
            gpusvm.read_libsvm(path)


def test_a_libsvm_file_without_its_final_newline_is_read(tmp_path):
    model, rows = fitted("multiclass")
    gpusvm.write_libsvm(model, path := tmp_path / "model")
    path.write_text(path.read_text().rstrip())
    with pytest.warns(match="no final newline"):
        assert_array_equal(gpusvm.read_libsvm(path).predict(rows), model.predict(rows))


@pytest.mark.parametrize(
    ("case", "name", "edit"),
    [
        ("multiclass", "n_support_", lambda a: a + 1),
        ("multiclass", "dual_coef_", lambda a: a[:, 1:]),
        ("multiclass", "intercept_", lambda a: a[1:]),
        ("multiclass", "support_vectors_", lambda a: a[:, 1:]),
        ("multiclass", "probA_", lambda a: a[1:]),
        ("precomputed", "support_", lambda a: a + 1000),
        (
            "nu sparse",
            "support_vectors_",
            lambda a: type(a)((a.data, a.indices + 999, a.indptr), a.shape),
        ),
    ],
)
def test_inconsistent_models_never_reach_compiled_code(tmp_path, monkeypatch, case, name, edit):
    model, rows = fitted(case)
    setattr(model, name, edit(getattr(model, name)))
    with pytest.raises(ValueError, match=f"{name}|indices"):
        model.predict(rows)
    with monkeypatch.context() as patch:
        patch.setattr("gpusvm._io.estimators.check_integrity", lambda *_: None)
        gpusvm.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match=f"cannot be loaded.*({name}|indices)"):
        gpusvm.load(tmp_path / "model")


def test_newer_formats_and_pickled_arrays_are_refused(tmp_path, monkeypatch):
    model, path = fitted("svr")[0], tmp_path / "model"
    with monkeypatch.context() as patch:
        patch.setattr("gpusvm._io.native.FORMAT", 99)
        patch.setattr("gpusvm._estimators.state.FORMAT", 99)
        gpusvm.save(model, path)
        pickled = pickle.dumps(model)
    for read in (lambda: gpusvm.load(path), lambda: pickle.loads(pickled)):
        with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
            read()

    with zipfile.ZipFile(path, "w") as archive, archive.open("header.npy", "w") as member:
        np.save(member, np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        gpusvm.load(path)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("case", CASES)
def test_scikit_learn_both_ways(case):
    model, rows = fitted(case)
    twin = gpusvm.to_sklearn(model)
    assert type(twin) is getattr(svm, type(model).__name__)
    assert_same_answers(twin, model, rows, atol=1e-9)
    assert_same_answers(gpusvm.from_sklearn(twin), model, rows, atol=1e-9)
    if case != "no support sparse":  # scikit-learn cannot predict with its own.
        theirs = clone(twin).fit(*CASES[case][1:])
        assert_same_answers(gpusvm.from_sklearn(theirs), theirs, rows, atol=1e-9)


def test_through_onnxruntime():
    skl2onnx = pytest.importorskip("skl2onnx", reason="skl2onnx comes with the test extra")
    from onnxruntime import InferenceSession

    model, rows = SVC().fit(X, Y), X.astype(np.float32)
    graph = skl2onnx.to_onnx(gpusvm.to_sklearn(model), rows[:1], options={"zipmap": False})
    labels, scores = InferenceSession(graph.SerializeToString()).run(None, {"X": rows})
    assert_array_equal(labels, model.predict(rows))
    assert_allclose(scores, model.decision_function(rows), atol=1e-4)


@pytest.fixture
def svmutil():
    return pytest.importorskip("libsvm.svmutil", reason="LIBSVM comes with the test extra")


def for_libsvm(rows, kernel):
    if kernel == "precomputed":
        return [{0: i + 1, **dict(enumerate(row, 1))} for i, row in enumerate(rows.tolist())]
    return [{j: v for j, v in enumerate(row, 1) if v} for row in dense(rows).tolist()]


def assert_as_libsvm(svmutil, theirs, ours, rows, atol):
    nodes = for_libsvm(rows, ours.kernel)
    predicted, decisions = libsvm_values(theirs, nodes)
    ranks = np.argsort(np.argsort(theirs.get_labels()))
    if not hasattr(ours, "classes_"):
        assert_allclose(ours.predict(rows), predicted, atol=atol)
        assert_allclose(ours._decisions(rows), decisions[:, 0], atol=atol)
        return
    table, (first, second) = (
        np.zeros((len(nodes), len(ranks), len(ranks))),
        np.triu_indices(len(ranks), 1),
    )
    table[:, ranks[first], ranks[second]] = decisions
    expected = (table - table.transpose(0, 2, 1))[:, first, second]
    assert_allclose(
        ours._decisions(rows), -expected[:, 0] if len(ranks) == 2 else expected, atol=atol
    )
    assert np.mean(ours.predict(rows) == predicted) > 0.95  # Ties follow the order of the classes.
    if hasattr(ours, "predict_proba"):
        chances = np.array(svmutil.svm_predict([], nodes, theirs, "-q -b 1")[2])
        assert_allclose(ours.predict_proba(rows)[:, ranks], chances, atol=5e-3)


@pytest.mark.parametrize("case", CASES)
def test_libsvm_reads_our_files(svmutil, case, tmp_path):
    model, rows = fitted(case)
    gpusvm.write_libsvm(model, tmp_path / "model")
    assert_as_libsvm(svmutil, svmutil.svm_load_model(str(tmp_path / "model")), model, rows, 1e-9)
    again = gpusvm.read_libsvm(tmp_path / "model", n_features=rows.shape[1])
    assert_same_answers(again, model, rows, atol=1e-12)
    assert_array_equal(dense(again.dual_coef_), dense(model.dual_coef_))
    assert model.kernel == "linear" or again.gamma_ == model.gamma_


@pytest.mark.parametrize("labels", [[7, -2, 30, 1], [2, 1, 2, 1], [1, 2, 1, 2]], ids=str)
@pytest.mark.parametrize(
    "flags", ["-s 0", "-s 0 -t 4", "-s 1 -t 1 -r 1", "-s 2", "-s 3 -t 0", "-s 4 -t 3 -g 0.01"]
)
def test_we_read_libsvms_files(svmutil, flags, labels, tmp_path):
    kernel, path = "precomputed" if "-t 4" in flags else "", str(tmp_path / "model")
    rows, y = kernel_values(X, X, "rbf") if kernel else X, np.array(labels)[Y]
    problem = svmutil.svm_problem(y.tolist(), for_libsvm(rows, kernel), isKernel=bool(kernel))
    svmutil.svm_save_model(path, svmutil.svm_train(problem, f"{flags} -b 1 -q"))
    ours = gpusvm.read_libsvm(path, n_features=rows.shape[1])
    assert_as_libsvm(svmutil, svmutil.svm_load_model(path), ours, rows, 1e-9)

    gpusvm.save(ours, path)
    gpusvm.write_libsvm(gpusvm.load(path), path)
    assert svmutil.svm_load_model(path).is_probability_model()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SV\n", "SV \n"),
        ("SV\n", "\n  SV\t# the support vectors\n"),
        ("\n", " \r\n"),
        (" ", "\t"),
        ("probB.*\n", ""),
        (r"\Z", "\n \n"),
    ],
)
def test_other_spellings_of_a_libsvm_file(svmutil, tmp_path, old, new):
    gpusvm.write_libsvm(fitted("multiclass")[0], path := tmp_path / "model")
    path.write_text(re.sub(old, new, path.read_text()))
    with warnings.catch_warnings(action="error"):
        ours = gpusvm.read_libsvm(path)
    assert_as_libsvm(svmutil, svmutil.svm_load_model(str(path)), ours, X, 1e-9)


@pytest.mark.parametrize(
    ("flags", "y"),
    [("", 0 * Y + 7), ("-b 1", 0 * Y + 7), ("-w0 0", Y), ("-w0 0 -w1 0", Y), ("-s 2 -n 1", Y)],
    ids=["one class", "with probabilities", "a weight of 0", "two weights of 0", "nu of 1"],
)
def test_we_read_libsvms_degenerate_models(svmutil, tmp_path, flags, y):
    nodes, path = for_libsvm(X, "rbf"), str(tmp_path / "model")
    svmutil.svm_save_model(path, theirs := svmutil.svm_train(y.tolist(), nodes, f"{flags} -q"))
    expected = svmutil.svm_predict([], nodes, theirs, "-q")[0]
    ours = gpusvm.read_libsvm(path, n_features=X.shape[1])
    assert_array_equal(ours.predict(X), expected)
    assert_array_equal(gpusvm.to_sklearn(ours).predict(X), expected)

    gpusvm.save(ours, path)
    gpusvm.write_libsvm(gpusvm.load(path), path)
    assert svmutil.svm_predict([], nodes, svmutil.svm_load_model(path), "-q")[0] == expected


def test_coefficients_that_are_not_numbers_are_refused(tmp_path):
    gpusvm.write_libsvm(fitted("binary")[0], path := tmp_path / "model")
    path.write_text(re.sub(r"SV\n\S+", "SV\n-nan", path.read_text()))
    with pytest.raises(ValueError, match="a coefficient is NaN"):
        gpusvm.read_libsvm(path)
