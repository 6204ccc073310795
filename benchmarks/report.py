"""Draw a table, and a chart, from the results that `benchmarks.run` wrote."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .run import is_right

COLUMNS = {
    "fit": ("Fit, s", "{:.3g}"),
    "predict": ("Predict, s", "{:.3g}"),
    "objective": ("Objective", "{:,.2f}"),
    "violation": ("Violation", "{:.1e}"),
    "score": ("Score", "{:.4f}"),
    "support": ("SVs", "{:,}"),
    "peak_mb": ("Peak MB", "{:,.0f}"),
}


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def comparisons(workloads: dict[str, Any]) -> list[dict[str, Any]]:
    """Each of our backends on each workload, against the fastest peers that were right."""
    found = []
    for name, records in workloads.items():
        for backend in (
            key for key in records if key.startswith("gpusvm") and "fit" in records[key]
        ):
            ours = records[backend]
            peers = {
                k: r for k, r in records.items() if not k.startswith("gpusvm") and is_right(r, ours)
            }
            row = {"name": name, "backend": backend, **ours}
            if peers:
                row["peer"] = min(peers, key=lambda key, peers=peers: peers[key]["fit"])
                row["peer_fit"] = peers[row["peer"]]["fit"]
                row["fit_ratio"] = row["peer_fit"] / ours["fit"]
                row["predict_ratio"] = min(r["predict"] for r in peers.values()) / ours["predict"]
            if ours.get("floor", 0) > 0:
                row["floors"] = ours["fit"] / ours["floor"]
            found.append(row)
    return found


def _cells(record: dict[str, Any], formats: dict[str, str]) -> list[str]:
    return [form.format(record[key]) if key in record else "" for key, form in formats.items()]


def summary(rows: list[dict[str, Any]]) -> str:
    """One backend's ratios."""
    columns = {
        "name": ("Workload", "{}"),
        "fit": ("Fit, s", "{:.3g}"),
        "peer": ("Best peer", "{}"),
        "peer_fit": ("Its fit, s", "{:.3g}"),
        "fit_ratio": ("Fit ratio", "{:.1f}×"),
        "predict_ratio": ("Predict ratio", "{:.1f}×"),
        "violation": ("Violation", "{:.1e}"),
        "firings": ("Audit firings", "{}"),
        "floors": ("Fit ÷ floor", "{:.1f}"),
        "thread_gain": ("Gain of threads", "{:.2f}"),
    }
    means: dict[str, Any] = {"name": "**geometric mean**"}
    for key in ("fit", "fit_ratio", "predict_ratio", "thread_gain"):
        if values := [row[key] for row in rows if key in row]:
            means[key] = geometric_mean(values)
    formats = {key: form for key, (_, form) in columns.items()}
    return markdown(
        [title for title, _ in columns.values()], [_cells(r, formats) for r in [*rows, means]]
    )


def details(workloads: dict[str, Any]) -> str:
    """Every library's figures."""
    formats = {key: form for key, (_, form) in COLUMNS.items()}
    rows = [
        [
            name,
            library + (f" ({record['error']})" if "error" in record else ""),
            *_cells(record, formats),
        ]
        for name, records in workloads.items()
        for library, record in records.items()
    ]
    return markdown(["Workload", "Library", *(title for title, _ in COLUMNS.values())], rows)


def draw(workloads: dict[str, Any], path: Path) -> None:
    """Fit times on a log scale, with a cross for each wrong answer."""
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7.5, 1.4 + 0.32 * len(workloads)), layout="constrained").subplots()
    for at, library in enumerate(
        dict.fromkeys(k for records in workloads.values() for k in records)
    ):
        axes.plot([], "o", color=f"C{at}", label=library)
        for line, records in enumerate(workloads.values()):
            if "fit" in (record := records.get(library, {})):
                right = is_right(record, records.get("gpusvm-cpu", {}))
                axes.plot(record["fit"], line, "o" if right else "x", color=f"C{at}")
    axes.set(xscale="log", xlabel="seconds to fit (a cross is a wrong answer)")
    axes.set_yticks(range(len(workloads)), list(workloads))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.figure.legend(loc="outside upper center", ncols=4, frameon=False)
    axes.figure.savefig(path, dpi=110)


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, help="where to draw the chart")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())

    print(json.dumps(results["machine"]), end="\n\n")
    rows = comparisons(results["workloads"])
    for backend in dict.fromkeys(row["backend"] for row in rows):
        print(f"{backend}\n\n{summary([row for row in rows if row['backend'] == backend])}\n")
    print(details(results["workloads"]))
    if options.chart:
        draw(results["workloads"], options.chart)


if __name__ == "__main__":
    main()
