"""The LSTM, compiled. Nothing here checks an index: callers have checked every shape.

Shapes: T steps, B rows, W a layer's width, S the sum of the widths. Tokens are [T * B], with a
step's rows together.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32

from runtime.engines.native.layout import BITS, Model, Scratch
from runtime.engines.native.product import multiply
from runtime.jit import elementary
from runtime.jit.compiler import helper, inlined
from runtime.jit.elementary import Activation, clamp, nearest_integer
from runtime.jit.intrinsics import array_at
from runtime.jit.structs import IntVector
from runtime.model.alphabet import Tokens
from runtime.model.packed import UNIT
from runtime.model.weights import Floats


def _cell_with(sigmoid: Activation, tanh: Activation) -> Any:
    def cell(
        gates: Floats, recurrent: Floats, bias: Floats, keep: f32, h: Floats, c: Floats
    ) -> None:
        """`gates` comes in as the input's share. Short loops let the CPU overlap iterations."""
        width = len(h)
        for index in range(3 * width):
            gates[index] = sigmoid(keep * recurrent[index] + gates[index] + bias[index])
        i, f, o, g = gates, gates[width:], gates[2 * width :], gates[3 * width :]
        g_recurrent, g_bias = recurrent[3 * width :], bias[3 * width :]
        for unit in range(width):
            candidate = tanh(keep * g_recurrent[unit] + g[unit] + g_bias[unit])
            c[unit] = f[unit] * keep * c[unit] + i[unit] * candidate
        for unit in range(width):
            h[unit] = o[unit] * tanh(c[unit])

    return helper(cell)


_float_cell = _cell_with(elementary.sigmoid, elementary.tanh)
_integer_cell = _cell_with(*elementary.activations(elementary.QUICK))


@helper
def copy(target: Floats, source: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@helper
def _store_input(model: Model, words: IntVector, values: Floats) -> None:
    """Write values as a matrix's input."""
    if model.is_float:
        copy(array_at(words, f32, values.shape), values)
        return
    quantized = array_at(words, np.uint8, values.shape)
    for index in range(len(values)):
        steps = nearest_integer(clamp(values[index] * f32(UNIT), f32(UNIT)))
        quantized[index] = steps + model.input_zero


@helper
def _look_up(model: Model, token: int, target: Floats) -> None:
    if model.is_float:
        copy(target, model.float_table[token])
        return
    first = 0
    for band in range(len(model.bands)):
        start, rows, columns = model.bands[band, 0], model.bands[band, 1], model.bands[band, 2]
        row = model.table[start + min(token, rows - 1) * columns :]
        own, scale = target[first : first + columns], model.table_scale[first:]
        for index in range(len(own)):
            own[index] = f32(row[index]) * scale[index]
        first += columns


@helper
def _differ(first: IntVector, second: IntVector) -> bool:
    bits = np.int32(0)
    for index in range(len(first)):
        bits = np.int32(bits | (first[index] ^ second[index]))
    return bits != 0


@helper
def _recur(model: Model, scratch: Scratch, layer: int, h: Floats, backward: bool) -> None:
    """Fill `scratch.recurrent` for a layer's next step.

    Neighbouring rows with one h, such as the children of a prefix in a search, share a product.
    """
    previous, part = scratch.previous, min(layer, 1)
    begin, end = model.edges[layer], model.edges[layer + 1]
    words = end - begin if model.is_float else (end - begin + 3) >> 2
    first, distinct = part * len(previous), 0
    for row in range(len(h)):
        _store_input(model, previous[distinct], h[row, begin:end])
        if distinct == 0 or _differ(previous[distinct, :words], previous[distinct - 1]):
            distinct += 1
        scratch.recurrent_rows[part, row] = first + distinct - 1
    shares = scratch.recurrent[first : first + distinct]
    multiply(model, scratch, 2 * layer + 1, previous, shares, backward)


@helper
def forward(
    model: Model,
    scratch: Scratch,
    tokens: Tokens,
    h: Floats,
    c: Floats,
    reset: int,
    turn: int,
    last: bool,
) -> None:
    """Advance h and c [B, S] over as many tokens as `scratch` has rows, or fewer.

    The order serves the cache. A layer does all its steps before the next begins. Odd turns read
    the weights backward, starting with those just read; to allow that, the first layer's
    recurrent product is made a turn ahead, unless this turn is the `last`.
    """
    x, gates, edges = scratch.x, scratch.gates[: len(tokens)], model.edges
    rows, backward = len(h), turn % 2 == 1
    for place in range(len(tokens)):
        _look_up(model, tokens[place], gates[place])
    for layer in range(len(edges) - 1):
        begin, end = edges[layer], edges[layer + 1]
        if layer > 0 and backward:
            _recur(model, scratch, layer, h, backward)
        if model.matrices[2 * layer, BITS]:  # else the table's row is the input's share already
            for place in range(len(tokens) if layer == 0 else 0):
                _store_input(model, x[place], gates[place, : len(model.table_scale)])
            multiply(model, scratch, 2 * layer, x, gates, backward)

        first = step = 0
        while first < len(tokens):
            if first > 0 or turn == 0 or (layer > 0 and not backward):
                _recur(model, scratch, layer, h, step % 2 == 1)
            for row in range(rows):
                recurrent = scratch.recurrent[scratch.recurrent_rows[min(layer, 1), row]]
                keep = f32(0) if tokens[first + row] == reset else f32(1)
                sums = gates[first + row], recurrent, model.biases[4 * begin :]
                own_h, own_c = h[row, begin:end], c[row, begin:end]
                if model.is_float:
                    _float_cell(*sums, keep, own_h, own_c)
                else:
                    _integer_cell(*sums, keep, own_h, own_c)
                _store_input(model, x[first + row], own_h)
            first, step = first + rows, step + 1
        if not last and layer == (len(edges) - 2 if backward else 0):
            _recur(model, scratch, 0, h, backward)


@helper
def predict(model: Model, scratch: Scratch, first: int, count: int, backward: bool) -> None:
    """Fill `count` rows of `scratch.logits`, for the tokens just fed from place `first` on."""
    logits, bias = scratch.logits[:count], model.output_bias
    first_tier, end = 2 * len(model.edges) - 1, len(model.matrices)
    if end > first_tier + 1:
        projected, own_bias = scratch.gates[:count], model.biases[4 * model.edges[-1] :]
        multiply(model, scratch, first_tier - 1, scratch.x[first:], projected, backward)
        for row in range(count):
            own = projected[row, : len(own_bias)]
            for index in range(len(own)):
                own[index] += own_bias[index]
            _store_input(model, scratch.previous[row], own)
    for tier in range(end - first_tier):
        matrix = end - 1 - tier if backward else first_tier + tier
        x = scratch.x[first:] if matrix == first_tier else scratch.previous[:]
        multiply(model, scratch, matrix, x, logits, backward)
    for row in range(count):
        own = logits[row]
        for token in range(len(bias)):
            own[token] = (own[token] if token < model.vocabulary_size else f32(0)) + bias[token]


@inlined
def logits_of(model: Model, scratch: Scratch, row: int) -> Floats:
    """A row of `scratch.logits`, with -inf after the vocabulary up to a whole vector."""
    return scratch.logits[row, : len(model.output_bias)]
