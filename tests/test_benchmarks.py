"""The benchmark's commands run, and its audit tells right answers from wrong ones."""

import json
import lzma
import re
import subprocess
import sys

import pytest
from sklearn import svm
from sklearn.datasets import dump_svmlight_file

from benchmarks.audit import optimality

from .conftest import ROOT
from .oracle import audit, blobs, noisy_sign, noisy_wave


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"])
def test_audit_recovers_the_tolerance(name):
    X, y = noisy_wave() if name.endswith("SVR") else blobs()
    for tol in (1e-4, 0.1):
        model = getattr(svm, name)(tol=tol).fit(X, y)
        objective, violation = optimality(model, X, y, {})
        assert tol / 10 < violation < 1.05 * tol
        if name in ("SVC", "SVR"):
            assert objective == pytest.approx(audit(model, X, y)[0].sum())


def test_the_images_command_and_the_report(tmp_path):
    with lzma.open(tmp_path / "heart_scale.svm.xz", "wb") as file:
        dump_svmlight_file(*noisy_sign(), file, zero_based=False)
    entry = json.loads(re.search(r"ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text())[1])
    words = [re.sub("^/(data|results)", str(tmp_path), word) for word in entry[1:]]
    choice = ["--workloads", "heart_scale", "a9a", "--libraries", "gpusvm-cpu", "scikit-learn"]
    printed = subprocess.check_output([sys.executable, *words, *choice], cwd=ROOT, text=True)
    assert "a9a is left out" in printed

    ours, theirs = json.loads((tmp_path / "main.json").read_text())["workloads"][
        "heart_scale"
    ].values()
    assert ours["objective"] == pytest.approx(theirs["objective"], rel=1e-5)
    report = ["-m", "benchmarks.report", tmp_path / "main.json", "--chart", tmp_path / "chart.png"]
    table = subprocess.check_output([sys.executable, *report], cwd=ROOT, text=True)
    assert f"| scikit-learn | {theirs['fit']:.3g} | {theirs['fit'] / ours['fit']:.1f}× |" in table
    assert (tmp_path / "chart.png").stat().st_size > 5000
