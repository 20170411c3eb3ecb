"""The hyperparameters, and how they follow from the course of a run."""

import math
from dataclasses import dataclass, replace
from typing import Self

_STEPS_OF_FIRST_WINDOW = 400
_STEPS_AT_FULL_RATE = 300  # the best rate for a short run is too high for a long one
_SETTLED_RATE = 0.4


@dataclass(frozen=True, kw_only=True)
class Recipe:
    rows: int = 32  # texts read side by side
    first_window: int = 32  # characters that a gradient reaches back
    last_window: int = 96
    matrix_rate: float = 0.035  # Shampoo, for the LSTM matrices
    other_rate: float = 0.003  # AdamW, for the other parameters, at width 256
    momentum: float = 0.95
    weight_decay: float = 0.07
    warmup_steps: int = 10
    cooldown: float = 0.7  # the last share of the budget, over which the rates fall to zero
    averaging: float = 24  # the kept weights average about the last 1/24 of the steps
    dropout: float = 0.03  # of each layer's output, for each doubling of the epochs
    recurrent_dropout: float = 0.015  # of the recurrent weights, likewise
    tying: float = 5  # how strongly the embedding follows an output layer of its shape
    sampled_rivals: int = 512  # negative samples of the sampled softmax
    exact_ending: float = 0.15  # the last share of the budget, which uses the full softmax
    unknown_share: float = 0.002  # of the inputs, which the unknown character replaces
    blend: float = 0  # after a worse validation, also try this far from the best to the latest
    written_rows: int = 24  # with a teacher: how many of the rows it writes
    teacher_weight: float = 0.5  # its share of the targets on the corpus's rows

    def for_distillation(self) -> Self:
        """Most of the text is written anew for each step, so no dropout is needed."""
        rows = max(1, self.rows - self.written_rows)
        return replace(self, rows=rows, dropout=0, recurrent_dropout=0)

    def for_fine_tuning(self) -> Self:
        """Lower rates, since the full ones make a trained model forget what it knows.

        New kinds of text need these rates, but on familiar text they overshoot. Interpolating with
        the best weights keeps a share of the gain, and only the square of that share of the noise.
        """
        return replace(self, matrix_rate=self.matrix_rate / 4, tying=0, blend=self.blend or 0.3)

    def other_rate_at(self, width: int) -> float:
        """A narrow layer sums fewer terms, so it needs larger weights and a higher rate."""
        return self.other_rate * min(8, 256 / width)

    def window(self, step: int) -> int:
        """The length of truncated backpropagation. Short windows give more updates early on."""
        grown = 8 * int(self.first_window / 8 * (step / _STEPS_OF_FIRST_WINDOW) ** 0.5)
        return min(max(self.first_window, grown), self.last_window)

    def rate(self, step: int, progress: float) -> float:
        """The share of the full learning rates, with `progress` of the budget spent."""
        warm = min(1, (step + 1) / self.warmup_steps)
        settled = max(_SETTLED_RATE, max(1, step / _STEPS_AT_FULL_RATE) ** -0.5)
        return warm * settled * min(1, (1 - progress) / self.cooldown)

    def dropouts(self, epochs: float, parameters_per_character: float) -> tuple[float, float]:
        """Output and recurrent dropout.

        Both grow with the risk of overfitting: the epochs, and the model's size for its text.
        """
        risk = math.log2(max(1, epochs)) * math.log2(1 + parameters_per_character)
        return min(0.5, self.dropout * risk), min(0.5, self.recurrent_dropout * risk)

    def negative_share(self, vocabulary_size: int, progress: float) -> float:
        """The share of the vocabulary that the softmax samples; 1 unless it is large."""
        share = self.sampled_rivals / vocabulary_size
        return share if share < 0.4 and progress < 1 - self.exact_ending else 1
