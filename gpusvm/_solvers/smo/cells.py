"""Several subproblems of one problem at once, for a device that has room for many.

Spread working sets would undo one another's moves. But under a kernel that decays, moves that are
far apart hardly interact. So a large set, the *pool*, is cut into *cells* around some centres.
Each cell is a subproblem, and its move is then cut to the length that is best beside the others'.

A cell keeps its own sum and has borders, so the centres change, and spread sets come between.
"""

import numpy as np

from ..._backends.types import CELLS, REQUEST, Array, Cells, Report, table, whole_job
from ..._kernels.gram import Gram
from ..._kernels.jobs import product_jobs
from ..plan import costs
from .batch import Batch
from .burst import Burst
from .working_set import vacant_sets


class CellSteps:
    """Outer steps in cells, for a batch of one problem with one group."""

    def __init__(self, batch: Batch, gram: Gram) -> None:
        self.batch, self.gram, xp = batch, gram, batch.backend.xp
        positions, size = int(batch.counts[0]), costs.CELL_SIZE
        self.pool = vacant_sets(gram, 1, costs.pool_size(batch), blocks=False)
        self.nearness = xp.empty((CELLS, self.pool.members.shape[1]), dtype=gram.dtype)
        draws = xp.arange(CELLS, dtype=xp.int64)
        self.cells = Cells(
            sets=vacant_sets(gram, CELLS, size),
            before=xp.empty((CELLS, size)),
            changes=xp.zeros((CELLS, positions)),
            report=xp.zeros((CELLS, int(Report.WIDTH))),
            centres=xp.take(batch.variables.rows, draws * (positions // CELLS)),
            draws=draws,
        )
        self.jobs = product_jobs(0, positions, size * np.arange(CELLS), np.full(CELLS, size))
        self.jobs["out_start"] = positions * np.arange(CELLS)

    def step(self, burst: Burst) -> None:
        """Move every cell. The burst's report gains only the steps and the new support."""
        self._select(burst)
        self._solve(burst)
        self._update_gradient(burst)

    def _select(self, burst: Burst) -> None:
        batch, backend, flat = self.batch, self.batch.backend, self._flat
        backend.select(batch.variables, self.pool, batch.requests(burst.problems), 1)
        job = whole_job(self.nearness.shape[1], CELLS)
        self.gram.write_tiles(flat(self.pool.rows), self.cells.centres, job, flat(self.nearness))
        backend.deal(batch.variables, flat(self.pool.members), self.nearness, self.cells)

    def _solve(self, burst: Burst) -> None:
        batch, sets, numbers = self.batch, self.cells.sets, np.arange(CELLS)
        rows, blocks = self._flat(sets.rows), self._flat(sets.blocks)
        self.gram.write_blocks(rows, numbers, sets.rows.shape[1], blocks)
        self.gram.workspace_holds = None
        requests = table(REQUEST, CELLS, problem=numbers, steps=costs.CHAIN, tol=burst.goals.tol)
        pace = costs.CELL_REDUCTION, costs.RELAXATION
        batch.backend.solve_subproblems(
            batch.variables, sets, requests, 1, *pace, self.cells.report
        )

    def _update_gradient(self, burst: Burst) -> None:
        batch, cells, flat = self.batch, self.cells, self._flat
        weights = batch.backend.xp.reshape(cells.sets.moved_by, (1, -1))
        moves = flat(cells.sets.moved_rows), weights
        self.gram.add_products(batch.variables.rows, *moves, self.jobs, flat(cells.changes))
        batch.backend.join(batch.variables, cells, burst.report)

    def _flat(self, array: Array) -> Array:
        return self.batch.backend.xp.reshape(array, (-1,))
