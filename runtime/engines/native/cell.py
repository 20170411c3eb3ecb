"""The element-wise half of a step."""

from typing import Any

import numpy as np

from runtime.engines.native.intrinsics import INPUT_ZERO
from runtime.engines.native.memory import Array
from runtime.jit import elementary
from runtime.jit.compiler import helper
from runtime.jit.elementary import Activation, clamp, nearest_integer
from runtime.model.weights import Floats


@helper
def store(target: Array, source: Floats, unit: np.float32) -> None:
    """Write values as a matrix's input."""
    if unit == 1:
        for index in range(len(source)):
            target[index] = source[index]
    else:
        for index in range(len(source)):
            target[index] = nearest_integer(clamp(source[index] * unit, unit)) + INPUT_ZERO


def _cell_with(sigmoid: Activation, tanh: Activation) -> Any:
    def cell(gates: Floats, from_below: Floats, bias: Floats, h: Floats, c: Floats) -> None:
        """`gates` comes in as the share of h. Short loops let the CPU overlap their iterations."""
        width = len(h)
        for index in range(3 * width):
            gates[index] = sigmoid(gates[index] + from_below[index] + bias[index])
        i, f, o, g = gates, gates[width:], gates[2 * width :], gates[3 * width :]
        g_from_below, g_bias = from_below[3 * width :], bias[3 * width :]
        for unit in range(width):
            candidate = tanh(g[unit] + g_from_below[unit] + g_bias[unit])
            c[unit] = f[unit] * c[unit] + i[unit] * candidate
        for unit in range(width):
            h[unit] = o[unit] * tanh(c[unit])

    return helper(cell)


float_cell = _cell_with(elementary.sigmoid, elementary.tanh)
integer_cell = _cell_with(*elementary.activations(elementary.QUICK))
