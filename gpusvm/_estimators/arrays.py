"""Taking arrays from other libraries and devices, and answering in kind."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj, to_device
from scipy import sparse

from .._backends import Backend, cpu_backend, cuda_backend, gpu_of, is_cuda_buffer
from .._kernels.layout import is_sparse


def is_tensor(X: Any) -> bool:
    """Whether X is another library's array, to be read through DLPack."""
    return not isinstance(X, np.ndarray) and hasattr(type(X), "__dlpack__")


def home_of(X: Any) -> Backend:
    """The backend of the device that holds X."""
    return cpu_backend() if (index := gpu_of(X)) is None else cuda_backend(index)


def at_home(X: Any) -> AbstractContextManager[None]:
    """Make X's GPU the current one, if it is on a GPU."""
    return nullcontext() if gpu_of(X) is None else home_of(X).active()


def view_buffer(X: Any) -> Any:
    """A CUDA buffer as a CuPy array over the same memory. Anything else is left as it is."""
    if not is_cuda_buffer(X):
        return X
    # CuPy waits for the stream that X names. From any other GPU it would also copy X.
    with (home := home_of(X)).active():
        return home.xp.asarray(X)


def unwrap(X: Any) -> Any:
    """A tensor or CUDA buffer as a NumPy or CuPy view. Anything else is left as it is."""
    if not is_tensor(X):
        return view_buffer(X)
    home = home_of(X)
    with home.active():
        return home.xp.from_dlpack(X.detach() if hasattr(X, "detach") else X)


def to_host(X: Any) -> Any:
    """X in host memory, as NumPy or SciPy if it was a tensor or on a GPU."""
    X = unwrap(X)
    if gpu_of(X) is None:
        return X
    home = home_of(X)
    with home.active():
        if is_sparse(X):
            return sparse.csr_matrix(tuple(home.download(X.data, X.indices, X.indptr)), X.shape)
        return home.download(X)[0]


def reachable(backend: Backend, X: Any) -> Any:
    """X where the backend can take it from: on its own device, or else on the host."""
    return X if gpu_of(X) is None or home_of(X).name == backend.name else to_host(X)


def like(X: Any, result: Any) -> Any:
    """A NumPy or CuPy result in X's library and on X's device. Text stays NumPy."""
    if not is_tensor(X) and gpu_of(X) is None:
        return to_host(result)
    if result.dtype.kind not in "biuf":
        return result
    with (home := home_of(X)).active():
        answer = home.asarray(reachable(home, result))
        if not is_array_api_obj(X):  # CuPy's sparse matrices, and buffers without a library
            return answer
        answer = array_namespace(X).from_dlpack(answer)
        return answer if device(answer) == device(X) else to_device(answer, device(X))
