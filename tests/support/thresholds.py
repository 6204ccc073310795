"""Turning the thresholds down, so that a few dozen rows take the paths of many thousands."""

import pickle

import numpy as np

from gpusvm._backends.cpu import CpuBackend
from gpusvm._backends.cuda import CudaBackend, tiles
from gpusvm._distributed import engine as shards
from gpusvm._distributed import kernel as sharded
from gpusvm._distributed import shard
from gpusvm._estimators.fitting import placement
from gpusvm._estimators.prediction import preparation
from gpusvm._kernels import row_format, textbook_sums, used_columns
from gpusvm._solvers.checks import audit
from gpusvm._solvers.plan import costs, linear_kernel


def predict_by_tiles(patch):
    """Let models that have yet to predict treat any request as a large one."""
    patch.setattr(preparation, "_most_direct_rows", lambda _: 0)


def turn_down(patch, choose, rows):
    """Let a few dozen rows take the paths of many thousands. Returns the `cache_size`."""
    slots, cache = choose([32, 32, 64, 960]), choose(["roomy", "roomy", "full", "none"])
    patch.setattr(costs, "SMALL", 0)
    patch.setattr(costs, "HOPELESS", choose([costs.HOPELESS, 1e4]))
    patch.setattr(costs, "SCREEN_EVERY", 10)
    patch.setattr(costs, "LARGEST_SET", slots)
    tuning = {
        "largest_set": slots,
        "cache_above": 1e9 if cache == "none" else 0,
        "sub_batch_bytes": choose([1 << 24, 1 << 13]),
        "block_bytes": choose([1 << 25, 1 << 15]),
        "sparse_below": 0.2,
        "steps_per_wait": choose([1, 1, 3]),
        "shrink_above": 0,
    }
    patch.setattr(costs, "CACHE_PLANNING", 0)
    patch.setattr(costs, "NEAR_BYTES", choose([0, 0, costs.NEAR_BYTES]))
    patch.setattr(tiles, "ITEMS_PER_PROCESSOR", choose([0, 8]))  # 0: never split over sources
    patch.setattr(tiles, "WIDE", 0)
    patch.setattr(tiles, "LARGE", choose([32, 1024]))
    patch.setattr(costs, "SWEEPS", choose([0, 0, 8]))  # 0: blocks never call for the whole matrix
    patch.setattr(
        costs, "MUCH_SUPPORT", choose([np.inf, 0.95, costs.MUCH_SUPPORT])
    )  # inf: no pilot
    patch.setattr(costs, "STIFF", choose([0, costs.STIFF]))
    patch.setattr(costs, "MANY_FREE", choose([-1, -1, costs.MANY_FREE]))
    patch.setattr(row_format, "SURVEY_ROWS", 32)
    if choose([False, True]):  # Newton's method, however easy the problem
        patch.setattr(linear_kernel, "PAIR_UPDATES", 1e30)
        patch.setattr(linear_kernel, "TRIAL_STEPS", 0)
    patch.setattr(used_columns, "SMALL_TABLE", choose([1 << 16, 1 << 16, -np.inf]))
    if choose([False, False, True]):  # Whole problems take blocks, unless all values are stored.
        patch.setattr(costs, "FETCH_BELOW", 0)
        patch.setattr(costs, "FETCH_IF_UNDER", 0)
    patch.setattr(costs, "TINY", choose([0, costs.TINY]))
    patch.setattr(audit, "FEW_TERMS", choose([0, audit.FEW_TERMS]))
    patch.setattr(textbook_sums, "FEW_PROBLEMS", choose([0, textbook_sums.FEW_PROBLEMS]))
    if choose([True, True, False]):
        predict_by_tiles(patch)
    for backend in (CpuBackend, CudaBackend):
        patch.setattr(backend, "tuning", backend.tuning._replace(**tuning))
    return rows * rows / 2**20 if cache == "full" else None


class Workers:
    """`Shards` of uneven sizes that get copies of their messages, and now and then are lost."""

    def __init__(self, backend, kernel, rows, seed, room):
        self.random, count = np.random.default_rng(seed), rows.shape[0]
        order = self.random.permutation(count) if seed % 2 else np.arange(count)
        self.members = np.split(order, np.unique(self.random.integers(1, count, 1 + seed % 3)))
        self.shards = [shard.Shard(backend, kernel, rows[own], room) for own in self.members]
        self.keep_state = room is None

    def ask(self, function, arguments):
        if self.random.random() < 0.02:
            self.shards[self.random.integers(len(self.shards))].close()
        sent = pickle.loads(pickle.dumps(arguments, 4))
        replies = {number: self.shards[number].run(function, *own) for number, own in sent.items()}
        return pickle.loads(pickle.dumps(replies, 4))

    def close(self):
        for own in self.shards:
            own.close()


def cut_into_shards(patch, choose):
    """Make every fit a sharded one, as on a cluster or out of core."""
    seed, room = choose(range(1000)), choose([None, None, None, 0, 50])
    patch.setattr(placement, "is_too_large", lambda *_: True)
    patch.setattr(placement, "OutOfCore", lambda *given: Workers(*given, seed, room))
    patch.setattr(shards, "WORTH_SHARDING", choose([0, 0, 2000]))
    patch.setattr(shard, "PIECE_BYTES", choose([0, 1 << 20]))
    patch.setattr(sharded, "SURVEY_ROWS", choose([16, 512]))
