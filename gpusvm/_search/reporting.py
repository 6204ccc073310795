"""Telling the user what went wrong in a search, and where its grid was too narrow."""

from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from .._solvers.checks.audit import AuditWarning
from .path import Outcome, ScoringFailedWarning
from .results import Results

COMPLAINTS = {
    FitFailedWarning: "failed",
    ScoringFailedWarning: "could not be scored",
    AuditWarning: "were repaired",
    ConvergenceWarning: "did not converge",
}

LEAST_GAIN = 1e-3
"""The share of a score below which a gain may be the solver's tolerance at work."""


def summaries(outcomes: list[Outcome]) -> Iterator[Warning]:
    """One warning for each kind of complaint. If no fit succeeded, that is an error."""
    for kind, what in COMPLAINTS.items():
        if said := [(o, w) for o in outcomes for w in o.complaints if isinstance(w, kind)]:
            (first, warning), count = said[0], len({id(outcome) for outcome, _ in said})
            example = f"among them {first.params} on fold {first.fold}. {warning}"
            if kind is FitFailedWarning and count == len(outcomes):
                raise ValueError(f"All the {count} fits failed, {example}")
            yield kind(f"{count} of {len(outcomes)} fits {what}, {example}")


def doubts(results: Results, metric: str, best: int, axes: Iterable[str]) -> Iterator[Warning]:
    """Reasons to distrust the best candidate. `axes` are those whose values we chose."""
    means = results[f"mean_test_{metric}"]
    if np.isnan(means[best]):
        yield UserWarning(
            "Every candidate's mean score is NaN, so the first counts as the best. "
            "Choose other folds, or make error_score a number."
        )
    if not np.isfinite(means[best]) or means[best] in (0, 1):  # A perfect loss, or score.
        return
    splits = [key for key in results if key.startswith("split") and key.endswith(f"_test_{metric}")]
    scores = np.column_stack([results[key] for key in splits])
    for name in axes:
        values = np.asarray(results[f"param_{name}"])
        grid, edge = np.unique(values), values[best]
        rivals = np.flatnonzero((values != edge) & np.isfinite(means))
        if len(grid) < 3 or grid[0] < edge < grid[-1] or not len(rivals):
            continue
        gains = scores[best] - scores[rivals[means[rivals].argmax()]]
        standard_error = gains.std() / np.sqrt(max(len(gains) - 1, 1))
        if gains.mean() > standard_error + LEAST_GAIN * abs(means[best]):
            end, inner = ("smallest", grid[1]) if edge == grid[0] else ("largest", grid[-2])
            step = np.clip(edge / inner, 0.1, 10)
            further = [f"{float(f'{v:.3g}'):g}" for v in np.sort(edge * step ** np.arange(3))]
            yield UserWarning(
                f"The best {name}, {edge:.4g}, is the {end} of the default grid, and the score is "
                f"still rising there. Search further, as with {name}s=[{', '.join(further)}]."
            )
