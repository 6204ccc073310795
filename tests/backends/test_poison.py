"""In tests, memory that nothing has written is poison on every backend."""

import numpy as np
import pytest
from array_api_compat import array_namespace

from ..support import poison

TYPES = ["float32", "float64", "int32", "int64", "bool"]


def as_gpusvm(expression, **names):
    """The value of an expression inside one of gpusvm's modules."""
    return eval(expression, {"__name__": "gpusvm.module", **names})


def assert_poison(array):
    assert array.size
    check = {"f": np.isnan, "i": lambda a: a > np.iinfo(a.dtype).max // 2, "b": np.asarray}
    assert check[array.dtype.kind](array).all()


@pytest.mark.parametrize("dtype", TYPES)
def test_a_backend_allocates_poison(backend, dtype):
    for call in (
        "xp.empty((50, 4), dtype=dtype)",
        "xp.empty_like(xp.zeros((5, 4), dtype=dtype).T)",
    ):
        assert_poison(backend.download(as_gpusvm(call, xp=backend.xp, dtype=np.dtype(dtype)))[0])


def test_the_array_api_namespace_allocates_poison():
    assert_poison(as_gpusvm("xp.empty(3_000_000)", xp=array_namespace(np.ones(1))))


@pytest.mark.parametrize("dtype", TYPES)
def test_the_pattern_for_a_gpu_is_poison_in_every_type(dtype):
    assert_poison(np.full(8, poison.ANY_TYPE, np.uint16).view(dtype))
