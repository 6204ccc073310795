"""The steps of the check that are no other command's job."""

import argparse
import json
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm._backends import cuda, fault_of
from gpusvm._backends.cuda import CudaBackend, tiles
from gpusvm._backends.self_test import VARIANTS
from gpusvm._solvers.plan import costs

from ..gpu_estimate import __main__ as estimates
from ..measure import timed
from ..report import markdown
from ..workloads import WORKLOADS

SWEPT = [
    *((CudaBackend, name) for name in ("steps_per_wait", "shrink_above", "step_cost")),
    *((CudaBackend, name) for name in ("cache_above", "halve_above")),
    *((costs, name) for name in ("REDUCTION", "CACHE_PLANNING", "CHAIN", "LONG", "POOL_SIZE")),
    *((tiles, name) for name in ("ITEMS_PER_PROCESSOR", "LARGE")),
]
FACTORS = (1 / 4, 1 / 2, 2, 4)


def exercise(_: argparse.Namespace) -> None:
    """Launch every kernel on small data, for a sanitizer to watch."""
    backend = cuda.open_device(None)
    backend.cupy.cuda.set_allocator(None)  # The pool would hide overruns inside its large blocks.
    for variant in VARIANTS:
        assert (fault := fault_of(backend, *variant)) is None, fault
    random = np.random.default_rng(0)
    X, y = random.standard_normal((1100, 20)), np.arange(1100) % 2
    X[:, 0] += 8 * y
    small = {"WIDE": 16, "LARGE": 128}  # so that cuBLAS gets the blocks
    with mock.patch.multiple(tiles, **small):
        for model in (gpusvm.SVC(precision="float32"), gpusvm.NuSVC(nu=0.05)):
            score = model.set_params(device="cuda", tol=0.1).fit(X, y).score(X, y)
            assert score > 0.99, score
    with (  # One short subproblem, and then one round in cells of full size.
        mock.patch.multiple(costs, CHAIN=2, LONG=0, PAIR_UPDATES_IN_A_STEP=1e-9),
        mock.patch.object(CudaBackend, "join", autospec=True, side_effect=CudaBackend.join) as join,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        gpusvm.OneClassSVM(device="cuda", max_iter=40).fit(X)
    assert join.called


def sweep(options: argparse.Namespace) -> None:
    """Each workload's time with one figure of the cost model changed, over its time without."""
    rows = []
    for name in options.workloads:
        workload = WORKLOADS[name]
        X, y = workload.load(options.data)
        model = getattr(gpusvm, workload.model)(**workload.params, device="cuda").fit(X, y)

        def seconds(model: gpusvm.SVC = model, X: np.ndarray = X, y: np.ndarray = y) -> float:
            return timed(lambda: model.fit(X, y), 0.2)

        for owner, field in SWEPT:
            value = getattr(owner.tuning if owner is CudaBackend else owner, field)
            rows.append([name, field, f"{value:g}", f"{(plain := seconds()):.3g}"])
            for factor in FACTORS:
                change = {field: type(value)(value * factor)}
                change = (
                    {"tuning": owner.tuning._replace(**change)} if owner is CudaBackend else change
                )
                with mock.patch.multiple(owner, **change):
                    rows[-1].append(f"{seconds() / plain:.2f}")
    print(markdown(["Workload", "Figure", "Value", "Fit, s", *(f"×{f:g}" for f in FACTORS)], rows))


def estimate(options: argparse.Namespace) -> None:
    """The paper model of an H100 beside what was measured."""
    measured, rows = json.loads(options.results.read_text())["workloads"], []
    code = estimates.measure(estimates.ROOT, "machine code", options.data)
    for name in options.workloads:
        found = estimates.summary(estimates.measure(estimates.ROOT, name, options.data), code)
        fit = measured.get(name, {}).get("gpusvm-cuda", {}).get("fit", np.nan)
        parts = {key: seconds for key, seconds in found.items() if ", s " in key}
        rows += [
            [name, "fit, s (measured)", f"{fit:.3g}"],
            *([name, k, f"{s:.3g}"] for k, s in parts.items()),
        ]
    print(markdown(["Workload", "", ""], rows))


def main() -> None:
    """Run one probe, on those of its workloads whose data is there."""
    probes = {probe.__name__: probe for probe in (exercise, sweep, estimate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe", choices=probes)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--results", type=Path, default=Path("results/gpu.json"))
    options = parser.parse_args()
    options.workloads = [
        n for n in options.workloads if not WORKLOADS[n].missing_file(options.data)
    ]
    probes[options.probe](options)


if __name__ == "__main__":
    main()
