"""Float weights to the tables and matrices that every format stores.

Shapes: V characters, E embedding width, W a layer's width.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from export.quantize.blocks import round_in_blocks
from export.quantize.gptq import round_with_feedback
from export.quantize.sensitivity import measure
from export.recipes import Recipe
from runtime.model.alphabet import Tokens
from runtime.model.packed import PAIR_LIMIT, UNIT, Dense, Packed
from runtime.model.weights import Floats, Weights

_BITS = {"float32": 32, "int8": 8, "int4": 4}
_UNSEEN_SHARE = 0.2  # of the mean count, added to each character's: other text favours others
_STRETCHES = np.linspace(1, 1.1, 100, dtype=np.float32)  # the steps to try for a table's column


def pack(weights: Weights, recipe: Recipe) -> Packed:
    """Every weight rounded to nearest."""
    return _rounded(_joined(weights, recipe), _BITS[recipe.precision])


def pack_with_feedback(
    weights: Weights, recipe: Recipe, tokens: Tokens, reset: int | None, in_blocks: bool = False
) -> Packed:
    """As `pack`, but calibrated on tokens [T, B]. In an int4 file, only the int4 matrices are."""
    bits = _BITS[recipe.precision]
    counts = np.bincount(tokens.ravel(), minlength=weights.vocabulary_size)
    counts = counts + _UNSEEN_SHARE * counts.mean()
    exact = _joined(weights, recipe, (counts / counts.sum()).astype("f4") if bits == 8 else None)
    nearest = map(round_in_blocks, exact.matrices) if in_blocks else _rounded(exact, bits).matrices
    seen = measure(exact, tokens, reset)
    *layers, output = (
        round_with_feedback(dense.values, rounded, seen[dense]) if rounded.bits == bits else rounded
        for dense, rounded in zip(exact.matrices, nearest, strict=True)
    )
    return replace(exact, layers=tuple(layers), output=output)


def _rounded(exact: Packed, bits: int) -> Packed:
    layers = tuple(round_to_nearest(layer.values, layer.bias, bits) for layer in exact.layers)
    # The output layer is the most sensitive, so it goes below 8 bits only where that saves much.
    is_large = 4 * exact.output.values.size > sum(layer.values.size for layer in layers)
    output = round_to_nearest(
        exact.output.values, exact.output.bias, bits if is_large else max(bits, 8)
    )
    return replace(exact, layers=layers, output=output)


def round_to_nearest(matrix: Floats, bias: Floats, bits: int) -> Dense:
    if bits == 32:
        return Dense(matrix, np.ones_like(bias), bias, bits)
    scale = _widest_scale(matrix, bias, bits)
    return Dense(np.rint(matrix / scale[:, None]).astype(np.int8), scale, bias, bits)


def _widest_scale(matrix: Floats, bias: Floats, bits: int) -> Floats:
    """The smallest scale that clips nothing."""
    scale = np.abs(matrix).max(1) / (UNIT if bits == 8 else 7)
    if bits == 8:
        pairs = np.abs(matrix[:, 1:] + matrix[:, :-1]).max(1, initial=0)
        scale = np.maximum(scale, pairs / (PAIR_LIMIT - 1))  # rounding the two adds 1 at most
    # The floor keeps the bias, in units of the scale, inside an integer engine's accumulator.
    return np.maximum(scale, np.maximum(np.abs(bias) * 2**-14, 1e-8))


def _joined(weights: Weights, recipe: Recipe, frequencies: Floats | None = None) -> Packed:
    """The final table, and each layer as one float matrix."""
    table, table_scale, from_table, first_bias = _first_input(weights, recipe, frequencies)
    first, *others = weights.layers
    folded = from_table is None
    from_table = first.input[:, :0] if from_table is None else from_table
    layers = tuple(
        round_to_nearest(np.hstack([layer.input, layer.recurrent]), layer.bias, 32)
        for layer in (replace(first, input=from_table, bias=first_bias), *others)
    )
    output = round_to_nearest(weights.output, weights.output_bias, 32)
    return Packed(table, table_scale, layers, output, folded)


def _first_input(
    weights: Weights, recipe: Recipe, frequencies: Floats | None
) -> tuple[NDArray[Any], Floats, Floats | None, Floats]:
    """The table, its scales, the matrix that reads it unless it is folded, and the first bias."""
    bias = weights.layers[0].bias
    table, matrix = _smallest_factors(
        weights, may_fold=recipe.activations == "float" and not recipe.fused
    )
    if recipe.precision == "float32":
        return table, np.ones(table.shape[1], np.float32), matrix, bias

    # Centre each column and stretch it over the integers; the matrix and the bias undo that.
    middle = (table.max(0) + table.min(0)) / 2
    step = np.maximum(np.abs(table - middle).max(0), 1e-8) / UNIT
    if frequencies is not None:
        step = _best_steps(table - middle, step, frequencies)
    integers = np.rint((table - middle) / step).astype(np.int8)
    if frequencies is not None:
        middle = frequencies @ (table - integers * step)  # so that the mean error is zero
    if matrix is None:
        return integers, step, None, bias + middle
    unit = UNIT if recipe.activations == "float" else 128  # the grid of h, which joins these rows
    scale = np.full(len(step), 1 / unit, np.float32)
    return integers, scale, matrix * step * unit, bias + matrix @ middle


def _best_steps(table: Floats, least: Floats, frequencies: Floats) -> Floats:
    """For each column, the step whose multiples lie nearest to the common characters' values."""
    costs = []
    for step in np.outer(_STRETCHES, least):
        errors = table - np.rint(table / step) * step
        costs.append(frequencies @ np.square(errors - frequencies @ errors))
    return least * _STRETCHES[np.argmin(costs, 0)]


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
