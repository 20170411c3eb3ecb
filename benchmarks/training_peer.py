"""char-rnn's recipe on the default architecture, in stock PyTorch: the peer of our trainer.

Adam at 2e-3, stateful batches of 50 rows by 50 characters, float32, gradients clipped at 5, and
after ten epochs a rate that falls by 3% an epoch.
"""

import itertools
import time
from collections.abc import Iterator

import torch
from torch import nn

from runtime.model.alphabet import Alphabet
from train.checkpoint import Checkpoint
from train.network.initial import random_weights
from train.network.model import CharLSTM
from train.network.sizing import Shape

ROWS = WINDOW = 50


def adam_recipe(text: str, alphabet: Alphabet, pause: float) -> Iterator[tuple[float, Checkpoint]]:
    """Train without end, yielding the seconds spent and the model about every `pause` seconds.

    The clock stops meanwhile, so the peer is not charged for validation.
    """
    model = CharLSTM(random_weights(Shape((256, 256), 256), len(alphabet), seed=0))
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():  # PyTorch's own initial values, not ours
        if name == "embedding":
            nn.init.normal_(parameter)
        elif parameter.requires_grad:
            nn.init.uniform_(parameter, -(256**-0.5), 256**-0.5)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    tokens = torch.from_numpy(alphabet.encode(text)).long()
    columns = tokens[: len(tokens) // ROWS * ROWS].view(ROWS, -1).T
    seconds, next_pause = 0.0, pause
    for epoch in itertools.count():
        optimizer.param_groups[0]["lr"] = 2e-3 * 0.97 ** max(0, epoch - 9)
        h, c = model.zero_state(ROWS)
        for begin in range(0, len(columns) - 1, WINDOW):
            began = time.perf_counter()
            window = columns[begin : begin + WINDOW + 1]
            logits, h, c = model(window[:-1], h.detach(), c.detach())
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits.flatten(0, 1), window[1:].flatten()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5)
            optimizer.step()
            seconds += time.perf_counter() - began
            if seconds >= next_pause:
                next_pause += pause
                yield seconds, Checkpoint(model.weights(), alphabet)
