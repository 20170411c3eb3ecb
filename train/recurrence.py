"""An LSTM layer over a window on the CPU, with its own backward pass.

`torch.nn.LSTM` cannot take its input product from a table, or zero a row's state inside a window.
Shapes: T characters in time, B rows, W the layer's width.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from train import cell
from train.products import for_reuse, product


class Recurrence(torch.autograd.Function):
    """Gates [T, B, 4W] from below and a state to the outputs [T, B, W] and the last c.

    The gates' memory is reused for their opened values, then for their gradient. No gradient
    flows into the state: it ends at the window's edge.
    """

    @staticmethod
    def forward(
        ctx: Any,
        gates: Tensor,
        recurrent: Tensor,
        h: Tensor,
        c: Tensor,
        fresh: Tensor,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        """Only the products take `dtype`: states and sums stay in float32."""
        gates, recurrent = gates.detach(), recurrent.detach().to(dtype)
        keeps = (~fresh).float().contiguous()
        hs, cs = (h.new_empty(len(gates) + 1, *h.shape) for _ in range(2))
        hs[0], cs[0] = h, c
        ctx.saved = (gates, recurrent, keeps, hs, cs)

        gate_at, keep_at, h_at, c_at = (part.numpy() for part in (gates, keeps, hs, cs))
        matrix = for_reuse(recurrent, len(h))
        for t, h_read in enumerate(hs[:-1]):
            from_h = product(h_read, matrix).numpy()
            cell.forward(gate_at[t], from_h, keep_at[t], c_at[t], c_at[t + 1], h_at[t + 1])
        last_c = cs[-1].clone()
        ctx.mark_non_differentiable(last_c)
        return hs[1:], last_c

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gates, recurrent, keeps, hs, cs = ctx.saved
        del ctx.saved
        dh = d_outputs.clone(memory_format=torch.contiguous_format)
        gate_at, keep_at, dh_at, c_at = (part.numpy() for part in (gates, keeps, dh, cs))
        dc, matrix = np.zeros_like(c_at[0]), for_reuse(recurrent.T, gates.shape[1])
        for t, d_gates in reversed(list(enumerate(gates))):
            cell.backward(gate_at[t], keep_at[t], c_at[t], c_at[t + 1], dh_at[t], dc)
            if t:
                cell.pass_back(product(d_gates, matrix).numpy(), keep_at[t], dh_at[t - 1])
        h_read = (hs[:-1] * keeps[..., None]).flatten(0, 1)
        d_recurrent = product(h_read.T, gates.flatten(0, 1).to(recurrent.dtype).T).T
        return gates, d_recurrent, None, None, None, None
