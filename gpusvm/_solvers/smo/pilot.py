"""A classifier of a few rows, which tells the planner whether many will be support vectors.

They will be if the classes overlap, and then the rows that it has not seen miss its margin by far.
Its own support vectors tell less, since a few wide rows are mostly such however easy they are.
"""

import math
from dataclasses import replace

import numpy as np

from ..._kernels.gram import Gram
from ..._kernels.jobs import ranges
from ..clock import Clock
from ..plan import costs
from ..plan.planner import Plan
from ..problem.iterate import Iterate
from ..problem.problems import Problems
from ..progress import Progress
from .batch import Batch
from .loop import Smo
from .state import DeviceState


def _draw(problems: Problems) -> tuple[Problems, np.ndarray]:
    """Random positions of a few problems, and a mask of those to train on."""
    random = np.random.default_rng(0)
    few = random.permutation(len(problems))[: costs.PILOT_PROBLEMS]
    positions = ranges(problems.offsets[few], problems.counts[few])
    seen = math.ceil(costs.PILOT_SEEN * len(positions))
    unseen = math.ceil(costs.PILOT_UNSEEN * len(positions))
    drawn = random.choice(positions, seen + unseen, replace=False)
    return problems.take(np.sort(drawn)), drawn.argsort() < seen


def pilot_loss(plan: Plan, gram: Gram, problems: Problems) -> float:
    """The mean hinge loss of a sample's model on other rows. The problems start at zero.

    It stands for a count of rows, so it is not weighted. Rows of no weight are left out.
    """
    sample, is_seen = _draw(problems)
    # Each row stands for many. With its own C alone, the model would underfit.
    lower, upper = sample.lower / costs.PILOT_SEEN, sample.upper / costs.PILOT_SEEN
    sample = replace(sample, lower=lower, upper=upper)

    batch = Batch.upload(gram.backend, sample, np.zeros(len(is_seen)), 0)
    limit = costs.PILOT_STEPS * sample.longest
    unobserved = Progress(np.zeros(len(sample), np.int64), limit, 0, None, Clock())
    with DeviceState(batch, gram, plan).shrunk(gram.backend.asarray(is_seen)) as seen:
        Smo(costs.PILOT_TOL * sample.unit, unobserved).solve(seen)

    coefficients, scores = batch.download()
    gradient = Iterate.of(sample, coefficients, scores).reduced_gradient
    misses = np.where(upper > 0, -gradient, gradient)[~is_seen & (lower < upper)]
    return float(np.maximum(misses, 0).sum() / max(len(misses), 1))
