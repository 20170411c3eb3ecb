"""The memory that the kernel works on.

Shapes: R rows of scratch space, V characters, P that number rounded up to whole vectors,
S the sum of the layer widths.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from runtime.engines.native.instructions import Tiling
from runtime.engines.native.tiles import NARROW_TILE, tile_matrix
from runtime.jit.structs import (
    CACHE_LINE,
    Directory,
    FloatMatrix,
    FloatVector,
    Int8Vector,
    Int64Matrix,
    IntMatrix,
    IntVector,
    Struct,
)
from runtime.model.packed import UNIT, Packed

FIRST_WORD, WIDE_TILES, NARROW_TILES, LINES, BITS, FIRST_OUTPUT = range(6)  # of `Model.matrices`


class Model(Struct):
    """Never written, so threads share it."""

    words: IntVector  # the tiles of every matrix
    # A row for each layer's input and recurrent matrix, the projection, then each tier of the
    # output layer. A matrix that the model lacks, as after a folded table, is all zeros.
    matrices: IntMatrix
    edges: IntVector  # where each layer's part of the state begins, then S
    biases: FloatVector  # of all layers, then of the projection
    output_bias: FloatVector  # [P], ending in -inf
    table: Int8Vector  # its bands in turn
    bands: IntMatrix  # where each begins, its rows and its columns; none in a float32 model
    table_scale: FloatVector
    float_table: FloatMatrix  # no rows in an integer model
    is_float: int
    vocabulary_size: int
    reset: int  # the token, or -1
    tile_width: int
    tile_depth: int
    header_rows: int
    input_zero: int
    wide_inputs: int


class Scratch(Struct):
    """Holds nothing between calls."""

    x: IntMatrix  # [R, words of the widest input]: what a layer reads from below
    previous: IntMatrix  # the same, for what it reads of its own h
    wide: IntMatrix  # [R, twice those words, or 0]: a product's inputs, where the CPU widens them
    offsets: IntVector  # [R], added to a row's integer sums
    gates: FloatMatrix  # [R, 4 * widest layer]: the input's share, then the gates
    recurrent: FloatMatrix  # [2R, the same]: the share of h, in the first layer and in another
    recurrent_rows: IntMatrix  # [2, R]: where in `recurrent` each row's share is
    logits: FloatMatrix  # [R, P or more]
    masked: FloatVector  # [P]
    odds: IntVector  # [P]
    jobs: Int64Matrix  # a cache line for each thread; see `product`


model_at, scratch_at = Model.opener(), Scratch.opener()


def padded(vocabulary_size: int) -> int:
    return -(-vocabulary_size // NARROW_TILE) * NARROW_TILE


def model_fields(packed: Packed, reset: int | None, tiling: Tiling) -> dict[str, Any]:
    is_float, size = packed.outputs[0].bits == 32, len(packed.table)
    parts = []
    for dense, width in zip(packed.layers, packed.widths, strict=True):
        parts += [(dense, dense.values[:, :-width]), (dense, dense.values[:, -width:])]
    projection = packed.projection or replace(packed.outputs[0], values=np.empty(0))
    parts += [(dense, dense.values) for dense in (projection, *packed.outputs)]
    bands = [] if is_float else [band for band, _ in packed.bands]
    starts = np.cumsum([0, *(band.size for band in bands)])
    output_bias = np.concatenate([dense.bias for dense in packed.outputs])

    words, matrices = [np.empty(0, np.int32)], np.zeros((len(parts), 6), np.int32)
    matrices[-len(packed.outputs) :, FIRST_OUTPUT] = 0, *packed.tiers
    for matrix, (dense, values) in zip(matrices, parts, strict=True):
        if values.size:
            scale = dense.scale / np.float32(1 if is_float else UNIT)
            tiles, *counts = tile_matrix(values, scale, dense.bits, tiling)
            matrix[:FIRST_OUTPUT] = sum(map(len, words)), *counts, dense.bits
            words.append(tiles)
    return {
        "words": np.concatenate(words),
        "matrices": matrices,
        "edges": np.cumsum([0, *packed.widths]),
        "biases": np.concatenate([d.bias for d in (*packed.layers, packed.projection) if d]),
        "output_bias": np.pad(output_bias, (0, padded(size) - size), constant_values=-np.inf),
        "table": np.concatenate([np.empty(0, np.int8), *(band.ravel() for band in bands)]),
        "bands": np.reshape(
            [(at, *band.shape) for at, band in zip(starts, bands, strict=False)], (-1, 3)
        ),
        "table_scale": packed.table_scale,
        "float_table": packed.real_table() if is_float else packed.table[:0],
        "is_float": is_float,
        "vocabulary_size": size,
        "reset": -1 if reset is None else reset,
        "tile_width": tiling.width,
        "tile_depth": tiling.depth,
        "header_rows": tiling.header_rows,
        "input_zero": tiling.input_zero,
        "wide_inputs": tiling.wide_inputs,
    }


def plan_scratch(model: dict[str, Any], rows: int, threads: int) -> tuple[Directory, int]:
    """Rows are padded to whole tiles and lines, which the kernel reads and writes entire."""
    _, wide, narrow, lines, bits, first_output = model["matrices"].T
    outputs = (first_output + wide * model["tile_width"] + narrow * NARROW_TILE).tolist()
    words = int((lines * model["tile_depth"] * np.where(bits == 4, 2, 1)).max())
    size, line = len(model["output_bias"]), CACHE_LINE // 4
    # The spare cache line keeps rows from falling into the same cache sets.
    gates = (
        -(-max(*outputs[: 2 * len(model["edges"]) - 2], len(model["table_scale"])) // line) * line
        + line
    )
    return Scratch.plan(
        {
            "x": (rows, words),
            "previous": (rows, words),
            "wide": (rows, 2 * words * model["wide_inputs"]),
            "offsets": (rows,),
            "gates": (rows, gates),
            "recurrent": (2 * rows, gates),
            "recurrent_rows": (2, rows),
            "logits": (rows, max(size, outputs[-1])),
            "masked": (size,),
            "odds": (size,),
            "jobs": (threads if threads > 1 else 0, CACHE_LINE // 8),
        }
    )
