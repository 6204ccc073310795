import re
import shlex

import pytest

from gpusvm._cli import main

from ..support.cli_files import LABELS, X, write


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write("train", X[:60], LABELS[:60])
    write("test", X[60:], LABELS[60:])

    def run(line, status=0):
        capsys.readouterr()
        assert main(shlex.split(line)) == status
        printed = capsys.readouterr()
        run.warnings = re.findall("gpusvm: warning: (.*)", printed.err)
        return printed.err if status else printed.out

    return run
