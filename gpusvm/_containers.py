"""Input from any library and device: finding out once where it is, and answering in kind."""

import hashlib
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj, to_device
from scipy import sparse
from sklearn.utils import _safe_indexing

from ._backends import Backend, cpu_backend, cuda_backend, gpu_of, is_cuda_buffer
from ._backends.types import Array
from ._kernels.layout import is_sparse

Data: TypeAlias = Any
"""What a caller passes or gets back: an array, sparse matrix, tensor, frame or list."""

CANNOT_EXPORT = (BufferError, TypeError, RuntimeError)
"""What libraries raise for a type that DLPack, or its reader, does not know."""

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def _gpu_of(X: Data) -> int | None:
    try:
        return gpu_of(X)
    except CANNOT_EXPORT:  # Arrow does not even say where its strings and booleans are.
        if is_cuda_buffer(X) or not hasattr(X, "__array__"):
            raise
        return None


@dataclass(frozen=True, slots=True)
class Input:
    """A caller's data, and the backend of the GPU that holds it, if one does."""

    data: Data
    gpu: Backend | None

    @classmethod
    def of(cls, X: Data) -> "Input":
        """Inspect X. A bare CUDA buffer becomes a CuPy array over the same memory."""
        if (index := _gpu_of(X)) is None:
            return cls(X, None)
        gpu = cuda_backend(index)
        # CuPy waits for the stream that a buffer names. From any other GPU it would also copy it.
        with gpu.active():
            return cls(gpu.xp.asarray(X) if is_cuda_buffer(X) else X, gpu)

    @property
    def count(self) -> int:
        """The number of rows."""
        return int(self.data.shape[0] if hasattr(self.data, "shape") else len(self.data))

    @property
    def is_tensor(self) -> bool:
        """Whether this is another library's array, to be read through DLPack."""
        X = self.data
        if isinstance(X, np.ndarray) or not hasattr(type(X), "__dlpack__"):
            return False
        # Others, such as Arrow's, export only some of their types, but give all to NumPy.
        return self.gpu is not None or is_array_api_obj(X) or not hasattr(X, "__array__")

    @property
    def home(self) -> Backend:
        """The backend of the device that holds the data."""
        return self.gpu or cpu_backend()

    @property
    def gpu_index(self) -> int | None:
        return None if self.gpu is None else int(self.gpu.name.removeprefix("cuda:"))

    def at_home(self) -> AbstractContextManager[None]:
        """Make the data's GPU the current one, if it is on one."""
        return nullcontext() if self.gpu is None else self.gpu.active()

    def unwrapped(self) -> "Input":
        """A tensor as a NumPy or CuPy view. Anything else is left as it is."""
        if not self.is_tensor:
            return self
        with self.at_home():
            X = self.data.detach() if hasattr(self.data, "detach") else self.data
            try:
                return Input(self.home.xp.from_dlpack(X), self.gpu)
            except CANNOT_EXPORT:
                if "bfloat16" in str(getattr(X, "dtype", "")):
                    xp = array_namespace(X)
                    return Input(self.home.xp.from_dlpack(xp.astype(X, xp.float32)), self.gpu)
                if self.gpu is None and hasattr(X, "__array__"):
                    return Input(np.asarray(X), None)
                raise

    def as_floats(self) -> "Input":
        """Checked rows as native float32 or float64."""
        if self.data.dtype in FLOATS:
            return self
        with self.at_home():
            return Input(self.data.astype(np.float64), self.gpu)

    def on_host(self) -> Data:
        """The data in host memory, as NumPy or SciPy if it was a tensor or on a GPU."""
        X, gpu = self.unwrapped().data, self.gpu
        if gpu is None:
            return X
        with gpu.active():
            if is_sparse(X):
                X = X.tocsr()
                return sparse.csr_matrix(tuple(gpu.download(X.data, X.indices, X.indptr)), X.shape)
            return gpu.download(X)[0]

    def for_backend(self, backend: Backend) -> Data:
        """The data where the backend can take it from: on its own device, or else on the host."""
        return self.data if self.gpu is None or self.gpu.name == backend.name else self.on_host()

    def take(self, rows: np.ndarray | slice | None) -> "Input":
        """Some rows, in the same kind of container. None is all of them."""
        X = self.data
        if rows is None:
            return self
        if isinstance(X, np.ndarray):
            return Input(X[rows], None)
        if not self.is_tensor and self.gpu is None:
            return Input(_safe_indexing(X.tocsr() if is_sparse(X) else X, rows), None)
        with self.at_home():
            X = X.tocsr() if is_sparse(X) else X
            return Input(X[rows if isinstance(rows, slice) else self.answer(rows)], self.gpu)

    def answer(self, result: Array) -> Data:
        """A NumPy or CuPy result, in this data's library and on its device."""
        X, given = self.data, Input.of(result)
        if not self.is_tensor and self.gpu is None:
            return given.on_host()
        with self.at_home():
            answer = self.home.asarray(given.for_backend(self.home))
            if not is_array_api_obj(X):  # CuPy's sparse matrices
                return answer
            answer = array_namespace(X).from_dlpack(answer)
            return answer if device(answer) == device(X) else to_device(answer, device(X))


def digest_of(title: str, *matrices: Data) -> str:
    """A digest of some text and of host arrays, dense or CSR."""
    digest = hashlib.sha256(title.encode())
    for X in matrices:
        for array in (X.data, X.indices, X.indptr) if is_sparse(X) else (X,):
            for start in range(0, len(array), 1 << 14):  # A strided array is not copied whole.
                digest.update(np.ascontiguousarray(array[start : start + (1 << 14)]).data)
    return digest.hexdigest()


def is_lazy(X: Data) -> bool:
    """Whether X is a Dask collection, which `lazy.py` must compute before anything reads it."""
    if not hasattr(type(X), "__dask_graph__") or "dask" not in sys.modules:
        return False
    return bool(sys.modules["dask"].is_dask_collection(X))


def to_host(X: Data) -> Data:
    """`Input.on_host` of anything that is not lazy."""
    return Input.of(X).on_host()
