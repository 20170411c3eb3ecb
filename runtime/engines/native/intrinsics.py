"""What the kernel needs from LLVM and cannot say in Python."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from runtime.engines.native.instructions import best_for_target
from runtime.engines.native.tiles import NARROW_TILE, TILE, emit_product

INSTRUCTIONS = best_for_target()

intrinsic: Any = extending.intrinsic  # its stubs keep the first parameter, which callers omit


def _product(row_count: int, width: int, backward: bool = False) -> Any:
    @intrinsic
    def product(
        _: Any,
        tile: Any,
        lines: Any,
        bits: Any,
        x: Any,
        offsets: Any,
        y: Any,
        row: Any,
        column: Any,
    ) -> Any:
        """y[row.., column : column + width] = the tile times x[row..], for `row_count` rows."""

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
            first_row, first_column = values[6:]
            zero = first_row.type(0)

            def address(argument: int, *indices: ir.Value) -> ir.Value:
                kind = signature.args[argument]
                array = context.make_array(kind)(context, builder, values[argument])
                return cgutils.get_item_pointer(context, builder, kind, array, indices)

            rows = [
                (
                    address(3, index, zero),
                    builder.load(address(4, index)),
                    address(5, index, first_column),
                )
                for index in (builder.add(first_row, zero.type(n)) for n in range(row_count))
            ]
            words = address(0, zero)
            if x.dtype == types.float32:
                emit_product(builder, INSTRUCTIONS, 32, width, words, values[1], rows)
                return
            is_int8 = builder.icmp_signed("==", values[2], zero.type(8))
            with builder.if_else(is_int8) as branches:
                for branch, size in zip(branches, (8, 4), strict=True):
                    with branch:
                        emit_product(
                            builder, INSTRUCTIONS, size, width, words, values[1], rows, backward
                        )

        whole = types.int64
        return types.void(tile, whole, whole, x, offsets, y, whole, whole), emit

    return product


BLOCK_ROWS, INPUT_ZERO = INSTRUCTIONS.rows, INSTRUCTIONS.input_zero
product_of_row = _product(1, TILE)
backward_product_of_row = _product(1, TILE, backward=True)
product_of_block = _product(BLOCK_ROWS, TILE)
narrow_product_of_row = _product(1, NARROW_TILE)


def _reinterpret(source: Any, target: Any) -> Any:
    @intrinsic
    def cast(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            return builder.bitcast(values[0], context.get_value_type(target))

        return target(source), emit

    return cast


float_to_bits = _reinterpret(types.float32, types.int32)
bits_to_float = _reinterpret(types.int32, types.float32)


def _first_element(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    return context.make_array(signature.args[0])(context, builder, values[0]).data


@intrinsic
def atomic_read(_: Any, array: Any) -> Any:
    """array[0], with all that its writer stored before it."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        place = _first_element(context, builder, signature, values)
        return builder.load_atomic(place, "acquire", 8)

    return types.int64(array), emit


@intrinsic
def atomic_swap(_: Any, array: Any, old: Any, new: Any) -> Any:
    """Set array[0] to `new` if it is `old`, and say whether it was."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        place = _first_element(context, builder, signature, values)
        return builder.extract_value(builder.cmpxchg(place, *values[1:], "acq_rel", "acquire"), 1)

    return types.boolean(array, types.int64, types.int64), emit
