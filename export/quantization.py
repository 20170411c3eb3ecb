"""Float weights to the tables and matrices that every format stores.

Shapes: V characters, E embedding width, W a layer's width.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from export.recipes import Recipe
from export.rounding import round_to_nearest, round_with_feedback
from export.samples import Visits
from runtime.packed import UNIT, Dense, Packed
from runtime.weights import Floats, Weights

_BITS = {"float32": 32, "int8": 8, "int4": 4}


def pack(weights: Weights, recipe: Recipe, visits: Visits | None = None) -> Packed:
    """With `visits`, int4 is rounded with error feedback; all else is rounded to nearest."""
    bits = _BITS[recipe.precision]
    table, table_scale, from_table, first_bias = _first_input(weights, recipe)

    def dense(matrix: Floats, bias: Floats, bits: int, *inputs: Floats) -> Dense:
        if bits == 4 and visits:
            return round_with_feedback(matrix, bias, np.hstack(inputs))
        return round_to_nearest(matrix, bias, bits)

    no_state = np.zeros((0, sum(weights.widths)), np.float32)
    seen = visits or Visits(np.zeros(0, np.int32), no_state, no_state)
    edges = np.cumsum(weights.widths)[:-1]
    before, after = np.hsplit(seen.h_before, edges), np.hsplit(seen.h_after, edges)
    below = [(table[seen.tokens] * table_scale)[:, : from_table.shape[1]], *after]
    layers = []
    for index, layer in enumerate(weights.layers):
        from_below, bias = (layer.input, layer.bias) if index else (from_table, first_bias)
        matrix = np.hstack([from_below, layer.recurrent])
        layers.append(dense(matrix, bias, bits, below[index], before[index]))

    # The output layer is the most sensitive, so it goes below 8 bits only where that saves much.
    is_large = 4 * weights.output.size > sum(layer.values.size for layer in layers)
    output_bits = bits if is_large else max(bits, 8)
    output = dense(weights.output, weights.output_bias, output_bits, after[-1])
    return Packed(table, table_scale, tuple(layers), output)


def _first_input(weights: Weights, recipe: Recipe) -> tuple[NDArray[Any], Floats, Floats, Floats]:
    """The table, its scales, the matrix [4W, columns] that reads it, and the first layer's bias."""
    bias = weights.layers[0].bias
    table, matrix = _smallest_factors(weights, may_fold=recipe.activations == "float")
    folded = np.zeros((len(bias), 0), np.float32)
    if recipe.precision == "float32":
        return (
            table,
            np.ones(table.shape[1], np.float32),
            folded if matrix is None else matrix,
            bias,
        )

    # Centre each column and stretch it over the integers; the matrix and the bias undo that.
    middle = (table.max(0) + table.min(0)) / 2
    step = np.maximum(np.abs(table - middle).max(0), 1e-8) / UNIT
    integers = np.rint((table - middle) / step).astype(np.int8)
    if matrix is None:
        return integers, step, folded, bias + middle
    unit = UNIT if recipe.activations == "float" else 128  # the grid of h, which joins these rows
    scale = np.full(len(step), 1 / unit, np.float32)
    return integers, scale, matrix * step * unit, bias + matrix @ middle


def _smallest_factors(weights: Weights, may_fold: bool) -> tuple[Floats, Floats | None]:
    """A table and a matrix whose product is each token's share of the first layer's gates.

    Folding stores the product itself, with no matrix. Integer activations rule that out: the row
    would be added to a sum that has already saturated.
    """
    embedding, matrix = weights.embedding, weights.layers[0].input
    size, gates = weights.vocabulary_size, len(matrix)
    folded_size = size * gates if may_fold else (size + gates) * min(size, gates)
    if embedding is not None and embedding.size + matrix.size < folded_size:
        return embedding, matrix
    product = matrix.T if embedding is None else embedding @ matrix.T
    if may_fold:
        return product, None
    if gates < size:
        return product, np.eye(gates, dtype=np.float32)
    codes = _spread_codes(size)
    return codes, np.linalg.solve(codes, product).T


def _spread_codes(size: int) -> Floats:
    """Orthogonal rows [V, V], from the Hartley transform.

    One-hot rows would need weights far larger than the recurrent ones that share their scale.
    """
    angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
    return np.rint(np.sin(angles + np.pi / 4) * UNIT).astype(np.float32)
