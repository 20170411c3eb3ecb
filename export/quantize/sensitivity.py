"""The statistics that GPTQ needs: second moments of each matrix's inputs and output gradients.

Shapes: T steps, B rows, N outputs, K inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from export.formats.graph import Kind, build_step
from runtime.model.alphabet import Tokens
from runtime.model.packed import Dense, Packed
from runtime.model.weights import Floats

_WINDOW = 64  # steps that a gradient flows back
_MAX_OUTPUTS = 4096  # past this, [N, N] costs more time than it saves loss


@dataclass
class CalibrationStats:
    """Sums over steps. Each step's inputs are weighted by the norm of its output gradient."""

    weight: float
    inputs: Floats  # [K]
    input_products: Floats  # [K, K]
    gradient_products: Floats | None  # [N, N]

    @classmethod
    def empty(cls, outputs: int, inputs: int) -> "CalibrationStats":
        gradients = np.zeros((outputs, outputs), np.float32) if outputs <= _MAX_OUTPUTS else None
        return cls(1e-30, np.zeros(inputs, "f4"), np.zeros((inputs, inputs), "f4"), gradients)

    def add(self, x: Floats, gradients: Floats) -> None:
        weights = np.linalg.norm(gradients, axis=1)
        weighted = x * np.sqrt(weights)[:, None]
        self.weight += float(weights.sum())
        self.inputs += weights @ x
        self.input_products += weighted.T @ weighted
        if self.gradient_products is not None:
            self.gradient_products += gradients.T @ gradients


class _TorchBuilder:
    """Runs the step graph eagerly, and keeps each product's input and output."""

    def __init__(self, packed: Packed, rows: int) -> None:
        self.token = self.logits = torch.zeros(0)
        self.h = self.c = torch.zeros(rows, sum(packed.widths))
        self.products: dict[Dense, list[tuple[Tensor, Tensor]]] = {}
        self._table = torch.tensor(packed.real_table())
        self._matrices = {
            dense: (torch.tensor(dense.real()), torch.tensor(dense.bias, requires_grad=True))
            for dense in packed.matrices
        }

    def inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.token, self.h, self.c

    def outputs(self, logits: Tensor, h: Tensor, c: Tensor) -> None:
        self.logits, self.h, self.c = logits, h, c

    def lookup(self, token: Tensor, packed: Packed) -> Tensor:
        return self._table[token]

    def dense(
        self, x: Tensor, dense: Dense, kinds: Sequence[Kind], plus: Tensor | None = None
    ) -> list[Tensor]:
        y = torch.nn.functional.linear(x, *self._matrices[dense])
        self.products.setdefault(dense, []).append((x.detach(), y))
        return list((y if plus is None else y + plus).chunk(len(kinds), 1))

    def split(self, x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
        return list(x.split(list(sizes), 1))

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), 1)

    def add(self, a: Tensor, b: Tensor, kind: Kind) -> Tensor:
        return a + b

    def mul(self, a: Tensor, b: Tensor, kind: Kind) -> Tensor:
        return a * b

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def tanh(self, x: Tensor) -> Tensor:
        return x.tanh()


@torch.enable_grad()
def collect_stats(
    packed: Packed, tokens: Tokens, reset: int | None
) -> dict[Dense, CalibrationStats]:
    """Backpropagate the loss along tokens [T, B], from zero states."""
    found = {dense: CalibrationStats.empty(*dense.values.shape) for dense in packed.matrices}
    b, steps = _TorchBuilder(packed, tokens.shape[1]), torch.tensor(tokens).long()
    for begin in range(0, len(steps) - 1, _WINDOW):
        b.h, b.c, b.products = b.h.detach(), b.c.detach(), {}
        loss = torch.zeros(())
        for b.token, target in pairwise(steps[begin : begin + _WINDOW + 1]):
            if reset is not None:
                kept = (b.token != reset)[:, None]
                b.h, b.c = b.h * kept, b.c * kept
            build_step(b, packed)
            loss = loss + torch.nn.functional.cross_entropy(b.logits, target, reduction="sum")
        gradients = iter(torch.autograd.grad(loss, [y for p in b.products.values() for _, y in p]))
        for dense, products in b.products.items():
            x, own = zip(*((x, next(gradients)) for x, _ in products), strict=True)
            found[dense].add(torch.cat(x).numpy(), torch.cat(own).numpy())
    return found
