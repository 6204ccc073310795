"""What format some rows are given."""

import numpy as np

from gpusvm._backends import cpu_backend
from gpusvm._kernels.formulas import KERNELS
from gpusvm._kernels.layout import to_device
from gpusvm._kernels.row_format import RowFormat


def unit_for(X, kernel="rbf", dtype=np.float32, backend=None):
    matrix = to_device(backend := backend or cpu_backend(), X)
    form = RowFormat(backend, KERNELS[kernel](0.05, 3, 0.0), matrix)
    return form.prepare(matrix, dtype)[0].unit
