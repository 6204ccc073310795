"""The command line's flags and help, and the lazy imports that keep them quick."""

import ast
import pickle
import re
from pathlib import Path

import pytest

import gpusvm
from gpusvm._cli import main, options
from gpusvm._kernels.formulas import KERNELS, Function

from ..support.processes import python


def test_help_and_usage_errors_import_nothing_heavy():
    code = """
import contextlib, sys
from gpusvm._cli import main
for line in ["--help", "--version", "", "train --help", "tune -log2c 1,2,1 -t x a", "scale"]:
    with contextlib.suppress(SystemExit):
        main(line.split())
print(*sys.modules)
"""
    loaded = set(python(code).splitlines()[-1].split())
    assert "gpusvm._cli.options" in loaded
    assert not {"numpy", "scipy", "sklearn", "numba"} & loaded


def test_lazy_names_are_listed_and_unpickled():
    code = f"""
import gpusvm, pickle
assert set(gpusvm.__all__) <= set(dir(gpusvm)) and not hasattr(gpusvm, "SVM")
print(pickle.loads({pickle.dumps(gpusvm.SVC(C=3))!r}))
from gpusvm import *
assert all(globals()[name].__name__ == name for name in gpusvm.__all__)
"""
    assert python(code) == "SVC(C=3)\n"


def test_type_checkers_see_the_names_that_are_imported_lazily():
    nodes = ast.walk(ast.parse(Path(gpusvm.__file__).read_text()))
    seen = {
        f".{node.module}": {alias.name for alias in node.names}
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module != "_version"
    }
    assert seen == {home: set(names) for home, names in gpusvm._HOMES.items()}


def test_every_kernel_has_a_flag():
    assert tuple(KERNELS)[:5] == options.NUMBERED_KERNELS
    assert KERNELS.keys() - {Function.name} <= {*options.NUMBERED_KERNELS, *options.OTHER_KERNELS}


def test_kernels_by_name(run):
    assert run("train -t poly train a") == run("train -t 1 train b")
    assert Path("a").read_text() == Path("b").read_text()


@pytest.mark.parametrize(
    ("command", "offered", "absent"),
    [
        ("train", "nu-SVR|--scale|--label|tanimoto", "--scoring|-log2c"),
        ("tune", "0 C-SVC, 3 epsilon-SVR|--scoring| -b |--ignore", "nu-SV|one-class| -c | -n "),
        ("predict", "--label| -b |--scores|--no-header", "--scale| -s | -t "),
        ("scale", "-y LOWER UPPER|-r RESTORE_FILE", "--device|--label| -q"),
    ],
)
def test_help_offers_what_the_command_takes(capsys, monkeypatch, command, offered, absent):
    monkeypatch.setenv("COLUMNS", "1000")  # A line may break at a hyphen.
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert [word for word in offered.split("|") if word not in text] == []
    assert not re.search(absent, text)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tune -s 1 a", "invalid choice"),
        ("train -t 5 a", "invalid choice.*laplacian"),
        ("train -w1 heavy a", "'heavy' is not a number"),
        ("tune -log2c 1,inf,1 a", "1,inf,1"),
        ("tune -log2c 0,1e9,1 a", "over 10,000 values"),
        ("tune -log2g -1e308,1e308,1e-300 a", "over 10,000 values"),
        ("scale -s a -r b c", "not allowed with"),
        ("scale -l nan a", "invalid number"),
    ],
)
def test_usage_errors_get_one_line(capsys, line, cause):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    expected = f"gpusvm: error: .*{cause}.* See gpusvm {line.split()[0]} --help.\n"
    assert re.fullmatch(expected, capsys.readouterr().err)


def test_a_long_flag_gets_a_short_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "-c", "x" * 100_000, "a"])
    assert re.fullmatch(r"gpusvm: error: argument -c: .{,480} --help.\n", capsys.readouterr().err)
