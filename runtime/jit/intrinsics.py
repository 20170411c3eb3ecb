"""What compiled code needs from LLVM and cannot say in Python."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

intrinsic: Any = extending.intrinsic  # its stubs keep the first parameter, which callers omit
# Conversions whose results a type checker takes for plain integers, as numba does.
to_int32: Any = np.int32
to_int64: Any = np.int64


def _reinterpret(source: Any, target: Any) -> Any:
    @intrinsic
    def cast(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            return builder.bitcast(values[0], context.get_value_type(target))

        return target(source), emit

    return cast


float_to_bits = _reinterpret(types.float32, types.int32)
bits_to_float = _reinterpret(types.int32, types.float32)


def as_pointer(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> ir.Value:
    """A byte pointer, from an address, a pointer or the first element of an array."""
    if isinstance(kind, types.Array):
        value = context.make_array(kind)(context, builder, value).data
    convert = builder.inttoptr if isinstance(kind, types.Integer) else builder.bitcast
    return convert(value, cgutils.voidptr_t)


def emit_array(
    context: Any, builder: ir.IRBuilder, kind: Any, pointer: ir.Value, shape: list[ir.Value]
) -> ir.Value:
    """A C-ordered array over memory that it does not own."""
    array = context.make_array(kind)(context, builder)
    strides = [context.get_constant(types.intp, kind.dtype.bitwidth // 8)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(pointer, array.data.type)
    populate_array(array, data, shape, strides, strides[-1], None)
    return array._getvalue()


@intrinsic
def array_at(_: Any, place: Any, dtype: Any, shape: Any) -> Any:
    """The memory at an address, or where an array begins, as an array. `shape` is a tuple."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        pointer = as_pointer(context, builder, place, values[0])
        return emit_array(context, builder, kind, pointer, cgutils.unpack_tuple(builder, values[2]))

    return kind(place, dtype, types.UniTuple(types.intp, len(shape))), emit


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.ptrtoint(as_pointer(context, builder, array, values[0]), cgutils.intp_t)

    return types.intp(array), emit


@intrinsic
def atomic_read(_: Any, array: Any) -> Any:
    """array[0], with all that its writer stored before it."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        place = context.make_array(array)(context, builder, values[0]).data
        return builder.load_atomic(place, "acquire", 8)

    return types.int64(array), emit


@intrinsic
def atomic_swap(_: Any, array: Any, old: Any, new: Any) -> Any:
    """Set array[0] to `new` if it is `old`, and say whether it was."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        place = context.make_array(array)(context, builder, values[0]).data
        return builder.extract_value(builder.cmpxchg(place, *values[1:], "acq_rel", "acquire"), 1)

    return types.boolean(array, types.int64, types.int64), emit
