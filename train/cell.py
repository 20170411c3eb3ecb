"""The element-wise half of an LSTM step and its derivative, as vectorized loops.

Arrays are [rows, width]; gates are [rows, 4 * width] in PyTorch's order.
"""

import numba
import numpy as np

from runtime.weights import Floats

_compiled = numba.njit(cache=True, fastmath={"contract", "nsz"}, error_model="numpy")
_F = np.float32
_ZERO, _HALF, _ONE, _LIMIT = _F(0), _F(0.5), _F(1), _F(4.97)


@_compiled
def _tanh(x: np.float32) -> np.float32:
    # Lambert's continued fraction, cut to degree 7. Unlike libm's tanh, it vectorizes.
    x = _LIMIT if x > _LIMIT else x
    x = -_LIMIT if x < -_LIMIT else x
    s = x * x
    above = _F(135135) + s * (_F(17325) + s * (_F(378) + s))
    below = _F(135135) + s * (_F(62370) + s * (_F(3150) + s * _F(28)))
    return x * above / below


@_compiled
def forward(gates: Floats, c: Floats, c_next: Floats, h_next: Floats) -> None:
    """Open the gates in place, and write the next state."""
    rows, width = c.shape
    for row in range(rows):
        blocks = gates[row].reshape(4, width)
        for block in range(4):
            gate = blocks[block]
            scale, shift = (_ONE, _ZERO) if block == 2 else (_HALF, _HALF)
            for k in range(width):
                gate[k] = _tanh(gate[k] * scale) * scale + shift
        i, f, g, o = blocks[0], blocks[1], blocks[2], blocks[3]
        for k in range(width):
            cell = f[k] * c[row, k] + i[k] * g[k]
            c_next[row, k] = cell
            h_next[row, k] = o[k] * _tanh(cell)


@_compiled
def backward(gates: Floats, c: Floats, c_next: Floats, dh: Floats, dc: Floats) -> None:
    """Replace the opened gates by their gradient, and move `dc` from `c_next` back to `c`."""
    rows, width = c.shape
    for row in range(rows):
        blocks = gates[row].reshape(4, width)
        i, f, g, o = blocks[0], blocks[1], blocks[2], blocks[3]
        d_cell = dc[row]
        for k in range(width):
            squashed = _tanh(c_next[row, k])
            through = dh[row, k] * o[k]
            d_cell[k] += through * (_ONE - squashed * squashed)
            o[k] = through * squashed * (_ONE - o[k])
        for k in range(width):
            admitted, candidate = d_cell[k] * i[k], g[k]
            g[k] = admitted * (_ONE - candidate * candidate)
            i[k] = admitted * candidate * (_ONE - i[k])
        for k in range(width):
            kept = d_cell[k] * f[k]
            f[k] = kept * c[row, k] * (_ONE - f[k])
            d_cell[k] = kept
