"""CuPy's array-API namespace, less the reductions that are slow to compile.

CuPy comes with `min` and `max` of integers and `sum` of int64 compiled. Any other reduction of a
whole array, such as `all`, `any`, `count_nonzero` or the `sum` of booleans, makes it compile two
kernels with CUB's headers. Each takes over ten times as long as an elementwise one.
"""

from functools import cache
from types import ModuleType

import numpy as np

from ..types import Array, Namespace


def _flags(x: Array) -> Array:
    return x if x.dtype == np.bool_ else x != 0


class QuickNamespace(ModuleType):
    """The names of `xp`, with the same answers."""

    def __init__(self, xp: Namespace) -> None:
        super().__init__(__name__)
        self._xp = xp

    def __getattr__(self, name: str) -> object:
        return getattr(self._xp, name)

    def count_nonzero(self, x: Array, /, **options: object) -> Array:
        xp = self._xp
        return xp.sum(xp.astype(_flags(x), xp.int64), **options)

    def repeat(self, x: Array, repeats: Array, /) -> Array:
        """Of a flat array, by counts that are on the device, which CuPy 13 refuses."""
        xp = self._xp
        offsets = xp.cumulative_sum(repeats, include_initial=True)
        entries = xp.arange(int(offsets[-1]), dtype=xp.int64)
        return xp.take(x, xp.searchsorted(offsets, entries, side="right") - 1)

    def all(self, x: Array, /, **options: object) -> Array:
        if not x.size:
            return self._xp.all(x, **options)
        return self._xp.min(_flags(x).view(np.uint8), **options).view(np.bool_)

    def any(self, x: Array, /, **options: object) -> Array:
        if not x.size:
            return self._xp.any(x, **options)
        return self._xp.max(_flags(x).view(np.uint8), **options).view(np.bool_)


@cache
def quick(xp: Namespace) -> Namespace:
    """One `QuickNamespace` for each library, since verdicts are filed under it."""
    return QuickNamespace(xp)
