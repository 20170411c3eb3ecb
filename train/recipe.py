"""The hyperparameters, and how they follow from the course of a run."""

import math
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True, kw_only=True)
class Recipe:
    rows: int = 32  # texts read side by side
    window: int = 48  # characters that a gradient reaches back
    matrix_rate: float = 0.015  # Muon, for the LSTM matrices
    other_rate: float = 0.006  # AdamW, for the embedding, the output layer and the biases
    momentum: float = 0.9
    weight_decay: float = 0.05
    warmup_steps: int = 10
    cooldown: float = 0.7  # the last share of the budget, over which the rates fall to zero
    averaging: float = 24  # the kept weights average about the last 1/24 of the steps
    dropout: float = 0.05  # of each layer's output, for each doubling of the epochs
    recurrent_dropout: float = 0.04  # of the recurrent weights, likewise
    unknown_share: float = 0.002  # of inputs, hidden behind the unknown character

    def for_fine_tuning(self) -> Self:
        """The full rates would wash out what a trained model knows."""
        return replace(self, matrix_rate=self.matrix_rate / 4, other_rate=self.other_rate / 2)

    def rate(self, step: int, progress: float) -> float:
        """The share of the full learning rates, with `progress` of the budget spent."""
        return min(1, (step + 1) / self.warmup_steps) * min(1, (1 - progress) / self.cooldown)

    def dropouts(self, epochs: float) -> tuple[float, float]:
        """Output and recurrent dropout. Only text that is read again can be learnt by heart."""
        doublings = math.log2(max(1, epochs / 2))
        return min(0.5, self.dropout * doublings), min(0.5, self.recurrent_dropout * doublings)
