"""`gpusvm run`, against Python itself."""

import os
import subprocess
import sys

import pytest

from gpusvm._cli.options import parse

from ..conftest import ROOT

PROGRAM = """
import atexit, pickle, sys, warnings
import neighbour

class Own: pass

print(sys.argv, sys.path[0], __name__, __file__, type(__builtins__), flush=True)
atexit.register(lambda: print(len(pickle.dumps(Own()))) if __spec__ is None else None)
warnings.warn("as Python shows it")
if "fail" in sys.argv:
    raise ValueError("with its traceback")
sys.exit(7)
"""


def python(folder, *words):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *words]
    done = subprocess.run(command, cwd=folder, env=environment, text=True, capture_output=True)
    errors = [line for line in done.stderr.splitlines() if "<frozen runpy>" not in line]
    return done.returncode, done.stdout, errors


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        (".", ["in/program.py", "-w1", "--", "--help", "fail"]),
        slow(".", ["in/program.py", "-m"]),
        slow("in", ["-m", "program", "-r", "x"]),
        slow("in", ["-mprogram", "fail"]),
        slow(".", ["in/broken.py"]),
    ],
)
def test_a_program_runs_as_under_python(tmp_path, folder, words):
    (tmp_path / "in").mkdir()
    for name, text in {"program": PROGRAM, "neighbour": "", "broken": "1 +"}.items():
        (tmp_path / "in" / f"{name}.py").write_text(text)
    ours = python(tmp_path / folder, "-m", "gpusvm", "run", *words)
    assert ours == python(tmp_path / folder, *words)
    assert ours[0] in (1, 7)


def test_the_program_gets_our_estimators(tmp_path):
    code = "import gpusvm\nfrom sklearn.svm import SVC\nprint(isinstance(SVC(), gpusvm.SVC))"
    (tmp_path / "program.py").write_text(code)
    assert python(tmp_path, "-m", "gpusvm", "run", "program.py") == (0, "True\n", [])


@pytest.mark.slow
def test_a_missing_module_gets_one_line(tmp_path):
    expected = 1, "", ["gpusvm: error: No module named absent"]
    assert python(tmp_path, "-m", "gpusvm", "run", "-m", "absent") == expected


def test_a_missing_script_gets_one_line(run):
    assert run("run absent.py", status=2) == "gpusvm: error: cannot open the script 'absent.py'\n"
    with pytest.raises(SystemExit, match="2"):
        parse(["run", "-m"])
