"""No command writes over one of its inputs, however a path is spelled."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpusvm import SVC

from ..conftest import ROOT


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "spelling",
    ["{}", "./{}", "{}/", "{}/.", "missing/../{}", "here/{}", "soft", "hard", "indirect"],
)
@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("train train {}", "train"),
        ("train train/ {}", "train"),
        ("tune train {}", "train"),
        ("predict test model {}", "test"),
        ("predict test model {}", "model"),
        ("scale -s {} train", "train"),
    ],
)
def test_no_input_is_written_over(run, line, source, spelling):
    run("train train model")
    Path("here").symlink_to(".")
    Path("soft").symlink_to(source)
    Path("hard").hardlink_to(source)
    Path("indirect").symlink_to(f"missing/../{source}")
    before = contents()
    assert "is an input" in run(line.format(spelling.format(source)), status=1)
    assert contents() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_default_name_is_guarded(run, link):
    link("train", "train.model")
    before = contents()
    assert "is an input" in run("train train", status=1)
    assert "Cross Validation" in run("train -v 2 train")
    assert contents() == before


def test_a_descriptor_is_guarded(run):
    before = contents()
    with open("train", "a") as file:
        assert "is an input" in run(f"train train /dev/fd/{file.fileno()}", status=1)
        assert "is an input" in run(f"train /dev/fd/{file.fileno()} train", status=1)
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("predict test model /dev/stdout", "test"),
        ("train train other", "train"),
        ("scale train", "train"),
        ("scale -r ranges train", "ranges"),
    ],
)
def test_standard_output_is_guarded(run, line, source):
    run("train train model")
    run("scale -s ranges train")
    before, environment = contents(), os.environ | {"PYTHONPATH": str(ROOT)}
    with open(source, "a") as file:
        command = [sys.executable, "-m", "gpusvm", *line.split()]
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, env=environment)
    assert (done.returncode, contents()) == (1, before)
    assert f"{source} is an input" in done.stderr.decode()


def test_the_place_that_was_guarded_is_the_one_written(run, monkeypatch):
    Path("link").symlink_to("model")
    before, fit = Path("train").read_bytes(), SVC.fit

    def move_link_and_fit(*arguments):
        Path("link").unlink()
        Path("link").symlink_to("train")
        return fit(*arguments)

    monkeypatch.setattr(SVC, "fit", move_link_and_fit)
    run("train train link")
    assert Path("train").read_bytes() == before
    assert Path("model").read_text().startswith("svm_type")


@pytest.mark.parametrize(("name", "cause"), [("absent/model", "No such"), (".", "Is a directory")])
def test_a_hopeless_output_fails_before_the_data_is_read(run, name, cause):
    Path("train").write_text("not data")
    assert cause in run(f"train train {name}", status=1)
