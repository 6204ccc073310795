"""Training rows that lie in several shards, and their kernel matrix.

The process that drives the fit, the *coordinator*, holds vectors with an entry for each row, but
only the rows that it is using. A product is split by its targets: each shard computes its own,
and the sources are passed to all of them, a piece at a time.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Protocol

import numpy as np

from .._backends import cpu_backend
from .._backends.types import Array, DType
from .._kernels.formulas import Formula
from .._kernels.gram import Gram, Hint
from .._kernels.jobs import grouped, offsets_of, product_jobs, ranges
from .._kernels.layout import spans, to_device
from .._kernels.reference import Reference
from .._kernels.row_format import formatted
from .._kernels.textbook_sums import Terms, Wanted
from .._kernels.training import FeatureSet, Rounding, TrainingSet
from .shard import HostRows, Reply, Shard, row_bytes, stack

SURVEY_ROWS, LONGEST_ROWS = 512, 64
"""The evenly spaced rows and the longest ones, from which the coordinator judges rounding."""

LONGEST_CALL, FEWEST_SOURCES = 1000, 1024
"""The work in a piece of a product, in fixed costs of an outer step, and its fewest sources for
each shard: fewer would not repay collecting its results. After Ctrl-C a worker ends its piece."""


class Shards(Protocol):
    """The shards of one training set, wherever they are."""

    members: list[np.ndarray]  # each one's rows, by their numbers in the whole
    keep_state: bool  # whether each has a device to itself, and so can keep a solver's variables

    def ask(
        self, function: Callable[..., Reply], arguments: Mapping[int, tuple[object, ...]]
    ) -> dict[int, Reply]:
        """`Shard.run` on each shard that has arguments. One that was lost is first made anew."""

    def close(self) -> None:
        """Free all that the shards hold."""


class ShardedSet(TrainingSet):
    """Dense or sparse rows under a built-in kernel. Its own backend is the coordinator's CPU."""

    kernel: Formula

    def __init__(self, shards: Shards, kernel: Formula) -> None:
        super().__init__(cpu_backend(), kernel, sum(map(len, shards.members)), None)
        self.shards = shards
        count = len(shards.members)
        self.owner = np.empty(self.size, np.min_scalar_type(count))
        self.local = np.empty(self.size, np.int64)  # each row's number in its shard
        for shard, rows in enumerate(shards.members):
            self.owner[rows] = shard
            self.local[rows] = np.arange(len(rows))

        self.facts = list(shards.ask(Shard.describe, dict.fromkeys(range(count), ())).values())
        self.device = self.facts[0].device
        self.piece_bytes = min(facts.piece_bytes for facts in self.facts)
        from_each = math.ceil(LONGEST_ROWS / count)
        longest = [
            rows[facts.longest[-from_each:]]
            for rows, facts in zip(shards.members, self.facts, strict=True)
        ]
        spaced = np.linspace(0, self.size - 1, SURVEY_ROWS).astype(np.int64)
        self.surveyed = np.unique(np.concatenate([spaced, *longest]))
        sample = self._fetch(self.surveyed)
        self.survey = FeatureSet(self.backend, kernel, to_device(self.backend, sample), None)
        self.row_bytes = row_bytes(sample)

    def split(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """For each shard that has any of a list of rows, their places in the list, in order."""
        owners = self.owner[rows]
        runs = np.split(grouped(owners), np.bincount(owners).cumsum()[:-1])
        return {shard: places for shard, places in enumerate(runs) if len(places)}

    def _fetch(self, rows: np.ndarray) -> HostRows:
        places = self.split(rows)
        requests = {shard: (self.local[rows[own]],) for shard, own in places.items()}
        found = self.shards.ask(Shard.take, requests)
        return stack(list(found.values()))[np.concatenate(list(places.values())).argsort()]

    def fetch(self, rows: np.ndarray) -> HostRows:
        """Bring some rows to the coordinator."""
        if not len(rows):  # The result must still have the rows' width and layout.
            return self._fetch(self.longest)[:0]
        pieces = spans(len(rows), self.row_bytes, self.piece_bytes)
        return stack([self._fetch(rows[span]) for span in pieces])

    def gram(self, dtype: DType) -> "ShardedGram":
        return ShardedGram(self, dtype)

    def reference(self, sample: np.ndarray) -> Reference:
        raise TypeError("No one device has the rows. Each shard makes a reference of its own.")

    def textbook_sums(self, sample: np.ndarray, terms: Terms, wanted: Wanted) -> np.ndarray:
        """Each shard sums the terms of its own support vectors."""
        rows = self.fetch(sample)
        local = self.local[terms.vectors]
        requests = {
            shard: (rows, terms.among(places, local[places]), wanted)
            for shard, places in self.split(terms.vectors).items()
        }
        replies = self.shards.ask(Shard.textbook_sums, requests)
        return sum(replies.values(), np.zeros(len(wanted.columns)))

    def resolution(self, dtype: DType) -> float:
        theirs = (facts.resolutions[np.dtype(dtype)] for facts in self.facts)
        return max(self.survey.resolution(dtype), *theirs)

    @cached_property
    def rounding(self) -> Rounding | None:
        """The worst `FeatureSet.rounding` of any device."""
        found = [self.survey.rounding, *(facts.rounding for facts in self.facts)]
        return None if None in found else Rounding(*map(max, zip(*found, strict=True)))

    @cached_property
    def sample(self) -> np.ndarray:
        return self.survey.sample

    @cached_property
    def longest(self) -> np.ndarray:
        return self.surveyed[self.survey.longest]


def _used(rows: np.ndarray, jobs: np.ndarray, side: str) -> np.ndarray:
    """The places in a list of targets or sources that some job reads. Others may hold anything."""
    starts, ends = jobs[f"{side}_start"], jobs[f"{side}_start"] + jobs[f"{side}_count"]
    opened, closed = (np.bincount(edges, minlength=len(rows) + 1) for edges in (starts, ends))
    return np.flatnonzero((opened - closed).cumsum())


def _within(places: np.ndarray, jobs: np.ndarray, side: str) -> tuple[np.ndarray, np.ndarray]:
    """The start and count of each job's targets or sources, among these places of their list."""
    starts = places.searchsorted(jobs[f"{side}_start"])
    return starts, places.searchsorted(jobs[f"{side}_start"] + jobs[f"{side}_count"]) - starts


class ShardedGram(Gram):
    """The shards compute products. The coordinator computes tiles, of rows that it fetches."""

    uses_host = True

    def __init__(self, data: ShardedSet, dtype: DType) -> None:
        super().__init__(data.backend, data.survey.gram(dtype).source)
        self.data = data
        self.held = False
        self._places = np.zeros(data.size, np.int64)  # of the held rows, in `source`

    @contextmanager
    def holding(self, rows: np.ndarray, values: HostRows | None = None) -> Iterator[None]:
        """Compute everything on the coordinator, for a caller who needs only these rows."""
        values = self.data.fetch(rows) if values is None else values
        form = self.data.survey.format
        matrix = to_device(self.backend, values)
        features, norms = form.prepare(matrix, self.dtype)
        if form.is_bound or form.leaves_far(norms):
            anew = formatted(self.backend, self.data.kernel, matrix, self.dtype)
            form, features = anew.format, anew.features
        self._places[rows] = np.arange(len(rows))
        before = self.source
        self.source = form.source(features, features)
        self.held = True
        try:
            yield
        finally:
            self.source = before
            self.held = False

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows are among those that were last held."""
        return self._places.take(rows, mode="clip")

    def write_rectangles(
        self, targets: Array, sources: Array, jobs: np.ndarray, out: Array
    ) -> None:
        if self.held:
            super().write_rectangles(self.places(targets), self.places(sources), jobs, out)
            return
        used = targets[_used(targets, jobs, "target")], sources[_used(sources, jobs, "source")]
        with self.holding(np.union1d(*used)):
            self.write_rectangles(targets, sources, jobs, out)

    def add_products(
        self,
        targets: Array,
        sources: Array,
        weights: Array,
        jobs: np.ndarray,
        out: Array,
        hint: Hint | None = None,
    ) -> None:
        if self.held:
            super().add_products(self.places(targets), self.places(sources), weights, jobs, out)
            return
        data = self.data
        jobs = jobs[(jobs["target_count"] > 0) & (jobs["source_count"] > 0)]
        used = _used(sources, jobs, "source")
        shares = data.split(targets)
        work = self.cost * (jobs["target_count"] @ jobs["source_count"])
        budget = LONGEST_CALL * sum(data.facts[shard].step_cost for shard in shares)
        most = max(len(used) * budget / max(work, 1), FEWEST_SOURCES * len(shares))
        for span in spans(len(used), 1, min(most, data.piece_bytes / data.row_bytes)):
            piece = used[span]
            own = jobs.copy()
            own["source_start"], own["source_count"] = _within(piece, jobs, "source")
            own = own[own["source_count"] > 0]
            rows = data.fetch(sources[piece])
            self._add_piece(targets, shares, rows, weights[:, piece], own, out)

    def _add_piece(
        self,
        targets: np.ndarray,
        shares: dict[int, np.ndarray],
        sources: HostRows,
        weights: np.ndarray,
        jobs: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Have each shard do its `shares` of the targets of every job."""
        requests, wanted = {}, {}
        for shard, share in shares.items():
            starts, counts = _within(share, jobs, "target")
            if not counts.any():
                continue
            places = share[ranges(starts, counts)]
            local = self.data.local[targets[places]]
            firsts = offsets_of(counts)[:-1]
            own = product_jobs(firsts, counts, jobs["source_start"], jobs["source_count"])
            requests[shard] = self.dtype, local, sources, weights, own[counts > 0]
            wanted[shard] = places, counts
        origins = jobs["out_start"] - jobs["target_start"] * jobs["row_stride"]
        for shard, sums in self.data.shards.ask(Shard.products, requests).items():
            places, counts = wanted[shard]
            first = origins.repeat(counts) + places * jobs["row_stride"].repeat(counts)
            for column, values in enumerate(sums):
                out[first + column * jobs["column_stride"].repeat(counts)] += values

    def sample_product(self, rows: int) -> float:
        """This one runs on all shards, and is long enough to hide its round trips."""
        budget = LONGEST_CALL / 20 * sum(facts.step_cost for facts in self.data.facts) / self.cost
        targets = np.arange(0, rows, int(rows * FEWEST_SOURCES // budget) + 1)
        sources = targets[: int(budget // len(targets)) + 1]
        jobs = product_jobs(0, len(targets), 0, np.array([len(sources)]))
        weights = np.ones((1, len(sources)))
        self.add_products(targets, sources, weights, jobs, np.zeros(len(targets)))
        return len(targets) * len(sources) * self.cost
