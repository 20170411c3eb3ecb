"""Float weights to the tables and matrices that every format stores.

Shapes: V characters, E embedding width, W a layer's width.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from export.quantize.blocks import round_in_blocks
from export.quantize.gptq import round_gptq
from export.quantize.sensitivity import collect_stats
from export.spec import ExportSpec
from runtime.model.alphabet import Tokens
from runtime.model.packed import PAIR_LIMIT, UNIT, Dense, Packed
from runtime.model.weights import Floats, Weights, tier_blocks

_BITS = {"float32": 32, "int8": 8, "int4": 4}
_SMOOTHING = 0.2  # added to each character's count, as a share of the mean count
_SCALE_FACTORS = np.linspace(1, 1.1, 100, dtype=np.float32)  # to try on each column of the table


def pack(weights: Weights, spec: ExportSpec) -> Packed:
    """Every weight rounded to nearest."""
    return _rounded(_joined(weights, spec), _BITS[spec.precision])


def pack_gptq(
    weights: Weights, spec: ExportSpec, tokens: Tokens, reset: int | None, in_blocks: bool = False
) -> Packed:
    """As `pack`, but by GPTQ on tokens [T, B]. An int4 file's int8 matrices round to nearest."""
    bits = _BITS[spec.precision]
    counts = np.bincount(tokens.ravel(), minlength=weights.vocabulary_size)
    counts = counts + _SMOOTHING * counts.mean()
    exact = _joined(weights, spec, (counts / counts.sum()).astype("f4") if bits == 8 else None)
    nearest = map(round_in_blocks, exact.matrices) if in_blocks else _rounded(exact, bits).matrices
    stats = collect_stats(exact, tokens, reset)
    return _with_matrices(
        exact,
        [
            round_gptq(dense.values, rounded, stats[dense]) if rounded.bits == bits else rounded
            for dense, rounded in zip(exact.matrices, nearest, strict=True)
        ],
    )


def _with_matrices(packed: Packed, matrices: list[Dense]) -> Packed:
    depth, projection = len(packed.layers), packed.projection and matrices.pop()
    layers, outputs = tuple(matrices[:depth]), tuple(matrices[depth:])
    return replace(packed, layers=layers, outputs=outputs, projection=projection)


def _rounded(exact: Packed, bits: int) -> Packed:
    # The output layer is the most sensitive, so it goes below 8 bits only where that saves much.
    inner, outer = (sum(d.values.size for d in part) for part in (exact.layers, exact.outputs))
    output_bits = bits if 4 * outer > inner and not exact.tiers else max(bits, 8)
    sizes = [bits if dense in exact.layers else output_bits for dense in exact.matrices]
    matrices = zip(exact.matrices, sizes, strict=True)
    return _with_matrices(exact, [round_to_nearest(d.values, d.bias, size) for d, size in matrices])


def round_to_nearest(matrix: Floats, bias: Floats, bits: int) -> Dense:
    if bits == 32:
        return Dense(matrix, np.ones_like(bias), bias, bits)
    scale = _row_scales(matrix, bias, bits)
    return Dense(np.rint(matrix / scale[:, None]).astype(np.int8), scale, bias, bits)


def _row_scales(matrix: Floats, bias: Floats, bits: int) -> Floats:
    """The smallest scale that clips nothing."""
    scale = np.abs(matrix).max(1) / (UNIT if bits == 8 else 7)
    if bits == 8:
        pairs = np.abs(matrix[:, 1:] + matrix[:, :-1]).max(1, initial=0)
        scale = np.maximum(scale, pairs / (PAIR_LIMIT - 1))  # rounding the two adds 1 at most
    # The floor keeps the bias, in units of the scale, inside an integer engine's accumulator.
    return np.maximum(scale, np.maximum(np.abs(bias) * 2**-14, 1e-8))


def _joined(weights: Weights, spec: ExportSpec, frequencies: Floats | None = None) -> Packed:
    """The final table, and each layer as one float matrix."""
    table, table_scale, from_table, first_bias = _first_input(weights, spec, frequencies)
    first, *others = weights.layers
    folded = from_table is None
    from_table = first.input[:, :0] if from_table is None else from_table
    layers = tuple(
        round_to_nearest(np.hstack([layer.input, layer.recurrent]), layer.bias, 32)
        for layer in (replace(first, input=from_table, bias=first_bias), *others)
    )
    outputs, projection = _output_tiers(weights)
    return Packed(table, table_scale, layers, outputs, folded, weights.tiers, projection)


def _output_tiers(weights: Weights) -> tuple[tuple[Dense, ...], Dense | None]:
    """The output layer of each tier, and the projection that all but the first read."""
    output, bias = weights.output, weights.output_bias
    if weights.projection is None:
        return (round_to_nearest(output, bias, 32),), None
    (first, _), *later = tier_blocks(weights.tiers, *output.shape)
    rows = weights.projection[: later[0][1]]
    # Every matrix must read values inside (-1, 1), which no h can take a row beyond.
    bounds = np.maximum(np.abs(rows).sum(1), 1e-8)
    parts = [(first, output[first] @ weights.projection)]
    parts += [(tokens, output[tokens, :used] * bounds[:used]) for tokens, used in later]
    outputs = tuple(round_to_nearest(matrix, bias[tokens], 32) for tokens, matrix in parts)
    return outputs, round_to_nearest(rows / bounds[:, None], np.zeros_like(bounds), 32)


def _first_input(
    weights: Weights, spec: ExportSpec, frequencies: Floats | None
) -> tuple[NDArray[Any], Floats, Floats | None, Floats]:
    """The table, its scales, the matrix that reads it unless it is folded, and the first bias."""
    bias = weights.layers[0].bias
    table, matrix = _smallest_factors(
        weights, may_fold=spec.activations == "float" and not spec.fused
    )
    if spec.precision == "float32":
        return table, np.ones(table.shape[1], np.float32), matrix, bias

    # Centre each column and scale it to int8; the matrix and the bias undo that.
    # The zeros of tiers must stay zeros.
    centre = (table.max(0) + table.min(0)) / 2 * (not weights.tiers)
    scales = np.maximum(np.abs(table - centre).max(0), 1e-8) / UNIT
    if frequencies is not None:
        scales = _best_table_scales(table - centre, scales, frequencies)
    integers = np.rint((table - centre) / scales).astype(np.int8)
    if frequencies is not None:
        centre = frequencies @ (table - integers * scales)  # so that the mean error is zero
    if matrix is None:
        return integers, scales, None, bias + centre
    unit = UNIT if spec.activations == "float" else 128  # as for h: one product reads both
    scale = np.full(len(scales), 1 / unit, np.float32)
    return integers, scale, matrix * scales * unit, bias + matrix @ centre


def _best_table_scales(table: Floats, least: Floats, frequencies: Floats) -> Floats:
    """For each column, the scale whose multiples lie nearest to the common characters' values."""
    costs = []
    for scales in np.outer(_SCALE_FACTORS, least):
        errors = table - np.rint(table / scales) * scales
        costs.append(frequencies @ np.square(errors - frequencies @ errors))
    return least * _SCALE_FACTORS[np.argmin(costs, 0)]


def _smallest_factors(weights: Weights, may_fold: bool) -> tuple[Floats, Floats | None]:
    """A table and a matrix whose product is each token's share of the first layer's gates.

    Folding stores the product itself, with no matrix. Integer activations rule that out: the row
    would be added to a sum that has already saturated.
    """
    embedding, matrix = weights.embedding, weights.layers[0].input
    size, gates = weights.vocabulary_size, len(matrix)
    folded_size = size * gates if may_fold else (size + gates) * min(size, gates)
    if embedding is not None and (weights.tiers or embedding.size + matrix.size < folded_size):
        return embedding, matrix
    product = matrix.T if embedding is None else embedding @ matrix.T
    if may_fold:
        return product, None
    if gates < size:
        return product, np.eye(gates, dtype=np.float32)
    codes = _orthogonal_codes(size)
    return codes, np.linalg.solve(codes, product).T


def _orthogonal_codes(size: int) -> Floats:
    """Orthogonal rows [V, V], from the Hartley transform.

    One-hot rows would need weights far larger than the recurrent ones that share their scale.
    """
    angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size)) / size
    return np.rint(np.sin(angles + np.pi / 4) * UNIT).astype(np.float32)
