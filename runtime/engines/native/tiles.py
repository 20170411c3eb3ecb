"""The matrix product's inner loop, and the layout of the weights that it reads.

A tile holds some outputs of a matrix as rows of int32 words: a header, then the weights, a line at
a time in the order in which they are read. A word holds 1 float32, 4 int8 or 8 int4 weights.
A matrix ends in a narrow tile where that takes all the outputs that are left.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from runtime.engines.native.instructions import I32, InstructionSet, Tiling, call, constant
from runtime.model.weights import Floats

NARROW_TILE = 16
INT4_OFFSET = 8  # int4 weights are stored unsigned, which saves extending their sign
EVEN_OFFSET = 128  # with wide inputs, so is every other int8 weight
TILE_PRODUCT = "charlstm.tile_product"

# Each load then strides by 1 kB. LLVM would choose 2 kB, which AMD's prefetcher follows less well.
_UNROLLED_LINES = 4

_F32, _WORDS = ir.FloatType(), I32.as_pointer()


def tile_matrix(
    values: NDArray[Any], scale: Floats, bits: int, tiling: Tiling
) -> tuple[NDArray[np.int32], int, int, int]:
    """A matrix [N, K] as its tiles' words, how many are wide and narrow, and the lines in each."""
    outputs, inputs = values.shape
    narrow = int(0 < outputs % tiling.width <= NARROW_TILE < tiling.width)
    wide = -(-outputs // tiling.width) - narrow
    spare = wide * tiling.width + narrow * NARROW_TILE - outputs
    values = np.pad(values, [(0, spare), (0, -inputs % (32 // bits * tiling.depth))])
    start = np.zeros(len(values), np.int32)
    if bits != 32:
        start -= tiling.input_zero * values.sum(1, np.int32)
    if bits == 8 and tiling.wide_inputs:
        values.view(np.uint8)[:, ::2] ^= EVEN_OFFSET
    if bits == 4:
        halves = (values + INT4_OFFSET).view(np.uint8).reshape(len(values), -1, 2, 4 * tiling.depth)
        values = (halves[:, :, 0] | halves[:, :, 1] << 4).reshape(len(values), -1)
    weights = np.ascontiguousarray(values).view(np.int32).reshape(len(values), -1, tiling.depth)
    header = np.array([np.pad(scale, (0, spare)).view(np.int32), start][: tiling.header_rows])
    tiles = (slice(first, first + tiling.width) for first in range(0, len(values), tiling.width))
    parts = (part for t in tiles for part in (header[:, t], weights[t].swapaxes(0, 1)))
    return np.concatenate([part.ravel() for part in parts]), wide, narrow, weights.shape[1]


def define_tile_product(
    module: ir.Module, instructions: InstructionSet, sizes: Sequence[int] = (8, 4, 32)
) -> ir.Function:
    """The one function that differs between CPUs, for weights of these `sizes` in bits.

    For each row: y = (tile @ x + offset) * scales. Strides are in words.
    """
    signature = ir.FunctionType(ir.VoidType(), [_WORDS] * 4 + [I32] * 7)
    function = ir.Function(module, signature, TILE_PRODUCT)
    tile, x, offsets, y, x_stride, y_stride, rows, lines, bits, narrow, backward = function.args
    b = ir.IRBuilder(function.append_basic_block())
    next_row = cgutils.alloca_once_value(b, I32(0))

    def blocks(size: int, width: int, count: int, is_backward: bool = False) -> None:
        """Take `count` rows at a time, while there are that many."""
        with cgutils.for_range(b, b.udiv(b.sub(rows, b.load(next_row)), I32(count))):
            first = b.load(next_row)
            operands = [
                (
                    _at(b, x, b.mul(row, x_stride)),
                    _load(b, offsets, row),
                    _at(b, y, b.mul(row, y_stride)),
                )
                for row in (b.add(first, I32(number)) for number in range(count))
            ]
            sizes = lines, x_stride
            _emit_block(b, instructions, size, width, tile, *sizes, operands, is_backward)
            b.store(b.add(first, I32(count)), next_row)

    width = instructions.tiling.width
    for size in sizes:
        with b.if_then(b.icmp_signed("==", bits, I32(size))):
            if width > NARROW_TILE:
                with b.if_then(b.trunc(narrow, ir.IntType(1))):
                    blocks(size, NARROW_TILE, 1)
            for count in instructions.block_rows:
                blocks(size, width, count)
            # One falling stream of addresses, which the prefetcher can follow. Only sums of
            # integers are the same in any order, and only a CPU with a cache gains.
            if size != 32 and instructions.lanes > 1:
                with b.if_then(b.trunc(backward, ir.IntType(1))):
                    blocks(size, width, 1, is_backward=True)
            blocks(size, width, 1)
    b.ret_void()
    return function


def _at(b: ir.IRBuilder, words: ir.Value, index: ir.Value | int) -> ir.Value:
    return b.gep(words, [I32(index) if isinstance(index, int) else index], inbounds=True)


def _load(b: ir.IRBuilder, words: ir.Value, index: ir.Value | int, kind: ir.Type = I32) -> ir.Value:
    return b.load(b.bitcast(_at(b, words, index), kind.as_pointer()), align=4)


def _splat(b: ir.IRBuilder, scalar: ir.Value, kind: ir.VectorType) -> ir.Value:
    single = b.insert_element(ir.Constant(kind, ir.Undefined), scalar, I32(0))
    return b.shuffle_vector(single, single, constant(kind, 0))


def _emit_block(
    b: ir.IRBuilder,
    instructions: InstructionSet,
    bits: int,
    width: int,
    tile: ir.Value,
    lines: ir.Value,
    x_stride: ir.Value,
    rows: Sequence[tuple[ir.Value, ir.Value, ir.Value]],
    backward: bool,
) -> None:
    """The product for rows of (inputs, offset, outputs), as many outputs at a time as fit."""
    lanes, depth = instructions.lanes, instructions.tiling.depth
    header_rows = instructions.tiling.header_rows
    integers, floats = ir.VectorType(I32, lanes), ir.VectorType(_F32, lanes)
    words = ir.VectorType(I32, lanes * depth)
    span = min(width, instructions.registers // len(rows) * lanes)
    columns = range(0, span, lanes)[:: -1 if backward else 1]
    halves = 2 if bits == 4 else 1
    # With few sums, each would wait for its own last addition. Then each half gets its own.
    chains = halves if len(rows) * len(columns) * halves <= min(8, instructions.registers) else 1
    zero = constant(floats if bits == 32 else integers, 0)

    def accumulate(slots: list[ir.Value], weights: ir.Value, inputs: list[ir.Value]) -> None:
        parts = [weights]
        if bits == 4:
            shifted = b.lshr(weights, constant(words, 4))
            parts = [b.and_(half, constant(words, 0x0F0F0F0F)) for half in (weights, shifted)]
        pairs = list(zip(inputs, parts, strict=True))
        for number, slot in enumerate(slots):
            if bits == 32:
                factors = (b.bitcast(vector, floats) for vector in pairs[0])
                total = call(b, f"llvm.fmuladd.v{lanes}f32", floats, *factors, b.load(slot))
            else:
                total = instructions.dot(b, b.load(slot), pairs[number::chains])
            b.store(total, slot)

    with cgutils.for_range(b, I32(width // span)) as spans:
        first = b.mul(spans.index, I32(span))
        sums = {
            place: [cgutils.alloca_once_value(b, zero) for _ in range(chains)]
            for place in product(range(len(rows)), columns)
        }
        with cgutils.for_range(b, lines) as loop:
            number = b.sub(b.sub(lines, I32(1)), loop.index) if backward else loop.index
            line = _at(b, tile, b.mul(b.add(b.mul(number, I32(width)), first), I32(depth)))
            weights = {c: _load(b, line, header_rows * width + c * depth, words) for c in columns}
            for row, (source, _, _) in enumerate(rows):
                here = _at(b, source, b.mul(number, I32(halves * depth)))
                inputs = [
                    _load(b, here, half * depth, words)
                    if depth > 1
                    else _splat(b, _load(b, here, half), words)
                    for half in range(halves)
                ]
                if instructions.tiling.wide_inputs:  # the second half of a row has their partners
                    there = _at(b, here, b.lshr(x_stride, I32(1)))
                    partners = (_splat(b, _load(b, there, half), words) for half in range(halves))
                    inputs = list(zip(inputs, partners, strict=True))
                for column in columns:
                    accumulate(sums[row, column], weights[column], inputs)
            body = b.block
        is_small = len(rows) == 1 and len(columns) * halves <= 8 and width > NARROW_TILE
        is_small &= not instructions.tiling.wide_inputs  # two vectors of inputs fill the registers
        _unroll(body.terminator, _UNROLLED_LINES if is_small else 1)

        header = _at(b, tile, first)
        for (row, column), slots in sums.items():
            _, offset, outputs = rows[row]
            total = reduce(b.add, map(b.load, slots))
            if bits != 32:
                if header_rows > 1:
                    total = b.add(total, _load(b, header, width + column, integers))
                total = b.sitofp(b.add(total, _splat(b, offset, integers)), floats)
            scaled = b.fmul(total, _load(b, header, column, floats))
            target = _at(b, outputs, b.add(first, I32(column)))
            b.store(scaled, b.bitcast(target, floats.as_pointer()), align=4)
        body = b.block
    _unroll(body.terminator, 1)


def _unroll(back_edge: ir.Instruction, times: int) -> None:
    module = back_edge.module
    hint = module.add_metadata(["llvm.loop.unroll.count", I32(times)])
    loop = ir.MDValue(module, [], str(len(module.metadata)))
    loop.operands = loop, hint  # LLVM tells loops apart by nodes that refer to themselves
    back_edge.set_metadata("llvm.loop", loop)
