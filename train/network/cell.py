"""The element-wise half of an LSTM step and its derivative, as vectorized loops.

States are [B, W], and gates are [B, 4W] in PyTorch's order. `carry_mask` [B] is 0 for a row whose
state is zeroed before this step, and 1 otherwise. Matrix products read and write `Operands`.
"""

from typing import Any

import numpy as np
from numba import extending, types
from numpy import float32 as f32
from numpy.typing import NDArray

from runtime.jit.compiler import entry, inlined
from runtime.jit.elementary import sigmoid, tanh
from runtime.jit.intrinsics import bits_to_float, float_to_bits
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
def _split_gates(row: Floats) -> tuple[Floats, Floats, Floats, Floats]:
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
    carry_mask: Floats,
    c: Floats,
    c_next: Floats,
    h_next: Floats,
    h_operands: Operands,
    scratch: Floats,
) -> None:
    """Apply the gates' activations in place, and write the next state. `scratch` is [4W]."""
    rows, width = c.shape
    i, f, g, o = _split_gates(scratch)
    for row in range(rows):
        carry, from_input, from_state = carry_mask[row], gates[row], from_h[row]
        for k in range(4 * width):
            scratch[k] = _read(from_input[k]) + carry * _read(from_state[k])
        for gate in (i, f, o):
            for k in range(width):
                gate[k] = sigmoid(gate[k])
        for k in range(width):
            g[k] = tanh(g[k])
        for k in range(width):
            cell = f[k] * carry * c[row, k] + i[k] * g[k]
            c_next[row, k] = cell
            h_next[row, k] = o[k] * tanh(cell)
        _store(gates[row], scratch)
        _store(h_operands[row], h_next[row])


@entry
def backward(
    gates: Operands,
    carry_mask: Floats,
    c: Floats,
    c_next: Floats,
    dh: Floats,
    dc: Floats,
    scratch: Floats,
) -> None:
    """Replace the activations by the gates' gradient, and take `dc` back from `c_next` to `c`."""
    rows, width = c.shape
    one = f32(1)
    i, f, g, o = _split_gates(scratch)
    for row in range(rows):
        carry, d_cell, activations = carry_mask[row], dc[row], gates[row]
        for k in range(4 * width):
            scratch[k] = _read(activations[k])
        for k in range(width):
            tanh_c = tanh(c_next[row, k])
            d_tanh_c = dh[row, k] * o[k]
            d_cell[k] += d_tanh_c * (one - tanh_c * tanh_c)
            o[k] = d_tanh_c * tanh_c * (one - o[k])
        for k in range(width):
            d_written, candidate = d_cell[k] * i[k], g[k]
            g[k] = d_written * (one - candidate * candidate)
            i[k] = d_written * candidate * (one - i[k])
        for k in range(width):
            d_previous_c = d_cell[k] * f[k] * carry
            f[k] = d_previous_c * c[row, k] * (one - f[k])
            d_cell[k] = d_previous_c
        _store(activations, scratch)


@entry
def add_state_gradient(d_recurrent: Operands, carry_mask: Floats, dh: Floats) -> None:
    """Add the gradient that reaches h through the next step's gates."""
    rows, width = dh.shape
    for row in range(rows):
        if carry_mask[row]:
            for k in range(width):
                dh[row, k] += _read(d_recurrent[row, k])
