"""The engine for rows in shards: the same plan and loop, with the variables on the shards."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from .._backends.types import GRAIN
from .._solvers.engine import Engine
from .._solvers.plan.planner import Method, Plan, Settings
from .._solvers.problem.problems import Problems
from .._solvers.smo.loop import Smo
from .._solvers.smo.protocol import DualState
from .._solvers.smo.state import DeviceState
from .kernel import ShardedGram, ShardedSet
from .state import ShardedState

WORTH_SHARDING = 4e5
"""The cost of a row of a batch's kernel values, over which a step repays its round trip.

The coordinator solves a smaller batch itself. That many multiply-adds are 3 MB of rows at most.
"""


@contextmanager
def _placed(state: DeviceState) -> Iterator[DualState]:
    """The best place to solve a state. On leaving, its own scores are up to date."""
    gram, rows = state.gram, state.batch.variables.rows
    assert isinstance(gram, ShardedGram)
    if gram.held or not len(rows):
        yield state
    elif len(rows) * gram.cost <= WORTH_SHARDING or state.is_taken_whole:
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
        plan = super()._plan(problems, settings, last)
        if plan.method is Method.GRADIENT:
            return plan
        count = len(self.data.facts)
        where = f"the rows are in {count} shards on {self.data.device}"
        reasons = {**plan.reasons, "method": where, "kernel values": where}
        sub_batch = min(plan.sub_batch, max(plan.block_bytes // (8 * plan.set_size**2), 1))
        # Each shard proposes at least a grain of a working set, so many shards make larger blocks.
        size = count * GRAIN * problems.constraints
        if self.data.shards.keep_state and size > plan.set_size:
            sub_batch = max(sub_batch * plan.set_size**2 // size**2, 1)
            if len(problems) > 1:
                reasons["problems"] = f"each has {size} slots on so many shards"
        return replace(plan, sub_batch=sub_batch, reasons=reasons)
