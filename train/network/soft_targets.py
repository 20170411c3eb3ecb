"""The loss of distillation: cross-entropy against a teacher's distributions and the true text.

Shapes: N positions, V characters of the student, W the last layer's width.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from train.network.model import CharLSTM
from train.network.products import linear

_LOGITS_AT_ONCE = 1 << 20  # larger blocks miss the cache


class SoftTargets(NamedTuple):
    probabilities: Tensor  # [N, V]
    weights: Tensor  # [N], of the teacher's distribution; the true character has the rest
    mask: Tensor  # [V], added to logits: far below zero for characters that the teacher lacks

    def loss(self, model: CharLSTM, top: Tensor, targets: Tensor, dtype: torch.dtype) -> Tensor:
        """The sum over outputs [N, W] and their true characters [N].

        The teacher only says how the characters that it knows share their probability. How likely
        the others are is learnt from the true text alone.
        """
        rows = max(1, _LOGITS_AT_ONCE // len(self.mask))
        blocks = (each.split(rows) for each in (top, targets, self.probabilities, self.weights))
        losses = []
        for x, true, probabilities, weights in zip(*blocks, strict=True):
            logits = linear(x, model.output, model.output_bias, dtype).float()
            soft = torch.linalg.vecdot(probabilities, (logits + self.mask).log_softmax(1))
            hard = logits.log_softmax(1).gather(1, true[:, None])[:, 0]
            losses.append(-hard.lerp(soft, weights).sum())
        return torch.stack(losses).sum()
