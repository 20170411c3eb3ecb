"""The matrix product's inner loop, and the layout of weights that it reads.

A tile is 64 outputs of a matrix, stored as lines of 64 int32 words, a word an output:
the starting sums, the scales, then the weights in the order in which they are read.
A matrix ends in a narrow tile of 16 where that takes all the outputs that are left.
A word holds 1 float32, 4 int8 or 8 int4 weights of consecutive inputs.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from runtime.engines.native.instructions import I32, InstructionSet, call, constant
from runtime.model.weights import Floats

TILE, NARROW_TILE = 64, 16
HEADER_LINES = 2
INT4_OFFSET = 8  # int4 weights are stored unsigned, which saves extending their sign

# Each load then strides by 1 kB. LLVM would choose 2 kB, which AMD's prefetcher follows less well.
_UNROLLED_LINES = 4

_F32, _I64 = ir.FloatType(), ir.IntType(64)


def count_tiles(outputs: int) -> tuple[int, int]:
    """How many wide tiles and narrow ones."""
    narrow = int(0 < outputs % TILE <= NARROW_TILE)
    return -(-outputs // TILE) - narrow, narrow


def lay_out(
    values: NDArray[Any], scale: Floats, bits: int, instructions: InstructionSet
) -> tuple[NDArray[np.int32], int]:
    """A matrix [N, K] as its tiles' words, and the lines of weights in each."""
    outputs, inputs = values.shape
    wide, narrow = count_tiles(outputs)
    spare = wide * TILE + narrow * NARROW_TILE - outputs
    values = np.pad(values, [(0, spare), (0, -inputs % (32 // bits))])
    start = np.zeros(len(values), np.int32)
    if bits != 32:
        start -= instructions.input_zero * values.sum(1, np.int32)
    if bits == 4:
        halves = (values + INT4_OFFSET).view(np.uint8).reshape(len(values), -1, 2, 4)
        values = (halves[:, :, 0] | halves[:, :, 1] << 4).reshape(len(values), -1)
    weights = np.ascontiguousarray(values).view(np.int32)
    words = np.column_stack([start, np.pad(scale, (0, spare)).view(np.int32), weights])
    tiles = np.split(words, range(TILE, len(words), TILE))
    return np.concatenate([tile.T.ravel() for tile in tiles]), weights.shape[1]


def emit_product(
    builder: ir.IRBuilder,
    instructions: InstructionSet,
    bits: int,
    width: int,
    tile: ir.Value,
    lines: ir.Value,
    rows: Sequence[tuple[ir.Value, ir.Value, ir.Value]],
    backward: bool = False,
) -> None:
    """For each row (inputs, offset, outputs): outputs = (tile @ inputs + offset) * scales.

    Only integers may go `backward`, as their sums do not depend on the order.
    """
    lanes = instructions.lanes
    words, floats = ir.VectorType(I32, lanes), ir.VectorType(_F32, lanes)
    sums_type = floats if bits == 32 else words
    columns = range(0, width, lanes)[:: -1 if backward else 1]

    def at(base: ir.Value, word: ir.Value | int, kind: ir.Type) -> ir.Value:
        index = _I64(word) if isinstance(word, int) else word
        return builder.bitcast(
            builder.gep(builder.bitcast(base, I32.as_pointer()), [index]), kind.as_pointer()
        )

    def load(base: ir.Value, word: ir.Value | int, kind: ir.Type) -> ir.Value:
        return builder.load(at(base, word, kind), align=4)

    def spread(scalar: ir.Value) -> ir.Value:
        single = builder.insert_element(ir.Constant(words, ir.Undefined), scalar, I32(0))
        return builder.shuffle_vector(single, single, constant(words, 0))

    def accumulate(chains: list[ir.Value], weights: ir.Value, inputs: list[ir.Value]) -> None:
        parts = [weights]
        if bits == 4:
            shifted = builder.lshr(weights, constant(words, 4))
            parts = [builder.and_(half, constant(words, 0x0F0F0F0F)) for half in (weights, shifted)]
        pairs = list(zip(inputs, parts, strict=True))
        for number, chain in enumerate(chains):
            total = builder.load(chain)
            if bits == 32:
                factors = (builder.bitcast(vector, floats) for vector in pairs[0])
                total = call(builder, f"llvm.fmuladd.v{lanes}f32", floats, *factors, total)
            else:
                total = instructions.dot(builder, total, pairs[number :: len(chains)])
            builder.store(total, chain)

    per_line = 2 if bits == 4 else 1  # words of input
    # With few sums, each would wait for its own last addition. Then each half gets its own.
    count = per_line if len(rows) * len(columns) <= 4 else 1
    zero = constant(sums_type, 0)
    sums = [
        [[cgutils.alloca_once_value(builder, zero) for _ in range(count)] for _ in columns]
        for _ in rows
    ]
    with cgutils.for_range(builder, lines) as loop:
        number = builder.sub(builder.sub(lines, _I64(1)), loop.index) if backward else loop.index
        line = at(tile, builder.mul(builder.add(number, _I64(HEADER_LINES)), _I64(width)), I32)
        first_word = builder.mul(number, _I64(per_line))
        weights = [load(line, column, words) for column in columns]
        for (source, _, _), slots in zip(rows, sums, strict=True):
            here = at(source, first_word, I32)
            inputs = [spread(load(here, word, I32)) for word in range(per_line)]
            for chains, vector in zip(slots, weights, strict=True):
                accumulate(chains, vector, inputs)
        body = builder.block
    _unroll(body.terminator, _UNROLLED_LINES if len(rows) == 1 else 1)

    for (_, offset, outputs), slots in zip(rows, sums, strict=True):
        for chains, column in zip(slots, columns, strict=True):
            total = reduce(builder.add, map(builder.load, chains))
            if bits != 32:
                start = builder.add(load(tile, column, words), spread(offset))
                total = builder.sitofp(builder.add(total, start), floats)
            scaled = builder.fmul(total, load(tile, width + column, floats))
            builder.store(scaled, at(outputs, column, floats), align=4)


def _unroll(back_edge: ir.Instruction, times: int) -> None:
    module = back_edge.module
    hint = module.add_metadata(["llvm.loop.unroll.count", I32(times)])
    loop = ir.MDValue(module, [], str(len(module.metadata)))
    loop.operands = loop, hint  # LLVM tells loops apart by nodes that refer to themselves
    back_edge.set_metadata("llvm.loop", loop)
