"""A matrix product, by one thread or shared among several.

Worker threads poll shared job slots, because waking a thread takes longer than a product. The
first slot describes the product; each other offers one share of its tiles. The calling thread takes
back any share that is still on offer, so a worker that is late or absent costs nothing.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from runtime.engines.native.instructions import I32, best_for_host
from runtime.engines.native.layout import (
    BITS,
    FIRST_OUTPUT,
    FIRST_WORD,
    LINES,
    NARROW_TILES,
    WIDE_TILES,
    Model,
    Scratch,
)
from runtime.engines.native.tiles import EVEN_OFFSET, INT4_OFFSET, TILE_PRODUCT, define_tile_product
from runtime.jit.compiler import helper, inlined
from runtime.jit.intrinsics import (
    address_of,
    array_at,
    as_pointer,
    atomic_read,
    atomic_swap,
    intrinsic,
    to_int32,
)
from runtime.jit.structs import FloatMatrix, IntMatrix, IntVector

HOST = best_for_host()

SHARES, _MATRIX, _X, _Y, _Y_STRIDE, _ROWS, _BACKWARD = range(7)  # places in the first slot
_DONE, _OFFERED, _TAKEN = range(3)  # states of a share, which begin its slot
SHARES_DONE = 1  # the place in a slot where its worker counts
# Polls, about a millisecond's worth. A caller silent for longer is not running, perhaps because
# this very worker has its core.
_PATIENCE = 500_000


@intrinsic
def tile_product(_: Any, places: Any, numbers: Any) -> Any:
    """Takes the pointers and the integers of `define_tile_product`, as two tuples."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        module = builder.module
        function = module.globals.get(TILE_PRODUCT) or define_tile_product(module, HOST)
        function.linkage = "linkonce_odr"  # a library links its own CPU's version over this one
        pointers = [
            as_pointer(context, builder, kind, builder.extract_value(values[0], index))
            for index, kind in enumerate(places)
        ]
        arguments = [builder.bitcast(pointer, I32.as_pointer()) for pointer in pointers]
        for index, kind in enumerate(numbers):
            number = builder.extract_value(values[1], index)
            arguments.append(context.cast(builder, number, kind, types.int32))
        builder.call(function, arguments)

    return types.void(places, numbers), emit


@helper
def _multiply_share(
    model: Model,
    scratch: Scratch,
    matrix: int,
    x: int,
    y: int,
    y_stride: int,
    rows: int,
    backward: int,
    begin: int,
    end: int,
) -> None:
    """Tiles `begin` to `end`. x and y are addresses."""
    row = model.matrices[matrix]
    first_word, wide, lines = row[FIRST_WORD], row[WIDE_TILES], row[LINES]
    tile_bytes = 4 * (model.header_rows + lines * model.tile_depth) * model.tile_width
    x_stride = scratch.wide.shape[1] if model.wide_inputs else scratch.x.shape[1]
    for count in range(end - begin):
        number = end - 1 - count if backward else begin + count
        tile = address_of(model.words) + 4 * first_word + number * tile_bytes
        tile_product(
            (tile, x, scratch.offsets, y + 4 * (row[FIRST_OUTPUT] + number * model.tile_width)),
            (x_stride, y_stride, rows, lines, row[BITS], number == wide, backward),
        )


@helper
def _take_share(model: Model, scratch: Scratch, share: int) -> bool:
    """Do a share, if it is the caller's own or still on offer."""
    job, slot = scratch.jobs[0], scratch.jobs[share]
    if share and not (atomic_read(slot) == _OFFERED and atomic_swap(slot, _OFFERED, _TAKEN)):
        return False
    tiles = model.matrices[job[_MATRIX], WIDE_TILES] + model.matrices[job[_MATRIX], NARROW_TILES]
    begin, end = tiles * share // job[SHARES], tiles * (share + 1) // job[SHARES]
    operands = job[_MATRIX], job[_X], job[_Y], job[_Y_STRIDE], job[_ROWS], job[_BACKWARD]
    _multiply_share(model, scratch, *operands, begin, end)
    if share:
        atomic_swap(slot, _TAKEN, _DONE)
    return True


@helper
def _widen(inputs: int, count: int, row: IntVector) -> int:
    """Write `count` pairs of bytes as `instructions._wasm` wants them. Gives the even ones' sum."""
    pairs, total = array_at(inputs, np.int16, (count,)), to_int32(0)
    evens = array_at(row, np.int16, (count,))
    partners = array_at(row[len(row) >> 1 :], np.int16, (count,))
    for index in range(count):
        even = np.int8(pairs[index])
        evens[index], partners[index] = even, (pairs[index] >> 8) - (even << 8)
        total = to_int32(total + even)
    return total


@helper
def _multiply(
    model: Model,
    scratch: Scratch,
    matrix: int,
    x: int,
    y: int,
    y_stride: int,
    rows: int,
    backward: int,
) -> None:
    is_int4 = model.matrices[matrix, BITS] == 4
    for row in range(rows):
        first, total = x + 4 * row * scratch.x.shape[1], 0
        inputs = array_at(first, np.uint8, (8 * model.matrices[matrix, LINES] * model.tile_depth,))
        for index in range(len(inputs) if is_int4 else 0):
            # Signed bytes are counted as unsigned ones, from 128 higher.
            total = to_int32(total + (inputs[index] ^ np.uint8(128 - model.input_zero)))
        unsigned_excess = (128 - model.input_zero) * len(inputs) if is_int4 else 0
        scratch.offsets[row] = -INT4_OFFSET * (total - unsigned_excess)
        if model.wide_inputs:
            pairs = (4 if is_int4 else 2) * model.matrices[matrix, LINES]
            even_sum = _widen(first, pairs, scratch.wide[row])
            scratch.offsets[row] -= 0 if is_int4 else EVEN_OFFSET * even_sum
    x = address_of(scratch.wide) if model.wide_inputs else x

    jobs = scratch.jobs
    if not (len(jobs) and jobs[0, SHARES]):
        tiles = model.matrices[matrix, WIDE_TILES] + model.matrices[matrix, NARROW_TILES]
        _multiply_share(model, scratch, matrix, x, y, y_stride, rows, backward, 0, tiles)
        return
    for place, value in enumerate((matrix, x, y, y_stride, rows, backward)):
        jobs[0, _MATRIX + place] = value
    for share in range(1, jobs[0, SHARES]):
        atomic_swap(jobs[share], _DONE, _OFFERED)
    for share in range(jobs[0, SHARES]):
        while not _take_share(model, scratch, share) and atomic_read(jobs[share]) != _DONE:
            pass


@inlined
def multiply(
    model: Model, scratch: Scratch, matrix: int, x: IntMatrix, y: FloatMatrix, backward: bool
) -> None:
    """Fill each row of y with the matrix times that row of x, which lies in `scratch`."""
    places = address_of(x), address_of(y)
    _multiply(model, scratch, matrix, *places, y.shape[1], len(y), np.intp(backward))


@helper
def work(model: Model, scratch: Scratch, share: int) -> None:
    """Take this share of each product, until the caller sets the number of shares to 0."""
    idle = 0
    while idle < _PATIENCE and atomic_read(scratch.jobs[0]):
        idle += 1
        if _take_share(model, scratch, share):
            idle = 0
            scratch.jobs[share, SHARES_DONE] += 1
