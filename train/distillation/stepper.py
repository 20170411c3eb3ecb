"""A trained model run one character at a time on the CPU, with the kernels of training.

Shapes: B rows, V characters, W a layer's width, S the sum of the widths.
"""

import numpy as np
import torch
from torch import Tensor

from runtime.model.weights import Floats, Weights
from train.network import cell
from train.network.model import CharLSTM, layer_parameters
from train.network.products import prepacked, product
from train.network.recurrence import as_operands


class Stepper:
    """Holds the state of its rows. Unlike a window's pass, it can read what it has just sampled."""

    @torch.no_grad()
    def __init__(self, weights: Weights, rows: int, dtype: torch.dtype) -> None:
        model = CharLSTM(weights.at_full_rank())
        inputs, recurrents, biases = zip(*map(layer_parameters, model.layers), strict=True)

        def affine(matrix: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
            return prepacked(matrix.to(dtype), rows), bias.detach().to(dtype)

        table = inputs[0].T if model.embedding is None else product(model.embedding, inputs[0])
        self._first_gates = as_operands((table + biases[0]).to(dtype).contiguous())  # [V, 4W]
        self._recurrents = [prepacked(matrix.to(dtype), rows) for matrix in recurrents]
        # What reads each layer's output: the next layer, and at last the output layer.
        self._readers = list(
            map(affine, [*inputs[1:], model.output], [*biases[1:], model.output_bias])
        )
        self._h = [torch.zeros(rows, width, dtype=dtype) for width in weights.widths]
        self._c = [np.zeros((rows, width), np.float32) for width in weights.widths]

    def step(self, tokens: np.ndarray, carry_mask: Floats) -> Tensor:
        """Logits [B, V] after tokens [B]. A row whose `carry_mask` is 0 starts from zeros."""
        gates = self._first_gates[tokens]
        for index, (h, c) in enumerate(zip(self._h, self._c, strict=True)):
            from_h = as_operands(product(h, self._recurrents[index]))
            c_next, h_float = np.empty_like(c), np.empty_like(c)
            scratch = np.empty(gates.shape[1], np.float32)
            cell.forward(gates, from_h, carry_mask, c, c_next, h_float, as_operands(h), scratch)
            self._c[index] = c_next
            output = product(h, *self._readers[index])
            gates = as_operands(output)
        return output.float()

    def state(self) -> tuple[Tensor, Tensor]:
        """h and c, each [B, S]."""
        return torch.cat(self._h, 1).float(), torch.from_numpy(np.hstack(self._c))

    def set_state(self, h: Tensor, c: Tensor) -> None:
        widths = [own.shape[1] for own in self._h]
        for own, part in zip(self._h, h.split(widths, 1), strict=True):
            own.copy_(part)
        self._c = [part.numpy().copy() for part in c.split(widths, 1)]
