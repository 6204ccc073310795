"""Tables with text, gaps and identifiers, against pipelines that scikit-learn encodes."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import gpusvm
from gpusvm._io.native import Archive

from ..support.tables import houses, passengers

TRAIN = "train --scale -e 1e-8 --label Survived"


def oracle(frame, **params):
    texts = list(frame.select_dtypes(exclude="number"))
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts),
        remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
    )
    model = svm.SVR(**{"gamma": 1 / frame.shape[1], "tol": 1e-8} | params)
    return make_pipeline(columns, TransformedTargetRegressor(model, transformer=StandardScaler()))


def scores(run, test, model="model", flags=""):
    run(f"predict --scores {flags} {test} {model} out.csv")
    return pd.read_csv("out.csv")["score"].to_numpy()


def test_house_prices_in_dollars(run):
    train, test = houses(), houses(100, seed=1)
    train.to_csv("a.csv", index=False, na_rep="NA")
    test[test.columns[::-1]].to_csv("b.csv", index=False, na_rep="?")
    said = run("train -s 3 --scale -c 4 -e 1e-8 --label SalePrice a.csv model").splitlines()
    gaps = train[["Size1", "Size7"]].isna().sum().sum()
    assert said[:-1] == [
        "Regression of 'SalePrice', from 300 rows of 79 features",
        f"Target scaled by its deviation, {train.SalePrice.std(ddof=0):g}",
        "One-hot encoded: 'Grade0', 'Grade1', 'Grade2', 'Grade3', 'Grade4' and 38 more",
        f"Filled with medians: {gaps} cells of 'Size1', 'Size7'",
        "Left out (numbers the rows): 'Id'",
    ]
    features = train.drop(columns=["Id", "SalePrice"])
    expected = oracle(features, C=4).fit(features, train.SalePrice).predict(test[features.columns])
    said = run("predict b.csv model out.csv")
    assert_allclose(pd.read_csv("out.csv").prediction, expected, atol=1)
    r2 = float(re.search(r"R\^2 = (\S+)", said)[1])
    assert r2 == pytest.approx(r2_score(test.SalePrice, expected), abs=1e-4)
    assert r2 > 0.6
    model = gpusvm.load("model")
    assert type(model[-1]) is gpusvm.SVR
    assert_allclose(model.predict(test), expected, atol=1)

    run("train -s 3 --label SalePrice a.csv model")
    assert "predictions will hardly vary. Add --scale" in run.warnings[-1]


def test_held_out_rows_teach_no_median_category_or_scale(run):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": random.exponential(size=24) ** 3, "b": list("xxyyz") * 4 + list("pqrs")}
    )
    y = 1000 * frame.a.to_numpy() + 500 * random.normal(size=24)
    frame.loc[::3, "a"] = np.nan
    frame.assign(y=y).to_csv("a.csv", index=False)
    folds = KFold(3, shuffle=True, random_state=0)

    said = run("train -q -s 3 --scale -v 3 -e 1e-8 --label y a.csv")
    expected = np.mean((cross_val_predict(oracle(frame), frame, y, cv=folds) - y) ** 2)
    assert float(said.split()[6]) == pytest.approx(expected, rel=1e-5)

    said = run("tune -s 3 --scale -v 3 -log2c 0,4,4 -log2g -1,-1,1 -e 1e-8 --label y a.csv")
    judging = {"cv": folds, "scoring": "neg_mean_squared_error"}
    expected = [-cross_val_score(oracle(frame, C=C), frame, y, **judging).mean() for C in (1, 16)]
    assert_allclose([float(line.split()[-1]) for line in said.splitlines()[-3:-1]], expected, 1e-5)


def as_r(frame, name):
    frame.set_axis(frame.index + 1).to_csv(name, sep=" ", index_label=False, na_rep="NA", quoting=2)


def as_german_excel(frame, name):
    fares = [f"{fare:_.2f} €".replace(".", ",").replace("_", ".") for fare in frame.Fare]
    frame = frame.assign(Fare=fares, Alone=frame.Alone.map({True: "TRUE", False: "FALSE"}))
    text = frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    Path(name).write_text(f"Liste{';' * 11}\n{text}{';' * 11}\n", "utf-8-sig", newline="\r\n")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("pandas.csv", pd.DataFrame.to_csv),
        ("r.txt", as_r),
        ("excel.csv", as_german_excel),
        ("tabs.txt", lambda frame, name: frame.to_csv(name, sep="\t", date_format="%m/%d/%Y")),
        ("commas.data.gz", lambda frame, name: frame.to_csv(name, index=False, na_rep="?")),
        ("[a]*.parquet", pd.DataFrame.to_parquet),
    ],
)
def test_each_way_to_save_gives_the_same_model(run, name, save):
    (frame := passengers()).to_csv("clean.csv", index=False)
    said = run(f"{TRAIN} clean.csv model")
    assert "Left out (numbers the rows): 'PassengerId'" in said
    assert "Left out (names the rows): 'Name', 'Ticket'" in said
    assert "One-hot encoded: 'Sex', 'Children', 'Port'\nDates, as days: 'Booked'" in said
    save(frame, name)
    run(f"{TRAIN} '{name}' other")
    assert run.warnings == []
    expected = scores(run, "clean.csv")
    assert_allclose(scores(run, "clean.csv", "other"), expected, atol=1e-9)
    assert_allclose(scores(run, f"'{name}'"), expected, atol=1e-9)


def test_a_loaded_model_takes_frames(run):
    (frame := passengers()).to_csv("a.csv", index=False)
    run(f"{TRAIN} a.csv model")
    model, expected = gpusvm.load("model"), scores(run, "a.csv")
    gpusvm.save(model, "again")
    copies = gpusvm.load("again"), pickle.loads(pickle.dumps(model))
    for copy in (model, *copies):
        assert_allclose(copy.decision_function(frame), expected, atol=1e-9)
    assert run("predict a.csv again out") == run("predict a.csv model out")
    frames = [
        pd.read_csv("a.csv"),
        pd.read_csv("a.csv", dtype=str),
        pd.read_csv("a.csv", header=None, skiprows=1),
        frame.convert_dtypes()[frame.columns[::-1]].rename(columns=str.upper),
        frame.drop(columns="Survived").to_numpy(),
    ]
    for each in frames:
        assert_allclose(model.decision_function(each), expected, atol=1e-9)
    row = np.flatnonzero(frame.Children == "2")[:1]
    alone = frame.iloc[row].astype({"Children": int})
    assert_allclose(model.decision_function(alone), expected[row], atol=1e-6)
    assert_allclose(clone(model).fit(frame, frame.Survived)[0].medians_, model[0].medians_)
    assert model[0].get_feature_names_out()[5:7].tolist() == ["Sex=female", "Sex=male"]
    with pytest.raises(ValueError, match="lacks the column 'Age'"):
        model.predict(frame.drop(columns="Age"))


def test_a_new_category_is_none_and_gets_a_warning(run):
    Path("a.csv").write_text("y,a,colour\n0,1,red\n1,5,blue\n0,2,red\n1,9,blue\n")
    run("train a.csv model")
    Path("b.csv").write_text("colour,a\ngreen,?\n")
    model = gpusvm.load("model")
    assert_allclose(scores(run, "b.csv"), model[-1].decision_function([[3.5, 0, 0]]))
    assert re.fullmatch("b.csv: .*never saw.*1 in column 'colour', such as 'green'", *run.warnings)
    assert run("predict b.csv model out") == "Filled with medians: 1 cell of 'a'\n"
    with pytest.warns(UserWarning, match="such as 'green'"):
        model.predict(pd.read_csv("b.csv"))
    assert "must be a table" in run("predict test model out", status=1)


def test_one_row_is_read_in_the_notation_of_training(run):
    Path("a.csv").write_text("y;a;day\n0;1,5;31/01/2024\n1;1.234;01/02/2024\n")
    run("train --scale a.csv model")
    Path("b.csv").write_text("a;day\n1.234;01/02/2024\n")
    assert_allclose(scores(run, "b.csv"), scores(run, "a.csv")[1:])


@pytest.mark.parametrize("cells", [("1,5", "2,25"), ("New York", "Los Angeles")])
def test_a_table_of_one_column_is_not_split(run, cells):
    Path("a.csv").write_text("y;a\n" + "0;{}\n1;{}\n".format(*cells) * 2)
    run("train a.csv model")
    Path("b.csv").write_text("a\n{}\n{}\n".format(*cells))
    assert_allclose(scores(run, "b.csv"), scores(run, "a.csv")[:2])


def test_an_identifier_is_no_feature_unasked(run):
    noise = np.random.default_rng(0).normal(size=(90, 2))
    frame = pd.DataFrame({"y": np.repeat(list("abc"), 30), "n": range(90), "p": noise[:, 0]})
    frame.to_csv("a.csv", index=False)

    def accuracy(flags):
        return float(run(f"train -q --scale -v 5 {flags} a.csv").split()[-1][:-1])

    assert accuracy("") == accuracy("--ignore n") < 45
    assert accuracy("--keep n") > 80


def test_a_sorted_measurement_is_not_dropped_and_a_year_is_a_feature(run):
    areas = np.cumsum(np.random.default_rng(0).integers(1, 90, 30))
    frame = pd.DataFrame({"price": 7 * areas, "area": areas, "year": range(1990, 2020)})
    frame.to_csv("a.csv", index=False)
    assert re.search("'area': it may only number.*--ignore.*--keep", run("train -s 3 a.csv", 1))
    run("train -s 3 --keep area a.csv model")
    assert list(gpusvm.load("model").feature_names_in_) == ["area", "year"]


def test_a_doubtful_separator_is_asked_for(run):
    Path("a.csv").write_text("y|a\n" + "Smith, J|Doe, A\nDoe, A|Smith, J\n" * 9)
    assert "by ',' or by '|'. Say which with --separator" in run("train a.csv model", status=1)
    run("train --separator bar a.csv model")
    assert gpusvm.load("model")[0].categories_ == (("Doe, A", "Smith, J"),)


def test_tables_without_a_header(run):
    (frame := passengers()).to_csv("a.csv", index=False)
    run(f"{TRAIN} --ignore Port --ignore Sex a.csv model")
    expected = scores(run, "a.csv")
    frame.to_csv("b.csv", index=False, header=False)
    frame.drop(columns="Survived").to_csv("c.csv", index=False, header=False)
    assert "--no-header" in run("train --label 2 b.csv", status=1)
    assert "--no-header" in run("predict b.csv model out", status=1)
    flags = "--no-header --label 2 --ignore 1 --ignore -1 --ignore 5"
    assert "from 120 rows" in run(f"{TRAIN} {flags} b.csv other")
    for test, model in [("b.csv", "model"), ("b.csv", "other"), ("c.csv", "other")]:
        assert_allclose(scores(run, test, model, "--no-header"), expected)
    assert run("predict --no-header b.csv other out").endswith(run("predict a.csv model out")[-30:])


def test_predictions_may_be_parquet(run):
    passengers().to_parquet("a.parquet")
    run("tune -q -b 1 -log2c 0,0,1 -log2g -3,-3,1 --scale --label Sex a.parquet model")
    run("predict -b 1 a.parquet model out.parquet")
    found, model = pd.read_parquet("out.parquet"), gpusvm.load("model")
    assert list(found) == ["prediction", "P(female)", "P(male)"]
    assert_allclose(found.iloc[:, 1:], model.predict_proba(passengers()), atol=1e-9)
    assert_array_equal(found.prediction, model.classes_[found.iloc[:, 1:].to_numpy().argmax(1)])


@pytest.mark.parametrize(
    "damage",
    [
        {"medians": np.array([np.nan])},
        {"medians": np.zeros(2)},
        {"categories": (("red",),)},
        {"categories": (("red", "red"),)},
        {"kinds": {"a": "number", "colour": "code"}},
        {"decimal": ";"},
    ],
)
def test_a_damaged_encoding_is_refused(run, damage):
    Path("a.csv").write_text("y,a,colour\n0,1,red\n1,5,blue\n")
    run("train a.csv model")
    archive = Archive.from_bytes(Path("model").read_bytes(), "model")
    with open("model", "wb") as file:
        archive._replace(steps=(archive.steps[0]._replace(**damage),)).write(file)
    with pytest.raises(ValueError, match="cannot be loaded: the table's encoding"):
        gpusvm.load("model")
