"""Many steps a call, with one LSTM op a layer.

Shapes: T steps, B rows, W a layer's width, X the width of its input.
"""

import numpy as np

from export.formats.onnx.step import OnnxBuilder, to_file
from export.spec import ExportSpec
from runtime.model.manifest import Manifest
from runtime.model.packed import UNIT, Dense, Packed
from runtime.model.ports import INPUTS
from runtime.model.weights import GATES, reorder_gates

_ONNX_GATES = "iofg"
_EXTENSION = "com.microsoft"

# The int8 op rounds its input on a grid that spans the values of the whole call, so a score would
# depend on the text after it. Two more columns, which no weight reads, hold the ends of the plain
# step's grid. They lie a little beyond, since an engine's tanh may pass 1 by a last bit.
_GRID_ENDS = np.array([-128, 127], np.float32) / UNIT * (1 + 2**-16)


def serialize(packed: Packed, spec: ExportSpec, manifest: Manifest) -> bytes:
    b = OnnxBuilder()
    b.outputs(*_read(b, packed))
    return to_file(b, manifest, [_EXTENSION] * (spec.precision == "int8"))


def _read(b: OnnxBuilder, packed: Packed) -> tuple[str, str, str]:
    """Every step's logits, and the last h and c."""
    first, second = b.constant([0], np.int64), b.constant([1], np.int64)
    token, all_h, all_c = INPUTS
    x = b.lookup(token, packed)
    h_next, c_next = [], []
    states = zip(b.split(all_h, packed.widths), b.split(all_c, packed.widths), strict=True)
    for layer, state in zip(packed.layers, states, strict=True):
        # The op's states and its output have an axis for the direction.
        y, h, c = _lstm(b, layer, x, *(b.op("Unsqueeze", part, first) for part in state))
        x = b.op("Squeeze", y, second)
        h_next.append(b.op("Squeeze", h, first))
        c_next.append(b.op("Squeeze", c, first))
    return _logits(b, x, packed.output), b.concat(h_next), b.concat(c_next)


def _lstm(b: OnnxBuilder, layer: Dense, x: str, h: str, c: str) -> list[str]:
    """x [T, B, X], h and c [1, B, W] to every step's h [T, 1, B, W], and the last h and c."""
    width = len(layer.bias) // 4
    below = layer.values.shape[1] - width
    order = reorder_gates(np.arange(4 * width, dtype=np.float32), GATES, _ONNX_GATES).astype("i4")
    biases = b.constant([np.pad(layer.bias[order], (0, 4 * width))])
    if layer.bits == 32:
        matrices = [b.constant([part]) for part in np.hsplit(layer.values[order], [below])]
        return b.node("LSTM", [x, *matrices, biases, "", h, c], 3, hidden_size=width)

    # The engine rearranges the loop's matrix as it loads, so the file holds it only once.
    joined = b.op("Gather", b.constant(layer.values), b.constant([order]))
    joined = b.op("Transpose", joined, perm=[0, 2, 1])
    from_below, recurrent = b.node(
        "Split", [joined, b.constant([below, width], np.int64)], 2, axis=1
    )
    more = len(_GRID_ENDS)
    from_below = b.op("Pad", from_below, b.constant([0, 0, 0, 0, more, 0], np.int64))
    x = b.op("Pad", x, b.constant([0, 0, 0, 0, 0, more], np.int64))
    x = b.op("Add", x, b.constant(np.pad(_GRID_ENDS, (below, 0)), np.float32))
    grid = b.constant([layer.scale[order]]), b.constant(np.zeros((1, 4 * width), np.int8))
    inputs = [x, from_below, recurrent, biases, "", h, c, "", *grid, *grid]
    return b.node("DynamicQuantizeLSTM", inputs, 3, domain=_EXTENSION, hidden_size=width)


def _logits(b: OnnxBuilder, x: str, output: Dense) -> str:
    if output.bits == 32:  # `dense` uses Gemm, which takes no third axis
        return b.op("Add", b.op("MatMul", x, b.constant(output.values.T)), b.constant(output.bias))
    return b.dense(x, output, ["logits"])[0]
