"""The element-wise half of an LSTM step and its derivative, as vectorized loops.

Arrays are [rows, width]; gates are [rows, 4 * width] in PyTorch's order.
"""

from numpy import float32 as f32

from runtime.engines.native.compiler import entry, helper
from runtime.engines.native.elementary import sigmoid, tanh
from runtime.weights import Floats


@helper
def _blocks(gates: Floats, width: int) -> tuple[Floats, Floats, Floats, Floats]:
    return gates[:width], gates[width:], gates[2 * width :], gates[3 * width :]


@entry
def forward(gates: Floats, c: Floats, c_next: Floats, h_next: Floats) -> None:
    """Open the gates in place, and write the next state."""
    rows, width = c.shape
    for row in range(rows):
        i, f, g, o = _blocks(gates[row], width)
        for gate in (i, f, o):
            for k in range(width):
                gate[k] = sigmoid(gate[k])
        for k in range(width):
            g[k] = tanh(g[k])
        for k in range(width):
            cell = f[k] * c[row, k] + i[k] * g[k]
            c_next[row, k] = cell
            h_next[row, k] = o[k] * tanh(cell)


@entry
def backward(gates: Floats, c: Floats, c_next: Floats, dh: Floats, dc: Floats) -> None:
    """Replace the opened gates by their gradient, and move `dc` from `c_next` back to `c`."""
    rows, width = c.shape
    one = f32(1)
    for row in range(rows):
        i, f, g, o = _blocks(gates[row], width)
        d_cell = dc[row]
        for k in range(width):
            squashed = tanh(c_next[row, k])
            through = dh[row, k] * o[k]
            d_cell[k] += through * (one - squashed * squashed)
            o[k] = through * squashed * (one - o[k])
        for k in range(width):
            admitted, candidate = d_cell[k] * i[k], g[k]
            g[k] = admitted * (one - candidate * candidate)
            i[k] = admitted * candidate * (one - i[k])
        for k in range(width):
            kept = d_cell[k] * f[k]
            f[k] = kept * c[row, k] * (one - f[k])
            d_cell[k] = kept
