"""The command line, against LIBSVM itself."""

import bz2
import gzip
import lzma
import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC
from gpusvm._backends import cuda
from gpusvm._cli import main

from ..conftest import ROOT
from ..support.cli_files import LABELS, LONELY, X, write
from ..support.oracle import kernel_values, libsvm_values


@pytest.fixture
def svmutil():
    return pytest.importorskip("libsvm.svmutil", reason="LIBSVM comes with the test extra")


def libsvm_predicts(svmutil, model, flags=""):
    model = svmutil.svm_load_model(model) if isinstance(model, str) else model
    y, rows = svmutil.svm_read_problem("test")
    if flags:
        return svmutil.svm_predict(y, rows, model, f"-q {flags}")
    predicted, decisions = libsvm_values(model, rows)
    return predicted, svmutil.evaluations(y, predicted.tolist()), decisions


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-c 4 -w5 0.1 -w-1 3 -h 0 -m 10",
        "-s 1 -n 0.3 -t 1 -d 2 -r 1",
        "-s 2 -n 0.2 -g 0.05",
        "-s 3 -p 0.5 -t 0",
        "-s 4 -t 3 -g 0.01 -r -1e-1",
    ],
)
def test_train_and_predict_as_libsvm(run, svmutil, flags):
    assert "Total nSV" in run(f"train {flags} -e 1e-8 train")
    theirs = svmutil.svm_train(*svmutil.svm_read_problem("train"), f"{flags} -e 1e-8 -q")
    expected, (accuracy, error, correlation), decisions = libsvm_predicts(svmutil, theirs)
    assert_allclose(libsvm_predicts(svmutil, "train.model")[2], decisions, atol=1e-4)

    printed = run("predict test train.model out")
    assert_allclose(np.loadtxt("out"), expected, atol=1e-4)
    if re.search("-s [34]", flags):
        numbers = re.findall(r"= (\S+) \(regression\)", printed)
        r2 = 1 - error / LABELS[60:].var()
        assert_allclose(np.array(numbers, float), [error, correlation, r2], rtol=1e-3, atol=1e-4)
    else:
        assert (
            printed == f"Accuracy = {accuracy:g}% ({round(accuracy * 0.3)}/30) (classification)\n"
        )


def test_on_each_device(run, device):
    run(f"train -q --device {device} train model")
    assert run(f"predict --device {device} test model out") == run(
        "predict --device cpu test model out"
    )


def test_probabilities(run, svmutil):
    assert run("train -q -b 1 train model") == ""
    run("predict -b 1 test model out")
    labels, _, chances = libsvm_predicts(svmutil, "model", "-b 1")
    assert (
        Path("out").read_text().split("\n")[0]
        == f"labels {' '.join(map(str, dict.fromkeys(LABELS)))}"
    )
    assert_allclose(np.loadtxt("out", skiprows=1), np.column_stack([labels, chances]), atol=5e-3)

    run("train -s 2 -g 0.02 -b 1 -e 1e-9 train model")
    run("predict -b 1 test model out")
    assert_allclose(
        np.loadtxt("out", skiprows=1)[:, 1:], libsvm_predicts(svmutil, "model", "-b 1")[2]
    )

    sigma = float(run("train -s 3 -b 1 train model").split("sigma=")[1].split()[0])
    theirs = svmutil.svm_train(*svmutil.svm_read_problem("train"), "-s 3 -b 1 -q")
    assert sigma == pytest.approx(theirs.get_svr_probability(), rel=0.2)
    assert f"sigma={sigma:g}" in run("predict -b 1 test model out")


def test_precomputed_kernel(run):
    run("train -g 0.2 -e 1e-8 train model")
    expected = run("predict test model out"), np.loadtxt("out")
    K, order = kernel_values(X, X[:60], "rbf", 0.2), np.r_[0:3, 59:2:-1]
    write("train", np.column_stack([np.arange(1, 61), K[:60]])[order], LABELS[order], first=0)
    write("test", np.column_stack([np.ones(30), K[60:]]), LABELS[60:], first=0)
    run("train -t 4 -e 1e-8 train model")
    assert run("predict test model out") == expected[0]
    assert_array_equal(np.loadtxt("out"), expected[1])
    assert re.fullmatch(r"Cross Validation Accuracy = [\d.]+%\n", run("train -t 4 -v 3 train"))


@pytest.mark.parametrize("mask", [[0, 1, 1, 1, 1, 0], [1] * 9], ids=["narrower", "wider"])
def test_other_widths(run, svmutil, mask):
    run("train train model")
    write("test", np.tile(X[60:], 2)[:, : len(mask)] * mask, LABELS[60:])
    run("predict test model out")
    assert_array_equal(np.loadtxt("out"), libsvm_predicts(svmutil, "model")[0])


def test_leave_one_out_is_libsvms(run, svmutil):
    problem = svmutil.svm_read_problem("train")
    error = svmutil.svm_train(*problem, "-s 3 -v 60 -e 1e-6 -q")
    assert float(run("train -s 3 -v 99 -e 1e-6 train").split()[6]) == pytest.approx(error, rel=1e-4)
    assert not Path("train.model").exists()


ONE_CLASS = "3 1:1\n3 1:2\n3 2:1\n"
SIX = "1 1:1\n1 1:2\n1 1:3\n1 1:2.5\n2 1:5\n2 1:6\n"


@pytest.mark.parametrize(
    ("rows", "flags", "accuracy"),
    [
        (LONELY, "-v 2", 75),
        (LONELY, "-v 4 -s 1 -n 0.4", 75),
        (ONE_CLASS, "-v 2", 100),
        (ONE_CLASS, "-v 3 -b 1", 100),
        ("1 1:1\n2 1:2\n", "-v 2 -b 1", 0),
        ("1 0:1 1:1 2:0\n2 0:2 1:0 2:1\n", "-v 2 -t 4", 0),
        (SIX, "-v 6 -w1 0", 33.3333),
        (SIX, "-v 6 -s 1 -n 0.6 -t 0", 100),
    ],
)
def test_folds_that_lose_a_class_or_their_balance(run, rows, flags, accuracy):
    Path("train").write_text(rows)
    assert run(f"train {flags} train") == f"Cross Validation Accuracy = {accuracy}%\n"


@pytest.mark.parametrize(("rows", "accuracy"), [(LONELY, 75), (ONE_CLASS, 100)])
def test_tune_with_folds_of_one_class(run, rows, accuracy):
    Path("train").write_text(rows)
    best = run("tune -q -v 2 -log2c 1,2,1 -log2g -1,-1,1 train model")
    assert best == f"Best: -c 2 -g 0.5  accuracy {accuracy}%\n"
    assert "Accuracy = 100%" in run("predict train model out")


@pytest.mark.parametrize(
    ("rows", "flags", "label"),
    [
        (ONE_CLASS, "", 3),
        (ONE_CLASS, "-s 1 -t 1", 3),
        (ONE_CLASS, "-t 0", 3),
        ("3 0:1 1:1\n", "-t 4", 3),
        (SIX, "-w1 0", 2),
    ],
)
def test_a_lone_class_always_wins(run, svmutil, capsys, rows, flags, label):
    Path("train").write_text(rows)
    assert main(f"train -b 1 {flags} train model".split()) == 0
    printed = capsys.readouterr()
    assert printed.out == "Total nSV = 0\n"
    assert "warning: only one class" in printed.err

    assert libsvm_predicts(svmutil, "model", "-b 1")[0] == [label] * 30
    run("predict test model out")
    assert Path("out").read_text() == f"{label}\n" * 30
    run("predict -b 1 test model out")
    assert Path("out").read_text() == f"labels {label}\n" + f"{label} 1\n" * 30


def test_too_few_outliers_give_a_model_without_probabilities(run):
    run("train -s 2 -n 0.01 -t 0 train plain")
    run("train -s 2 -n 0.01 -t 0 -b 1 train model")
    assert Path("model").read_text() == Path("plain").read_text()


def test_flags_that_the_kernel_ignores_may_be_anything(run):
    assert run("train -t 0 -g -1 -d -1 train") == run("train -t 0 train")


@pytest.mark.parametrize("index", [2**31 - 2, 2**31 - 1])
def test_huge_indices_take_no_memory(run, index):
    lines = ["train -g 0.2 train model", "predict test model out", "tune -q train best"]
    expected, model = [run(line) for line in lines], Path("model").read_text()
    for path in (Path("train"), Path("test")):
        path.write_text(path.read_text().replace(" 6:", f" {index}:"))
    tracemalloc.start()
    try:
        assert [run(line) for line in lines] == expected
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert Path("model").read_text() == model.replace(" 6:", f" {index}:")
    run("train train model")
    assert f"gamma {1 / index}\n" in Path("model").read_text()


def test_tune(run):
    *table, best = run("tune -log2c -3,3,3 -log2g -2,-4,-2 train model").splitlines()
    assert len(table) == 6
    flags, accuracy = re.fullmatch(r"Best: (.*)  accuracy (.*)%", best).groups()
    assert float(accuracy) == max(float(line.split()[-1][:-1]) for line in table)
    assert run(f"train -v 5 {flags} train") == f"Cross Validation Accuracy = {accuracy}%\n"
    run(f"train {flags} train again")
    assert Path("model").read_text() == Path("again").read_text()
    assert "mean squared error" in run("tune -q -s 3 -t 0 -log2c 0,1,1 train")


@pytest.mark.parametrize(
    ("name", "rewrite"),
    [
        ("windows", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")),
        ("comments", lambda text: "# é\n\n".encode() + text.replace(b"\n", b" # note\n\n")),
        ("tabs", lambda text: text.replace(b" ", b"\t").rstrip()),
        ("data.gz", gzip.compress),
        ("data.bz2", bz2.compress),
        ("data.xz", lzma.compress),
    ],
)
def test_file_variants(run, name, rewrite):
    Path(name).write_bytes(rewrite(Path("train").read_bytes()))
    assert run(f"train {name} other") == run("train train model")
    assert Path("other").read_text() == Path("model").read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b"1 1:x\n", "line 1: the value 'x' is not a number"),
        (b"1,0.5,0.7\n2,1,1\n", "looks like a row"),
        (b"cat 1:2\ndog 1:3\n", "the label 'cat' is not a number"),
        (b"1 2:1 1:1\n", "sorted"),
        (b"1 1:nan\n2 1:1\n", "NaN"),
        (b"1 99999999999999999999:1\n", "not LIBSVM data"),
        (b"0.5 1:1\n1 1:2\n", "32-bit integers"),
        (b"\xff\xfe1\x00", "cannot be read as text"),
        (None, "No such file"),
    ],
)
def test_malformed_files_get_one_line(run, content, cause):
    if content is not None:
        Path("faulty").write_bytes(content)
    assert re.fullmatch(
        f"gpusvm: error: (?=.*faulty)(?=.*{cause}).*\n", run("train faulty", status=1)
    )
    assert not Path("faulty.model").exists()


def test_other_faults_get_one_line(run, monkeypatch):
    run("train train model")
    assert "train is not a usable LIBSVM model" in run("predict test train out", status=1)
    assert "does not support probability" in run("predict -b 1 test model out", status=1)
    assert "absent/model" in run("train train absent/model", status=1)
    monkeypatch.setattr(cuda, "_runtime", lambda: "CuPy cannot be imported.")
    assert "CUDA is unavailable" in run("train --device cuda train", status=1)


def test_a_failed_fit_gets_one_line(run, monkeypatch):
    def fail(*_):
        raise RuntimeError("The solution fails\nits check.")

    monkeypatch.setattr(SVC, "fit", fail)
    assert run("train train", status=1) == "gpusvm: error: The solution fails its check.\n"


@pytest.mark.parametrize("mode", ["w", "a"])
def test_redirected_output_keeps_its_order(run, mode):
    run("train -b 1 train model.gz")
    notice, score = run("predict test model.gz out.gz").splitlines(keepends=True)
    command = [sys.executable, "-m", "gpusvm", "predict", "test", "model.gz", "/dev/stdout"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""}
    with open("log", mode) as log:
        print("start", file=log, flush=True)
        subprocess.run(command, stdout=log, env=environment, check=True)
        print("done", file=log)
    predictions = gzip.decompress(Path("out.gz").read_bytes()).decode()
    assert Path("log").read_text() == f"start\n{notice}{predictions}{score}done\n"


def test_info_with_gpus(run, emulated):
    assert "cuda:1: emulated GPU, works" in run("info")


def test_info_without_cupy():
    code = "import sys, runpy; sys.modules['cupy'] = None; runpy.run_module('gpusvm')"
    printed = subprocess.check_output([sys.executable, "-c", code, "info"], cwd=ROOT, text=True)
    assert re.search(r"cpu: \d+ threads, works\ncuda: .*Install cupy-cuda12x", printed)
