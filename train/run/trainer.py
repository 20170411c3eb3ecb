"""One optimization step, and all the state that the next one depends on."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from runtime.errors import CharLSTMError
from runtime.model.weights import Weights
from train.checkpoint import Checkpoint
from train.data.batches import Batch, Batches
from train.data.paged_text import PagedText
from train.distillation.teacher import Teacher
from train.network.model import CharLSTM, layer_parameters
from train.network.sizing import Shape
from train.network.soft_targets import SoftTargets
from train.network.window import WindowLoss
from train.recipe import Recipe
from train.run.hardware import Hardware
from train.run.shampoo import Shampoo


class DivergedError(CharLSTMError):
    """The loss or its gradient is no longer a finite number."""


class Trainer:
    def __init__(
        self,
        start: Checkpoint,
        text: PagedText,
        recipe: Recipe,
        seed: int,
        hardware: Hardware,
        teacher: Checkpoint | None = None,
    ) -> None:
        self.recipe, self._seed, self._hardware = recipe, seed, hardware
        self.text_length = len(text)
        self._batches = Batches(text, start.alphabet, recipe, seed, hardware.processes)
        rows = self._batches.rows // hardware.processes
        self._own_rows = slice(hardware.rank * rows, (hardware.rank + 1) * rows)
        self._teacher = None
        if teacher is not None:
            self._teacher = Teacher(teacher, start.alphabet, rows, recipe, hardware)
            rows += recipe.written_rows

        self.averaged = self.window_loss(start.weights)  # what is validated and kept
        learning = self.window_loss(start.weights, hardware.bf16)
        self.model = learning.model
        self._parameters = sum(parameter.numel() for parameter in self.model.parameters())
        self._parameters -= sum(block.numel() for block in self.model.unused(torch.detach))
        self._tying = recipe.tying if Shape.of(start.weights).tied else 0
        self._loss: nn.Module = learning
        if hardware.processes > 1:
            self._loss = nn.parallel.DistributedDataParallel(self._loss)
        self._optimizers = _optimizers(self.model, recipe, learning.dtype, hardware)
        self._state = self.model.zero_state(rows)
        self.steps = 0

    @property
    def characters(self) -> int:
        """Read so far, with those that a teacher wrote."""
        return (
            self._batches.characters
            * len(self._state[0])
            * self._hardware.processes
            // self._batches.rows
        )

    @property
    def epochs(self) -> float:
        return self._batches.characters / self.text_length

    def window_loss(self, weights: Weights, bf16: bool = False) -> WindowLoss:
        device = self._hardware.device
        return WindowLoss(CharLSTM(weights).to(device), bf16, use_nn_lstm=device.type != "cpu")

    def blended(self, weights: Weights) -> WindowLoss:
        """An interpolation between these weights and the averaged ones."""
        blend = self.window_loss(weights)
        _move_towards(blend, self.averaged, self.recipe.blend)
        return blend

    def step(self, progress: float) -> float:
        """Learn from the next batch, with `progress` of the budget spent. Returns its loss."""
        recipe, hardware = self.recipe, self._hardware
        if hardware.free_cores:
            hardware.free_cores.set_threads()
        batch, soft_targets = self._next_batch(self._seed_step())
        negative_share = recipe.negative_share(self.model.vocabulary_size, progress)
        dropouts = recipe.dropouts(self.epochs, self._parameters / self.text_length)
        total, self._state = self._loss(batch, self._state, dropouts, negative_share, soft_targets)
        loss = total / batch.targets.numel()
        self.model.zero_grad()
        loss.backward()
        for block in self.model.unused(lambda parameter: parameter.grad):
            block.zero_()  # so the weights there stay zero
        with _tied(self.model, self._tying):
            self._update(recipe.rate(self.steps, progress))
        _move_towards(self.averaged, self.model, recipe.averaging / (self.steps + recipe.averaging))
        self.steps += 1
        return loss.item()

    def _next_batch(self, seed: int) -> tuple[Batch, SoftTargets | None]:
        window, teacher = self.recipe.window(self.steps), self._teacher
        batch = self._batches.take(min(window, teacher.longest_window) if teacher else window)
        batch = batch.part(np.s_[:, self._own_rows])
        batch, soft_targets = teacher.teach(batch, seed) if teacher else (batch, None)
        return batch.to(self._hardware.device), soft_targets

    def _update(self, rate: float) -> None:
        if not math.isfinite(nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)):
            raise DivergedError(f"the gradient became NaN or infinite at step {self.steps + 1}")
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * rate
            optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        """Its keys are a file format. Under torchrun, every process must call this."""
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise DivergedError(f"the weights became NaN or infinite at step {self.steps}")
        h, c = map(self._hardware.gather, self._state)
        moments = {p: state for each in self._optimizers for p, state in each.state.items()}
        averaged = self.averaged.model.stored_parameters()
        parameters = {
            name: {"latest": p.data, "averaged": averaged[name].data, "optimizer": moments.get(p)}
            for name, p in self.model.stored_parameters().items()
        }
        batches = self._batches.state_dict()
        own = {"steps": self.steps, "h": h, "c": c, "batches": batches, "parameters": parameters}
        return own | {"teacher": self._teacher.state_dict()} if self._teacher else own

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.steps = stored["steps"]
        h, c = (self._hardware.own_rows(stored[name]).to(self._hardware.device) for name in "hc")
        self._state = (h, c)
        self._batches.load_state_dict(stored["batches"])
        if self._teacher:
            self._teacher.load_state_dict(stored["teacher"])
        for key, model in (("latest", self.model), ("averaged", self.averaged.model)):
            for name, parameter in model.stored_parameters().items():
                parameter.data.copy_(stored["parameters"][name][key])
        names = {parameter: name for name, parameter in self.model.stored_parameters().items()}
        for optimizer in self._optimizers:
            own = optimizer.param_groups[0]["params"]
            states = (
                stored["parameters"][names[parameter]]["optimizer"] or {} for parameter in own
            )
            optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(enumerate(states))})

    def _seed_step(self) -> int:
        """Seeds dropout, and returns the seed."""
        # Seeding each step leaves no generator state to store, on any device.
        entropy = np.random.SeedSequence([self._seed, self.steps, self._hardware.rank])
        seed = int(entropy.generate_state(1)[0])
        if self._hardware.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)
        return seed


def _move_towards(moved: nn.Module, target: nn.Module, share: float) -> None:
    for parameter, goal in zip(moved.parameters(), target.parameters(), strict=True):
        parameter.data.lerp_(goal.data, share)


@contextmanager
def _tied(model: CharLSTM, strength: float) -> Iterator[None]:
    """Soft weight tying: the embedding is its own matrix plus `strength` times the output layer.

    A rare character is then trained both as input and as target.
    """
    embedding, output = model.embedding, model.output
    if embedding is None or not strength:
        yield
        return
    assert output.grad is not None and embedding.grad is not None
    output.grad.add_(embedding.grad, alpha=strength)
    before = output.data.clone()
    yield
    embedding.data.add_(output.data - before, alpha=strength)


def _optimizers(
    model: CharLSTM, recipe: Recipe, dtype: torch.dtype, hardware: Hardware
) -> list[torch.optim.Optimizer]:
    matrices = [matrix for layer in model.layers for matrix in layer_parameters(layer)[:2]]
    if model.embedding is None:
        del matrices[0]  # with one-hot input it is a table of characters, like an embedding
    taken = set(matrices)
    others = [p for p in model.parameters() if p.requires_grad and p not in taken]
    other_rate = recipe.other_rate_at(model.widths[-1])
    threads_vary = hardware.free_cores is not None
    return [
        Shampoo(
            matrices, recipe.matrix_rate, recipe.momentum, recipe.weight_decay, dtype, threads_vary
        ),
        torch.optim.AdamW(others, other_rate, (0.9, 0.99), weight_decay=0.01, fused=True),
    ]
