"""Check the CUDA backend on a GPU, and write one report. The status is 1 if a step fails."""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path

from ..libraries import LIBRARIES
from ..run import machine

ROOT = Path(__file__).parents[2]
STEPS = ("info", "tests", "memcheck", "racecheck", "workloads", "table", "sweep")
TAIL = 120
"""The lines of a step's output that the report keeps."""


def gpu_test_files() -> list[Path]:
    """Those with a test that takes a device. The others may need packages that are not there."""
    fixture = re.compile(r"\b(device|hardware|gpu|backend|card)[,)]")
    paths = sorted((ROOT / "tests").rglob("test_*.py"))
    return [path for path in paths if fixture.search(path.read_text())]


def commands(options: argparse.Namespace) -> dict[str, list[object]]:
    """Each step's command."""
    python = [sys.executable, "-m"]
    results = options.out / "gpu.json"
    probe = [*python, f"{__package__}.probes", "--data", options.data]
    pytest = [*python, "pytest", "-q", "-m", "cuda", "--require-gpu", "--tb=short", "-rf"]
    libraries = ["gpusvm-cpu", "gpusvm-cuda"]
    if LIBRARIES["cuml"].installed:
        libraries.append("cuml")
    run = ["--data", options.data, "--out", results, "--libraries", *libraries]
    return {
        "info": [*python, "gpusvm", "info"],
        "tests": [*pytest, *gpu_test_files()],
        **{
            tool: ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *probe, "exercise"]
            for tool in ("memcheck", "racecheck")
        },
        "workloads": [*python, "benchmarks.run", *run, "--workloads", *options.workloads],
        "table": [*python, "benchmarks.report", results],
        "sweep": [*probe, "sweep", *options.probed],
    }


def run_step(command: list[object], seconds: float) -> tuple[bool, str]:
    """Whether a command succeeded in time, and what it printed."""
    words = ["timeout", str(seconds), *map(str, command)]
    done = subprocess.run(
        words, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = done.stdout.rstrip()
    if done.returncode == 124:
        output += f"\nStopped after {seconds:g} s."
    return done.returncode == 0, output


def main() -> int:
    """Run the steps. The report is written again after each, so that an interrupted run has one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="data", type=lambda name: Path(name).resolve())
    parser.add_argument("out", nargs="?", default="results", type=lambda name: Path(name).resolve())
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--seconds", type=float, default=600, help="the limit of each step")
    parser.add_argument("--workloads", nargs="+", default=["synthetic-50k", "main", "synthetic-1m"])
    probed = ["ijcnn1", "fashion-20k", "synthetic-50k"]
    parser.add_argument("--probed", nargs="+", default=probed, help="the workloads to sweep")
    options = parser.parse_args()

    options.out.mkdir(parents=True, exist_ok=True)
    report = options.out / "gpu-report.md"
    sound = True
    text = f"# GPU check\n\n```json\n{json.dumps(machine(), indent=1)}\n```\n"
    for step in options.steps:
        began = time.perf_counter()
        passed, output = run_step(commands(options)[step], options.seconds)
        if step == "info" and not re.search(r"^cuda:0: .*works", output, re.M):
            passed = False
        title = f"{step}: {'passed' if passed else 'FAILED'}"
        print(title, flush=True)
        kept = "\n".join(output.splitlines()[-TAIL:])
        text += f"\n## {title}, in {time.perf_counter() - began:.0f} s\n\n```text\n{kept}\n```\n"
        report.write_text(text)
        sound &= passed
        if step == "info" and "\ncuda:0: " not in output:  # One that fails is worth examining.
            break
    print(f"The report is {report}.")
    return int(not sound)


if __name__ == "__main__":
    raise SystemExit(main())
