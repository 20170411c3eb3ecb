"""The model's parameters as PyTorch modules, with a plain forward pass through `nn.LSTM`.

Shapes: T characters in time, B rows in a batch, V characters, S the sum of the layer widths.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from runtime.model.weights import GATES, Floats, Layer, Weights, reorder_gates, unused_blocks

TORCH_GATES = "ifgo"


class CharLSTM(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.widths, self.tiers = weights.widths, weights.tiers
        self.vocabulary_size = weights.vocabulary_size
        self.embedding = None if weights.embedding is None else _parameter(weights.embedding)
        self.layers = nn.ModuleList(map(_lstm, weights.layers))
        self.projection = None if weights.projection is None else _parameter(weights.projection)
        self.output = _parameter(weights.output)
        self.output_bias = _parameter(weights.output_bias)

    def forward(
        self, tokens: Tensor, h: Tensor | None = None, c: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Tokens [T, B] and states [B, S], zero if left out, to logits [T, B, V], h and c."""
        if h is None or c is None:
            h, c = self.zero_state(tokens.shape[1])
        x = self.embed(tokens)
        h_next, c_next = [], []
        for layer, h_own, c_own in zip(self.layers, self.split(h), self.split(c), strict=True):
            x, (h_own, c_own) = layer(x, (h_own[None], c_own[None]))
            h_next.append(h_own[0])
            c_next.append(c_own[0])
        return self.predict(x), torch.cat(h_next, 1), torch.cat(c_next, 1)

    def embed(self, tokens: Tensor) -> Tensor:
        if self.embedding is None:
            return nn.functional.one_hot(tokens.long(), self.vocabulary_size).to(self.output)
        return nn.functional.embedding(tokens, self.embedding)

    def predict(self, top: Tensor) -> Tensor:
        top = top if self.projection is None else nn.functional.linear(top, self.projection)
        return nn.functional.linear(top, self.output, self.output_bias)

    def zero_state(self, rows: int) -> tuple[Tensor, Tensor]:
        zeros = self.output.new_zeros(rows, sum(self.widths))
        return zeros, zeros.clone()

    def split(self, state: Tensor) -> list[Tensor]:
        """Each layer's part of a packed state."""
        return [part.contiguous() for part in state.split(list(self.widths), 1)]

    def stored_parameters(self) -> dict[str, nn.Parameter]:
        """The trained parameters, under the names that files use (see `Weights.arrays`)."""
        named = {} if self.embedding is None else {"embedding": self.embedding}
        for index, layer in enumerate(self.layers):
            parts = zip(("input", "recurrent", "bias"), layer_parameters(layer), strict=True)
            named |= {f"layer{index}.{part}": parameter for part, parameter in parts}
        named |= {} if self.projection is None else {"projection": self.projection}
        return named | {"output": self.output, "output.bias": self.output_bias}

    def unused(self, part: Callable[[Tensor], Tensor | None]) -> list[Tensor]:
        """Views of where the tiers are zero, in this part of the embedding and the output layer."""
        matrices = (self.embedding, self.output) if self.tiers else ()
        return [
            block for m in matrices if m is not None for block in unused_blocks(part(m), self.tiers)
        ]

    def weights(self) -> Weights:
        arrays = {name: _array(parameter) for name, parameter in self.stored_parameters().items()}
        gated = {n: reorder_gates(a, TORCH_GATES) for n, a in arrays.items() if "layer" in n}
        return Weights.from_arrays(arrays | gated, self.tiers)


def layer_parameters(layer: nn.Module) -> list[nn.Parameter]:
    """The input matrix, the recurrent matrix and the bias, in PyTorch's gate order."""
    return [layer.get_parameter(name) for name in ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0")]


def _lstm(layer: Layer) -> nn.LSTM:
    with torch.random.fork_rng(devices=[]):  # its own initial values must not move the caller's RNG
        lstm = nn.LSTM(layer.input.shape[1], layer.width)
    arrays = (layer.input, layer.recurrent, layer.bias)
    for parameter, array in zip(layer_parameters(lstm), arrays, strict=True):
        parameter.data.copy_(torch.from_numpy(reorder_gates(array, GATES, TORCH_GATES)))
    lstm.get_parameter("bias_hh_l0").requires_grad_(False).zero_()  # one bias a layer is enough
    return lstm


def _parameter(array: Floats) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array))


def _array(tensor: Tensor) -> Floats:
    return np.array(tensor.detach().cpu().numpy(), np.float32)
