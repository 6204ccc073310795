"""Explicit vector arithmetic for Numba.

LLVM vectorises neither an argmax nor a register-blocked product on its own. A *pack* is 64 bytes
of floats, which LLVM splits over whatever vector registers the machine has. Packs take the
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

PACK_BYTES = 64
INT32 = ir.IntType(32)

CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
BAND = 4 if "+avx512f" in CPU_FEATURES else 1
"""The packs in a *band*, of which six fit in the registers. Numba's cache knows the features."""


class Pack(types.Type):
    """The Numba type of a vector of floats, or of the booleans that compare two."""

    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype = dtype  # Numba's stubs give an array's element type no `bitwidth`.
        self.lanes = lanes or 8 * PACK_BYTES // dtype.bitwidth
        super().__init__(f"Pack({dtype}, {self.lanes})")

    if TYPE_CHECKING:  # `_define` gives these to compiled code.

        def __add__(self, other: "Pack | float") -> "Pack": ...

        __sub__ = __rsub__ = __mul__ = __truediv__ = __lt__ = __gt__ = __add__


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, pack: Pack) -> None:
        element = manager.lookup(pack.dtype).get_value_type()
        super().__init__(manager, pack, ir.VectorType(element, pack.lanes))


def _broadcast(builder: IRBuilder, scalar: Value, lanes: int) -> Value:
    blank = ir.VectorType(scalar.type, lanes)(None)
    first = builder.insert_element(blank, scalar, INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(INT32, lanes)(None))


def _as_pack(
    context: BaseContext, builder: IRBuilder, value: Value, kind: types.Type, pack: Pack
) -> Value:
    if isinstance(kind, Pack):
        return value
    return _broadcast(builder, context.cast(builder, value, kind, pack.dtype), pack.lanes)


def _float_pack(kinds: Sequence[types.Type]) -> Pack:
    packs = [kind for kind in kinds if isinstance(kind, Pack)]
    return next((pack for pack in packs if pack.dtype != types.boolean), packs[0])


def _lanewise(emit: Emitter) -> Emitter:
    """A code generator that broadcasts its scalar arguments and calls emit(builder, *packs)."""

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, values: Values) -> Value:
        pack = _float_pack(sig.args)
        pairs = zip(values, sig.args, strict=True)
        return emit(builder, *(_as_pack(context, builder, *pair, pack) for pair in pairs))

    return generate


def _define(symbol: Callable[..., object], emit: Emitter, compares: bool = False) -> None:
    def result(left: types.Type, right: types.Type) -> Pack | None:
        if not (isinstance(left, Pack) or isinstance(right, Pack)):
            return None
        pack = _float_pack((left, right))
        return Pack(types.boolean, pack.lanes) if compares else pack

    type_callable(symbol)(lambda _: result)
    for operands in ((Pack, Pack), (Pack, types.Number), (types.Number, Pack)):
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


def _llvm(name: str, builder: IRBuilder, *packs: Value) -> Value:
    """One of LLVM's own functions of vectors."""
    vector = packs[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    return call(builder, f"llvm.{name}.{suffix}", vector, packs)


_fmuladd = partial(_llvm, "fmuladd")


def _greater(builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lesser(builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def address_of(
    context: BaseContext, builder: IRBuilder, array: types.Array, pack: Pack, values: Values
) -> Value:
    """The pack at a flat index of a contiguous array, which are the first two `values`."""
    data = context.make_array(array)(context, builder, values[0]).data
    element = builder.gep(data, [values[1]])
    return builder.bitcast(element, context.get_value_type(pack).as_pointer())


@intrinsic
def lanes(_: Context, like: types.Array | Pack) -> Definition:
    """The elements in a pack, or in one pack of an array: a compile-time constant."""
    count = (like if isinstance(like, Pack) else Pack(like.dtype)).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


def _loading(array: types.Array, pack: Pack) -> Emitter:
    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return builder.load(address_of(context, builder, array, pack, values), align=1)

    return generate


def _loader(packs: int) -> Callable[..., Pack]:
    @intrinsic
    def load(_: Context, array: types.Array, index: types.Integer) -> Definition:
        pack = Pack(array.dtype, packs * Pack(array.dtype).lanes)
        return pack(array, types.intp), _loading(array, pack)

    return load


load, load_band, load_four = _loader(1), _loader(BAND), _loader(4)
"""A pack, a band or four packs from a flat index. Wider vectors keep more operations in flight."""


@intrinsic
def load_like(_: Context, array: types.Array, index: types.Integer, like: Pack) -> Definition:
    """As many elements as a pack has lanes, from a flat index."""
    pack = Pack(array.dtype, like.lanes)
    return pack(array, types.intp, like), _loading(array, pack)


@intrinsic
def add_bytes(_: Context, a: Pack, b: Pack) -> Definition:
    """The sum of two packs of bytes."""
    return a(a, b), lambda _, builder, __, values: builder.add(*values)


@intrinsic
def add_pair_products(_: Context, total: Pack, x: Pack, z: types.Integer) -> Definition:
    """Add dot products of pairs of int16, each held in an int32. On x86 this is `pmaddwd`."""
    halves, wide = (ir.VectorType(ir.IntType(bits), 2 * x.lanes) for bits in (16, 32))
    picks = [range(k, 2 * x.lanes, 2) for k in (0, 1)]

    def emit(builder: IRBuilder, total: Value, *pairs: Value) -> Value:
        products = builder.mul(*(builder.sext(builder.bitcast(p, halves), wide) for p in pairs))
        sums = builder.add(*(shuffle(builder, pick, products) for pick in picks))
        return builder.add(total, sums)

    return total(total, x, z), _lanewise(emit)


@intrinsic
def as_floats(_: Context, pack: Pack, like: types.Array) -> Definition:
    """A pack's numbers in an array's floating type."""
    floats = Pack(like.dtype, pack.lanes)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        if pack == floats:
            return values[0]
        convert = builder.sitofp if pack.dtype.signed else builder.uitofp
        return convert(values[0], context.get_value_type(floats))

    return floats(pack, like), generate


def _first_lanes(builder: IRBuilder, count: Value, lanes: int) -> Value:
    counts = _broadcast(builder, count, lanes)
    return builder.icmp_signed("<", counts.type(list(range(lanes))), counts)


def _load_some(builder: IRBuilder, address: Value, vector: ir.VectorType, count: Value) -> Value:
    """The first `count` elements at an address, and then zeros."""
    mask = _first_lanes(builder, count, vector.count)
    name = f"llvm.masked.load.v{vector.count}{vector.element.intrinsic_name}.p0"
    return call(builder, name, vector, [address, INT32(4), mask, vector(None)])


@intrinsic
def load_before(_: Context, array: types.Array, index: types.Type, end: types.Type) -> Definition:
    """Like `load`, but elements from `end` on are zero and are not read."""
    pack = Pack(array.dtype)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        address = address_of(context, builder, array, pack, values)
        count = builder.sub(values[2], values[1])
        return _load_some(builder, address, context.get_value_type(pack), count)

    return pack(array, types.intp, types.intp), generate


@intrinsic
def load_as_float64(_: Context, array: types.Array, index: types.Integer) -> Definition:
    """A float64 pack from a flat array of either type. What lies past the array's end is zero."""
    wide = Pack(types.float64)
    pack = Pack(array.dtype, wide.lanes)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        address, vector = (
            address_of(context, builder, array, pack, values),
            context.get_value_type(pack),
        )
        count = builder.sub(
            context.make_array(array)(context, builder, values[0]).nitems, values[1]
        )
        result = cgutils.alloca_once(builder, vector)
        inside = builder.icmp_signed(">=", count, count.type(pack.lanes))
        with builder.if_else(inside, likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=4), result)
            with part:
                builder.store(_load_some(builder, address, vector, count), result)
        return builder.fpext(builder.load(result), context.get_value_type(wide))

    return wide(array, types.intp), generate


@intrinsic
def store(_: Context, array: types.Array, index: types.Integer, pack: Pack) -> Definition:
    """Write a pack at a flat index."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        builder.store(values[2], address_of(context, builder, array, pack, values), align=4)

    return types.void(array, types.intp, pack), generate


@intrinsic
def store_some(
    _: Context, array: types.Array, index: types.Integer, pack: Pack, count: types.Integer
) -> Definition:
    """Write a pack's first `count` lanes at a flat index."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        address, (vector, count) = address_of(context, builder, array, pack, values), values[2:]
        name = f"llvm.masked.store.v{pack.lanes}{vector.type.element.intrinsic_name}.p0"
        whole = builder.icmp_signed(">=", count, count.type(pack.lanes))
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(vector, address, align=4)
            with masked:
                mask = _first_lanes(builder, count, pack.lanes)
                call(builder, name, ir.VoidType(), [vector, address, INT32(4), mask])

    return types.void(array, types.intp, pack, types.intp), generate


def shuffle(builder: IRBuilder, order: Sequence[int] | np.ndarray, *vectors: Value) -> Value:
    """The listed elements of one vector, or of two end to end."""
    picks = ir.VectorType(INT32, len(order))(list(map(int, order)))
    return builder.shuffle_vector(vectors[0], vectors[-1], picks)


def zipped(builder: IRBuilder, a: Value, b: Value, parts: int, run: int) -> list[Value]:
    """Take runs of elements from a and b in turn, within each of so many parts of the two.

    The first result is made of the parts' first halves. x86 does this fastest in 16-byte parts.
    """
    orders = np.arange(2 * a.type.count).reshape(2, parts, 2, -1, run).transpose(2, 1, 3, 0, 4)
    return [shuffle(builder, order.ravel(), a, b) for order in orders]


def _transposed(builder: IRBuilder, rows: Values, parts: int, run: int) -> Values:
    """Transpose the square of runs in each part, by perfect shuffles of the rows."""
    half = len(rows) // 2
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [row for pair in pairs for row in zipped(builder, *pair, parts, run)]
    return rows


@intrinsic
def transpose(_: Context, array: types.Array, index: types.Type, stride: types.Type) -> Definition:
    """Transpose, in place, the square of packs that start at a flat index and lie `stride` apart.

    It is four by four tiles, 16 bytes wide. Each is transposed, and then they change places.
    """
    pack = Pack(array.dtype)
    n, tile = pack.lanes, pack.lanes // 4

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        data, first, step = values
        starts = (builder.add(first, builder.mul(step, step.type(k))) for k in range(n))
        addresses = [address_of(context, builder, array, pack, [data, at]) for at in starts]
        packs = [builder.load(address, align=4) for address in addresses]
        for start in range(0, n, tile):
            packs[start : start + tile] = _transposed(builder, packs[start : start + tile], 4, 1)
        for start in range(tile):
            packs[start::tile] = _transposed(builder, packs[start::tile], 1, tile)
        for vector, address in zip(packs, addresses, strict=True):
            builder.store(vector, address, align=4)

    return types.void(array, types.intp, types.intp), generate


@intrinsic
def prefetch(_: Context, array: types.Array, index: types.Integer) -> Definition:
    """Start to bring the cache line at a flat index near. A wrong index does no harm."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        address = address_of(context, builder, array, Pack(array.dtype), values)
        operands = [builder.bitcast(address, cgutils.voidptr_t), INT32(0), INT32(3), INT32(1)]
        call(builder, "llvm.prefetch.p0", ir.VoidType(), operands)

    return types.void(array, types.intp), generate


@intrinsic
def item(_: Context, array: types.Array, index: types.Integer) -> Definition:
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
def full(_: Context, like: types.Array | Pack, value: types.Number) -> Definition:
    """A pack of one value, of the element type of an array or the shape of a pack."""
    pack = like if isinstance(like, Pack) else Pack(like.dtype)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return _as_pack(context, builder, values[1], value, pack)

    return pack(like, value), generate


@intrinsic
def iota(_: Context, like: types.Array | Pack) -> Definition:
    """The pack 0, 1, 2, ..."""
    pack = Pack(like.dtype)
    numbers = [float(lane) for lane in range(pack.lanes)]
    return pack(like), lambda context, *_: context.get_value_type(pack)(numbers)


@intrinsic
def fma(_: Context, a: types.Type, b: types.Type, c: types.Type) -> Definition:
    """a * b + c, fused where the machine can."""
    return _float_pack((a, b, c))(a, b, c), _lanewise(_fmuladd)


@intrinsic
def where(_: Context, mask: Pack, a: types.Type, b: types.Type) -> Definition:
    """a where the mask is set, else b."""
    return _float_pack((a, b))(mask, a, b), _lanewise(IRBuilder.select)


@intrinsic
def maximum(_: Context, a: types.Type, b: types.Type) -> Definition:
    """The greater in each lane; b if either is NaN."""
    return _float_pack((a, b))(a, b), _lanewise(_greater)


@intrinsic
def minimum(_: Context, a: types.Type, b: types.Type) -> Definition:
    """The lesser in each lane; b if either is NaN."""
    return _float_pack((a, b))(a, b), _lanewise(_lesser)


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
def absolute(_: Context, pack: Pack) -> Definition:
    """The size of each lane."""
    return pack(pack), _lanewise(partial(_llvm, "fabs"))


def _fold(combine: Emitter) -> Emitter:
    def emit(builder: IRBuilder, pack: Value) -> Value:
        while (half := pack.type.count // 2) > 0:
            halves = (shuffle(builder, range(start, start + half), pack) for start in (0, half))
            pack = combine(builder, *halves)
        return builder.extract_element(pack, INT32(0))

    return _lanewise(emit)


@intrinsic
def highest(_: Context, pack: Pack) -> Definition:
    """The greatest lane."""
    return pack.dtype(pack), _fold(_greater)


@intrinsic
def lowest(_: Context, pack: Pack) -> Definition:
    """The least lane."""
    return pack.dtype(pack), _fold(_lesser)


@intrinsic
def total(_: Context, pack: Pack) -> Definition:
    """The sum of the lanes."""
    return pack.dtype(pack), _fold(IRBuilder.fadd)


def _exp2_polynomial(degree: int) -> list[float]:
    """2 ** x on [-½, ½], exact at zero: the Taylor series, economised by Chebyshev's."""
    slope = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    short = slope.convert([-0.5, 0.5], Chebyshev).truncate(degree).convert(kind=Polynomial)
    return [1.0, *np.asarray(short.coef, float)]


@intrinsic
def exp2(_: Context, pack: Pack) -> Definition:
    """2 ** x for x <= 0, to rounding.

    Adding 1.5 * 2 ** mantissa rounds x to an integer and leaves it in the low bits, from where
    it is shifted into the exponent of a polynomial of the remainder. The floor on x
    keeps later products clear of subnormal numbers, which are slow.
    """
    bits = pack.dtype.bitwidth
    mantissa, degree, floor = (23, 5, -80.0) if bits == 32 else (52, 11, -900.0)

    def emit(builder: IRBuilder, x: Value) -> Value:
        floats, integers = x.type, ir.VectorType(ir.IntType(bits), pack.lanes)
        x = _lesser(builder, _greater(builder, x, floats(floor)), floats(2.0**-bits))
        magic = floats(1.5 * 2.0**mantissa)
        rounded = builder.fadd(x, magic)
        remainder = builder.fsub(x, builder.fsub(rounded, magic))
        series, *terms = map(floats, reversed(_exp2_polynomial(degree)))
        for term in terms:
            series = _fmuladd(builder, series, remainder, term)
        exponent = builder.shl(builder.bitcast(rounded, integers), integers(mantissa))
        return builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), floats)

    return pack(pack), _lanewise(emit)
