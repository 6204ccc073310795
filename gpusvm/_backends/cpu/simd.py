"""Explicit vector arithmetic for Numba.

LLVM vectorises neither an argmax nor a register-blocked product on its own. A *pack* is 64 bytes
of floats, which LLVM splits over whatever vector registers the machine has. Packs take the
arithmetic and comparison operators, and a scalar operand is broadcast.

Each intrinsic is Numba's pair of a signature and a function that emits LLVM code.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

PACK_BYTES = 64
INT32 = ir.IntType(32)

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
BAND = 2 if "+avx512f" in _FEATURES else 1
"""The packs in a *band*, which fills two registers. Numba keys its cache by the same features."""


class Pack(types.Type):
    """The Numba type of a vector of floats, or of the booleans that compare two."""

    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype = dtype
        self.lanes = lanes or 8 * PACK_BYTES // dtype.bitwidth
        super().__init__(f"Pack({dtype}, {self.lanes})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        element = manager.lookup(pack.dtype).get_value_type()
        super().__init__(manager, pack, ir.VectorType(element, pack.lanes))


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    blank = ir.VectorType(scalar.type, lanes)(None)
    first = builder.insert_element(blank, scalar, INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(INT32, lanes)(None))


def _as_pack(context: Any, builder: Any, value: Any, kind: Any, pack: Pack) -> Any:
    if isinstance(kind, Pack):
        return value
    return _broadcast(builder, context.cast(builder, value, kind, pack.dtype), pack.lanes)


def _float_pack(kinds: Any) -> Pack:
    packs = [kind for kind in kinds if isinstance(kind, Pack)]
    return next((pack for pack in packs if pack.dtype != types.boolean), packs[0])


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that broadcasts its scalar arguments and calls emit(builder, *packs)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pack = _float_pack(signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_pack(context, builder, *pair, pack) for pair in pairs))

    return generate


def _define(symbol: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Pack | None:
        if not (isinstance(left, Pack) or isinstance(right, Pack)):
            return None
        pack = _float_pack((left, right))
        return Pack(types.boolean, pack.lanes) if compares else pack

    type_callable(symbol)(lambda _: result)
    for operands in ((Pack, Pack), (Pack, types.Number), (types.Number, Pack)):
        lower_builtin(symbol, *operands)(_lanewise(emit))


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)
_define(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), compares=True)


def _llvm(builder: Any, name: str, *packs: Any) -> Any:
    vector = packs[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(vector, [vector] * len(packs))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, packs)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _address(context: Any, builder: Any, array: Any, pack: Pack, values: Any) -> Any:
    """The pack at a flat index of a contiguous array, which are the first two `values`."""
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.bitcast(
        builder.gep(data, [values[1]]), context.get_value_type(pack).as_pointer()
    )


def _counter(packs: int) -> Any:
    @intrinsic
    def lanes(_: Any, array: Any) -> Any:
        count = packs * Pack(array.dtype).lanes
        return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)

    return lanes


lanes, band_lanes = _counter(1), _counter(BAND)
"""How many of an array's elements make a pack, or a band: a compile-time constant."""


def _loader(packs: int) -> Any:
    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        pack = Pack(array.dtype, packs * Pack(array.dtype).lanes)

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, array, pack, values), align=4)

        return pack(array, types.intp), generate

    return load


load, load_band, load_four = _loader(1), _loader(BAND), _loader(4)
"""A pack, a band or four packs from a flat index. Wider vectors keep more operations in flight."""


@intrinsic
def load_before(_: Any, array: Any, index: Any, end: Any) -> Any:
    """Like `load`, but elements from `end` on are zero and are not read."""
    pack = Pack(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(pack)
        remaining = _broadcast(builder, builder.sub(values[2], values[1]), pack.lanes)
        mask = builder.icmp_signed("<", remaining.type(list(range(pack.lanes))), remaining)
        operands = [_address(context, builder, array, pack, values), INT32(4), mask, vector(None)]
        name = f"llvm.masked.load.v{pack.lanes}{vector.element.intrinsic_name}.p0"
        kind = ir.FunctionType(vector, [operand.type for operand in operands])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return pack(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, pack: Any) -> Any:
    """Write a pack at a flat index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, pack, values), align=4)

    return types.void(array, types.intp, pack), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring the cache line at a flat index near. A wrong index does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, Pack(array.dtype), values)
        operands = [builder.bitcast(address, cgutils.voidptr_t), INT32(0), INT32(3), INT32(1)]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), operands
        )

    return types.void(array, types.intp), generate


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """One element, without the test for a negative index that `array[index]` makes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load(builder.gep(data, [values[1]]))

    return array.dtype(array, types.intp), generate


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """A pack of one value, of the element type of an array or the shape of a pack."""
    pack = like if isinstance(like, Pack) else Pack(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_pack(context, builder, values[1], value, pack)

    return pack(like, value), generate


@intrinsic
def iota(_: Any, like: Any) -> Any:
    """The pack 0, 1, 2, ..."""
    pack = Pack(like.dtype)
    numbers = [float(lane) for lane in range(pack.lanes)]
    return pack(like), lambda context, *_: context.get_value_type(pack)(numbers)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the machine can."""
    emit = _lanewise(lambda builder, *packs: _llvm(builder, "fmuladd", *packs))
    return _float_pack((a, b, c))(a, b, c), emit


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """a where the mask is set, else b."""
    return _float_pack((a, b))(mask, a, b), _lanewise(ir.IRBuilder.select)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The greater in each lane; b if either is NaN."""
    return _float_pack((a, b))(a, b), _lanewise(_greater)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The lesser in each lane; b if either is NaN."""
    return _float_pack((a, b))(a, b), _lanewise(_lesser)


def _fold(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, pack: Any) -> Any:
        while (half := pack.type.count // 2) > 0:
            picks = (ir.VectorType(INT32, half)(list(range(s, s + half))) for s in (0, half))
            pack = combine(builder, *(builder.shuffle_vector(pack, pack, pick) for pick in picks))
        return builder.extract_element(pack, INT32(0))

    return _lanewise(emit)


@intrinsic
def highest(_: Any, pack: Any) -> Any:
    """The greatest lane."""
    return pack.dtype(pack), _fold(_greater)


@intrinsic
def lowest(_: Any, pack: Any) -> Any:
    """The least lane."""
    return pack.dtype(pack), _fold(_lesser)


def _exp2_polynomial(degree: int) -> list[float]:
    """2 ** x on [-½, ½], exact at zero: the Taylor series, economised by Chebyshev's."""
    slope = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    short = slope.convert([-0.5, 0.5], Chebyshev).truncate(degree).convert(kind=Polynomial)
    return [1.0, *np.asarray(short.coef, float)]


@intrinsic
def exp2(_: Any, pack: Any) -> Any:
    """2 ** x for x <= 0, to rounding.

    Adding 1.5 * 2 ** mantissa rounds x to an integer and leaves it in the low bits, from where
    it is shifted into the exponent of a polynomial of the remainder. The floor on x
    keeps later products clear of subnormal numbers, which are slow.
    """
    bits = pack.dtype.bitwidth
    mantissa, degree, floor = (23, 5, -80.0) if bits == 32 else (52, 11, -900.0)

    def emit(builder: Any, x: Any) -> Any:
        floats, integers = x.type, ir.VectorType(ir.IntType(bits), pack.lanes)
        x = _lesser(builder, _greater(builder, x, floats(floor)), floats(2.0**-bits))
        magic = floats(1.5 * 2.0**mantissa)
        rounded = builder.fadd(x, magic)
        remainder = builder.fsub(x, builder.fsub(rounded, magic))
        series, *terms = map(floats, reversed(_exp2_polynomial(degree)))
        for term in terms:
            series = _llvm(builder, "fmuladd", series, remainder, term)
        exponent = builder.shl(builder.bitcast(rounded, integers), integers(mantissa))
        return builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), floats)

    return pack(pack), _lanewise(emit)
