"""A matrix product, by one thread or shared among several.

A product takes microseconds, too few to wake a thread, so assistants watch a board. Its first line
describes the product; each other line offers one share of the tiles. The leader takes back any
share that is still on offer, so an assistant that is late or absent costs nothing.
"""

from typing import Any

import numpy as np

from runtime.engines.native import intrinsics
from runtime.engines.native.intrinsics import BLOCK_ROWS, atomic_read, atomic_swap
from runtime.engines.native.memory import Array, Model, Scratch
from runtime.engines.native.tiles import HEADER_LINES, INT4_OFFSET, TILE
from runtime.jit.compiler import entry, helper, inlined
from runtime.model.weights import Floats

SHARES, _MATRIX, _FIRST_ROW, _ROWS, _BACKWARD = range(5)  # places in the first line
_DONE, _OFFERED, _TAKEN = range(3)  # states of a share
# Looks at the board, about a millisecond's worth. A leader silent for longer is not running,
# perhaps because this very thread has its core.
_PATIENCE = 500_000


@helper
def _operands(scratch: Scratch, matrices: Array, matrix: int, first_row: int, rows: int) -> Any:
    if matrix == len(matrices) - 1:
        return scratch.x[first_row:], scratch.logits[:rows]
    if matrix % 2 == 1:
        return scratch.previous, scratch.from_self[min(matrix // 2, 1), :rows]
    return scratch.x, scratch.from_below[:rows]


@helper
def _work(
    words: Array, matrix: Array, x: Array, offsets: Array, y: Floats, board: Array, share: int
) -> None:
    """Do a share that this thread has taken. The leader, with share 0, then sees to the others."""
    first_word, tiles, narrow, lines, bits = matrix
    rows, tile_words, leads = len(y), (HEADER_LINES + lines) * TILE, share == 0
    shares, backward = board[0, SHARES], board[0, _BACKWARD]
    blocked = rows - rows % BLOCK_ROWS if BLOCK_ROWS > 1 else 0
    if leads:
        for row in range(rows):
            inputs, total = x[row, : lines * 8 if bits == 4 else 0], 0
            for index in range(len(inputs)):
                total += inputs[index]
            offsets[row] = -INT4_OFFSET * total
        for other in range(1, shares):
            atomic_swap(board[other], _DONE, _OFFERED)
        for row in range(rows if narrow else 0):
            tile = words[first_word + tiles * tile_words :]
            intrinsics.narrow_product_of_row(tile, lines, bits, x, offsets, y, row, tiles * TILE)

    while True:
        begin, end = 0, tiles
        if shares:
            begin, end = tiles * share // shares, tiles * (share + 1) // shares
        for count in range(end - begin):
            number = end - 1 - count if backward else begin + count
            tile, column = words[first_word + number * tile_words :], number * TILE
            if BLOCK_ROWS > 1:
                for row in range(0, blocked, BLOCK_ROWS):
                    intrinsics.product_of_block(tile, lines, bits, x, offsets, y, row, column)
            for row in range(blocked, rows):
                if backward:  # one falling stream of addresses, which the prefetcher can follow
                    intrinsics.backward_product_of_row(
                        tile, lines, bits, x, offsets, y, row, column
                    )
                else:
                    intrinsics.product_of_row(tile, lines, bits, x, offsets, y, row, column)
        if share:
            atomic_swap(board[share], _TAKEN, _DONE)
        if not (leads and shares):
            return
        share = _take_back(board)
        if not share:
            return


@helper
def _take_back(board: Array) -> int:
    """A share that no assistant took; or 0, once all are done."""
    for share in range(1, board[0, SHARES]):
        while atomic_read(board[share]) != _DONE:
            if _take(board[share]):
                return share
    return 0


@helper
def _take(line: Array) -> Any:
    return atomic_read(line) == _OFFERED and atomic_swap(line, _OFFERED, _TAKEN)


@inlined
def multiply(
    model: Model, scratch: Scratch, matrix: int, first_row: int, rows: int, backward: bool
) -> None:
    """Multiply the inputs that `scratch` holds for this matrix into their place there."""
    job = scratch.board[0]
    job[_MATRIX], job[_FIRST_ROW], job[_ROWS], job[_BACKWARD] = matrix, first_row, rows, backward
    _do_share(model, scratch, np.int64(0))


@inlined
def _do_share(model: Model, scratch: Scratch, share: int) -> None:
    job = scratch.board[0]
    x, y = _operands(scratch, model.matrices, job[_MATRIX], job[_FIRST_ROW], job[_ROWS])
    _work(model.words, model.matrices[job[_MATRIX]], x, scratch.offsets, y, scratch.board, share)


@entry
def assist(model_fields: tuple[Any, ...], scratch_fields: tuple[Any, ...], share: int) -> None:
    """Take this share of each product, until the leader sets the number of shares to 0."""
    model, scratch = Model(*model_fields), Scratch(*scratch_fields)
    idle = 0
    while idle < _PATIENCE and atomic_read(scratch.board[0, SHARES:]):
        idle += 1
        if _take(scratch.board[share]):
            _do_share(model, scratch, share)
            idle = 0
