"""The engine for rows in shards: the same plan and loop, with the variables dealt out."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .._solvers.engine import Engine
from .._solvers.plan.planner import Plan, Settings
from .._solvers.problem.problems import Problems
from .._solvers.smo.loop import Smo
from .._solvers.smo.protocol import DualState
from .._solvers.smo.state import DeviceState
from . import plan
from .kernel import ShardedGram, ShardedSet
from .state import ShardedState


@contextmanager
def _placed(state: DeviceState) -> Iterator[DualState]:
    """The best place to solve a state. On leaving, its own scores are up to date."""
    gram, rows = state.gram, state.batch.variables.rows
    assert isinstance(gram, ShardedGram)
    if gram.held or not len(rows):
        yield state
    elif len(rows) * gram.cost <= plan.WORTH_SHARDING or state.subproblems.whole:
        with gram.holding(np.unique(rows)):
            yield state
    elif gram.data.shards.keep_state:
        sharded = ShardedState(state, gram)
        yield sharded
        sharded.collect()
    else:
        yield state


class ShardedSmo(Smo):
    """Each batch, and each active set, is solved on the shards unless it is small."""

    def solve(self, state: DualState, *, check_first: bool = False) -> np.ndarray:
        assert isinstance(state, DeviceState)
        with _placed(state) as placed:
            return super().solve(placed, check_first=check_first)


class ShardedEngine(Engine):
    """An `Engine` over a `ShardedSet`."""

    data: ShardedSet
    smo_class = ShardedSmo

    def _plan(self, problems: Problems, settings: Settings, last: Plan | None) -> Plan:
        return plan.for_shards(super()._plan(problems, settings, last), self.data, problems)
