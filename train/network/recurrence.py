"""An LSTM layer over a window on the CPU, with its own backward pass.

`torch.nn.LSTM` cannot take its input product from a table, or zero a row's state inside a window.
Shapes: T characters in time, B rows, W the layer's width.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from train.network import cell
from train.network.products import matrix_gradient, prepacked, product


class Recurrence(torch.autograd.Function):
    """Maps the input's share of the gates [T, B, 4W] and a state to outputs [T, B, W] and last c.

    The gates' memory is reused for their activations, then for their gradient. Products use the
    gates' type; states and sums stay in float32. Backpropagation stops at the window's start.
    """

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, recurrent: Tensor, h: Tensor, c: Tensor, resets: Tensor
    ) -> tuple[Tensor, Tensor]:
        gates, recurrent = gates.detach(), recurrent.detach().to(gates.dtype)
        carry_mask, outputs = (~resets).float().contiguous(), h.new_empty(len(gates), *h.shape)
        hs, cs = (like.new_empty(len(gates) + 1, *h.shape) for like in (gates, c))
        hs[0], cs[0] = h, c
        ctx.saved = (gates, recurrent, carry_mask, hs, cs)

        matrix, scratch = prepacked(recurrent, len(h)), np.empty(len(recurrent), np.float32)
        gate_at, carry_at, h_at, c_at, output_at = map(
            as_operands, (gates, carry_mask, hs, cs, outputs)
        )
        for t, h_read in enumerate(hs[:-1]):
            from_h = as_operands(product(h_read, matrix))
            results = c_at[t + 1], output_at[t], h_at[t + 1]
            cell.forward(gate_at[t], from_h, carry_at[t], c_at[t], *results, scratch)
        last_c = cs[-1].clone()
        ctx.mark_non_differentiable(last_c)
        return outputs, last_c

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gates, recurrent, carry_mask, hs, cs = ctx.saved
        del ctx.saved
        dh = d_outputs.clone(memory_format=torch.contiguous_format)
        gate_at, carry_at, dh_at, c_at = map(as_operands, (gates, carry_mask, dh, cs))
        dc, scratch = np.zeros_like(c_at[0]), np.empty(len(recurrent), np.float32)
        matrix = prepacked(recurrent.T, len(dc))
        for t, d_gates in reversed(list(enumerate(gates))):
            cell.backward(gate_at[t], carry_at[t], c_at[t], c_at[t + 1], dh_at[t], dc, scratch)
            if t:
                cell.add_state_gradient(
                    as_operands(product(d_gates, matrix)), carry_at[t], dh_at[t - 1]
                )
        h_read = hs[:-1].masked_fill_(carry_mask[..., None] == 0, 0)
        return gates, matrix_gradient(h_read.flatten(0, 1), gates.flatten(0, 1)), None, None, None


def as_operands(tensor: Tensor) -> cell.Operands:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
