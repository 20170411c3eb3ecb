"""The LSTM, compiled. Nothing here checks an index: the engine has checked every shape.

Shapes: T steps, B rows, R = T * B, V characters, W a layer's width, S the sum of the widths.
"""

from typing import Any

import numpy as np

from runtime.decode.draws import Draws
from runtime.engines.native.cell import float_cell, integer_cell, store
from runtime.engines.native.memory import Model, Scratch
from runtime.engines.native.picking import pick
from runtime.engines.native.product import multiply
from runtime.jit.compiler import entry, inlined
from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats


@inlined
def _recur(model: Model, scratch: Scratch, layer: int, h: Floats, backward: bool) -> None:
    """Fill `from_self` for a layer's next step."""
    for row in range(len(h)):
        own = h[row, model.edges[layer] : model.edges[layer + 1]]
        store(scratch.previous[row], own, model.unit)
    multiply(model, scratch, 2 * layer + 1, 0, len(h), backward)


@inlined
def _forward(
    model: Model, scratch: Scratch, tokens: Tokens, h: Floats, c: Floats, turn: int, last: bool
) -> None:
    """Feed tokens [R], a step's rows together, and leave the top layer's h in `scratch.x`.

    The order serves the cache. A layer does all its steps before the next begins. Odd turns read
    the weights backward, starting with those just read; to allow that, the first layer's
    recurrent product is made a turn ahead.
    """
    _, matrices, edges, biases, table, unit, reset = model
    x, from_below = scratch.x, scratch.from_below
    rows, backward = len(h), turn % 2 == 1
    for layer in range(len(edges) - 1):
        begin, end = edges[layer], edges[layer + 1]
        folded = matrices[2 * layer, -1] == 0
        if layer == 0 and not folded:
            for place in range(len(tokens)):
                store(x[place], table[tokens[place]], unit)
        if layer > 0 and backward:
            _recur(model, scratch, layer, h, backward)
        if not folded:
            multiply(model, scratch, 2 * layer, 0, len(tokens), backward)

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
                    float_cell(gates, below, biases[4 * begin :], own_h, own_c)
                else:
                    integer_cell(gates, below, biases[4 * begin :], own_h, own_c)
                store(x[first + row], own_h, unit)
        if not last and layer == (len(edges) - 2 if backward else 0):
            _recur(model, scratch, 0, h, backward)


@inlined
def _predict(
    model: Model, scratch: Scratch, first_row: int, logits: Floats, backward: bool
) -> None:
    multiply(model, scratch, len(model.matrices) - 1, first_row, len(logits), backward)
    bias = model.biases[4 * model.edges[-1] :]
    for row in range(len(logits)):
        target, product = logits[row], scratch.logits[row]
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
    inverse_temperature: float,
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
            tokens[first + row] = pick(
                logits[row], mask, np.float32(inverse_temperature), draw, scratch.odds
            )
        _forward(model, scratch, tokens[first:end], h, c, turn, end == len(tokens))
        kept = logits if len(draws) else logits[max(0, first - unkept) : max(0, end - unkept)]
        if len(kept):
            _predict(model, scratch, end - first - len(kept), kept, turn % 2 == 1)
