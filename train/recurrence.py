"""An LSTM layer over a window on the CPU, with its own backward pass.

`torch.nn.LSTM` cannot take its input product from a table, or zero a row's state inside a window.
Shapes: T characters in time, B rows, W the layer's width.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from runtime.weights import Floats
from train import cell


class Recurrence(torch.autograd.Function):
    """Gates [T, B, 4W] from below and a state to the outputs [T, B, W] and the last c.

    The gates' memory is reused for their opened values, then for their gradient. No gradient
    flows into the state: it ends at the window's edge.
    """

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, recurrent: Tensor, h: Tensor, c: Tensor, fresh: Tensor
    ) -> tuple[Tensor, Tensor]:
        gates = gates.detach().unflatten(2, (4, -1))
        # A product for each gate shares out between threads better than one wide product.
        blocks = recurrent.detach().unflatten(0, (4, -1))
        transposed = blocks.mT.contiguous()
        keeps = (~fresh).float().contiguous()
        hs, cs = (h.new_empty(len(gates) + 1, *h.shape) for _ in range(2))
        hs[0], cs[0] = h, c
        ctx.saved = (gates, blocks, keeps, hs, cs)

        gate_at, keep_at, h_at, c_at = (part.numpy() for part in (gates, keeps, hs, cs))
        for t, h_for_each_gate in enumerate(hs[:-1, None].expand(-1, 4, -1, -1)):
            from_h = _products(h_for_each_gate, transposed)
            cell.forward(gate_at[t], from_h, keep_at[t], c_at[t], c_at[t + 1], h_at[t + 1])
        last_c = cs[-1].clone()
        ctx.mark_non_differentiable(last_c)
        return hs[1:], last_c

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gates, blocks, keeps, hs, cs = ctx.saved
        del ctx.saved
        dh = d_outputs.clone(memory_format=torch.contiguous_format)
        gate_at, keep_at, dh_at, c_at = (part.numpy() for part in (gates, keeps, dh, cs))
        dc = np.zeros_like(c_at[0])
        by_gate = gates.transpose(1, 2).unbind()
        for t in reversed(range(len(gates))):
            cell.backward(gate_at[t], keep_at[t], c_at[t], c_at[t + 1], dh_at[t], dc)
            if t:
                cell.gather(_products(by_gate[t], blocks), keep_at[t], dh_at[t - 1])
        d_gates = gates.flatten(2)
        h_read = (hs[:-1] * keeps[..., None]).flatten(0, 1).to(blocks.dtype)
        return d_gates, d_gates.flatten(0, 1).to(blocks.dtype).T @ h_read, None, None, None


def _products(left: Tensor, right: Tensor) -> Floats:
    """Only the product takes the type of `right`: states and sums stay in float32."""
    return torch.bmm(left.to(right.dtype), right).float().numpy()
