"""Delivering a tile of kernel values: writing it into a block, or adding its weighted sums.

A tile is tile[source, target]: up to `HEIGHT` sources, from `first` on, against an
item's panel of targets. Its rows are `width` apart, and one more row holds weighted sums.
"""

import numpy as np

from . import simd
from .jit import inlined
from .panels import VECTORS
from .simd import fma, full, get, lanes, load, load_four, smaller, store, store_some
from .work import Item, Work

HEIGHT = 48
"""Sources in a tile: a multiple of six and of a vector, and the longest sum taken in float32."""


@inlined
def prefetch_row(item: Item, source: int, length: int, out: np.ndarray) -> None:
    """Fetch the cache lines that a row of the tile will go to, which the processor cannot guess."""
    if item.down == 1:
        at = item.corner + (source - item.first_source) * item.across
        for t in range(0, length, lanes(out)):
            simd.prefetch(out, at + t)


@inlined
def write(tile: np.ndarray, width: int, item: Item, first: int, out: np.ndarray) -> None:
    """Write the tile into its job's block: as it is, transposed, or both. This spoils the tile."""
    n = lanes(tile)
    height = smaller(HEIGHT, item.end_source - first)
    skipped = first - item.first_source
    as_it_is = item.down == 1
    stride = item.across if as_it_is else item.down
    if as_it_is or item.mirrored:
        at = (item.corner if as_it_is else item.mirror) + skipped * stride
        for s in range(height):
            for t in range(0, item.target_count, n):
                store_some(
                    out, at + t + s * stride, load(tile, s * width + t), item.target_count - t
                )
    if not as_it_is or item.mirrored:
        at = (item.mirror if as_it_is else item.corner) + skipped
        for start in range(0, item.target_count, n):
            for s in range(0, height, n):
                square = s * width + start
                simd.transpose(tile, square, width)
                for t in range(smaller(n, item.target_count - start)):
                    line = load(tile, square + t * width)
                    store_some(out, at + (start + t) * stride + s, line, height - s)


@inlined
def add_sums(tile: np.ndarray, width: int, item: Item, column: int, out: np.ndarray) -> None:
    """Add the tile's row of sums to one column of its job's product."""
    at = item.corner + column * item.across
    for t in range(item.target_count):
        out[np.uintp(at + t * item.down)] += get(tile, HEIGHT * width + t)


@inlined
def add_products(tile: np.ndarray, width: int, item: Item, first: int, work: Work) -> None:
    """Add the tile's product with each column of weights to `work.sums`."""
    height = smaller(HEIGHT, item.end_source - first)
    for column in range(len(work.weights)):
        at = column * len(work.sources) + first
        for start in range(0, item.target_count, VECTORS * lanes(tile)):
            sums = full(load_four(tile, 0), 0)
            for s in range(height):
                sums = fma(load_four(tile, s * width + start), get(work.weights, at + s), sums)
            store(tile, HEIGHT * width + start, sums)
        add_sums(tile, width, item, column, work.sums)
