"""Fitting a model's decision values with a growing set of vectors, by weighted least squares.

Intercepts stay as they are, so a row that is far from all vectors keeps its answer.
"""

import math

import numpy as np

from ..._kernels.layout import spans
from ..model import FittedModel, dense
from .blocks import Block
from .moving import ROWS_RIDGE, move
from .reduced import keeping
from .sample import TILE_BYTES, Sample
from .selection import forward_selection
from .vectors import FixedVectors, MovableVectors

ROWS, ROWS_PER_VECTOR = 16_000, 8
"""A lone block takes so many rows, and each of many takes fewer. None takes under so many for each
of its vectors."""

CHOICE, FEWEST_CANDIDATES = 3, 128
"""The candidates that are drawn for each vector to add, and at the least."""


class Approximation:
    """Some of a model's vectors, which `grow` adds to and `move` improves."""

    def __init__(self, sample: Sample, blocks: list[Block]) -> None:
        self.model, self.blocks, self.candidates = sample.model, blocks, sample.candidates
        kind = MovableVectors if MovableVectors.suits(sample.model) else FixedVectors
        self.vectors = kind(sample.model, sample.shaping)
        self.kept = np.zeros(len(sample.model.support), bool)
        self._random, self._row_count = np.random.default_rng(0), sample.shaping.shape[0]
        self._sizes = np.abs(dense(sample.model.dual_coef)).sum(axis=0)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.kept))

    def _lots(self, count: int) -> np.ndarray:
        return 1 - self._random.random(count)

    def _blocks(self, chosen: np.ndarray) -> list[Block]:
        """Those that have any of these vectors, each with a fresh sample of its rows."""
        lots, fewest = self._lots(self._row_count), int(ROWS / math.sqrt(len(self.blocks)))
        blocks = (block.among(chosen) for block in self.blocks)
        return [
            block.sampled(max(fewest, ROWS_PER_VECTOR * len(block.vectors)), lots)
            for block in blocks
            if len(block.vectors)
        ]

    def _equations(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The normal equations of a block's coefficients."""
        count = len(block.vectors)
        normal, moments = np.zeros((count, count)), np.zeros(block.lines.shape)
        for span in spans(len(block.rows), 8 * count, TILE_BYTES):
            roots = np.sqrt(block.weights[span, None])
            values = self.vectors.values(block.rows[span], block.vectors)
            values *= roots
            normal += values.T @ values
            moments += values.T @ (roots * block.targets[span])
        # Where no value passes 1, a column that these rows hardly touch stays small too.
        length = block.weights.sum() if self.model.kernel.decays else normal.diagonal().mean()
        normal.flat[:: count + 1] += ROWS_RIDGE * length or 1.0
        return normal, moments

    def _drawn(self, count: int) -> np.ndarray:
        """A mask of so many unused candidates. Those with large coefficients are likelier."""
        unused = self.candidates[~self.kept[self.candidates]]
        drawn = np.zeros_like(self.kept)
        drawn[unused[np.argsort(-self._sizes[unused] / self._lots(len(unused)))[:count]]] = True
        return drawn

    def grow(self, count: int) -> None:
        """Add up to so many support vectors: of some candidates, those that help the most."""
        drawn = self._drawn(max(CHOICE * count, FEWEST_CANDIDATES))
        share, merits = count / max(int(drawn.sum()), 1), np.zeros(len(drawn))
        for block in self._blocks(self.kept | drawn):
            is_new = drawn[block.vectors]
            old, new = block.vectors[~is_new], block.vectors[is_new]
            normal, moments = self._equations(block._replace(vectors=np.concatenate([old, new])))
            steps = min(math.ceil(2 * share * len(new)), count)
            moments *= np.sqrt(block.importance)
            order, gains = forward_selection(normal, moments, len(old), steps)
            # A vector is worth what a later one gains, which may be owed to it.
            merits[new[order]] += np.maximum.accumulate(gains[::-1])[::-1]
        self.kept[np.argsort(-merits)[: min(count, np.count_nonzero(merits))]] = True

    def move(self, effort: int) -> None:
        """Move the vectors to where they fit better, if they can move."""
        if isinstance(self.vectors, MovableVectors) and len(self):
            move(self.model, self.vectors, self.kept, self._blocks(self.kept), effort)

    def fitted(self) -> FittedModel:
        """The best model with the vectors as they are now."""
        kept, places = np.flatnonzero(self.kept), np.cumsum(self.kept) - 1
        table = np.zeros((self.model.dual_coef.shape[0], len(kept)))
        for block in self._blocks(self.kept):
            coefficients = np.linalg.solve(*self._equations(block))
            table[block.lines, places[block.vectors, None]] = coefficients
        return keeping(self.model, kept, self.vectors.taken(kept), table)
