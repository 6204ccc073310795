"""What format some rows are given."""

import platform

import numpy as np
import pytest

from gpusvm._backends import cpu_backend
from gpusvm._kernels.formulas import KERNELS
from gpusvm._kernels.layout import to_device
from gpusvm._kernels.row_format import RowFormat

PRODUCT_KERNELS = [
    "rbf",
    "linear",
    pytest.param("poly", marks=pytest.mark.slow),
    pytest.param("tanimoto", marks=pytest.mark.slow),
]
"""Those that gain from binary or quantised rows. Each compiles loops of its own."""

ON_X86 = platform.machine() in ("x86_64", "AMD64")
"""Only there does the CPU take dense rows as integers."""


def unit_for(X, kernel="rbf", dtype=np.float32, backend=None):
    backend = backend or cpu_backend()
    matrix = to_device(backend, X)
    form = RowFormat(backend, KERNELS[kernel](0.05, 3, 0.0), matrix)
    return form.prepare(matrix, dtype)[0].unit
