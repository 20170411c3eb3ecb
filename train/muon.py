"""Muon: momentum whose update is made orthogonal, so that a matrix learns in all directions.

`torch.optim.Muon` iterates on the whole matrix in bfloat16, which most CPUs only emulate. This one
iterates in float32 on the Gram matrix, a quarter of the size.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan's Newton-Schulz coefficients
_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    def __init__(
        self, matrices: Iterable[Tensor], lr: float, momentum: float, weight_decay: float
    ) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in group["params"]:
                state = self.state[matrix]
                if not state:
                    state["velocity"] = torch.zeros_like(matrix)
                state["velocity"].lerp_(matrix.grad, 1 - group["momentum"])
                update = orthogonalize(matrix.grad.lerp(state["velocity"], group["momentum"]))
                aspect = max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=group["lr"] * aspect)


def orthogonalize(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the tiny singular values brought close to 1."""
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonalize(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-20)
    gram = matrix.T @ matrix
    product = None
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else product @ factor
        if remaining:
            gram = factor @ gram @ factor
    return matrix @ product
