"""`predict` and `info` on whatever `save` writes, decision values, and LIBSVM's other dialects."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, RobustScaler, StandardScaler

import gpusvm
from gpusvm import SVC, SVR, LinearSVC, LinearSVR, OneClassSVM
from gpusvm._cli.advice import in_flags
from gpusvm._cli.options import powers_of_two

from ..support.cli_files import LABELS, X, write

FRAME = pd.DataFrame(X, columns=list("abcdef"))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(MinMaxScaler(), SVC()),
        make_pipeline(StandardScaler().set_output(transform="pandas"), "passthrough", SVR()),
        make_pipeline(RobustScaler(), Normalizer(), OneClassSVM()),
        make_pipeline(StandardScaler(with_mean=False), LinearSVC()),
        LinearSVC(),
        LinearSVR(),
    ],
)
def test_saved_pipelines_and_linear_models(run, model):
    gpusvm.save(model := clone(model).fit(FRAME[:60], LABELS[:60]), "model")
    expected = model.predict(FRAME[60:])
    run("predict test model out")
    assert_allclose(np.loadtxt("out"), expected, atol=1e-6)
    FRAME[60:][list("fedcba")].to_csv("a.csv")
    run("predict a.csv model out")
    assert_allclose(np.loadtxt("out", skiprows=1), expected, atol=1e-6)
    assert run.warnings == []
    write("test", X[60:, :4], LABELS[60:])
    run("predict test model out")
    assert_allclose(np.loadtxt("out"), model.predict(FRAME[60:].assign(e=0, f=0)), atol=1e-6)
    assert "Features (6): 'a', 'b'" in run("info model")
    FRAME.assign(c=np.nan).to_csv("a.csv")
    assert "line 2, column 'c': the empty cell is missing" in run("predict a.csv model out", 1)


def test_several_targets(run):
    gpusvm.save(model := SVR().fit(X[:60], X[:60, :2]), "model")
    run("predict test model out")
    assert_allclose(np.loadtxt("out"), model.predict(X[60:]), atol=1e-6)
    assert "Targets: 2" in run("info model")
    assert "is a regression" in run("predict --scores test model out", status=1)


@pytest.mark.parametrize("labels", [LABELS, np.where(LABELS > 0, 1, -1), np.maximum(LABELS, 2)])
def test_scores_are_those_of_python_whatever_the_files_order(run, labels):
    write("train", X[:60], labels[:60])
    run("train -e 1e-8 train model")
    run("predict --scores test model out")
    model = SVC(gamma=1 / 6, tol=1e-8).fit(X[:60], labels[:60])
    assert_allclose(np.loadtxt("out")[:, 1:].squeeze(), model.decision_function(X[60:]), atol=1e-4)


def test_info_describes_a_model(run):
    run("train -t 1 -d 2 -g 0.5 -b 1 train model")
    count = len(gpusvm.read_libsvm("model").support_)
    assert run("info model").splitlines() == [
        "Model: SVC -t poly -d 2 -g 0.5 -r 0",
        "Format: LIBSVM",
        f"Classes (3): {', '.join(map(str, dict.fromkeys(LABELS)))}",
        "Features: indices 1 to 6",
        f"Support vectors: {count}",
        "Probabilities: yes",
    ]
    Path("a.csv").write_text("y,a,colour\nno,1,red\nyes,5,blue\n")
    run("train --scale -c 3 a.csv model")
    assert run("info model").splitlines()[:7] == [
        "Model: SVC -t rbf -c 3 -g 0.5",
        "Format: gpusvm",
        "Label: 'y'",
        "Classes (2): 'no', 'yes'",
        "Features (2): 'a', 'colour'",
        "One-hot encoded: 'colour'",
        "Scaled by: --scale",
    ]
    assert "train is not a usable LIBSVM model" in run("info train", status=1)


def test_lines_with_no_label(run):
    run("train train model")
    run("predict test model expected")
    write("bare", X[60:], [""] * 30)
    assert run("predict bare model out") == ""
    assert Path("out").read_text() == Path("expected").read_text()
    assert "line 1: it must start with 1 label" in run("train bare", status=1)
    Path("bare").write_text("1:1\n\n1:2\n")
    assert "line 2: it is blank" in run("predict bare model out", status=1)
    Path("bare").write_text("1:1\n5 1:2\n")
    assert "line 1: it must start with 1 label" in run("predict bare model out", status=1)


def test_lines_with_several_labels(run):
    on, names = X[:, :3] > np.median(X[:, :3], axis=0), np.array(["1", "3", "10"])
    write("train", X, [",".join(names[row]) for row in on])
    assert "Several labels to a row, on 90 rows: 1 (45), 3 (45)" in run("train -e 1e-8 train model")
    model = SVC(gamma=1 / 6, tol=1e-8, multi_class="ovr")
    expected = model.fit(X, on).predict(X)
    assert f"({(expected == on).all(axis=1).sum()}/90)" in run("predict train model out")
    assert Path("out").read_text().splitlines() == [",".join(names[row > 0]) for row in expected]
    assert gpusvm.load("model").classes_.tolist() == [1, 3, 10]

    folds = KFold(3, shuffle=True, random_state=0)
    accuracy = f"{100 * (cross_val_predict(model, X, on, cv=folds) == on).all(axis=1).mean():g}%"
    assert accuracy in run("train -q -v 3 -e 1e-8 train")
    assert "f1_micro" in run("tune -q --scoring f1_micro -log2c 0,0,1 -log2g 0,0,1 train model")
    assert re.search("line .*has a comma", run("train -s 3 train", status=1))


def test_advice_to_search_further_is_a_flag_that_covers_it():
    advice = in_flags("Search further, as with Cs=[1000, 3160, 10000].")
    flag = re.fullmatch("Search further, as with -log2c (.*).", advice)[1]
    assert_allclose(powers_of_two(flag), [1000, 3160, 10000], rtol=0.02)
    assert in_flags("among them {'C': 0.1, 'gamma': 2e-05}") == "among them -c 0.1 -g 2e-05"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("train -c -1 train", ": -c must be a float"),
        ("train -g -1 train", ": -g must be a float"),
        ("train -m 0 train", ": -m must be a float"),
        ("train --device tpu train", "--device"),
        ("train -t chi2 train", "passed to -t chi2"),
        ("train -t 1 -d 900 -g 9 train", "as --scale does, or lower -g or -d"),
        ("train -s 1 -n 0.9 lopsided", "-n 0.9 is infeasible: for 9 against 7"),
    ],
)
def test_advice_names_flags(run, line, advice):
    Path("lopsided").write_text("7 1:1\n7 1:2\n7 1:3\n9 1:9\n")
    error = run(line, status=1)
    assert advice in error
    assert not re.search(r"parameter|\w=|None|Scaler", error)
