"""The LSTM, compiled. Nothing here checks an index: the engine has checked every shape.

Shapes: T steps, B rows, R = T * B, V characters, W a layer's width, S the sum of the widths.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.alphabet import Tokens
from runtime.engines.native.compiler import entry, helper
from runtime.engines.native.elementary import clamp, rounded, sigmoid, tanh
from runtime.engines.native.intrinsics import BLOCK_ROWS, product_of_block, product_of_row
from runtime.engines.native.picking import pick
from runtime.engines.native.tiles import HEADER_LINES, INT4_OFFSET, TILE
from runtime.sampler import Draws
from runtime.weights import Floats

Array = NDArray[Any]


class Model(NamedTuple):
    words: NDArray[np.int32]  # the tiles of every matrix
    # (first word, tiles, lines, bits) of each layer's input and recurrent matrix, then of the
    # output's. After a folded table the first has no tiles.
    matrices: NDArray[np.int64]
    widths: NDArray[np.int64]
    biases: Floats  # each layer's, then the output's
    table: Floats  # [V, columns]; a folded one includes the first layer's bias
    unit: np.float32  # what an input of 1 is stored as
    reset: int  # -1 for none


class Scratch(NamedTuple):
    x: Array  # [R, widest input], int8 or float32: what a layer reads from below
    previous: Array  # [B, the same]: what it reads of its own h
    offsets: NDArray[np.int32]  # [R]
    gates: Floats  # [R, 4 * widest layer]
    logits: Floats  # [R, V]
    odds: NDArray[np.int32]  # [V]


@helper
def _copy(target: Array, source: Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@helper
def _store(target: Array, source: Floats, unit: np.float32) -> None:
    """Write values as a matrix's input."""
    if unit == 1:
        _copy(target, source)
        return
    for index in range(len(source)):
        target[index] = np.int32(rounded(clamp(source[index] * unit, unit)))


@helper
def _multiply(
    words: Array, matrix: Array, x: Array, offsets: Array, y: Floats, backward: bool
) -> None:
    """y += x @ matrix.T. Going `backward` starts with the tiles that are still in the cache."""
    first_word, tiles, lines, bits = matrix[0], matrix[1], matrix[2], matrix[3]
    rows = len(y)
    for row in range(rows):
        total = 0
        if bits == 4:
            inputs = x[row, : lines * 8]
            for index in range(len(inputs)):
                total += np.int32(inputs[index])
        offsets[row] = -INT4_OFFSET * total
    blocked = rows - rows % BLOCK_ROWS if BLOCK_ROWS > 1 else 0
    for count in range(tiles):
        number = tiles - 1 - count if backward else count
        tile = words[first_word + number * (HEADER_LINES + lines) * TILE :]
        if BLOCK_ROWS > 1:
            for row in range(0, blocked, BLOCK_ROWS):
                product_of_block(tile, lines, bits, x, offsets, y, row, number * TILE)
        for row in range(blocked, rows):
            product_of_row(tile, lines, bits, x, offsets, y, row, number * TILE)


@helper
def _cell(gates: Floats, h: Floats, c: Floats) -> None:
    width = len(h)
    for index in range(3 * width):
        gates[index] = sigmoid(gates[index])
    i, f, o, g = gates, gates[width:], gates[2 * width :], gates[3 * width :]
    for unit in range(width):
        c[unit] = f[unit] * c[unit] + i[unit] * tanh(g[unit])
    for unit in range(width):
        h[unit] = o[unit] * tanh(c[unit])


@helper
def _forward(
    model: Model, scratch: Scratch, tokens: Tokens, h: Floats, c: Floats, turn: int, kept: int
) -> None:
    """Feed tokens [R], a step's rows together. Leaves the last `kept` rows' logits in `scratch`.

    A layer does all its steps before the next begins, so its weights stay in the cache.
    """
    words, matrices, widths, biases, table, unit, reset = model
    x, previous, offsets, gates, logits, _ = scratch
    count, rows = len(tokens), len(h)
    begin = 0
    for layer in range(len(widths)):
        end = begin + widths[layer]
        folded = matrices[2 * layer, 1] == 0
        for place in range(count):
            _copy(gates[place], table[tokens[place]] if folded else biases[4 * begin : 4 * end])
            if layer == 0 and not folded:
                _store(x[place], table[tokens[place]], unit)
        _multiply(words, matrices[2 * layer], x, offsets, gates[:count], turn % 2 == 1)

        for first in range(0, count, rows):
            for row in range(rows):
                if tokens[first + row] == reset:
                    for index in range(begin, end):
                        h[row, index] = c[row, index] = 0
                _store(previous[row], h[row, begin:end], unit)
            backward = (turn + first // rows) % 2 == 1
            own = gates[first : first + rows]
            _multiply(words, matrices[2 * layer + 1], previous, offsets, own, backward)
            for row in range(rows):
                _cell(own[row], h[row, begin:end], c[row, begin:end])
                _store(x[first + row], h[row, begin:end], unit)
        begin = end

    for place in range(kept):
        _copy(logits[place], biases[4 * begin :])
    _multiply(words, matrices[-1], x[count - kept :], offsets, logits[:kept], turn % 2 == 1)


@entry
def run(
    model_fields: tuple[Any, ...],
    scratch_fields: tuple[Any, ...],
    tokens: Tokens,
    logits: Floats,
    h: Floats,
    c: Floats,
    draws: Draws,
    mask: Floats,
    coldness: float,
) -> None:
    """Advance h and c [B, S] in place over tokens [R], and fill logits with the last rows' own.

    With draws [R], tokens are an output: each is picked from logits [B, V] and then fed.
    Plain tuples come in, since numba takes far longer to recognize named ones.
    """
    model, scratch = Model(*model_fields), Scratch(*scratch_fields)
    rows, size = len(h), logits.shape[1]
    stride = rows if len(draws) else len(scratch.x) // rows * rows
    unkept = 0 if len(draws) else len(tokens) - len(logits)
    for first in range(0, len(tokens), stride):
        end = min(first + stride, len(tokens))
        if len(draws):
            for row in range(rows):
                draw = draws[first + row]
                tokens[first + row] = pick(
                    logits[row], mask, np.float32(coldness), draw, scratch.odds
                )
        kept = max(0, end - max(first, unkept))
        _forward(model, scratch, tokens[first:end], h, c, first // stride, kept)
        target = 0 if len(draws) else end - kept - unkept
        for place in range(kept):
            _copy(logits[target + place], scratch.logits[place, :size])
