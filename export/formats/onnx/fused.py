"""Many steps a call, with one LSTM op a layer.

The int8 op quantizes its input and h over the range that they have in the whole batch, so rows
would affect each other. To fix that range, the table and each layer get two more units, which no
weight reads and which always hold the lowest and the highest possible value.

Shapes: T steps, B rows, W a layer's width, X the width of its input.
"""

from dataclasses import replace

import numpy as np

from export.formats.onnx.step import OnnxBuilder, to_file
from export.spec import ExportSpec
from runtime.model.manifest import Manifest
from runtime.model.packed import UNIT, Dense, Packed
from runtime.model.ports import INPUTS
from runtime.model.weights import GATES

_ONNX_GATES = "iofg"
_EXTENSION = "com.microsoft"

# ONNX Runtime's tanh and sigmoid overshoot 1 in their last bits. They peak at these inputs, on
# CPUs with fused multiply-add, so no other unit's h can exceed that of the two pinned ones.
_TANH_PEAK, _SIGMOID_PEAK = 8.475540161132812, 17.482065200805664
_PINNED_BIAS = {"i": 0, "o": _SIGMOID_PEAK, "f": 100, "g": 0}  # c never changes


def serialize(packed: Packed, spec: ExportSpec, manifest: Manifest) -> bytes:
    b, (token, all_h, all_c) = OnnxBuilder(), INPUTS
    is_int8 = spec.precision == "int8"
    x = b.op("Gather", _pinned_table(b, packed) if is_int8 else b.table(packed), token)
    states = zip(b.split(all_h, packed.widths), b.split(all_c, packed.widths), strict=True)
    ends = []
    for layer, width, state in zip(packed.layers, packed.widths, states, strict=True):
        # The op's results have an axis for the direction.
        y, *end = (_int8_lstm if is_int8 else _float_lstm)(b, layer, width, x, *state)
        x = b.op("Squeeze", y, b.constant([1], np.int64))
        ends.append(end)
    h, c = (
        b.op("Squeeze", b.op("Concat", *parts, axis=2), b.constant([0], np.int64))
        for parts in zip(*ends, strict=True)
    )
    b.outputs(_logits(b, x, packed), h, c)
    return to_file(b, manifest, [_EXTENSION] * is_int8)


def _pinned_table(b: OnnxBuilder, packed: Packed) -> str:
    ends = np.pad(
        np.array([-128, 127], np.float32) * np.float32(1 / UNIT), (len(packed.table_scale), 0)
    )
    return b.op(
        "Add", b.op("Pad", b.table(packed), b.constant([0, 0, 0, 2], np.int64)), b.constant(ends)
    )


def _logits(b: OnnxBuilder, x: str, packed: Packed) -> str:
    def product(x: str, dense: Dense, pinned: int = 0) -> str:
        if dense.bits == 32:  # `b.product` uses Gemm, which takes no third axis
            return b.op(
                "Add", b.op("MatMul", x, b.constant(dense.values.T)), b.constant(dense.bias)
            )
        padded = replace(dense, values=np.pad(dense.values, [(0, 0), (0, pinned)]))
        return b.product(x, padded, b.constant(dense.bias))

    tiers = [product(x, packed.outputs[0], pinned=2)]
    if not packed.projection:
        return tiers[0]
    x = product(x, packed.projection, pinned=2)
    for output in packed.outputs[1:]:
        bounds = (b.constant([value], np.int64) for value in (0, output.values.shape[1], 2))
        tiers.append(product(b.op("Slice", x, *bounds), output))
    return b.op("Concat", *tiers, axis=2)


def _gate_rows(width: int) -> np.ndarray:
    """A layer's row numbers [4, W], in ONNX's order of gates."""
    return np.arange(4 * width).reshape(4, width)[list(map(GATES.index, _ONNX_GATES))]


def _float_lstm(b: OnnxBuilder, layer: Dense, width: int, x: str, h: str, c: str) -> list[str]:
    """x [T, B, X], h and c [B, W] to every step's h [T, 1, B, W], and the last h and c."""
    rows = _gate_rows(width).ravel()
    matrices = [b.constant([part]) for part in np.hsplit(layer.values[rows], [-width])]
    biases = b.constant([np.pad(layer.bias[rows], (0, 4 * width))])
    h, c = (b.op("Unsqueeze", part, b.constant([0], np.int64)) for part in (h, c))
    return b.node("LSTM", [x, *matrices, biases, "", h, c], 3, hidden_size=width)


def _int8_lstm(b: OnnxBuilder, layer: Dense, width: int, x: str, h: str, c: str) -> list[str]:
    """As `_float_lstm`, but x and every step's h end in the two pinned units."""
    rows, padded = _gate_rows(width), width + 2
    matrices = [
        b.constant([np.pad(part, [(0, 0), (0, 2), (0, 2)]).reshape(4 * padded, -1).T])
        for part in np.dsplit(layer.values[rows], [-width])
    ]
    bias = np.hstack([layer.bias[rows], [[_PINNED_BIAS[gate]] * 2 for gate in _ONNX_GATES]])
    biases = b.constant([np.pad(bias.ravel(), (0, 4 * padded))], np.float32)
    scale = b.constant([np.pad(layer.scale[rows], [(0, 0), (0, 2)], "edge").ravel()])
    qparams = scale, b.constant(np.zeros((1, 4 * padded), np.int8))

    # The engine computes the pinned h, so that the first step has the very bits of the later ones.
    pinned_c = b.constant([[np.pad([-_TANH_PEAK, _TANH_PEAK], (width, 0))]], np.float32)
    gate = b.op("Sigmoid", b.constant(_SIGMOID_PEAK, np.float32))
    pinned_h, pads = b.op("Mul", gate, b.tanh(pinned_c)), b.constant([0, 0, 0, 2], np.int64)
    h, c = b.op("Add", b.op("Pad", h, pads), pinned_h), b.op("Add", b.op("Pad", c, pads), pinned_c)
    inputs = [x, *matrices, biases, "", h, c, "", *qparams, *qparams]
    y, *end = b.node("DynamicQuantizeLSTM", inputs, 3, domain=_EXTENSION, hidden_size=padded)
    bounds = [b.constant([value], np.int64) for value in (0, width, 2)]
    return [y, *(b.op("Slice", part, *bounds) for part in end)]
