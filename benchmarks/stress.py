"""Many random fits at full size, judged by the tests' oracle. It needs the extra `test`."""

import argparse
import time
import traceback
import warnings
from collections import Counter

import numpy as np

from gpusvm._solvers.checks.audit import AuditWarning
from tests.support import poison, scenarios

ROWS = np.geomspace(2000, 10_000, 30).round().astype(int).tolist()
FEATURES = np.geomspace(2, 500, 30).round().astype(int).tolist()
NEW_ROWS = 1000
MAX_ITER = 200_000
"""Keeps a hopeless problem short. A fit that it stops must warn, and report its true violation."""


def affordable(scenario: scenarios.Scenario) -> scenarios.Scenario:
    """Cut down the few kinds of problem that would take minutes each."""
    if scenario.use in ("search", "probability"):  # Each is up to 36 solves.
        scenario.rows = min(scenario.rows, 3000)
        scenario.params["max_iter"] //= 4
    if scenario.params["kernel"] in ("laplacian", "chi2"):  # The oracle cannot use BLAS for these.
        narrow = min(scenario.features, 6)
        scenario.params["gamma"] *= scenario.features / narrow
        scenario.features = narrow
    return scenario


def main() -> int:
    """The status is 1 if a fit was not what it said, or if the audit fired."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    poison.install()
    warnings.simplefilter("error", AuditWarning)

    outcomes, violations, errors = Counter[str](), [], []
    for seed in range(options.first, options.first + options.count):
        random, began = np.random.default_rng(seed), time.perf_counter()

        def choose(values, random=random):
            return values[random.integers(len(values))]

        scenario = scenarios.draw(choose, ROWS, FEATURES, MAX_ITER, ("auto",) * 4 + ("smo",))
        scenario = affordable(scenario)
        try:
            settings = {"device": options.device, "cache_size": choose([None, None, 5])}
            found = scenarios.run(scenario, NEW_ROWS, errors, **settings)
            outcome, detail = "right" if found else "warned", f"{max(found, default=np.nan):.2f}"
            violations += found
        except AuditWarning as warning:
            outcome, detail = "audit fired", str(warning)
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line
            outcome, detail = "wrong", f"{error!r} at `{line}`"
        outcomes[outcome] += 1
        print(seed, outcome, f"{time.perf_counter() - began:.1f}s", detail, scenario, flush=True)

    print(dict(outcomes))
    violation, error = max(violations, default=np.nan), max(errors, default=np.nan)
    print(f"{len(violations)} converged models; the worst violation is {violation:.2f} tol")
    print(f"{len(errors)} models predicted new rows; the worst error is {error:.2f} tol")
    return int(outcomes["wrong"] + outcomes["audit fired"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
