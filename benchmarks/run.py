"""Time workloads in each library, and write the results with the hardware and versions."""

import argparse
import json
import platform
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from joblib import cpu_count

from .libraries import LIBRARIES
from .measure import measure
from .workloads import SUITES, WORKLOADS

PACKAGES = ("gpusvm", "numpy", "numba", "scikit", "cupy", "cuml")
FAR_BEHIND, LONG = 1.3, 10.0
"""A peer whose first fit takes this many times the best peer's, or seconds, is not run again."""


def machine() -> dict[str, Any]:
    """The hardware, and the versions of the libraries that matter."""
    info = Path("/proc/cpuinfo")
    names = (
        [line for line in info.read_text().split("\n") if "model name" in line]
        if info.exists()
        else []
    )
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    gpus = (
        subprocess.run(query, text=True, capture_output=True).stdout
        if shutil.which(query[0])
        else ""
    )
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "cpu": names[0].partition(": ")[2] if names else platform.processor(),
        "cores": cpu_count(),
        "gpus": gpus.splitlines(),
        "python": platform.python_version(),
        "versions": {name: v for name, v in sorted(installed.items()) if name.startswith(PACKAGES)},
    }


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a fresh process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def is_right(record: dict[str, Any], ours: dict[str, Any]) -> bool:
    """Whether a peer's answer counts: a small violation or, for multiclass, our accuracy."""
    if "violation" in record:
        return bool(record["violation"] < 1e-2)
    return "score" in record and abs(record["score"] - ours.get("score", record["score"])) <= 1e-3


def run_workload(name: str, libraries: list[str], folder: Path) -> dict[str, Any]:
    """Each library's record. One that fails gets its error instead."""
    records: dict[str, Any] = {}
    best = float("inf")
    for library in libraries:
        peer = not library.startswith("gpusvm")
        if peer and not WORKLOADS[name].peers:
            continue
        try:
            patience = min(FAR_BEHIND * best, LONG) if peer else 30.0
            record = alone(measure, library, name, folder, patience)
        except Exception as error:
            record = {"error": f"{type(error).__name__}: {error}"}
        if record is not None:
            records[library] = record
            if peer and is_right(record, records.get("gpusvm-cpu", {})):
                best = min(best, record["fit"])
            print(name, library, json.dumps(record), flush=True)
    return records


def main() -> int:
    """Run the benchmark. The status is 1 if an answer of ours is wrong, missing or repaired."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of data files")
    parser.add_argument("--out", type=Path, default=Path("results/main.json"))
    parser.add_argument("--workloads", nargs="+", default=["main"], choices=[*SUITES, *WORKLOADS])
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, help="default: all installed")
    options = parser.parse_args()

    results: dict[str, Any] = {"machine": machine(), "workloads": {}}
    usable = [name for name, library in LIBRARIES.items() if library.installed]
    usable = [name for name in usable if results["machine"]["gpus"] or "cu" not in name]
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for name in (name for chosen in options.workloads for name in SUITES.get(chosen, [chosen])):
        if (absent := WORKLOADS[name].missing_file(options.data)) is not None:
            print(f"{name} is left out: there is no {absent}. See docs/benchmarks.md.")
            continue
        results["workloads"][name] = run_workload(name, options.libraries or usable, options.data)
        options.out.write_text(json.dumps(results, indent=1) + "\n")

    ours = [
        r for w in results["workloads"].values() for k, r in w.items() if k.startswith("gpusvm")
    ]
    sound = [record.get("violation", 1) <= 2e-3 and not record["firings"] for record in ours]
    return int(not sound or not all(sound))


if __name__ == "__main__":
    raise SystemExit(main())
