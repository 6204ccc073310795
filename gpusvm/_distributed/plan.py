"""What changes in a plan when the rows lie in shards."""

from dataclasses import replace

from .._solvers.plan import costs
from .._solvers.plan.planner import Method, Plan
from .._solvers.problem.problems import Problems
from .kernel import ShardedSet

WORTH_SHARDING = 4e5
"""The cost of a row of a batch's kernel values, over which a step repays its round trip.

The coordinator solves a smaller batch itself. That many multiply-adds are 3 MB of rows at most.
"""

ENLARGEMENT = 1.5
"""A round trip adds to a step's fixed cost, so sets may be this much over `costs.LARGEST_SET`."""


def set_size(alone: int) -> float:
    """About the slots that all shards propose together, given those of a set on one device."""
    return alone * ENLARGEMENT if alone >= costs.LARGEST_SET else alone


def for_shards(plan: Plan, data: ShardedSet, p: Problems) -> Plan:
    """Each shard proposes at least a grain of a working set, so many shards make larger blocks."""
    if plan.method is Method.GRADIENT:
        return plan
    count, why = len(data.facts), dict(plan.reasons)
    why["method"] = why["kernel values"] = f"the rows are in {count} shards on {data.device}"
    size = max(plan.set_size, count * costs.GRAIN * p.constraints)
    if not data.shards.keep_state or size == plan.set_size:
        return replace(plan, reasons=why)
    why |= {"problems": f"each has {size} slots on so many shards"} if len(p) > 1 else {}
    return replace(
        plan, sub_batch=max(plan.sub_batch * plan.set_size**2 // size**2, 1), reasons=why
    )
