"""A strict stand-in for the part of CuPy that gpusvm uses.

Its arrays do not mix with or turn into NumPy's, belong to a device that must be current, and
start full of poison when made by `empty`. It counts launches, transfers and synchronisations,
and has a memory limit. Its namespace is the array API standard and nothing more.
"""

import operator
import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import array_api_strict
import numpy as np
from scipy import sparse

from ..support import poison
from . import kernels

DEVICES = 2
PROPERTIES = {"name": b"emulated GPU", "major": 9, "minor": 0}
PROPERTIES |= {"multiProcessorCount": 132, "totalGlobalMem": 80 << 30}
PROPERTIES |= {"singleToDoublePrecisionPerfRatio": 2}
VIEWS = {"reshape", "astype", "matrix_transpose", "permute_dims", "broadcast_to"}
LAUNCHES = {"empty": 0, "empty_like": 0, "nonzero": 4, "cumulative_sum": 4}  # A scan takes three.
# Sorting is Thrust's, which waits. array_api_compat clips through boolean masks.
SYNCHRONISING = {"nonzero", "unique_values", "svd", "eigh", "sort", "argsort", "clip"}


class OutOfMemoryError(MemoryError):
    pass


class Machine(threading.local):
    current = 0


class State:
    """The counters and settings that tests read and write."""

    def __init__(self):
        self.used, self.owners = 0, {}  # the device of each address that was exported
        self.reset()

    def reset(self):
        self.counts, self.calls, self.awaited = Counter(), {}, set()
        self.limit, self.peak, self.largest_transfer = 1 << 33, self.used, 0
        self.schedule, self.edit = 1, lambda code: code
        self.largest_staged, self.longest_scatter = 0, 2**31 - 1

    def transfer(self, direction, size):
        self.counts.update({direction: 1, f"{direction} bytes": size})
        self.counts["syncs"] += direction == "downloads"
        self.largest_transfer = max(self.largest_transfer, size)

    def allocate(self, data):
        if self.used + data.nbytes > self.limit:
            raise OutOfMemoryError(f"Out of memory allocating {data.nbytes:,} bytes.")
        self.used += data.nbytes
        self.peak = max(self.peak, self.used)
        weakref.finalize(data, self.release, data.nbytes)

    def release(self, size):
        self.used -= size


state, machine = State(), Machine()


@contextmanager
def Device(index):
    before, machine.current = machine.current, index
    try:
        yield
    finally:
        machine.current = before


def unwrap(value):
    if isinstance(value, ndarray):
        if value.device.id != machine.current:
            raise ValueError(f"an array on device {value.device.id} was used on {machine.current}")
        return value.hidden
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array was mixed with device arrays")
    return type(value)(map(unwrap, value)) if type(value) in (tuple, list) else value


def wrap(result, inputs=()):
    """A result as device arrays. One that is a view of an input takes no memory."""
    if isinstance(result, tuple):
        return tuple(wrap(part, inputs) for part in result)
    result = np.asarray(result)
    if not any(isinstance(a, np.ndarray) and np.may_share_memory(result, a) for a in inputs):
        result = result if result.base is None else result.copy(order="K")
        state.allocate(result)
    return ndarray(result, machine.current)


def launches(name, inputs, result):
    """The kernels that CuPy 14 launches for a call."""
    if name == "concat":  # More than eight small arrays of one type get a kernel of their own.
        return len(inputs[0]) if len(inputs[0]) <= 8 else 1
    if name in VIEWS and np.may_share_memory(result, inputs[0]):
        return 0
    return LAUNCHES.get(name, 1)


def operation(name, function):
    def call(*args, **kwargs):
        state.calls[name, len(args), tuple(kwargs)] = True
        state.counts["syncs"] += name in SYNCHRONISING
        inputs, options = unwrap(args), {key: unwrap(value) for key, value in kwargs.items()}
        if "device" in options:
            assert options.pop("device").id == machine.current
        with np.errstate(all="ignore"):
            result = function(*inputs, **options)
        state.counts["launches"] += launches(name, inputs, result)
        if name.startswith("empty"):
            poison.fill(result)
        return wrap(result, inputs)

    return call


class ndarray:
    __array_ufunc__ = None

    def __init__(self, hidden, device):
        self.hidden, self.device = hidden, SimpleNamespace(id=device)

    def __getattr__(self, name):
        if name in ("reshape", "view", "astype", "copy", "min", "max"):
            label = "reshape" if name == "view" else name
            return lambda *args: operation(label, getattr(np.ndarray, name))(self, *args)
        raise AttributeError(name)

    @property
    def T(self):
        return ndarray(self.hidden.T, self.device.id)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_namespace__(self, api_version=None):
        return xp

    def __dlpack__(self, **kwargs):
        raise BufferError("the stand-in's arrays are shared only through its own from_dlpack")

    def __dlpack_device__(self):
        return 2, self.device.id

    @property
    def __cuda_array_interface__(self):
        address = self.hidden.ctypes.data if self.size else 0
        state.owners[address] = self.device.id
        return self.hidden.__array_interface__ | {"data": (address, False), "stream": 1}

    def __len__(self):
        return len(self.hidden)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, ndarray | list | np.ndarray) for part in parts):
            whole = parts if any(part is ... for part in parts) else (*parts, ...)
            return ndarray(self.hidden[whole], self.device.id)
        state.counts["syncs"] += any(getattr(part, "dtype", None) == np.bool_ for part in parts)
        return operation("getitem", operator.getitem)(self, key)

    def __setitem__(self, key, value):
        state.counts["launches"] += 1
        last = key[-1] if isinstance(key, tuple) else key
        if isinstance(last, ndarray) and self.shape[-1] > state.longest_scatter:
            raise OverflowError("CuPy 13 cannot assign through indices into so long an axis")
        unwrap(self)[unwrap(key)] = unwrap(value)

    def set(self, arr):
        assert isinstance(arr, np.ndarray) and (arr.dtype, arr.shape) == (self.dtype, self.shape)
        state.transfer("uploads", arr.nbytes)
        self.hidden[...] = arr


def _define_operators():
    arithmetic = "add sub mul truediv floordiv mod pow matmul and or"
    names = [f"{side}{name}" for name in arithmetic.split() for side in ("", "r", "i")]
    for name in [*names, "lt", "le", "gt", "ge", "eq", "ne", "neg", "invert"]:
        method = f"__{name}__"
        setattr(ndarray, method, operation(method, getattr(np.ndarray, method)))
    for name in ("shape", "dtype", "ndim", "size", "nbytes", "flags", "strides"):
        setattr(ndarray, name, property(operator.attrgetter(f"hidden.{name}")))
    for kind in (bool, int, float):
        setattr(ndarray, f"__{kind.__name__}__", lambda self, kind=kind: kind(asnumpy(self)))


_define_operators()


class UnownedMemory:
    def __init__(self, ptr, size, owner):
        if not ptr:
            raise RuntimeError("UnownedMemory requires explicit device ID for a null pointer.")
        self.device_id = state.owners.get(ptr, -2)


def from_interface(a):
    """As CuPy does: wait for the stream, and view the memory, or copy it from another device."""
    interface = a.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("CuPy currently does not support masked arrays.")
    if interface.get("stream") is not None:
        state.counts["syncs"] += 1
        state.awaited.add((machine.current, interface["stream"]))
    if not (address := interface["data"][0]):
        return wrap(np.empty(interface["shape"], interface["typestr"]))
    view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=a))
    if UnownedMemory(address, view.nbytes, a).device_id == machine.current:
        return ndarray(view, machine.current)
    state.transfer("peer copies", view.nbytes)
    return wrap(view.copy())


def asarray(a, dtype=None, order=None, device=None):
    if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
        a = from_interface(a)
    if isinstance(a, ndarray):
        ready = (order is None or a.flags.c_contiguous) and dtype in (None, a.dtype)
        return a if ready else operation("copy", np.array)(a, dtype, order="C")
    host = np.array(a, dtype, order=order or "K")
    if host.dtype.kind not in "biufc" or not host.dtype.isnative:
        raise ValueError(f"Unsupported dtype {host.dtype}")
    state.transfer("uploads", host.nbytes)
    state.largest_staged = max(state.largest_staged, host.nbytes)
    return wrap(host)


def asnumpy(a):
    state.transfer("downloads", a.nbytes)
    return a.hidden.copy()


class Namespace:
    """The standard's names, with NumPy's behaviour on the stand-in's arrays."""

    def __init__(self, standard, numpy):
        self._standard, self._numpy = standard, numpy

    def __getattr__(self, name):
        getattr(self._standard, name)
        member = getattr(self._numpy, name)
        constant = isinstance(member, type | float | str)
        constant |= name in ("finfo", "isdtype", "result_type")
        return vars(self).setdefault(name, member if constant else operation(name, member))


xp = Namespace(array_api_strict, np)
xp.repeat = None  # CuPy 13 takes no counts on the device. See `QuickNamespace`.
xp.linalg = Namespace(array_api_strict.linalg, np.linalg)
xp.asarray, xp.from_dlpack = asarray, lambda x: getattr(x, "exported", x)
concatenate, empty = xp.concat, xp.empty


class RawModule:
    def __init__(self, *, code, options, name_expressions=()):
        self.code, self.names = code, name_expressions

    def compile(self):
        pass

    def get_function(self, name):
        assert name in self.names

        def kernel(grid, block, args):
            state.counts.update(["launches", name.partition("<")[0]])
            function = kernels.build(state.edit(self.code), name)
            kernels.run(function, *grid, *block, state.schedule, unwrap(args))

        return kernel


class csr_matrix:
    """What gpusvm reads of a `cupyx.scipy.sparse.csr_matrix`."""

    has_canonical_format, ndim = True, 2

    def __init__(self, host):
        self.hidden = sparse.csr_matrix(host)
        self.shape, self.dtype, self.nnz = host.shape, host.dtype, self.hidden.nnz
        self.size = self.nnz
        for name in ("data", "indices", "indptr"):
            setattr(self, name, wrap(getattr(self.hidden, name).copy()))

    def tocsr(self):
        return self

    def __getitem__(self, rows):
        return csr_matrix(self.hidden[unwrap(rows)])


pool = SimpleNamespace(
    free_bytes=lambda: 0,
    used_bytes=lambda: state.used,
    get_limit=lambda: 0,
    free_all_blocks=lambda: state.counts.update({"held at release": state.used}),
)
cuda = SimpleNamespace(
    Device=Device,
    UnownedMemory=UnownedMemory,
    get_allocator=lambda: None,
    set_allocator=lambda allocator: None,
    get_current_stream=lambda: SimpleNamespace(ptr=0),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    nvrtc=SimpleNamespace(getVersion=lambda: (12, 0)),
    runtime=SimpleNamespace(
        driverGetVersion=lambda: 12040,
        getDeviceCount=lambda: DEVICES,
        getDevice=lambda: machine.current,
        getDeviceProperties=lambda index: PROPERTIES,
        memGetInfo=lambda: (state.limit - state.used, state.limit),
    ),
)


def get_default_memory_pool():
    return pool
