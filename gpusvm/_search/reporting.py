"""Telling the user what went wrong in a search, and where its grid was too narrow."""

from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from .._solvers.checks.audit import AuditWarning
from .grid import rising_edges
from .judging import Outcome, ScoringFailedWarning
from .results import Results

COMPLAINTS = {
    FitFailedWarning: "failed",
    ScoringFailedWarning: "could not be scored",
    AuditWarning: "were repaired",
    ConvergenceWarning: "did not converge",
}


def summaries(outcomes: list[Outcome], total: int | None = None) -> Iterator[Warning]:
    """One warning for each kind of complaint. If no fit succeeded, that is an error.

    `total` counts the fits, if some that have no complaint are left out.
    """
    total = total or len(outcomes)
    for kind, what in COMPLAINTS.items():
        if said := [(o, w) for o in outcomes for w in o.complaints if isinstance(w, kind)]:
            (first, warning), count = said[0], len({id(outcome) for outcome, _ in said})
            which = f"{first.params} on " if first.params else ""
            example = f"among them {which}fold {first.fold}. {warning}"
            if kind is FitFailedWarning and count == total:
                raise ValueError(f"All the {count} fits failed, {example}")
            yield kind(f"{count} of {total} fits {what}, {example}")


def doubts(results: Results, metric: str, best: int, axes: Iterable[str]) -> Iterator[Warning]:
    """Reasons to distrust the best candidate. `axes` are those whose values we chose."""
    means = results[f"mean_test_{metric}"]
    if np.isnan(means[best]):
        yield UserWarning(
            "Every candidate's mean score is NaN, so the first counts as the best. "
            "Choose other folds, or make error_score a number."
        )
    for edge in rising_edges(results, metric, best, axes):
        further = np.sort(edge.value * edge.step ** np.arange(3))
        listed = ", ".join(f"{float(f'{value:.3g}'):g}" for value in further)
        end = "largest" if edge.step > 1 else "smallest"
        yield UserWarning(
            f"The best {edge.name}, {edge.value:.4g}, is the {end} of the default grid, and the "
            f"score is still rising there. Search further, as with {edge.name}s=[{listed}]."
        )
