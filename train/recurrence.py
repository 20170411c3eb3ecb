"""An LSTM layer over a window on the CPU, with its own backward pass.

`torch.nn.LSTM` cannot take its input product from a table, or zero a row's state inside a window.
Shapes: T characters in time, B rows, W the layer's width.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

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
        gates = gates.detach()
        outputs, cells = (h.new_empty(len(gates), *h.shape) for _ in range(2))
        keeps = [~marks[:, None] if marks.any() else None for marks in fresh.numpy()]
        transposed = recurrent.T.contiguous()
        h_array, c_array = h.numpy(), c.numpy()
        h_inputs, c_inputs = [], []
        steps = zip(gates, gates.numpy(), outputs.numpy(), cells.numpy(), keeps, strict=True)
        for gate, gate_array, h_next, c_next, keep in steps:
            if keep is not None:
                h_array, c_array = h_array * keep, c_array * keep
            _add_product(gate, torch.from_numpy(h_array), transposed)
            cell.forward(gate_array, c_array, c_next, h_next)
            h_inputs.append(h_array)
            c_inputs.append(c_array)
            h_array, c_array = h_next, c_next
        ctx.saved = (gates, recurrent.detach(), h_inputs, c_inputs, cells, keeps)
        last_c = cells[-1].clone()
        ctx.mark_non_differentiable(last_c)
        return outputs.view_as(outputs), last_c

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gates, recurrent, h_inputs, c_inputs, cells, keeps = ctx.saved
        del ctx.saved
        dh = d_outputs.clone(memory_format=torch.contiguous_format)
        gate_arrays, cell_arrays, dh_arrays = gates.numpy(), cells.numpy(), dh.numpy()
        gate_steps, dh_steps = gates.unbind(), dh.unbind()
        dc = np.zeros_like(c_inputs[0])
        for t in reversed(range(len(gates))):
            cell.backward(gate_arrays[t], c_inputs[t], cell_arrays[t], dh_arrays[t], dc)
            if t == 0:
                break
            if keeps[t] is None:
                _add_product(dh_steps[t - 1], gate_steps[t], recurrent)
            else:
                dc *= keeps[t]
                through = gate_steps[t].to(recurrent.dtype) @ recurrent
                dh_steps[t - 1].addcmul_(through, torch.from_numpy(keeps[t]))
        h = torch.from_numpy(np.concatenate(h_inputs)).to(recurrent.dtype)
        return gates, gates.flatten(0, 1).to(recurrent.dtype).T @ h, None, None, None


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """Only the product takes the type of `right`: states and sums stay in float32."""
    if right.dtype == total.dtype:
        total.addmm_(left, right)
    else:
        total.add_(left.to(right.dtype) @ right)
