"""The output layer and its loss, which dominate a step when there are thousands of characters."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding

from train.network.model import CharLSTM
from train.network.products import linear

IGNORED = -1  # a target that is not scored

_LOGITS_AT_ONCE = 1 << 21  # larger blocks miss the cache, and get fresh pages from the system


def output_loss(
    model: CharLSTM,
    top: Tensor,
    targets: Tensor,
    negative_share: float = 1,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """The summed cross-entropy of outputs [N, W] against targets [N].

    With `negative_share` below 1, this is a sampled softmax: it covers the targets and that share
    of the other characters, each weighted to stand for those left out.
    """
    matrix: Tensor = model.output
    bias: Tensor = model.output_bias
    if negative_share < 1:
        is_target = torch.zeros_like(bias, dtype=torch.bool).index_fill_(0, targets, True)
        chosen = (is_target | (torch.rand_like(bias) < negative_share)).nonzero().flatten()
        matrix = embedding(chosen, matrix)
        bias = torch.where(is_target, bias, bias - math.log(negative_share))[chosen]
        targets = torch.searchsorted(chosen, targets)
    rows = _LOGITS_AT_ONCE // len(bias)
    losses = [
        cross_entropy(
            linear(x, matrix, bias, dtype).float(), y, ignore_index=IGNORED, reduction="sum"
        )
        for x, y in zip(top.split(rows), targets.split(rows), strict=True)
    ]
    return torch.stack(losses).sum()
