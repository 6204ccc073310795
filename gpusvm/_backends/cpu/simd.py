"""Explicit vector arithmetic for Numba.

LLVM vectorises neither an argmax nor a register-blocked product on its own. A `Vector` is 64 bytes
of floats, or a multiple, which LLVM splits over whatever registers the machine has. It takes the
arithmetic and comparison operators, and a scalar operand is broadcast.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils, config, types
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

Values: TypeAlias = Sequence[Value]
Emitter: TypeAlias = Callable[..., Value]
Definition: TypeAlias = tuple[Signature, Emitter]
"""What an intrinsic gives Numba: its signature, and a function that emits its LLVM code."""

VECTOR_BYTES = 64
INT32 = ir.IntType(32)

CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
BAND = 4 if "+avx512f" in CPU_FEATURES else 1
"""The vectors across a micro-panel: as many as leave registers for six accumulators that wide.

Numba's cache tells processors apart by their features, so this may be compiled in.
"""


class Vector(types.Type):
    """The Numba type of a vector of floats, or of the booleans that compare two."""

    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype = dtype  # Numba's stubs give an array's element type no `bitwidth`.
        self.lanes = lanes or 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")

    if TYPE_CHECKING:  # `_define` gives these to compiled code.

        def __add__(self, other: "Vector | float") -> "Vector": ...

        __sub__ = __rsub__ = __mul__ = __truediv__ = __lt__ = __gt__ = __add__


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _broadcast(builder: IRBuilder, scalar: Value, lanes: int) -> Value:
    blank = ir.VectorType(scalar.type, lanes)(None)
    first = builder.insert_element(blank, scalar, INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(INT32, lanes)(None))


def _as_vector(
    context: BaseContext, builder: IRBuilder, value: Value, kind: types.Type, vector: Vector
) -> Value:
    if isinstance(kind, Vector):
        return value
    return _broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


def _float_vector(kinds: Sequence[types.Type]) -> Vector:
    vectors = [kind for kind in kinds if isinstance(kind, Vector)]
    return next((vector for vector in vectors if vector.dtype != types.boolean), vectors[0])


def _lanewise(emit: Emitter) -> Emitter:
    """A code generator that broadcasts its scalar arguments and calls emit(builder, *vectors)."""

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, values: Values) -> Value:
        vector = _float_vector(sig.args)
        pairs = zip(values, sig.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, vector) for pair in pairs))

    return generate


def _define(symbol: Callable[..., object], emit: Emitter, compares: bool = False) -> None:
    def result(left: types.Type, right: types.Type) -> Vector | None:
        if not (isinstance(left, Vector) or isinstance(right, Vector)):
            return None
        vector = _float_vector((left, right))
        return Vector(types.boolean, vector.lanes) if compares else vector

    type_callable(symbol)(lambda _: result)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(symbol, *operands)(_lanewise(emit))


_define(operator.add, IRBuilder.fadd)
_define(operator.sub, IRBuilder.fsub)
_define(operator.mul, IRBuilder.fmul)
_define(operator.truediv, IRBuilder.fdiv)
_define(operator.and_, IRBuilder.and_)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)
_define(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), compares=True)


def call(builder: IRBuilder, name: str, result: ir.Type, operands: Values) -> Value:
    """Call a function that LLVM knows by name."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _suffix(kind: ir.VectorType) -> str:
    """How the names of LLVM's functions spell a type."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _llvm(name: str, builder: IRBuilder, *vectors: Value) -> Value:
    """One of LLVM's own functions of vectors."""
    kind = vectors[0].type
    return call(builder, f"llvm.{name}.{_suffix(kind)}", kind, vectors)


_fmuladd = partial(_llvm, "fmuladd")


def _greater(builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lesser(builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def address_of(
    context: BaseContext, builder: IRBuilder, array: types.Array, vector: Vector, values: Values
) -> Value:
    """The vector at a flat index of a contiguous array, which are the first two `values`."""
    data = context.make_array(array)(context, builder, values[0]).data
    element = builder.gep(data, [values[1]])
    return builder.bitcast(element, context.get_value_type(vector).as_pointer())


@intrinsic
def lanes(_: Context, like: types.Array | Vector) -> Definition:
    """The elements in a vector, or in one vector of an array: a compile-time constant."""
    count = (like if isinstance(like, Vector) else Vector(like.dtype)).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


def _loading(array: types.Array, vector: Vector) -> Emitter:
    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return builder.load(address_of(context, builder, array, vector, values), align=1)

    return generate


def _loader(vectors: int) -> Callable[..., Vector]:
    @intrinsic
    def load(_: Context, array: types.Array, index: types.Integer) -> Definition:
        vector = Vector(array.dtype, vectors * Vector(array.dtype).lanes)
        return vector(array, types.intp), _loading(array, vector)

    return load


load, load_micro_panel, load_four = _loader(1), _loader(BAND), _loader(4)
"""One, `BAND` or four vectors from a flat index, as one. Width keeps more operations in flight."""


@intrinsic
def load_like(_: Context, array: types.Array, index: types.Integer, like: Vector) -> Definition:
    """As many elements as a vector has lanes, from a flat index."""
    vector = Vector(array.dtype, like.lanes)
    return vector(array, types.intp, like), _loading(array, vector)


@intrinsic
def add_bytes(_: Context, a: Vector, b: Vector) -> Definition:
    """The sum of two vectors of bytes."""
    return a(a, b), lambda _, builder, __, values: builder.add(*values)


@intrinsic
def add_pair_products(_: Context, total: Vector, x: Vector, z: types.Integer) -> Definition:
    """Add dot products of pairs of int16, each held in an int32. On x86 this is `pmaddwd`."""
    halves, wide = (ir.VectorType(ir.IntType(bits), 2 * x.lanes) for bits in (16, 32))
    picks = [range(k, 2 * x.lanes, 2) for k in (0, 1)]

    def emit(builder: IRBuilder, total: Value, *pairs: Value) -> Value:
        products = builder.mul(*(builder.sext(builder.bitcast(p, halves), wide) for p in pairs))
        sums = builder.add(*(shuffle(builder, pick, products) for pick in picks))
        return builder.add(total, sums)

    return total(total, x, z), _lanewise(emit)


@intrinsic
def as_floats(_: Context, vector: Vector, like: types.Array) -> Definition:
    """A vector's numbers in an array's floating type, which is no narrower than their own."""
    floats = Vector(like.dtype, vector.lanes)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        if vector == floats:
            return values[0]
        if isinstance(vector.dtype, types.Float):
            convert = builder.fpext
        else:
            convert = builder.sitofp if vector.dtype.signed else builder.uitofp
        return convert(values[0], context.get_value_type(floats))

    return floats(vector, like), generate


def _first_lanes(builder: IRBuilder, count: Value, lanes: int) -> Value:
    counts = _broadcast(builder, count, lanes)
    return builder.icmp_signed("<", counts.type(list(range(lanes))), counts)


def _load_some(builder: IRBuilder, address: Value, kind: ir.VectorType, count: Value) -> Value:
    """The first `count` elements at an address, and then zeros."""
    mask = _first_lanes(builder, count, kind.count)
    name = f"llvm.masked.load.{_suffix(kind)}.p0"
    return call(builder, name, kind, [address, INT32(4), mask, kind(None)])


@intrinsic
def load_before(_: Context, array: types.Array, index: types.Type, end: types.Type) -> Definition:
    """Like `load`, but elements from `end` on are zero and are not read."""
    vector = Vector(array.dtype)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        address = address_of(context, builder, array, vector, values)
        count = builder.sub(values[2], values[1])
        return _load_some(builder, address, context.get_value_type(vector), count)

    return vector(array, types.intp, types.intp), generate


@intrinsic
def load_as_float64(_: Context, array: types.Array, index: types.Integer) -> Definition:
    """A float64 vector from a flat array of either type. What lies past the array's end is zero."""
    wide = Vector(types.float64)
    vector = Vector(array.dtype, wide.lanes)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        address = address_of(context, builder, array, vector, values)
        kind = context.get_value_type(vector)
        size = context.make_array(array)(context, builder, values[0]).nitems
        count = builder.sub(size, values[1])
        result = cgutils.alloca_once(builder, kind)
        inside = builder.icmp_signed(">=", count, count.type(vector.lanes))
        with builder.if_else(inside, likely=True) as (plain, masked):
            with plain:
                builder.store(builder.load(address, align=4), result)
            with masked:
                builder.store(_load_some(builder, address, kind, count), result)
        return builder.fpext(builder.load(result), context.get_value_type(wide))

    return wide(array, types.intp), generate


@intrinsic
def store(_: Context, array: types.Array, index: types.Integer, vector: Vector) -> Definition:
    """Write a vector at a flat index."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        builder.store(values[2], address_of(context, builder, array, vector, values), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def store_some(
    _: Context, array: types.Array, index: types.Integer, vector: Vector, count: types.Integer
) -> Definition:
    """Write a vector's first `count` lanes at a flat index."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        address = address_of(context, builder, array, vector, values)
        value, count = values[2:]
        name = f"llvm.masked.store.{_suffix(value.type)}.p0"
        whole = builder.icmp_signed(">=", count, count.type(vector.lanes))
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(value, address, align=4)
            with masked:
                mask = _first_lanes(builder, count, vector.lanes)
                call(builder, name, ir.VoidType(), [value, address, INT32(4), mask])

    return types.void(array, types.intp, vector, types.intp), generate


def shuffle(builder: IRBuilder, order: Sequence[int] | np.ndarray, *vectors: Value) -> Value:
    """The listed elements of one vector, or of two end to end."""
    picks = ir.VectorType(INT32, len(order))(list(map(int, order)))
    return builder.shuffle_vector(vectors[0], vectors[-1], picks)


def zipped(builder: IRBuilder, a: Value, b: Value, pieces: int, run: int) -> list[Value]:
    """Take runs of elements from a and b in turn, within each of so many pieces of the two.

    The first result is made of the pieces' first halves. x86 does this fastest in 16-byte pieces.
    """
    orders = np.arange(2 * a.type.count).reshape(2, pieces, 2, -1, run).transpose(2, 1, 3, 0, 4)
    return [shuffle(builder, order.ravel(), a, b) for order in orders]


def _transposed(builder: IRBuilder, rows: Values, pieces: int, run: int) -> Values:
    """Transpose the square of runs in each piece, by perfect shuffles of the rows."""
    half = len(rows) // 2
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [row for pair in pairs for row in zipped(builder, *pair, pieces, run)]
    return rows


@intrinsic
def transpose(_: Context, array: types.Array, index: types.Type, stride: types.Type) -> Definition:
    """Transpose, in place, the square of vectors that start at a flat index and lie `stride` apart.

    It is four by four tiles, 16 bytes wide. Each is transposed, and then they change places.
    """
    vector = Vector(array.dtype)
    n, tile = vector.lanes, vector.lanes // 4

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        data, first, step = values
        starts = (builder.add(first, builder.mul(step, step.type(k))) for k in range(n))
        addresses = [address_of(context, builder, array, vector, [data, at]) for at in starts]
        vectors = [builder.load(address, align=4) for address in addresses]
        for start in range(0, n, tile):
            vectors[start : start + tile] = _transposed(
                builder, vectors[start : start + tile], 4, 1
            )
        for start in range(tile):
            vectors[start::tile] = _transposed(builder, vectors[start::tile], 1, tile)
        for row, address in zip(vectors, addresses, strict=True):
            builder.store(row, address, align=4)

    return types.void(array, types.intp, types.intp), generate


@intrinsic
def prefetch(_: Context, array: types.Array, index: types.Integer) -> Definition:
    """Start to bring the cache line at a flat index near. A wrong index does no harm."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        address = address_of(context, builder, array, Vector(array.dtype), values)
        operands = [builder.bitcast(address, cgutils.voidptr_t), INT32(0), INT32(3), INT32(1)]
        call(builder, "llvm.prefetch.p0", ir.VoidType(), operands)

    return types.void(array, types.intp), generate


@intrinsic
def get(_: Context, array: types.Array, index: types.Integer) -> Definition:
    """One element, without the test for a negative index that `array[index]` makes."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load(builder.gep(data, [values[1]]))

    return array.dtype(array, types.intp), generate


@intrinsic
def claim(_: Context, queue: types.Array) -> Definition:
    """Take the next item of a queue [next, stop]. The work is done once that reaches stop."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        data = context.make_array(queue)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(queue), generate


@intrinsic
def full(_: Context, like: types.Array | Vector, value: types.Number) -> Definition:
    """A vector of one value, of the element type of an array or the shape of a vector."""
    vector = like if isinstance(like, Vector) else Vector(like.dtype)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return _as_vector(context, builder, values[1], value, vector)

    return vector(like, value), generate


@intrinsic
def iota(_: Context, like: types.Array | Vector) -> Definition:
    """The vector 0, 1, 2, ..."""
    vector = Vector(like.dtype)
    numbers = [float(lane) for lane in range(vector.lanes)]
    return vector(like), lambda context, *_: context.get_value_type(vector)(numbers)


@intrinsic
def fma(_: Context, a: types.Type, b: types.Type, c: types.Type) -> Definition:
    """a * b + c, fused where the machine can."""
    return _float_vector((a, b, c))(a, b, c), _lanewise(_fmuladd)


@intrinsic
def where(_: Context, mask: Vector, a: types.Type, b: types.Type) -> Definition:
    """a where the mask is set, else b."""
    return _float_vector((a, b))(mask, a, b), _lanewise(IRBuilder.select)


@intrinsic
def maximum(_: Context, a: types.Type, b: types.Type) -> Definition:
    """The greater in each lane; b if either is NaN."""
    return _float_vector((a, b))(a, b), _lanewise(_greater)


@intrinsic
def minimum(_: Context, a: types.Type, b: types.Type) -> Definition:
    """The lesser in each lane; b if either is NaN."""
    return _float_vector((a, b))(a, b), _lanewise(_lesser)


def _chooser(beats: Callable[..., object]) -> Callable[..., Any]:
    @intrinsic
    def choose(typing: Context, a: types.Number, b: types.Number) -> Definition:
        kind = typing.unify_types(a, b)

        def generate(context: BaseContext, builder: IRBuilder, _: Signature, pair: Values) -> Value:
            compare = context.get_function(beats, types.boolean(kind, kind))
            return builder.select(compare(builder, pair[::-1]), *pair[::-1])

        return kind(kind, kind), generate

    return choose


smaller, larger = _chooser(operator.lt), _chooser(operator.gt)
"""`min` and `max` of two numbers. Numba would compile a function for each use of those."""


@intrinsic
def absolute(_: Context, vector: Vector) -> Definition:
    """The size of each lane."""
    return vector(vector), _lanewise(partial(_llvm, "fabs"))


def _reduce(combine: Emitter) -> Emitter:
    def emit(builder: IRBuilder, vector: Value) -> Value:
        while vector.type.count > 1:
            half = vector.type.count // 2
            halves = (shuffle(builder, range(start, start + half), vector) for start in (0, half))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, INT32(0))

    return _lanewise(emit)


@intrinsic
def highest(_: Context, vector: Vector) -> Definition:
    """The greatest lane."""
    return vector.dtype(vector), _reduce(_greater)


@intrinsic
def lowest(_: Context, vector: Vector) -> Definition:
    """The least lane."""
    return vector.dtype(vector), _reduce(_lesser)


@intrinsic
def total(_: Context, vector: Vector) -> Definition:
    """The sum of the lanes."""
    return vector.dtype(vector), _reduce(IRBuilder.fadd)


def _exp2_polynomial(degree: int) -> list[float]:
    """2 ** x on [-½, ½], exact at zero: the Taylor series, economised by Chebyshev's."""
    slope = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    short = slope.convert([-0.5, 0.5], Chebyshev).truncate(degree).convert(kind=Polynomial)
    return [1.0, *np.asarray(short.coef, float)]


@intrinsic
def exp2(_: Context, vector: Vector) -> Definition:
    """2 ** x for x <= 0, to rounding.

    Adding 1.5 * 2 ** mantissa rounds x to an integer and leaves it in the low bits, from where
    it is shifted into the exponent of a polynomial of the remainder. The floor on x
    keeps later products clear of subnormal numbers, which are slow.

    The polynomial's own error is smooth, so it adds up over a sum where rounding would cancel.
    Float32's degree puts it far under the rounding.
    """
    bits = vector.dtype.bitwidth
    mantissa = 23 if bits == 32 else 52
    degree = 6 if bits == 32 else 11
    floor = -80.0 if bits == 32 else -900.0

    def emit(builder: IRBuilder, x: Value) -> Value:
        floats, integers = x.type, ir.VectorType(ir.IntType(bits), vector.lanes)
        x = _lesser(builder, _greater(builder, x, floats(floor)), floats(2.0**-bits))
        magic = floats(1.5 * 2.0**mantissa)
        rounded = builder.fadd(x, magic)
        remainder = builder.fsub(x, builder.fsub(rounded, magic))
        series, *terms = map(floats, reversed(_exp2_polynomial(degree)))
        for term in terms:
            series = _fmuladd(builder, series, remainder, term)
        exponent = builder.shl(builder.bitcast(rounded, integers), integers(mantissa))
        return builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), floats)

    return vector(vector), _lanewise(emit)
