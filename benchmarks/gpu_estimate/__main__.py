"""Estimate the CUDA backend beside a baseline. The status is 1 if a bar is missed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from ..report import markdown
from ..workloads import WORKLOADS
from . import h100

ROOT = Path(__file__).parents[2]
BASELINE = "52ce0ed"
TRACED = ("ijcnn1", "fashion", "synthetic-500k")
KEEP_HEAP = dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(4 << 30))
"""Freed memory is used again. What a fresh page costs varies tenfold on a virtual machine."""
LARGE = TRACED[1:]
Figures = dict[str, Any]


def measure(package: Path, name: str, folder: Path, rows: int = 0) -> Figures:
    """Run `part` on the gpusvm that is in the folder `package`."""
    command = [sys.executable, "-P", "-m", f"{__package__}.part", name, str(folder), str(rows)]
    paths = os.pathsep.join([str(package), str(ROOT), os.environ.get("PYTHONPATH", "")])
    return dict(
        json.loads(
            subprocess.check_output(command, env=os.environ | KEEP_HEAP | {"PYTHONPATH": paths})
        )
    )


def summary(trace: Figures, code: Figures) -> Figures:
    """A trace's counts, its measured host time, and its estimate."""
    events = trace["events"]
    blocks = [event["blocks"] for event in events if "tiles" in event]
    return {
        "outer steps": sum(event.get("pair updates", 0) > 0 for event in events),
        "pair updates in a row": sum(event.get("pair updates", 0) for event in events),
        "launches": sum(event["launches"] for event in events),
        "uploads": sum(event["uploads"] for event in events),
        "waits": sum(event["syncs"] for event in events),
        "median blocks of a tile launch": int(median(blocks)),
        "tile launches under 132 blocks": sum(count < h100.PROCESSORS for count in blocks),
        "host, s (measured)": sum(event["host"] for event in events),
        **{f"{k}, s (estimated)": v for k, v in h100.estimate(events, code["sm_90"]).items()},
    }


def code_table(before: Figures, after: Figures) -> str:
    """Each kernel's resources and hot loop."""
    rows = []
    for architecture in after:
        for label in after[architecture]:
            for version, code in (("before", before), ("after", after)):
                if (k := code[architecture].get(label)) is None:
                    continue
                mix = Counter(k.get("mix", {}))
                loop = f"{mix.total()}: " + ", ".join(
                    f"{n} {name}" for name, n in mix.most_common(6)
                )
                more = ", ".join(
                    f"{key} {k[key]}" for key in ("float64", "staging", "serial loads") if key in k
                )
                cells = (
                    k["registers"],
                    k["spills"],
                    f"{k['occupancy']:.0%}",
                    loop if mix else "",
                    more,
                )
                rows.append([architecture, label, version, *map(str, cells)])
    return markdown(
        ["", "Kernel", "", "Registers", "Spills", "Occupancy", "Hot loop", "Of note"], rows
    )


def bars(code: list[Figures], fits: dict[str, list[Figures]]) -> Iterator[tuple[str, float, float]]:
    """What is asked, what was found, and the most that passes."""
    for architecture, kernels in code[1].items():
        loops = [version[architecture]["pair update, float"] for version in code]
        before, after = (sum(loop["mix"].values()) * loop["warps"] for loop in loops)
        yield (
            f"{architecture}: warp instructions of a pair update, as a share",
            after / before,
            1 / 3,
        )
        yield f"{architecture}: float64 instructions in it", loops[1]["float64"], 0
        serial = sum(kernel.get("serial loads", 0) for kernel in kernels.values())
        yield f"{architecture}: serial loads in the dense tiles", serial, 0
        yield f"{architecture}: bytes spilled", sum(k["spills"] for k in kernels.values()), 0
    for name, (before, after) in fits.items():
        most = {"waits": 1 / 3, "uploads": 1 / 3, "whole, s (estimated)": 1 / 3}
        for key, share in (most | ({"host, s (measured)": 1 / 4} if name in LARGE else {})).items():
            yield f"{name}: {key}, as a share", after[key] / before[key], share


def _text(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}"


def main() -> int:
    """Print the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of data files")
    parser.add_argument("--workloads", nargs="*", default=TRACED, help="dense ones only")
    options = parser.parse_args()
    for name in options.workloads:
        if path := WORKLOADS[name].missing_file(options.data):
            parser.error(f"{name} needs {path}; docs/benchmarks.md says where to get it.")
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", BASELINE, "gpusvm"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        code, *traces = (
            [measure(package, name, options.data) for package in (Path(old), ROOT)]
            for name in ("machine code", *options.workloads)
        )
    print(f"Before is commit {BASELINE}. Nothing here ran on a GPU.\n\n{code_table(*code)}\n")
    print(markdown(["Constant", "Value"], [[k, _text(v)] for k, v in h100.CONSTANTS.items()]), "\n")
    fits = {}
    for name, pair in zip(options.workloads, traces, strict=True):
        assert abs(pair[1]["objective"] / pair[0]["objective"] - 1) < 1e-5, (
            f"{name}: answers differ"
        )
        before, after = fits[name] = list(map(summary, pair, code))
        print(
            markdown(
                [name, "Before", "After"], [[k, _text(before[k]), _text(after[k])] for k in after]
            ),
            "\n",
        )
    found = list(bars(code, fits))
    rows = [
        [asked, _text(got), _text(most), "met" if got <= most else "MISSED"]
        for asked, got, most in found
    ]
    print(markdown(["Bar", "Found", "At most", ""], rows))
    return int(any(got > most for _, got, most in found))


if __name__ == "__main__":
    raise SystemExit(main())
