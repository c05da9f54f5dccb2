"""Vector and bit operations that numba does not spell, for use inside kernels.

They are plain LLVM, which lowers them to whatever the processor has, so no instruction set is assumed.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
"""The floats in a `Lanes` value."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_I1, _I32, _I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):  # type: ignore[misc]
    """Sixteen floats that stay in registers."""

    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _FLOATS)


def _pointer(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    """The address of `array[index]`, the call's first two arguments, as that of a vector."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


def _nonzero(element_bits: int) -> Any:
    """(array, start, count) -> a word whose bit `i` is set if `array[start + i]` is not zero, for i < count <= 64."""
    vector = ir.VectorType(ir.IntType(element_bits), 64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, signature, values, vector)
        word = cgutils.alloca_once_value(builder, _I64(0))
        with builder.if_else(builder.icmp_signed("==", values[2], _I64(64)), likely=True) as (whole, part):
            with whole:
                lit = builder.icmp_unsigned("!=", builder.load(pointer, align=1), vector(None))
                builder.store(builder.bitcast(lit, _I64), word)
            with part, cgutils.for_range(builder, values[2]) as loop:
                element = builder.gep(builder.bitcast(pointer, vector.element.as_pointer()), [loop.index])
                bit = builder.zext(builder.icmp_unsigned("!=", builder.load(element, align=1), vector.element(0)), _I64)
                builder.store(builder.or_(builder.load(word), builder.shl(bit, loop.index)), word)
        return builder.load(word)

    return intrinsic(lambda _, array, start, count: (types.uint64(array, types.int64, types.int64), generate))


nonzero_bytes = _nonzero(8)
nonzero_words = _nonzero(64)


def _lowest_one(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, values: builder.cttz(values[0], _I1(0))


def _count_ones(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, values: builder.ctpop(values[0])


def _zero_lanes(typing: Any) -> Any:
    return Lanes()(), lambda *_: _FLOATS(None)


def _add_lanes(typing: Any, left: Any, right: Any) -> Any:
    return Lanes()(left, right), lambda context, builder, _, values: builder.fadd(*values)


def _multiply_add(typing: Any, array: Any, start: Any, factor: Any, total: Any) -> Any:
    """total + factor * array[start:start + LANES]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_pointer(context, builder, signature, values, _FLOATS), align=4)
        first = builder.insert_element(_FLOATS(None), values[2], _I32(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(_I32, LANES)(None))
        return builder.fadd(builder.fmul(loaded, factors, flags=["contract"]), values[3], flags=["contract"])

    return Lanes()(array, types.int64, types.float32, total), generate


def _store_lanes(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _pointer(context, builder, signature, values, _FLOATS), align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, lanes), generate


lowest_one = intrinsic(_lowest_one)
count_ones = intrinsic(_count_ones)
zero_lanes = intrinsic(_zero_lanes)
add_lanes = intrinsic(_add_lanes)
multiply_add = intrinsic(_multiply_add)
store_lanes = intrinsic(_store_lanes)
