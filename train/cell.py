"""The element-wise half of an LSTM step and its derivative, as vectorized loops.

States are [B, W]. `gates` and `from_h` are [B, 4W], in PyTorch's order.
`keeps` [B] is 0 for a row whose state is zeroed before this step, and 1 otherwise.
"""

from numpy import float32 as f32

from runtime.engines.native.compiler import entry, inlined
from runtime.engines.native.elementary import sigmoid, tanh
from runtime.weights import Floats


@inlined
def _quarters(row: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    width = len(row) // 4
    return row[:width], row[width : 2 * width], row[2 * width : 3 * width], row[3 * width :]


@entry
def forward(
    gates: Floats, from_h: Floats, keeps: Floats, c: Floats, c_next: Floats, h_next: Floats
) -> None:
    """Open the gates in place, and write the next state."""
    rows, width = c.shape
    for row in range(rows):
        keep = keeps[row]
        i, f, g, o = _quarters(gates[row])
        to_i, to_f, to_g, to_o = _quarters(from_h[row])
        for gate, share in ((i, to_i), (f, to_f), (o, to_o)):
            for k in range(width):
                gate[k] = sigmoid(gate[k] + keep * share[k])
        for k in range(width):
            g[k] = tanh(g[k] + keep * to_g[k])
        for k in range(width):
            cell = f[k] * keep * c[row, k] + i[k] * g[k]
            c_next[row, k] = cell
            h_next[row, k] = o[k] * tanh(cell)


@entry
def backward(
    gates: Floats, keeps: Floats, c: Floats, c_next: Floats, dh: Floats, dc: Floats
) -> None:
    """Replace the opened gates by their gradient, and move `dc` from `c_next` back to `c`."""
    rows, width = c.shape
    one = f32(1)
    for row in range(rows):
        keep, d_cell = keeps[row], dc[row]
        i, f, g, o = _quarters(gates[row])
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
            kept = d_cell[k] * f[k] * keep
            f[k] = kept * c[row, k] * (one - f[k])
            d_cell[k] = kept


@entry
def pass_back(to_h: Floats, keeps: Floats, dh: Floats) -> None:
    """Add what the gates pass back to the h that they read."""
    rows, width = dh.shape
    for row in range(rows):
        if keeps[row]:
            for k in range(width):
                dh[row, k] += to_h[row, k]
