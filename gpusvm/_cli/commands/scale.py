"""`gpusvm scale`."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np
from scipy import sparse

from ..._io.columns import extremes, narrow, pick, used_columns
from ..._io.files import read_text
from ..._io.ranges import Ranges, rescale
from ..._io.rows import parse_data
from ..._io.tables.files import has_table_name
from ..reporting import about


def _ranges(options: Namespace, X: sparse.csr_matrix, y: np.ndarray) -> Ranges:
    """Those of -r as far as it has them, and otherwise those of the flags and the data."""
    targets = options.y_limits and (tuple(options.y_limits), (y.min(), y.max()))
    if options.restore_file is None:
        columns = used_columns(X)
        spans = zip(columns.tolist(), *extremes(narrow(X, columns)), strict=True)
        features = {index: (low, high) for index, low, high in spans if low < high}
        return Ranges((options.lower, options.upper), features, targets)
    saved = Ranges.read(options.restore_file)
    if unseen := sorted(set(np.unique(X.indices).tolist()) - saved.features.keys()):
        which = f"feature {unseen[0]}" + f" and {len(unseen) - 1} more" * (len(unseen) > 1)
        warnings.warn(f"left out {which}, with no range in {options.restore_file}", stacklevel=1)
    features = {index: span for index, span in sorted(saved.features.items()) if span[0] < span[1]}
    return Ranges(saved.limits, features, saved.targets or targets)


def _lines(X: sparse.csr_matrix, y: np.ndarray, ranges: Ranges) -> Iterator[str]:
    """The scaled file. Whatever can fail does so before the first line is asked for."""
    indices = np.array(list(ranges.features), np.int64)
    low, high = np.reshape(list(ranges.features.values()), (-1, 2)).T
    X = pick(X, indices)
    values = rescale(X.data, low[X.indices], high[X.indices], ranges.limits)
    zeros = rescale(np.zeros(len(indices)), low, high, ranges.limits)
    if ranges.targets:
        y = rescale(y, *ranges.targets[1], ranges.targets[0])
    if len(y) * np.count_nonzero(zeros) > 2 * X.nnz > 0:
        warnings.warn("most values were zero, and no longer are. -l 0 may keep them.", stacklevel=1)

    def line(target: float, entries: slice) -> str:
        row = zeros.copy()
        row[X.indices[entries]] = values[entries]
        pairs = zip(indices[kept := np.flatnonzero(row)].tolist(), row[kept].tolist(), strict=True)
        return f"{target:.17g} {''.join(f'{index}:{value:g} ' for index, value in pairs)}\n"

    return map(line, y, (slice(*ends) for ends in pairwise(X.indptr)))


def _print(lines: Iterable[str]) -> None:
    try:
        sys.stdout.writelines(lines)
        sys.stdout.flush()
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # Or Python would try again as it exits, and complain.
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` has had enough.
            raise


def run(options: Namespace) -> None:
    """Print the scaled rows, and with -s write their ranges."""
    for lower, upper in filter(None, [(options.lower, options.upper), options.y_limits]):
        if lower >= upper:
            raise ValueError(f"the lower limit {lower:g} is not below the upper limit {upper:g}")
    if has_table_name(path := options.data_file):
        raise ValueError(f"{path} is a table. Scale it with train --scale or tune --scale.")
    X, y = parse_data(read_text(path), path)
    ranges = _ranges(options, X, y)
    with about(path):
        lines = _lines(X, y, ranges)
    if options.save_file is not None:
        ranges.write(options.save_file)
    _print(lines)
