"""Files with faults, and files that ask for too much: a short error, in little memory."""

import bz2
import gzip
import lzma
import re
import tracemalloc
import warnings
import zipfile
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpusvm
from gpusvm._io import files

from ..support.cli_files import X, write


@contextmanager
def within(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def replace_line(name, number, line):
    lines = Path(name).read_text().split("\n")
    lines[number - 1] = line
    Path(name).write_text("\n".join(lines))


PAIRS = [
    ("2:1 1:3", "index 1 follows 2"),
    ("1:1 1:3", "index 1 follows 1"),
    ("1:0,5", "the value '0,5' is not a number"),
    ("1:1_0", "the value '1_0' is not a number"),
    ("1:", "the value '' is not a number"),
    ("1:1\u00a02:1", "the value .* is not a number"),
    ("1:nan", "a value is NaN or infinite"),
    ("1:1e999", "a value is NaN or infinite"),
    ("1:1 7", "'7' is not index:value"),
    ("-1:1", "the index '-1' is not an integer"),
    ("1.5:1", "the index '1.5' is not an integer"),
    ("2147483648:1", "the index '2147483648' is not an integer"),
    pytest.param("1:" + "x" * 10**6, "the value 'x.*x' is not a number", id="long value"),
    pytest.param("9" * 10**6 + ":1", "the index '9.*9' is not an integer", id="long index"),
]


@pytest.mark.parametrize(("pairs", "cause"), PAIRS)
def test_a_bad_pair_is_named_with_its_line(run, pairs, cause):
    run("train train model")
    replace_line("train", 1, "# a_comment")
    replace_line("train", 2, "")
    replace_line("train", 42, f"1 {pairs}")
    replace_line("model", 12, f"1 -1 {pairs}")
    for line, place in [
        ("train train other", "train .*line 42"),
        ("scale train", "train .*line 42"),
        ("predict test model out", "model .*line 12"),
    ]:
        error = run(line, status=1)
        assert re.fullmatch(f"gpusvm: error: {place}: {cause}.*\n", error)
        assert len(error) < 200


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1:1 2:1", "it must start with 1 label"),
        ("cat 1:1", "the label 'cat' is not a number"),
        ("inf 1:1", "a label is NaN or infinite"),
    ],
)
def test_a_bad_label_is_named_with_its_line(run, line, cause):
    replace_line("train", 42, line)
    assert f"line 42: {cause}" in run("train train", status=1)


def test_a_long_name_in_a_table_gets_a_short_line(run):
    Path("a.csv").write_text(f"y,{'n' * 100_000}\n1,2\n1,x\n")
    error = run("train a.csv", status=1)
    assert re.fullmatch("gpusvm: error: a.csv, line 3, .*'x' is not a number.*\n", error)
    assert len(error) < 500


@pytest.mark.parametrize(
    ("flags", "old", "new", "cause"),
    [
        ("", "nr_class", "scaling 1:10\nnr_class", "line 4: 'scaling' is an unknown header line"),
        ("", "svm_type", "# note\nsvm_type", "line 1: '#' is an unknown"),
        ("", "nr_class", "gamma 7\nnr_class", "line 4: gamma is repeated from line 3"),
        ("", "rbf", "rbf scaled", "line 2: kernel_type has 2 values"),
        ("", "rbf", "wavelet", "line 2: the kernel_type 'wavelet' is unknown"),
        ("", "gamma .*", "gamma 0,5", "line 3: the gamma '0,5' is not a number"),
        ("", "gamma .*", "gamma nan", "line 3: gamma is NaN"),
        ("", "gamma .*\n", "", "it has no gamma line"),
        ("", "rho", "rho 1", "line 6: rho has 4 values, but needs 3"),
        ("", "label", "label 9", "line 7: label has 4 values, but needs 3"),
        ("", "label .*", "label 1 1 2", "not nr_class distinct classes"),
        ("", "nr_sv .*", "nr_sv 1 1 1", "add up to its total_sv"),
        ("", "nr_class 3", "nr_class 2000000000", "label has 3 values, but needs 2000000000"),
        ("", "total_sv .*", "total_sv 2000000000", "it is cut"),
        ("", "total_sv .*", "total_sv 2", "line 12 is beyond its total_sv"),
        ("", "SV\n", "SV scaled\n", "line 9: SV must stand alone"),
        ("", r"SV\n\S+", "SV\n", "line 10: it must start with 2 coefficients"),
        ("", r"SV\n.*", "SV\n1", "line 10: it must start with 2 coefficients"),
        ("", r"SV\n\S+", "SV\n1_0", "line 10: the coefficient '1_0' is not a number"),
        ("", r"SV\n", "SV\n1 ", "line 10: .* is not index:value"),
        ("", r"\Z", "trained on Monday\n", "is beyond its total_sv"),
        ("-b 1", "probA", "probA 1", "probA has 4 values, but needs 3"),
        ("-s 3", "nr_class 2", "nr_class 2000000000", "its nr_class is 2000000000"),
        ("-s 3 -b 1", "probA", "probA 1", "probA has 2 values, but needs 1"),
        ("-s 2 -g 0.02 -b 1", "marks", "marks 1", "marks has 11 values, but needs 10"),
        ("-t 0", "linear", "precomputed", "line 9: the vector must be 0:n"),
    ],
)
def test_nothing_in_a_libsvm_model_is_passed_over(run, flags, old, new, cause):
    run(f"train {flags} train model")
    Path("model").write_text(re.sub(old, new, Path("model").read_text(), count=1))
    assert re.fullmatch(f"gpusvm: error: model .*{cause}.*\n", run("predict test model out", 1))
    with within(10), pytest.raises(ValueError, match=cause):
        gpusvm.read_libsvm("model")


def rewrite_archive(edit, packing=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("model") as archive:
        members = [(name, archive.read(name)) for name in archive.namelist()]
    with (
        zipfile.ZipFile("model", "w", packing) as archive,
        warnings.catch_warnings(action="ignore"),
    ):
        for name, contents in edit(members):
            archive.writestr(name, contents)


def npy(array):
    np.save(file := BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"steps"', '"Steps"', "unknown key 'Steps'"),
        ('"steps"', '"steps": null, "steps"', "'steps' is repeated"),
        ('"C"', '"C": 2, "C"', "'C' is repeated"),
        ('"steps"', '"label": 3, "steps"', "label is 3"),
        ('"array1"', '"array0"', "damaged"),
    ],
)
def test_nothing_in_our_header_is_passed_over(run, old, new, cause):
    run("train --scale train model")
    with np.load("model") as archive:
        header = archive["header"].tobytes().decode().replace(old, new, 1)
    edited = {"header.npy": npy(np.frombuffer(header.encode(), np.uint8))}
    rewrite_archive(lambda members: (dict(members) | edited).items())
    with pytest.raises(ValueError, match=cause):
        gpusvm.load("model")


def claiming(shape, kind="<f8"):
    header = {"descr": kind, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := BytesIO(), header)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("extra.npy", lambda: npy(np.ones(2)), "unknown member 'extra'"),
        ("array0.npy", lambda: npy(np.ones(2)), "'array0' is repeated"),
        ("extra.npy", lambda: claiming((10**6, 10**6)), "8,000,000,000,000 bytes it claims"),
        ("extra.npy", lambda: claiming((10**12,), "|V0"), "bytes it claims"),
        ("extra.npy", lambda: bytes(files.FREELY_UNPACKED), "limit of 250 MB"),
    ],
)
def test_an_archives_members_are_checked_before_they_are_read(run, name, make, cause):
    run("train --scale train model")
    rewrite_archive(lambda members: [*members, (name, make())])
    with within(10), pytest.raises(ValueError, match=cause):
        gpusvm.load("model")


def test_an_archive_may_be_packed_as_numpy_packs(run):
    run("train --scale train model")
    expected = gpusvm.load("model").decision_function(X)
    rewrite_archive(list)
    assert_array_equal(gpusvm.load("model").decision_function(X), expected)
    rewrite_archive(list, zipfile.ZIP_BZIP2)
    with pytest.raises(ValueError, match="packed in a way"):
        gpusvm.load("model")


@pytest.mark.parametrize(("name", "library"), [("a.bz2", bz2), ("a.xz", lzma)])
def test_a_small_file_that_unpacks_to_gigabytes_is_refused(run, name, library):
    Path(name).write_bytes(library.compress((b"#" * 999_999 + b"\n") * 10) * 500)
    with within(500):
        error = run(f"train {name}", status=1)
    assert re.fullmatch(f"gpusvm: error: {name} unpacks to over .* unpack it first.\n", error)


def test_the_limit_on_unpacking_grows_with_the_file(run, monkeypatch):
    monkeypatch.setattr(files, "FREELY_UNPACKED", 1000)
    Path("real.gz").write_bytes(gzip.compress(Path("train").read_bytes()))
    assert run("train real.gz model") == run("train train model")
    Path("a.gz").write_bytes(gzip.compress(b"1 1:1\n" * 10**6))
    for line in ("train a.gz", "predict test a.gz out", "scale -r a.gz train"):
        assert "a.gz unpacks to over" in run(line, status=1)


@pytest.mark.parametrize(
    "line", ["train a", "train a.csv", "predict test a out", "scale -r a test"]
)
def test_an_endless_line_is_refused(run, line):
    with open("a", "wb") as file:
        file.write(b"1 1:1\n")
        file.truncate(2**33)  # A hole, which takes no room.
    Path("a.csv").symlink_to("a")
    with within(300):
        assert "line 2: it is longer than the limit of 100 MB" in run(line, status=1)


def test_only_text_has_a_longest_line(run, monkeypatch):
    monkeypatch.setattr(files, "PIECE", 50)
    monkeypatch.setattr(files, "LONGEST_LINE", 200)
    Path("train").write_bytes(Path("train").read_bytes().replace(b"\n", b"\r"))
    run("train --scale train model")
    assert gpusvm.load("model").n_features_in_ == 6


@pytest.mark.parametrize("command", ["train", "tune", "tune --scale"])
def test_too_many_folds_are_refused_before_they_are_made(run, command):
    write("train", np.tile(X[:, :1], (200, 1)), np.arange(18_000) % 2)
    with within(50):
        assert "18,000 folds, but the limit" in run(f"{command} -v 1000000000 train", status=1)


def test_huge_kernel_columns_take_no_memory(run):
    far = 2**28
    Path("train").write_text(f"1 0:1 1:1\n2 0:{far} {far}:1\n")
    run("train -t 4 train model")  # Imports and compiles.
    with within(100):
        run("train -t 4 train model")
        assert "(2/2)" in run("predict train model out")
        assert gpusvm.read_libsvm("model").n_features_in_ == far


def test_a_libsvm_model_of_huge_indices_loads_cheaply(run):
    Path("train").write_text(Path("train").read_text().replace(" 6:", f" {2**28}:"))
    run("train -g 0.2 train model")
    with within(10):
        gpusvm.save(gpusvm.read_libsvm("model"), "saved")
        gpusvm.write_libsvm(model := gpusvm.load("saved"), "again")
    assert model.support_vectors_.shape[1] == 2**28
    assert f" {2**28}:" in Path("again").read_text()
