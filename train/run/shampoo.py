"""Shampoo for LSTM matrices: momentum, whitened on both sides by the gradients' covariance.

A matrix [4W, X] has one covariance over its inputs, and one over the units of each gate. Each is
estimated from gradients that the other has already whitened, as in KL-Shampoo. Since both change
slowly, most steps cost two products a matrix, a third of what Muon's iteration costs.
"""

from collections.abc import Iterable
from contextlib import suppress

import torch
from torch import Tensor

from runtime.model.weights import GATES
from train.network.products import product
from train.run.threads import map_matrices

_STEPS_PER_ESTIMATE = 4
_STEPS_PER_ROOT = 16
_SETTLED_STEP = 160  # after which both intervals double
_FIRST_STEPS = 8  # in which everything is refreshed every time
_ESTIMATE_WEIGHT = 0.1
_DAMPING = 1e-4  # of the mean eigenvalue
_TINY = 1e-20


class Shampoo(torch.optim.Optimizer):
    """`lr` is the typical length by which a row moves in a step."""

    def __init__(
        self,
        matrices: Iterable[Tensor],
        lr: float,
        momentum: float,
        weight_decay: float,
        dtype: torch.dtype = torch.float32,
        threads_vary: bool = False,
    ) -> None:
        self._threads_vary = threads_vary
        self._dtype = dtype  # of the products that whiten an update
        super().__init__(matrices, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in group["params"]:
                gradient = matrix.grad.unflatten(0, (len(GATES), -1))
                state = self.state[matrix]
                if not state:
                    state.update(_first_state(gradient))
                _update_preconditioners(state, gradient, self._threads_vary)
                state["velocity"].lerp_(gradient, 1 - group["momentum"])
                nesterov = gradient.lerp(state["velocity"], group["momentum"])
                update = _normalized(
                    _whiten_units(state, _whiten_inputs(state, nesterov.to(self._dtype))).float()
                )
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update.flatten(0, 1), alpha=group["lr"] * len(matrix) ** 0.5)


def _first_state(gradient: Tensor) -> dict[str, Tensor]:
    gates, width, inputs = gradient.shape
    return {
        "step": torch.tensor(0),
        "velocity": torch.zeros_like(gradient),
        "units": gradient.new_zeros(gates, width, width),
        "inputs": gradient.new_zeros(inputs, inputs),
        "units_root": torch.eye(width).repeat(gates, 1, 1).to(gradient),
        "inputs_root": torch.eye(inputs).to(gradient),
    }


def _update_preconditioners(state: dict[str, Tensor], gradient: Tensor, threads_vary: bool) -> None:
    step = int(state["step"])
    state["step"] += 1
    slower = 2 if step > _SETTLED_STEP else 1
    if step < _FIRST_STEPS or step % (_STEPS_PER_ESTIMATE * slower) == 0:
        over_inputs = _normalized(_whiten_units(state, gradient)).flatten(0, 1)
        over_units = _normalized(_whiten_inputs(state, gradient))
        state["inputs"].lerp_(product(over_inputs.T, over_inputs.T), _ESTIMATE_WEIGHT)
        state["units"].lerp_(_gate_by_gate(over_units, over_units), _ESTIMATE_WEIGHT)
    if step < _FIRST_STEPS or step % (_STEPS_PER_ROOT * slower) == 0:
        for side in ("inputs", "units"):
            with suppress(torch.linalg.LinAlgError):  # the earlier root serves until the next try
                state[f"{side}_root"].copy_(inverse_root(state[side], threads_vary))


def _whiten_inputs(state: dict[str, Tensor], values: Tensor) -> Tensor:
    root = state["inputs_root"].to(values.dtype)  # symmetric, so its own transpose
    return product(values.flatten(0, 1), root).view_as(values)


def _whiten_units(state: dict[str, Tensor], values: Tensor) -> Tensor:
    return _gate_by_gate(state["units_root"].to(values.dtype), values.mT)


def _gate_by_gate(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.mT"""
    return torch.stack(list(map(product, left, right)))


def inverse_root(covariance: Tensor, threads_vary: bool = False) -> Tensor:
    """The power -1/2 of symmetric matrices, after scaling them to a mean eigenvalue of 1."""
    covariance = covariance.cpu() if covariance.is_mps else covariance  # which has no eigh
    scaled = covariance / (covariance.diagonal(0, -2, -1).mean() + _TINY)
    scaled.diagonal(0, -2, -1).add_(_DAMPING)
    return map_matrices(_root_of_scaled, scaled) if threads_vary else _root_of_scaled(scaled)


def _root_of_scaled(scaled: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(scaled)
    return (vectors * values.clamp(min=_DAMPING).rsqrt().unsqueeze(-2)) @ vectors.mT


def _normalized(values: Tensor) -> Tensor:
    return values.div_(values.norm() + _TINY)
