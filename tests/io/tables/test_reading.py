"""From a file's bytes to columns of numbers, dates and text."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpusvm._io.tables import files
from gpusvm._io.tables.features import Features, objection, read_column
from gpusvm._io.tables.files import read_table
from gpusvm._io.tables.labels import check_header

NAN = np.nan
CLEAN = "kind,a,b\noak,1.5,1200\nelm,-2.25,3\noak,0.5,4\n"


def read(text, has_header=True, decimal=None):
    return read_table(text.encode(), "t", has_header, decimal)


def column(cells, separator="\t", name="x", **more):
    lines = [f"y{separator}{name}", *(f'1{separator}"{cell}"' for cell in cells)]
    return read_column(read("\n".join(lines), **more), name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace(",", "\t").replace(".", ",").replace("1200", "1\u202f200"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace("1200", "$1200").replace("-", "−").replace("0.5", "5e-1"),
        "  kind      a     b\n   oak    1.5  1200 \n   elm\t-2.25     3\n   oak    0.5     4\n",
        "kind a b\noak 1,5 1200\nelm -2,25 3\noak 0,5 4\n",
        '"kind" "a" "b"\n"57" "oak" 1.5 1200\n"2" "elm" -2.25 3\n"3" "oak" 0.5 4\n',
        '"","kind","a","b"\n"1","oak",1.5,1200\n"2","elm",-2.25,3\n"3","oak",0.5,4\n',
        "# " + CLEAN.replace(",", " "),
        "# " + CLEAN,
        "Trees of 2024\n" + CLEAN,
        "Trees, all of them\n\n" + CLEAN,
        "Trees,,\n,,\n" + CLEAN,
        "Exported,2024-01-31\nRows,3\n" + CLEAN,
        "# Source: here, there, elsewhere\n# Made: today\n" + CLEAN,
        "# Made: by us\n" + CLEAN.replace(",", "\t"),
        "# made by all of us\n" + CLEAN.replace(",", " "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "A fine title\n\n" + CLEAN.replace(",", " "),
    ],
)
def test_dialects(text):
    table = read(text)
    check_header(table, None)
    assert [name for name in table.names if name] == ["kind", "a", "b"]
    assert table.texts("kind") == ["oak", "elm", "oak"]
    assert_array_equal(table.numbers("a"), [1.5, -2.25, 0.5])
    assert_array_equal(table.numbers("b"), [1200, 3, 4])


@pytest.mark.parametrize(
    "text", ["5,5;3,1\n4,5;3\n", "5.5 3.1\n4.5 3\n", "Title\n5.5,3.1\n4.5,3\n"]
)
def test_no_header(text):
    table = read(text, has_header=False)
    assert_array_equal([table.numbers(name) for name in table.names], [[5.5, 4.5], [3.1, 3]])


@pytest.mark.parametrize("cell", ["a|b|c", "Doe; A", "C:\\a\\", "O'Neil", "a b c d"])
def test_other_marks_in_cells_split_nothing(cell):
    assert read("y,x\n" + f"1,{cell}\n" * 9).texts("x") == [cell] * 9


def test_names_may_differ_in_case_and_in_what_joins_their_words():
    table = read("Sale.Price,x1.1,a\n1,2,3\n")
    assert [table.places(name) for name in ("sale price", "x11", "A")] == [[0], [], [2]]
    with pytest.raises(ValueError, match="one column for both 'a' and 'A'"):
        table.check_has(["a", "A"])


def test_a_row_with_many_gaps_is_no_title():
    assert len(read("1,,,\n2,3,4,5\n6,7,8,9\n", has_header=False)) == 3
    assert len(read("y,a,b,c\nx,,,\nz,1,2,3\n")) == 2


def test_totals_are_no_row():
    with pytest.raises(ValueError, match="line 5: it seems to hold totals"):
        read(CLEAN + "Total,-0.25,1207\n")
    assert len(read(CLEAN + "total,1,2\n" * 2)) == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "elm,1,2,3\n", "line 5 has 4 columns, but line 1 has 3"),
        (CLEAN + "elm,1\n", "line 5 has 2 columns"),
        ("y,x\n" + "1,1;2;3;4\n" * 9, "by ';' or by ','. Say which with --separator"),
        (CLEAN.replace(",", "\t").replace("\t3", "\t\t3"), "line 3 has 4 columns"),
        (CLEAN.replace("elm", "e\0lm"), "line 3: it has a NUL"),
        ("y,a,b\n1,2,3\n1,2,3,4\n1,2,3,4\n1,2,3,4\n", "line 3 has 4 columns"),
        ("y,a\n1,2,5\n2,3,5\n1,4,5\n", "line 2 has 3 columns"),
        (CLEAN + '"elm,1,2\n', "line 5: .*Close each quote"),
    ],
)
def test_no_row_is_dropped_or_padded(text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("text", "label", "is_row"),
    [
        ("5.5,3.1,oak\n4,3,elm\n4,2,oak\n", None, True),
        ("5.5,3.1,oak\n4,3,elm\n4,2,oak\n", "oak", True),
        ("5.5,3.1,oak\n4,3,elm\n4,2,oak\n", "5.5", True),
        ("5.5,3.1,oak\n4,3,elm\n4,2,oak\n", "-1", True),
        ("5.5,?,oak\n4,3,elm\n4,2,oak\n", "oak", True),
        ("1,0,1\n1,0,1\n0,1,1\n", "0", True),
        ("p,x,s\ne,x,s\np,b,y\n", None, True),
        ("y,colour,size\ny,red,big\nn,red,small\n", None, False),
        ("400,402,kind\n4,3,elm\n4,2,oak\n", "kind", False),
        ("0,1,2\n4,3,2\n4,2,1\n", "2", False),
    ],
)
def test_a_row_is_not_taken_for_the_header(text, label, is_row):
    if is_row:
        with pytest.raises(ValueError, match=r"looks like a row.*--no-header"):
            check_header(read(text), label)
    else:
        check_header(read(text), label)


def test_a_repeated_header_is_no_row():
    with pytest.raises(ValueError, match="Line 5 repeats it"):
        check_header(read(CLEAN * 2), None)


@pytest.mark.parametrize(
    ("cells", "more", "values"),
    [
        (["1", "?", "NA", "", "#DIV/0!", "-", ".", "nan"], {}, [1, *[NAN] * 7]),
        (["TRUE", "false", "NA"], {}, [1, 0, NAN]),
        (["12.5%", "7 %", "0"], {}, [0.125, 0.07, 0]),
        (["-$1,200.50", "$-3", "4"], {}, [-1200.5, -3, 4]),
        (["1.234,50 €", "1.234 €"], {}, [1234.5, 1234]),
        (["1,234,567", "1,234"], {}, [1234567, 1234]),
        (["0,123", "1,234"], {}, [0.123, 1.234]),
        (["1.234", "2"], {}, [1.234, 2]),
        (["1.234", "2"], {"separator": ";", "decimal": ","}, [1234, 2]),
        (["1,234", "2"], {"decimal": ","}, [1.234, 2]),
        (["0.1234567890123456789", "1e-320"], {}, [0.1234567890123456789, 1e-320]),
    ],
)
def test_numbers(cells, more, values):
    kind, found = column(cells, **more)
    assert kind == "number"
    assert_array_equal(found, values)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024/02/01", ""],
        ["31/01/2024", "01/02/2024", "NA"],
        ["2024-01-31", "01.02.2024", ""],
        ["1/31/24", "2/1/24 12:00 AM", "?"],
        ["31.01.2024", "01.02.2024", ""],
        ["31 Jan 2024", "February 1, 2024", ""],
        ["2024-01-31T01:00:00+01:00", "45323", ""],
    ],
)
def test_dates_are_a_spreadsheets_days(cells):
    kind, found = column(cells)
    assert kind == "date"
    assert_array_equal(found, [45322, 45323, NAN])


MEASURED = [f"{at}.5" for at in range(30)]


@pytest.mark.parametrize(
    ("cells", "separator", "cause"),
    [
        (["1,234", "5"], ",", "line 2, column 'x': '1,234' may have a decimal.*--decimal"),
        (["5", "1.234"], ";", "line 3, column 'x': '1.234' may have a decimal"),
        (["1.5", "2,5"], ";", "'2,5' has another decimal mark"),
        (["2,5", *MEASURED], ";", "'0.5' has another decimal mark"),
        (["ca. 3", *(cell.replace(".", ",") for cell in MEASURED)], ";", "'ca. 3' is not a"),
        (["01/02/2024", "03/04/2024"], ",", "may start with the day or the month"),
        (["2024-01-31", "03/02/2024"], ",", "may start with the day or the month"),
        (["31/01/2024", "01/31/2024"], ",", "'01/31/2024' is not a date"),
        (["2024-02-30", "2024-02-01"], ",", "'2024-02-30' is not a date"),
        (["5%", "5"], ",", "'5' has another decimal mark or unit"),
        (["$5", "€5"], ",", "'€5' has another decimal mark or unit"),
        ([*MEASURED, "about 3"], ",", "line 32.*'about 3' is not a number.*--ignore"),
        ([*MEASURED, *["<0.5"] * 50], ",", "'<0.5' is not a number"),
        ([*MEASURED, "inf"], ",", "'inf' is not a number"),
        (["0", "1", "0", "1", "l"], ",", "'l' is not a number"),
    ],
)
def test_ambiguous_cells_are_named(cells, separator, cause):
    with pytest.raises(ValueError, match=cause):
        column(cells, separator)


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "3+", "3+"],
        ["+", "-", "+"],
        ["2020_01", "2020_02"],
        ["a", "b", "c", "7"],
        ["1.2.10", "1.2.11"],
        [f"PC {at}" if at % 3 == 0 else str(at) for at in range(90)],
    ],
)
def test_codes_are_text(cells):
    kind, values = column(cells)
    assert (kind, values.tolist()) == ("text", cells)


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("x", range(1, 91), "numbers"),
        ("x", RANDOM.permutation(12), "numbers"),
        ("x", np.cumsum(RANDOM.integers(1, 1000, 90)), "may only"),
        ("x", 1000 + RANDOM.permutation(1000)[:300], "may only"),
        ("x", range(20, 81), "may only"),
        ("year_id", range(90), "numbers"),
        ("Year", range(1960, 2020), None),
        ("subject_id", np.repeat(range(30), 10), "numbers"),
        ("NO", RANDOM.integers(200, size=90), None),
        ("covid", RANDOM.integers(1e6, size=90), None),
        ("x", [*RANDOM.permutation(300), 7, ""], "numbers"),
        ("passengerid", RANDOM.integers(1e9, size=30), "numbers"),
        ("sample_id", RANDOM.integers(1e9, size=5), "numbers"),
        ("CustomerID", np.repeat(RANDOM.integers(1e9, size=40), [1, 2] * 20), "numbers"),
        ("x", [f"r{at}" for at in range(5)], "names"),
        ("subject id", [f"s{at % 30}" for at in range(300)], "names"),
        ("x", [f"s{at % 101}" for at in range(300)], "text of over"),
        ("x", pd.date_range("2024-01-01", periods=20), "orders"),
        ("x", RANDOM.integers(1e9, size=300), None),
        ("x", RANDOM.integers(500, 3000, 1000), None),
        ("x", np.sort(RANDOM.integers(20, 60, 90)), None),
        ("x", np.linspace(0, 1, 90), None),
        ("acid", RANDOM.integers(1e9, size=30), None),
        ("type_id", RANDOM.integers(3, size=90), None),
        ("x", [f"s{at % 30}" for at in range(300)], None),
    ],
)
def test_identifiers_are_told_from_measurements(name, cells, reason):
    found = objection(name, column(cells, name=name))
    assert found is None if reason is None else found.startswith(reason)


def test_a_list_does_not_make_points_thousands():
    with pytest.raises(ValueError, match=r"'1\.234' may have a decimal"):
        read('a,b\n1.234,"1,2"\n').numbers("a")


def test_measurements_are_not_dropped_as_text():
    debts = "a,b\n" + "".join(f"({at}.5),1\n{at},2\n" for at in range(30))
    with pytest.raises(ValueError, match=r"'\(0.5\)' is not a number"):
        Features.of(read(debts), ["a", "b"], ())
    with pytest.raises(ValueError, match="'1 kg' is not a number"):
        Features.of(read("a,b\n1 kg,1\n2.5 kg,1\n3 kg,2\n"), ["a", "b"], ())
    years = "a,b\n" + "".join(f"{at % 6} years,{at % 2} h\n" for at in range(60))
    with pytest.raises(ValueError, match="'0 years' is not a number"):
        Features.of(read(years), ["b", "a"], ())
    assert Features.of(read(years), ["a", "b"], ["a"]).kinds == {"a": "text", "b": "text"}


def test_a_small_parquet_file_of_too_many_cells_is_refused(monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.setattr(files, "FREELY_UNPACKED", 1000)
    contents = pd.DataFrame({"a": np.zeros(10**6)}).to_parquet()
    with pytest.raises(ValueError, match="which is the limit"):
        read_table(contents, "a.parquet", True, None)


def test_parquet_keeps_its_types():
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
            "day": pd.to_datetime(["2024-01-31", None, "2024-02-01"]),
            "colour": pd.Categorical(["red", None, "red"]),
        }
    )
    frame.to_parquet(file := io.BytesIO())
    table = read_table(file.getvalue(), "http://host/*.parquet", True, None)
    features = Features.of(table, table.names, ())
    assert list(features.kinds.values()) == ["number", "number", "date", "text"]
    expected = [[1, NAN, 3], [1, 0, 1], [45322, NAN, 45323], ["red", "", "red"]]
    for (_, values), right in zip(features.columns.values(), expected, strict=True):
        assert_array_equal(values, right)
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read_table(file.getvalue()[:-20], "a.parquet", True, None)
