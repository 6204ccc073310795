"""`gpusvm scale`, `--scale`, the models that need our own format, and the warning to scale."""

import gzip
import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import gpusvm
from gpusvm import SVC, SVR, NuSVC, OneClassSVM
from gpusvm._cli.spread import unequal_columns
from gpusvm._io.columns import narrow, widen
from gpusvm._io.native import Archive
from gpusvm._kernels.formulas import Rbf

from ..conftest import ROOT
from ..support.cli_files import LABELS, X, write

RAW = X * [1000, 1, 0.01, 1, 1, 1] + [0, 500, 0, 0, 0, 0]
THIN = np.where(np.abs(X) > np.quantile(np.abs(X), 0.7), X, 0) * [9, 1, 1, 1, 1, 1]

FIRST = "1 1:1 2:5 4:0.1 5:7\n-1 1:3 2:5 5:2\n2.5 1:2.2 2:5 4:-3 5:4.5\n"
SECOND = "0.1 1:9 2:6 3:1\n7 5:1 6:2\n"
SPANS = "1 1 3\n4 -3 0.10000000000000001\n5 2 7\n"


@pytest.mark.parametrize(
    ("flags", "first", "ranges", "second"),
    [  # What svm-scale 3.24 writes
        (
            "",
            "1 1:-1 4:1 5:1 \n-1 1:1 4:0.935484 5:-1 \n2.5 1:0.2 4:-1 \n",
            f"x\n-1 1\n{SPANS}",
            "0.10000000000000001 1:7 4:0.935484 5:-1.8 \n7 1:-2 4:0.935484 5:-1.4 \n",
        ),
        (
            "-l 0 -u 2 -y -1e0 1",
            "0.14285714285714279 4:2 5:2 \n-1 1:2 4:1.93548 \n1 1:1.2 5:1 \n",
            f"y\n-1 1\n-1 2.5\nx\n0 2\n{SPANS}",
            "-0.37142857142857133 1:8 4:1.93548 5:-0.8 \n"
            "3.5714285714285712 1:-1 4:1.93548 5:-0.4 \n",
        ),
    ],
)
def test_scale_as_svm_scale(run, flags, first, ranges, second):
    Path("a").write_text(FIRST)
    Path("b").write_text(SECOND)
    assert run(f"scale {flags} -s ranges a") == first
    assert (Path("ranges").read_text(), run.warnings) == (ranges, [])
    assert run("scale -l -6e0 -u 6 -r ranges b") == second
    assert run.warnings[0] == "left out feature 2 and 2 more, with no range in ranges"
    Path("ranges").write_bytes(("\ufeff\n" + ranges).replace("\n", " \r\n").encode())
    assert run("scale -r ranges a") == first


def test_scale_with_huge_indices_or_no_features(run):
    Path("a").write_text("1 2147483647:4\n2 3:1\n3\n")
    assert run("scale -l 0 a") == "1 2147483647:1 \n2 3:1 \n3 \n"
    assert run.warnings == []
    run("scale a")
    assert "-l 0" in run.warnings[0]
    Path("a").write_text("1\n2\n")
    assert run("scale a") == "1 \n2 \n"


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [
        ("", "it ends before"),
        ("y\n0 1\n1 2\n", "it ends before"),
        (FIRST, "line 1 is '1 1:1.*should be 'x'"),
        ("x\n1 -1\n", "line 2 is '1 -1'.*smaller first"),
        ("x\n-1 1\n\n1 0,5 2\n", "line 4 is '1 0,5 2'"),
        ("x\n-1 1\n1 0\n", "line 3"),
        ("x\n-1 1\n1 0 inf\n", "line 3"),
        ("x\n-1 1\n1 0 1_0\n", "line 3"),
        ("x\n-1 1\n1 0 1 2\n", "line 3"),
        ("x\n-1 1\nshift 0 1\n", "line 3: the index 'shift'"),
        ("x\n-1 1\nx\n0 1\n", "line 3 is 'x'"),
        ("x\n-1 1\n1 0 1\n1 0 2\n", "line 4.*a new index"),
        ("y\n0 1\n5 5\nx\n-1 1\n" + "".join(f"{i} 0 1\n" for i in range(7)), "not finite"),
    ],
)
def test_bad_range_files_get_one_line(run, ranges, cause):
    Path("ranges").write_text(ranges)
    assert re.fullmatch(f"gpusvm: error: .*{cause}.*\n", run("scale -r ranges train", status=1))


def test_a_failed_scale_keeps_the_old_ranges(run):
    Path("ranges").write_text("old")
    Path("a").write_text("1 1:-1e308\n1 1:1e308\n1 1:5e307\n")
    assert "not finite" in run("scale -s ranges a", status=1)
    assert "is not below" in run("scale -l 1 -s ranges train", status=1)
    assert "train --scale" in run("scale -s ranges a.csv", status=1)
    assert Path("ranges").read_text() == "old"


def test_scale_into_a_closed_pipe_is_quiet(run):
    os.close((ends := os.pipe())[0])
    command = [sys.executable, "-m", "gpusvm", "scale", str(Path("train").resolve())]
    done = subprocess.run(command, cwd=ROOT, stdout=ends[1], stderr=subprocess.PIPE)
    os.close(ends[1])
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("rows", [RAW, THIN], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("flags", "model", "fills"),
    [
        ("-w5 3", SVC(class_weight={5: 3}), False),
        ("-s 1 -n 0.3 -t 1", NuSVC(nu=0.3, kernel="poly"), True),
        ("-s 2 -t 1 -r 1", OneClassSVM(kernel="poly", coef0=1), True),
        ("-s 3 -t 0", SVR(kernel="linear"), False),
    ],
)
def test_the_model_repeats_the_scaling(run, rows, flags, model, fills):
    write("train", rows[:60], LABELS[:60])
    write("test", rows[60:], LABELS[60:])
    run(f"train --scale -e 1e-8 {flags} train model")
    assert run.warnings == []
    run("predict test model out")
    model = clone(model).set_params(gamma=1 / 6, tol=1e-8)
    if isinstance(model, SVR):
        expected = TransformedTargetRegressor(model, transformer=StandardScaler())
    expected = make_pipeline(StandardScaler(), expected if isinstance(model, SVR) else model)
    expected.fit(rows[:60], LABELS[:60])
    loaded = gpusvm.load("model")
    assert loaded[0].with_mean == (fills or rows is RAW)
    method = "predict" if isinstance(model, SVR) else "decision_function"
    assert_allclose(*(getattr(m, method)(rows[60:]) for m in (loaded, expected)), atol=1e-4)
    assert_allclose(np.loadtxt("out"), loaded.predict(rows[60:]), atol=1e-6)
    refitted = clone(loaded).fit(rows[:60], LABELS[:60])
    assert_allclose(refitted.predict(rows[60:]), np.loadtxt("out"), atol=1e-4)


def test_held_out_rows_have_no_say_in_the_scaling(run):
    rows, y = RAW.copy(), 1000 * X[:, 0] + 1e5 * (np.arange(90) == 1)
    rows[0, 0] = 1e6  # A scaler that sees this row flattens the column that matters.
    write("train", rows, y)
    folds = KFold(2, shuffle=True, random_state=0)

    def pipeline(C):
        model = SVR(C=C, gamma=0.125, tol=1e-8)
        scaled = TransformedTargetRegressor(model, transformer=StandardScaler())
        return make_pipeline(StandardScaler(), scaled)

    said = run("train -s 3 --scale -v 2 -g 0.125 -e 1e-8 train")
    expected = np.mean((cross_val_predict(pipeline(1), rows, y, cv=folds) - y) ** 2)
    assert float(said.split()[6]) == pytest.approx(expected, rel=1e-4)

    said = run("tune -s 3 --scale -v 2 -log2c 0,2,2 -log2g -3,-3,1 -e 1e-8 train")
    judging = {"cv": folds, "scoring": "neg_mean_squared_error"}
    expected = [-cross_val_score(pipeline(C), rows, y, **judging).mean() for C in (1, 4)]
    assert_allclose([float(line.split()[-1]) for line in said.splitlines()[:2]], expected, 1e-4)


def test_a_scaled_search_does_not_depend_on_the_targets_unit(run):
    found = []
    for unit in (1, 1e5):
        write("train", RAW, unit * (X[:, 0] + np.sin(np.arange(90))))
        found.append(run("tune -q -s 3 --scale -log2g -5,-3,2 train").split())
    assert found[0][:6] == found[1][:6]
    assert float(found[1][6]) == pytest.approx(float(found[0][6]), abs=1e-3)
    assert float(found[1][6]) > 0.5


def test_a_scaled_model_of_huge_indices_loads_cheaply(run):
    run("train --scale -g 0.2 train model")
    expected = gpusvm.load("model")[0].transform(X)
    Path("train").write_text(Path("train").read_text().replace(" 6:", f" {2**28}:"))
    run("train --scale -g 0.2 train model")
    columns = np.array([0, 1, 2, 3, 4, 2**28 - 1])
    tracemalloc.start()
    try:
        scaled = gpusvm.load("model")[0].transform(widen(sparse.csr_matrix(X), columns))
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert scaled.shape == (90, 2**28)
    assert_allclose(narrow(scaled, columns).toarray(), expected)


def test_a_kernel_that_needs_its_origin_is_not_centred(run, monkeypatch):
    monkeypatch.setattr(Rbf, "needs_origin", True, raising=False)
    run("train --scale train model")
    scaler = gpusvm.load("model")[0]
    assert_allclose(scaler.transform(X), X / X[:60].std(axis=0))


def test_a_kernel_that_libsvm_lacks_gets_our_format(run, monkeypatch):
    run("train -e 1e-8 train plain")
    expected = run("predict test plain out")
    monkeypatch.setattr(Rbf, "libsvm_name", None)
    run("train -e 1e-8 train model.gz")
    assert gzip.decompress(Path("model.gz").read_bytes()).startswith(b"PK")
    assert run("predict test model.gz out") == expected
    assert_array_equal(gpusvm.load("model.gz").predict(X[60:]), np.loadtxt("out"))


@pytest.mark.parametrize(("old", "new"), [(" 6:", " 2147483647:"), (" 1:", " 0:")])
def test_scaled_models_keep_any_indices_cheaply(run, old, new):
    lines = ["train --scale -g 0.2 train model", "predict test model out"]
    expected = [run(line) for line in lines], Path("out").read_text()
    for path in (Path("train"), Path("test")):
        path.write_text(path.read_text().replace(old, new))
    tracemalloc.start()
    try:
        assert ([run(line) for line in lines], Path("out").read_text()) == expected
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("mask", [[0, 1, 1, 1, 1, 0], [1] * 7], ids=["narrower", "wider"])
def test_scaled_models_take_other_widths(run, mask):
    run("train --scale -s 3 -t 0 train model")
    write("test", rows := np.tile(X[60:], 2)[:, : len(mask)] * mask, LABELS[60:])
    run("predict test model out")
    assert_allclose(np.loadtxt("out"), gpusvm.load("model").predict(rows[:, :6]), atol=1e-6)


@pytest.mark.parametrize("kind", [0, 2, 3])
def test_scaled_models_keep_their_probabilities(run, kind):
    scaled = StandardScaler().fit(X[:60]).transform(X)
    order = np.argsort(LABELS[:60])  # So that both formats number the classes alike.
    unit = LABELS[:60].std() if kind == 3 else 1
    write("train", X[order], LABELS[order])
    write("ready", scaled[order], LABELS[order] / unit)
    write("ready.t", scaled[60:], LABELS[60:])
    run(f"train -s {kind} -b 1 -e 1e-8 --scale train model")
    run(f"train -s {kind} -b 1 -e 1e-8 ready plain")
    said = run("predict -b 1 test model out"), run("predict -b 1 ready.t plain other")
    if kind == 3:
        ours, theirs = (float(re.search(r"sigma=(\S+)", text)[1]) for text in said)
    else:
        ours, theirs = (np.loadtxt(f, skiprows=1) for f in ("out", "other"))
    assert_allclose(ours, unit * theirs, atol=1e-4)


@pytest.mark.parametrize("params", [{"multi_class": "ovr"}, {"kernel": "precomputed"}])
def test_predict_takes_what_python_saved(run, params):
    rows = X @ X[:60].T if "kernel" in params else X
    gpusvm.save(model := SVC(**params).fit(rows[:60], LABELS[:60]), "model.gz")
    write("test", rows[60:], LABELS[60:])
    run("predict test model.gz out")
    assert_array_equal(np.loadtxt("out"), model.predict(rows[60:]))


def test_what_cannot_be_scaled_or_applied_gets_one_line(run):
    gpusvm.save(SVR().fit(X, X[:, 0]), "model")
    Path("model").write_bytes(Path("model").read_bytes()[:-9])
    assert "model is damaged" in run("predict test model out", status=1)
    Path("a").write_text("1 0:1 1:1e200\n2 0:1 1:-1e200\n")
    assert "-t 4" in run("train --scale -t 4 a", status=1)
    assert "too large" in run("train --scale a", status=1)


@pytest.mark.parametrize("part", ["columns", "mean", "scale"])
def test_a_scaling_that_does_not_fit_is_refused(run, part):
    run("train --scale train model")
    archive = Archive.from_bytes(Path("model").read_bytes(), "model")
    wrong = {"columns": np.arange(1, 7), "mean": np.zeros(5), "scale": np.zeros(6)}[part]
    with open("model", "wb") as file:
        archive._replace(steps=(archive.steps[0]._replace(**{part: wrong}),)).write(file)
    with pytest.raises(ValueError, match="cannot be loaded: the scaling"):
        gpusvm.load("model")


@pytest.mark.parametrize("command", ["train", "tune -log2c 0,0,1 -log2g 0,0,1"])
def test_unequal_columns_get_a_warning(run, command):
    write("raw", RAW, LABELS)
    run(f"{command} -q raw")
    (warning,) = run.warnings
    assert re.match(r"feature 1 spans \d+ times the range of feature 3.*--scale", warning)
    for line in (f"{command} --scale raw", f"{command} train"):
        run(line)
        assert run.warnings == []
    run("train -t 3 -g 1e-9 raw")
    assert run.warnings == []


def test_ordinary_data_gets_no_warning():
    random = np.random.default_rng(0)
    counts = random.poisson(300 / np.arange(1, 5001) ** 1.5, (400, 5000))
    one_hot = np.eye(40)[np.minimum(random.geometric(0.3, 3000), 39)]
    outlier = np.column_stack([random.normal(size=(50_000, 2)), random.normal(size=50_000)])
    outlier[0, 0] = 1e6
    scaled = [scaler().fit_transform(outlier) for scaler in (StandardScaler, MinMaxScaler)]
    for rows in (counts, one_hot, *scaled, np.ones((3, 2))):
        assert unequal_columns(sparse.csr_matrix(rows, dtype=float)) is None
    income = np.column_stack([one_hot[:, :9], random.uniform(0, 9e4, 3000)])
    assert unequal_columns(sparse.csr_matrix(income))[0] == 9
