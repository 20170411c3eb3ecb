"""What a model loses when it is not run on the fixed window that it was trained on."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from train.checkpoint import Checkpoint
from train.model import CharLSTM

SHORT_PROMPT = 5  # characters

_LONG_RUN = 20_000  # characters that the stateful run reads
_WINDOWED_WORK = 200_000  # characters that the windows read together
_FEWEST_TARGETS = 200
_AT_ONCE = 4_096  # characters; bounds the memory that logits take


@dataclass(frozen=True)
class Losses:
    """Nats per character. All predict the same characters, and differ in what they read first."""

    windowed: float  # `window` characters, from a zero state
    short_prompt: float  # a few characters, as `Generator.generate` reads a prompt
    stateful: float  # all the text so far
    window: int
    characters: int


@torch.no_grad()
def measure(checkpoint: Checkpoint, text: str, first: int, window: int) -> Losses:
    """Predict characters from `first` on. The text must be longer than `first` and `window`."""
    begin = max(0, first - window)
    tokens = torch.from_numpy(checkpoint.alphabet.encode(text[begin:][: window + _LONG_RUN])).long()
    count = min(len(tokens) - window, max(_FEWEST_TARGETS, _WINDOWED_WORK // window))
    targets = np.sort(np.random.default_rng(0).permutation(np.arange(window, len(tokens)))[:count])

    def preceding(length: int) -> Tensor:
        return tokens[targets + np.arange(-length, 0)[:, None]]

    prompts = preceding(min(SHORT_PROMPT, window))
    if (start := checkpoint.alphabet.start) is not None:
        prompts = torch.cat([torch.full((1, count), start), prompts])
    model = CharLSTM(checkpoint.weights)
    return Losses(
        _loss_after(model, preceding(window), tokens[targets]),
        _loss_after(model, prompts, tokens[targets]),
        float(_stateful_losses(model, tokens)[targets - 1].mean()),
        window,
        count,
    )


def frequency_loss(text: str) -> float:
    """The loss of knowing only how common each character is."""
    shares = np.unique(list(text[-_LONG_RUN:]), return_counts=True)[1] / len(text[-_LONG_RUN:])
    return float(-(shares * np.log(shares)).sum())


def _loss_after(model: CharLSTM, contexts: Tensor, targets: Tensor) -> float:
    rows = max(1, _AT_ONCE // len(contexts))
    batches = zip(contexts.split(rows, 1), targets.split(rows), strict=True)
    sums = (cross_entropy(model(read)[0][-1], then, reduction="sum") for read, then in batches)
    return float(sum(sums)) / len(targets)


def _stateful_losses(model: CharLSTM, tokens: Tensor) -> NDArray[np.float32]:
    h, c = model.zero_state(1)
    losses = []
    for read, then in zip(tokens[:-1].split(_AT_ONCE), tokens[1:].split(_AT_ONCE), strict=True):
        logits, h, c = model(read[:, None], h, c)
        losses.append(cross_entropy(logits[:, 0], then, reduction="none"))
    return torch.cat(losses).numpy()
