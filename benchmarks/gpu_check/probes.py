"""The steps of the check that are no other command's job."""

import argparse
import warnings
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import gpusvm
from gpusvm._backends import cuda
from gpusvm._backends.cuda import CudaBackend, tiles
from gpusvm._backends.self_test import FULL_TEST, first_fault
from gpusvm._solvers.plan import costs
from gpusvm._solvers.smo import state

from ..measure import timed
from ..report import markdown
from ..workloads import WORKLOADS

SWEPT = {
    "steps_per_wait": CudaBackend,
    "shrink_above": CudaBackend,
    "step_cost": CudaBackend,
    "cache_above": CudaBackend,
    "REDUCTION": costs,
    "CACHE_PLANNING": costs,
    "NEIGHBOURHOODS": costs,
    "STIFF": costs,
    "ITEMS_PER_PROCESSOR": tiles,
    "LARGE": tiles,
}
"""Each figure, and the module that has it or the backend whose `Tuning` has it."""

FACTORS = (1 / 4, 1 / 2, 2, 4)


def exercise(_: argparse.Namespace) -> None:
    """Launch every kernel on small data, for a sanitizer to watch."""
    backend = cuda.open_device(None)
    backend.cupy.cuda.set_allocator(None)  # The pool would hide overruns inside its large blocks.
    fault = first_fault(backend, FULL_TEST)
    assert fault is None, fault
    random = np.random.default_rng(0)
    X, y = random.standard_normal((1100, 20)), np.arange(1100) % 2
    X[:, 0] += 8 * y
    small = {"WIDE": 16, "LARGE": 128}  # so that cuBLAS gets the blocks
    with mock.patch.multiple(tiles, **small):
        for model in (gpusvm.SVC(precision="float32"), gpusvm.NuSVC(nu=0.05)):
            score = model.set_params(device="cuda", tol=0.1).fit(X, y).score(X, y)
            assert score > 0.99, score
    with (  # A few short subproblems, of which all but the first are neighbourhoods.
        mock.patch.multiple(costs, STIFF=0, MANY_FREE=-1, REDUCTION=0.9),
        mock.patch.object(state, "neighbourhoods", wraps=state.neighbourhoods) as local,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        gpusvm.OneClassSVM(device="cuda", max_iter=100).fit(X)
    assert local.called


def _value(figure: str) -> float:
    owner = SWEPT[figure]
    return getattr(CudaBackend.tuning if owner is CudaBackend else owner, figure)


def _scaled(figure: str, factor: float) -> AbstractContextManager[object]:
    """A block in which one figure is so many times its usual value."""
    value = _value(figure)
    change = {figure: type(value)(value * factor)}
    if SWEPT[figure] is CudaBackend:
        return mock.patch.object(CudaBackend, "tuning", CudaBackend.tuning._replace(**change))
    return mock.patch.multiple(SWEPT[figure], **change)


def sweep(options: argparse.Namespace) -> None:
    """Each workload's time with one figure of the cost model changed, over its time without."""
    rows = []
    for name in options.workloads:
        workload = WORKLOADS[name]
        if workload.missing_file(options.data):
            continue
        model = getattr(gpusvm, workload.model)(**workload.params, device="cuda")
        fit = partial(model.fit, *workload.load(options.data))
        fit()
        for figure in SWEPT:
            plain = timed(fit, 0.2)
            row = [name, figure, f"{_value(figure):g}", f"{plain:.3g}"]
            for factor in FACTORS:
                with _scaled(figure, factor):
                    row.append(f"{timed(fit, 0.2) / plain:.2f}")
            rows.append(row)
    print(markdown(["Workload", "Figure", "Value", "Fit, s", *(f"×{f:g}" for f in FACTORS)], rows))


def main() -> None:
    """Run one probe."""
    probes = {"exercise": exercise, "sweep": sweep}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe", choices=probes)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--data", type=Path, default=Path("data"))
    options = parser.parse_args()
    probes[options.probe](options)


if __name__ == "__main__":
    main()
