"""The benchmark's commands run, and its audit tells right answers from wrong ones."""

import json
import lzma
import os
import re
import subprocess
import sys

import pytest
from sklearn import svm
from sklearn.datasets import dump_svmlight_file

from benchmarks.audit import optimality
from benchmarks.gpu_check import __main__ as gpu_check

from ..conftest import ROOT
from ..support.oracle import audit, blobs, noisy_sign, noisy_wave


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"])
def test_audit_recovers_the_tolerance(name):
    X, y = noisy_wave() if name.endswith("SVR") else blobs()
    for tol in (1e-4, 0.1):
        model = getattr(svm, name)(tol=tol).fit(X, y)
        objective, violation = optimality(model, X, y, {})
        assert tol / 10 < violation < 1.05 * tol
        if name in ("SVC", "SVR"):
            assert objective == pytest.approx(audit(model, X, y)[0].sum())


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_gpu_check_runs_on_the_emulator(tmp_path):
    with lzma.open(tmp_path / "heart_scale.svm.xz", "wb") as file:
        dump_svmlight_file(*noisy_sign(30), file, zero_based=False)
    stage = ROOT / "tests" / "emulator" / "rehearsal"
    settings = {"PYTHON": sys.executable, "PYTHONPATH": str(stage), "PYTEST_ADDOPTS": "-k screen"}
    settings["PATH"] = f"{stage}:{os.environ['PATH']}"
    choice = ["--workloads", "heart_scale", "--probed", "heart_scale", "a9a"]
    command = [ROOT / "benchmarks" / "gpu_check.sh", ".", "out", *choice]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | settings)
    report = (tmp_path / "out" / "gpu-report.md").read_text()
    assert done.returncode == 0, report
    assert re.findall(r"^## (\w+): passed", report, re.M) == list(gpu_check.STEPS)
    for expected in ("3 passed", "gpusvm-cuda", "steps_per_wait", "NEIGHBOURHOODS"):
        assert expected in report
    assert "| nan |" not in report


def test_the_gpu_check_finds_the_tests_in_every_folder():
    folders = {path.parent.name for path in gpu_check.gpu_test_files()}
    assert {"backends", "cuda", "kernels", "solvers", "estimators"} <= folders


@pytest.mark.slow
def test_a_failed_step_fails_the_gpu_check(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_check", tmp_path, tmp_path, "--steps", "table"]
    assert subprocess.run(command, cwd=ROOT).returncode == 1
    assert "## table: FAILED" in (tmp_path / "gpu-report.md").read_text()
