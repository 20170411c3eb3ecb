"""The element-wise half of an LSTM step and its derivative, as vectorized loops.

States are [B, W], and gates are [B, 4W] in PyTorch's order. `keeps` [B] is 0 for a row whose state
is zeroed before this step, and 1 otherwise. What a matrix product reads or writes is `Operands`.
"""

from typing import Any

import numpy as np
from numba import extending, types
from numpy import float32 as f32
from numpy.typing import NDArray

from runtime.engines.native.intrinsics import bits_to_float, float_to_bits
from runtime.jit.compiler import entry, inlined
from runtime.jit.elementary import sigmoid, tanh
from runtime.model.weights import Floats

Operands = NDArray[Any]  # float32, or the bits of bfloat16 as int16


def _read(operand: Any) -> Any:
    """An operand as a float32. numba picks the body below, by type."""


def _write(operands: Operands, index: int, value: f32) -> None:
    """The reverse, rounding to nearest."""


@extending.overload(_read, strict=False)
def _read_for(operand: Any) -> Any:
    if operand == types.float32:
        return lambda operand: operand
    return lambda operand: bits_to_float(np.int32(operand << 16))


@extending.overload(_write, strict=False)
def _write_for(operands: Any, index: Any, value: Any) -> Any:
    def exact(operands: Operands, index: int, value: f32) -> None:
        operands[index] = value

    def rounded(operands: Operands, index: int, value: f32) -> None:
        operands[index] = np.int32(float_to_bits(value) + 0x8000) >> 16

    return exact if operands.dtype == types.float32 else rounded


@inlined
def _quarters(row: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    width = len(row) // 4
    return row[:width], row[width : 2 * width], row[2 * width : 3 * width], row[3 * width :]


@inlined
def _store(operands: Operands, values: Floats) -> None:
    for k in range(len(values)):
        _write(operands, k, values[k])


@entry
def forward(
    gates: Operands,
    from_h: Operands,
    keeps: Floats,
    c: Floats,
    c_next: Floats,
    h_next: Floats,
    h_operands: Operands,
    scratch: Floats,
) -> None:
    """Open the gates in place, and write the next state. `scratch` is [4W]."""
    rows, width = c.shape
    i, f, g, o = _quarters(scratch)
    for row in range(rows):
        keep, below, own = keeps[row], gates[row], from_h[row]
        for k in range(4 * width):
            scratch[k] = _read(below[k]) + keep * _read(own[k])
        for gate in (i, f, o):
            for k in range(width):
                gate[k] = sigmoid(gate[k])
        for k in range(width):
            g[k] = tanh(g[k])
        for k in range(width):
            cell = f[k] * keep * c[row, k] + i[k] * g[k]
            c_next[row, k] = cell
            h_next[row, k] = o[k] * tanh(cell)
        _store(gates[row], scratch)
        _store(h_operands[row], h_next[row])


@entry
def backward(
    gates: Operands,
    keeps: Floats,
    c: Floats,
    c_next: Floats,
    dh: Floats,
    dc: Floats,
    scratch: Floats,
) -> None:
    """Replace the opened gates by their gradient, and move `dc` from `c_next` back to `c`."""
    rows, width = c.shape
    one = f32(1)
    i, f, g, o = _quarters(scratch)
    for row in range(rows):
        keep, d_cell, opened = keeps[row], dc[row], gates[row]
        for k in range(4 * width):
            scratch[k] = _read(opened[k])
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
        _store(opened, scratch)


@entry
def pass_back(to_h: Operands, keeps: Floats, dh: Floats) -> None:
    """Add what the gates pass back to the h that they read."""
    rows, width = dh.shape
    for row in range(rows):
        if keeps[row]:
            for k in range(width):
                dh[row, k] += _read(to_h[row, k])
