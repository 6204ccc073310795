"""`make image-check`, with stand-ins for the engines. Building takes minutes, and a network."""

import os
import subprocess
import sys

import pytest

from ..conftest import ROOT

pytestmark = pytest.mark.slow  # The script starts pip several times.

# It notes its calls, keeps the secrets that it is lent, and runs the benchmark to no effect.
ENGINE = """#!/usr/bin/env bash
echo "${0##*/} $*" >>calls
[[ $1 != info ]] || exit "$ENGINE_STATUS"
for word; do
    case $word in
    id=*,src=*) name=${word%%,*} && cp "${word#*src=}" "lent-${name#id=}" ;;
    *:/results) echo '{}' >"${word%:*}/main.json" && exit "$BENCHMARK_STATUS" ;;
    esac
done
"""
PIP = """[global]
index-url = https://overridden.invalid/simple
extra-index-url =
    file:///local/simple
    https://more.invalid/simple
find-links = /local/wheels
"""


@pytest.fixture
def check(tmp_path):
    for name in ("docker", "buildah"):
        (tmp_path / name).write_text(ENGINE)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "pip.conf").write_text(PIP)
    (tmp_path / "bundle").write_text("certificates")
    (tmp_path / "data").mkdir()
    settings = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": sys.executable}
    settings |= {"PIP_CONFIG_FILE": "pip.conf", "PIP_CERT": "bundle", "BASE": "some/base:1"}
    settings |= {"PIP_INDEX_URL": "https://mirror.invalid/simple", "BENCHMARK_STATUS": "0"}

    def check(**more):
        script = ROOT / "benchmarks" / "image_check.sh"
        return subprocess.run([script], cwd=tmp_path, env=settings | more).returncode

    return check


@pytest.mark.parametrize(("engine", "status"), [("docker", "0"), ("buildah", "1")])
def test_docker_is_used_where_it_answers(check, tmp_path, engine, status):
    assert check(ENGINE_STATUS=status, BENCHMARK_STATUS="1") == 1
    assert not (tmp_path / "results").exists()
    assert check(ENGINE_STATUS=status) == 0
    assert (tmp_path / "results" / "image.json").read_text() == "{}\n"
    calls = (tmp_path / "calls").read_text().splitlines()
    assert {call.split()[0] for call in calls if call != "docker info"} == {engine}
    assert all("--build-arg BASE=some/base:1" in call for call in calls if " build " in call)
    assert sum(call.endswith("--workloads small") for call in calls) == 2


def test_pip_is_lent_the_hosts_mirror_but_not_its_folders(check, tmp_path):
    assert check(ENGINE_STATUS="0") == 0
    lent = " ".join((tmp_path / "lent-pip").read_text().split())
    assert " index-url = https://mirror.invalid/simple" in lent
    assert "extra-index-url = https://more.invalid/simple" in lent and "/local" not in lent
    assert "cert = /run/secrets/certificates" in lent
    assert (tmp_path / "lent-certificates").read_text() == "certificates"
