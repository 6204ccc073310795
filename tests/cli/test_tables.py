"""The command line on CSV and TSV files, and its scorers."""

import csv
import gzip
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score

import gpusvm
from gpusvm import SVC, SVR

from ..support.cli_files import LABELS, LONELY, X, Y, write

NAMES = list("abcdef")
PETS = np.array(["cat", "dog", "émeu"])


def table(name, labels, rows=slice(None), order=("kind", *NAMES)):
    columns = {"kind": labels, "id": np.char.add("r", np.arange(90).astype(str))}
    columns |= {key: np.char.mod("%.10g", X[:, at]) for at, key in enumerate(NAMES)}
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t" if "tsv" in name else ",", lineterminator="\n")
        writer.writerows([order, *zip(*(columns[key][rows] for key in order), strict=True)])


def cells(name, delimiter=","):
    with open(name, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter=delimiter))


@pytest.mark.parametrize("flags", ["-w5 2", "-s 3", "-s 2", "--scale"])
@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_a_table_gives_what_libsvm_data_does(run, flags, suffix, delimiter):
    table(f"a.{suffix}", LABELS, slice(60))
    table(f"b.{suffix}", LABELS, slice(60, 90))
    run(f"train -e 1e-9 {flags} train plain")
    run(f"train -e 1e-9 {flags} a.{suffix} named")
    score, expected = run("predict test plain out"), np.loadtxt("out")
    for model in ("plain", "named"):
        assert run(f"predict b.{suffix} {model} out") == score
        header, *rows = cells("out", delimiter)
        assert header == ["prediction"]
        assert_allclose(np.array(rows, float)[:, 0], expected, atol=1e-6)
    assert run("predict test named out") == score


@pytest.mark.parametrize("flags", ["", "--scale"])
def test_columns_are_matched_by_name(run, flags):
    pandas = pytest.importorskip("pandas")
    table("a.csv", PETS[Y], order=[*NAMES, "kind"])
    run(f"train {flags} -b 1 -wdog 2 --label kind a.csv model")
    model, frame = gpusvm.load("model"), pandas.read_csv("a.csv")[NAMES]
    assert list(model.feature_names_in_) == NAMES
    assert model[-1].class_weight == {"cat": 1, "dog": 2, "émeu": 1}

    table("b.csv", PETS[Y], order=["id", *"fed", "kind", *"cba"])
    right = np.sum((expected := model.predict(frame)) == PETS[Y])
    assert f"({right}/90)" in run("predict b.csv model out.csv")
    assert_array_equal(np.ravel(cells("out.csv")[1:]), expected)
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")

    for order in (NAMES, ["kind", *NAMES]):
        table("b.csv", np.full(90, ""), order=order)
        assert run("predict -b 1 b.csv model out.tsv") == ""
        header, *rows = cells("out.tsv", "\t")
        assert header == ["prediction", "P(cat)", "P(dog)", "P(émeu)"]
        assert_allclose(np.array(rows)[:, 1:].astype(float), model.predict_proba(frame), atol=1e-6)

    table("b.csv", PETS[Y], order=["kind", *"abcde"])
    assert "lacks the column 'f'" in run("predict b.csv model out.csv", status=1)
    assert "labels are text" in run("predict test model out", status=1)


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (["=1+1", "+x", "-x"], ['"\'=1+1"', '"\'+x"', '"\'-x"']),
        (["@x", "a,b", 'say "hi"'], ['"\'@x"', '"a,b"', '"say ""hi"""']),
        (["007", "7", "1E5"], ['"007"', '"7"', '"1E5"']),
        (["+1", "-1", "2.0"], ["1", "-1", "2"]),
    ],
)
def test_text_stays_text(run, labels, written):
    table("a.csv", np.array(labels)[Y])
    run("train -c 1000 -g 2 a.csv model")
    assert "Accuracy = 100%" in run("predict a.csv model out.csv")
    assert Path("out.csv").read_text().splitlines()[1:] == [written[at] for at in Y]


@pytest.mark.parametrize(
    ("name", "rewrite"),
    [
        ("EXCEL.CSV", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")),
        ("mac.csv", lambda text: text.replace(b"\n", b"\r").rstrip()),
        ("padded.csv", lambda text: b"\n" + text.replace(b"\n", b",,\n") + b",,,,,,,,\n\n"),
        ("margin.csv", lambda text: b"," + text.replace(b"\n", b"\n,")),
        ("spaced.csv", lambda text: text.replace(b",", b" , ")),
        ("quoted.csv", lambda text: re.sub(rb"[^,\n]+", rb'"\g<0>"', text)),
        ("a.csv.gz", gzip.compress),
    ],
)
def test_files_as_spreadsheets_save_them(run, name, rewrite):
    table("a.csv", PETS[Y])
    Path(name).write_bytes(rewrite(Path("a.csv").read_bytes()))
    assert run("train a.csv model") == run(f"train {name} other")
    assert run("predict a.csv other out") == run(f"predict {name} model again")
    assert Path("out").read_bytes() == Path("again").read_bytes()


MANY = "id,a\n" + "".join(f"{i},{i % 2}\n" for i in range(30))


@pytest.mark.parametrize(
    ("flags", "content", "cause"),
    [
        ("", "", "has no rows"),
        ("", "y,a\n,\n", "no rows below its header"),
        ("", "cat,1,2\ndog,3,4\n", "looks like a row"),
        ("", "y,,a\n0,1,2\n", "Column 2 has no name"),
        ("", "y,a\ncat,1\ndog,2\nSource: us,\n", "line 4: it seems to be a note"),
        ("", "y,a,a\n1,2,3\n", "'a' 2 times"),
        ("", "y,a\n1,2,5\n", "line 2 has 3 columns"),
        ("", "y,a,b\n1,2\n", "line 2 has 2 columns"),
        ("-s 2 --label y", 'y,a\n"x\ny",1\n\nz,2x\n', "line 5, column 'a': '2x' is not a number"),
        ("", "y,a\n1,\n", r"no column for a feature.*'a' \(empty\).*--keep"),
        ("", "y,a\n1,2\n1,inf\n", "'inf' is not a number"),
        ("", "a,y\n1.5,cat\n", "'1.5' is not a class.*--label"),
        ("-s 3", MANY, "column 'id' seems only to number the rows.*--label"),
        ("--ignore z", "y,a\n1,2\n", "lacks the column 'z'"),
        ("--no-header --label y", "1,2\n", "a number from 1 to 2, or -1"),
        ("", "y,a\n,1\n", "line 2, column 'y': the empty cell is not a label"),
        ("", "y,a\n1,1\n0.5,1\n", "line 3, column 'y': '0.5' is not a class.*-s 3"),
        ("", MANY, "30 classes in 30 rows.*--label"),
        ("", 'y,a\n1,2\n"x,1\n', "line 3: .*Close each quote"),
        ("", "y,a\né,1\n", "line 2 has the byte 0xe9.*UTF-8"),
        ("-s 3", "y,a\n5,1\nNA,1\n", "line 3, column 'y': 'NA' is not a number"),
        ("--label z", "y,a\n1,2\n", "lacks the column 'z'"),
        ("-t 4", "y,a\n1,2\n", "-t 4 takes LIBSVM data"),
    ],
)
def test_bad_tables_get_one_line(run, flags, content, cause):
    Path("a.csv").write_bytes(content.encode("cp1252"))
    Path("model").write_text("old")
    error = run(f"train {flags} a.csv model", status=1)
    assert re.fullmatch(f"gpusvm: error: a.csv.*{cause}.*\n", error)
    assert Path("model").read_text() == "old"


@pytest.mark.parametrize(
    ("rows", "doubt"),
    [
        ("cta,9\n", "no other row has it"),
        ("Cat,1\nCat,2\n", "it differs from 'cat' only in case"),
        ("#N/A,1\n#N/A,2\n", "it looks like a missing value"),
    ],
)
def test_doubtful_classes_get_a_warning(run, rows, doubt):
    Path("clean.csv").write_text(clean := "y,a\ncat,1\ncat,2\ndog,3\ndog,4\n")
    Path("a.csv").write_text(clean + rows)
    run("train a.csv")
    label = rows.split(",")[0]
    assert run.warnings == [f"a.csv, line 6, column 'y': '{label}' is a class, but {doubt}."]
    run("train clean.csv model")
    assert run.warnings == []
    run("predict a.csv model out")
    assert re.fullmatch(f"a.csv: the model never predicts .* such as '{label}'", *run.warnings)


def test_tables_without_a_label(run):
    table("a.csv", LABELS, order=NAMES)
    run("train -s 2 a.csv model")
    assert "'a' is left out" in run.warnings[0]
    run("train -s 2 --label '' a.csv model")
    assert (list(gpusvm.load("model").feature_names_in_), run.warnings) == (NAMES, [])
    assert run("predict a.csv model out") == ""
    assert "only -s 2" in run("train --label '' a.csv", status=1)

    run("train train model")
    assert "It has 5 features, but the model uses 6" in run("predict a.csv model out", status=1)
    run("predict --label '' a.csv model out")
    assert_array_equal(np.loadtxt("out", skiprows=1), gpusvm.read_libsvm("model").predict(X))
    table("a.csv", LABELS)
    run("predict --label '' a.csv model out")
    assert run.warnings == ["a.csv has 7 features, but the model uses only 6"]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('a\n1\n""\n3\n4\n', 3),
        ('a\n1\n2\n""\n', 4),
        ('a\n""\n', None),
        ("a\n\n1\n", 2),
        ("a\n1\n \n3\n", 3),
        ("a,note\n1,x\n,\n3,y\n", 3),
        ('y,a\n1,1\n"",""\n\n2,3\n', 3),
    ],
)
def test_an_empty_test_row_is_an_error(run, content, line):
    Path("a.csv").write_text("y,a\n1,1\n,\n2,3\n")
    run("train a.csv model")
    Path("b.csv").write_text(content)
    cause = f"line {line}: the row is empty" if line else "no rows"
    assert cause in run("predict b.csv model out", status=1)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("content", "warnings"),
    [("\na\n1\n3\n\n", 0), ("a,b\n\n1,\n \n3,\n", 0), ("a,b\n1,\n3,\n,\n,\n", 1)],
)
def test_empty_lines_that_shift_no_answer(run, content, warnings):
    Path("a.csv").write_text("y,a\n1,1\n2,3\n")
    run("train a.csv model")
    Path("b.csv").write_text(content)
    run("predict b.csv model out")
    assert cells("out") == [["prediction"], ["1"], ["2"]]
    assert len(run.warnings) == warnings


def test_empty_unnamed_columns_change_nothing(run):
    table("a.csv", LABELS)
    expected = run("train a.csv model")
    lines = Path("a.csv").read_text().splitlines(keepends=True)
    Path("a.csv").write_text("".join("," * 5000 + line for line in lines))
    assert run("train a.csv model") == expected


@pytest.mark.parametrize("flags", ["", "--scale"])
def test_a_table_suits_a_model_whose_indices_start_at_zero(run, flags):
    write("train", X, LABELS, first=0)
    table("a.csv", LABELS)
    run(f"train {flags} train model")
    run("predict train model expected")
    run("predict a.csv model out")
    assert run.warnings == []
    assert_array_equal(np.loadtxt("out", skiprows=1), np.loadtxt("expected"))


@pytest.mark.parametrize("name", ["prices", "prices.csv"])
def test_prices_as_classes_get_a_warning_and_a_short_summary(run, name):
    prices = 1000 * (np.arange(90) % 36)
    table(name, prices) if name.endswith(".csv") else write(name, X, prices)
    _, classes, vectors = run(f"train {name}").splitlines()
    assert classes == "36 classes, 630 pairs" or classes.endswith("4000 (3) and 31 more")
    assert vectors == "Total nSV = 90"
    assert re.fullmatch(f"{name} has 36 classes in 90 rows.*-s 3 for regression.", *run.warnings)


def test_many_true_classes_get_no_warning(run):
    write("train", X[:88], np.arange(88) % 22)
    assert (len(run("train train").splitlines()), run.warnings) == (3, [])


def test_numbers_may_be_names_and_one_class_may_be_all(run):
    Path("a.csv").write_text("0,1\ncat,1\ncat,2\n")
    run("train -b 1 --label 0 a.csv model")
    assert "(2/2)" in run("predict -b 1 a.csv model out")
    assert cells("out") == [["prediction", "P(cat)"], ["cat", "1.0"], ["cat", "1.0"]]


def test_tables_are_not_mistaken_for_other_files(run):
    table("a.csv", LABELS)
    assert "a table's name" in run("train a.csv b.csv", status=1)
    assert "--label is for tables" in run("train --label kind train", status=1)
    assert not Path("b.csv").exists()


@pytest.mark.parametrize(
    ("labels", "flags", "scoring", "model"),
    [
        ([1, -1, -1], "-w1 3", "f1", SVC(class_weight={1: 3})),
        ([2, 1, 2], "", "recall", SVC()),
        ([1, 0, 0], "", "roc_auc", SVC()),
        (["ham", "spam", "ham"], "", "f1", SVC()),
        (PETS, "", "neg_log_loss", SVC(probability=True)),
        ([1, 2, 4], "-s 3", "r2", SVR()),
    ],
)
def test_scoring_is_scikit_learns(run, labels, flags, scoring, model):
    y = np.array(labels)[Y]
    name, scorer = "train", scoring
    if y.dtype.kind == "U":
        table(name := "a.csv", y)
        scorer = make_scorer(f1_score, pos_label="spam") if scoring == "f1" else scoring
    else:
        write(name, X, y)
    best = run(f"tune -q --scoring {scoring} {flags} -log2c -1,1,2 -log2g -2,-2,1 {name} model")
    folds = (KFold if flags == "-s 3" else StratifiedKFold)(5, shuffle=True, random_state=0)
    scores = {
        C: cross_val_score(model.set_params(C=C, gamma=0.25), X, y, cv=folds, scoring=scorer).mean()
        for C in (0.5, 2)
    }
    C, score = map(
        float, re.fullmatch(rf"Best: -c (\S+) -g 0.25  {scoring} (\S+)\n", best).groups()
    )
    assert max(scores, key=scores.get) == C
    assert score == pytest.approx(scores[C], abs=0.03 if "log" in scoring else 1e-3)
    run(f"train -c {C} -g 0.25 -b {int('log' in scoring)} {flags} {name} again")
    assert run(f"predict {name} model out") == run(f"predict {name} again out")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--scoring roc-auc train", "The nearest: roc_auc"),
        ("--scoring roc_auc -s 3 train", "is for classes"),
        ("--scoring f1 train", "f1_macro"),
        ("--scoring f1 -v 2 lonely", "left with one class"),
        ("--scoring r2 -s 3 -v 4 lonely", "undefined on a fold"),
    ],
)
def test_scorers_that_cannot_judge_say_why(run, line, cause):
    Path("lonely").write_text(LONELY)
    assert cause in run(f"tune -q -log2c 0,0,1 -log2g 0,0,1 {line}", status=1).splitlines()[-1]
