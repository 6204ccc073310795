"""The cost models' figures for a GPU. They come from data sheets, and no GPU has tuned them."""

from functools import cache
from types import ModuleType
from typing import NamedTuple

from ..types import Tuning

H100 = Tuning(
    tile_bytes=64 << 20,
    sub_batch_bytes=2 << 30,
    block_bytes=2 << 30,
    sparse_below=0.02,
    binary_below=0,
    cache_above=200,
    step_cost=1e9,
    largest_set=1024,  # MOST_SLOTS of pair_updates.cuh
    steps_per_wait=16,
    shrink_above=4e6,
    band=128,
    speed=2.4e13,
    double_cost=2,
)
H100_LANES = 132 * 128


class Card(NamedTuple):
    """What a GPU says of itself."""

    processors: int
    lanes: int  # float32 multiply-adds in a cycle
    memory: int
    double_cost: int  # 2 on an H100, but 32 on a T4 and 64 on most consumer cards


@cache
def describe(cupy: ModuleType, index: int) -> Card:
    """The properties of one GPU."""
    found = cupy.cuda.runtime.getDeviceProperties(index)
    processors = found["multiProcessorCount"]
    capability = found["major"], found["minor"]
    lanes = processors * (128 if capability > (8, 0) else 64)
    double_cost = found["singleToDoublePrecisionPerfRatio"]
    return Card(processors, lanes, found["totalGlobalMem"], double_cost)


def scaled(tuning: Tuning, card: Card) -> Tuning:
    """An H100's figures for another card. On a slower one, a launch is worth less work."""
    speed = card.lanes / H100_LANES
    return tuning._replace(
        sub_batch_bytes=min(tuning.sub_batch_bytes, card.memory // 16),
        block_bytes=min(tuning.block_bytes, card.memory // 16),
        step_cost=tuning.step_cost * speed,
        shrink_above=tuning.shrink_above * speed,
        speed=tuning.speed * speed,
        double_cost=card.double_cost,
    )
