"""The LSTM, compiled. Nothing here checks an index: the engine has checked every shape.

Shapes: T steps, B rows, R = T * B, V characters, W a layer's width, S the sum of the widths.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.alphabet import Tokens
from runtime.engines.native.compiler import entry, helper
from runtime.engines.native.elementary import (
    QUICK,
    Activation,
    activations,
    clamp,
    nearest_integer,
    sigmoid,
    tanh,
)
from runtime.engines.native.intrinsics import (
    BLOCK_ROWS,
    INPUT_ZERO,
    backward_product_of_row,
    narrow_product_of_row,
    product_of_block,
    product_of_row,
)
from runtime.engines.native.picking import pick
from runtime.engines.native.tiles import HEADER_LINES, INT4_OFFSET, TILE
from runtime.sampler import Draws
from runtime.weights import Floats

Array = NDArray[Any]


class Model(NamedTuple):
    words: NDArray[np.int32]  # the tiles of every matrix
    # (first word, wide tiles, narrow tiles, lines, bits) of each layer's input and recurrent
    # matrix, then of the output's. After a folded table the first is all zeros.
    matrices: NDArray[np.int64]
    edges: NDArray[np.int64]  # where each layer's part of the state begins, then S
    biases: Floats  # each layer's, then the output's
    table: Floats  # [V, columns]
    unit: np.float32  # what an input of 1 is stored as
    reset: int  # -1 for none


class Scratch(NamedTuple):
    x: Array  # [R, widest input], bytes or float32: what a layer reads from below
    previous: Array  # [B, the same]: what it reads of its own h
    offsets: NDArray[np.int32]  # [R]
    from_below: Floats  # [R, 4 * widest layer]: the input's share of the gates
    from_self: Floats  # [2, B, the same]: the share of h, in the first layer and in another
    logits: Floats  # [R, V]
    odds: NDArray[np.int32]  # [V]


@helper
def _store(target: Array, source: Floats, unit: np.float32) -> None:
    """Write values as a matrix's input."""
    if unit == 1:
        for index in range(len(source)):
            target[index] = source[index]
    else:
        for index in range(len(source)):
            target[index] = nearest_integer(clamp(source[index] * unit, unit)) + INPUT_ZERO


@helper
def _multiply(
    words: Array, matrix: Array, x: Array, offsets: Array, y: Floats, backward: bool
) -> None:
    """y = x @ matrix.T"""
    first_word, tiles, narrow, lines, bits = matrix
    tile_words = (HEADER_LINES + lines) * TILE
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
        tile = words[first_word + number * tile_words :]
        if BLOCK_ROWS > 1:
            for row in range(0, blocked, BLOCK_ROWS):
                product_of_block(tile, lines, bits, x, offsets, y, row, number * TILE)
        for row in range(blocked, rows):
            if backward:  # one falling stream of addresses, which the prefetcher can follow
                backward_product_of_row(tile, lines, bits, x, offsets, y, row, number * TILE)
            else:
                product_of_row(tile, lines, bits, x, offsets, y, row, number * TILE)
    for row in range(rows if narrow else 0):
        tile = words[first_word + tiles * tile_words :]
        narrow_product_of_row(tile, lines, bits, x, offsets, y, row, tiles * TILE)


def _cell_with(sigmoid: Activation, tanh: Activation) -> Any:
    def cell(gates: Floats, from_below: Floats, bias: Floats, h: Floats, c: Floats) -> None:
        """`gates` comes in as the share of h. Short loops let the CPU overlap their iterations."""
        width = len(h)
        for index in range(3 * width):
            gates[index] = sigmoid(gates[index] + from_below[index] + bias[index])
        i, f, o, g = gates, gates[width:], gates[2 * width :], gates[3 * width :]
        g_from_below, g_bias = from_below[3 * width :], bias[3 * width :]
        for unit in range(width):
            c[unit] = f[unit] * c[unit] + i[unit] * tanh(
                g[unit] + g_from_below[unit] + g_bias[unit]
            )
        for unit in range(width):
            h[unit] = o[unit] * tanh(c[unit])

    return helper(cell)


_float_cell, _integer_cell = _cell_with(sigmoid, tanh), _cell_with(*activations(QUICK))


@helper
def _recur(model: Model, scratch: Scratch, layer: int, h: Floats, backward: bool) -> None:
    """Fill `from_self` for a layer's next step."""
    for row in range(len(h)):
        own = h[row, model.edges[layer] : model.edges[layer + 1]]
        _store(scratch.previous[row], own, model.unit)
    matrix, y = model.matrices[2 * layer + 1], scratch.from_self[min(layer, 1), : len(h)]
    _multiply(model.words, matrix, scratch.previous, scratch.offsets, y, backward)


@helper
def _forward(
    model: Model, scratch: Scratch, tokens: Tokens, h: Floats, c: Floats, turn: int, last: bool
) -> None:
    """Feed tokens [R], a step's rows together, and leave the top layer's h in `scratch.x`.

    The order serves the cache. A layer does all its steps before the next begins. Odd turns read
    the weights backward, starting with those just read; to allow that, the first layer's
    recurrent product is made a turn ahead.
    """
    words, matrices, edges, biases, table, unit, reset = model
    x, from_below = scratch.x, scratch.from_below[: len(tokens)]
    rows, backward = len(h), turn % 2 == 1
    for layer in range(len(edges) - 1):
        begin, end = edges[layer], edges[layer + 1]
        folded = matrices[2 * layer, -1] == 0
        if layer == 0 and not folded:
            for place in range(len(tokens)):
                _store(x[place], table[tokens[place]], unit)
        if layer > 0 and backward:
            _recur(model, scratch, layer, h, backward)
        _multiply(words, matrices[2 * layer], x, scratch.offsets, from_below, backward)

        for first in range(0, len(tokens), rows):
            if first > 0 or turn == 0 or (layer > 0 and not backward):
                _recur(model, scratch, layer, h, first // rows % 2 == 1)
            for row in range(rows):
                token, gates = tokens[first + row], scratch.from_self[min(layer, 1), row]
                own_h, own_c = h[row, begin:end], c[row, begin:end]
                if token == reset:
                    gates[:] = own_c[:] = 0
                below = table[token] if folded else from_below[first + row]
                if unit == 1:
                    _float_cell(gates, below, biases[4 * begin :], own_h, own_c)
                else:
                    _integer_cell(gates, below, biases[4 * begin :], own_h, own_c)
                _store(x[first + row], own_h, unit)
        if not last and layer == (len(edges) - 2 if backward else 0):
            _recur(model, scratch, 0, h, backward)


@helper
def _predict(model: Model, scratch: Scratch, x: Array, logits: Floats, backward: bool) -> None:
    products = scratch.logits[: len(logits)]
    _multiply(model.words, model.matrices[-1], x, scratch.offsets, products, backward)
    bias = model.biases[4 * model.edges[-1] :]
    for row in range(len(logits)):
        target, product = logits[row], products[row]
        for token in range(len(bias)):
            target[token] = product[token] + bias[token]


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
    rows = len(h)
    stride = rows if len(draws) else len(scratch.x) // rows * rows
    unkept = len(tokens) - len(logits)
    for turn, first in enumerate(range(0, len(tokens), stride)):
        end = min(first + stride, len(tokens))
        for row in range(rows if len(draws) else 0):
            draw = draws[first + row]
            tokens[first + row] = pick(logits[row], mask, np.float32(coldness), draw, scratch.odds)
        _forward(model, scratch, tokens[first:end], h, c, turn, end == len(tokens))
        kept = logits if len(draws) else logits[max(0, first - unkept) : max(0, end - unkept)]
        _predict(model, scratch, scratch.x[end - first - len(kept) :], kept, turn % 2 == 1)
