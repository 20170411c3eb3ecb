"""The checkpoint in torch.nn.LSTM, which shares no code with the engines.

Shapes: T steps, V characters, S the sum of the layer widths.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats
from train.checkpoint import Checkpoint
from train.network.model import CharLSTM, layer_parameters

State = tuple[Tensor, Tensor]  # h and c, [1, S]


class TorchModel:
    def __init__(self, checkpoint: Checkpoint, dtype: torch.dtype = torch.float32) -> None:
        self._alphabet = checkpoint.alphabet
        self._model = CharLSTM(checkpoint.weights).requires_grad_(False).to(dtype)

    def start(self) -> tuple[Floats, State]:
        zero = self._model.zero_state(1)
        if self._alphabet.start is None:
            return np.zeros(len(self._alphabet), np.float32), zero
        logits, _, state = self.read(np.array([self._alphabet.start]), zero)
        return logits[0], state

    def read(self, tokens: Tokens, state: State) -> tuple[Floats, Floats, State]:
        """Every step's logits [T, V] and h [T, S], and the last state."""
        model, resets = self._model, self._resets(tokens)
        spans = list(pairwise([0, *np.flatnonzero(resets[1:]) + 1, len(tokens)]))
        x, every_h, last_c = model.embed(torch.tensor(tokens)[:, None]), [], []
        for layer, h, c in zip(model.layers, *map(model.split, state), strict=True):
            own, parts = (h[None], c[None]), []
            for begin, end in spans:
                part, own = layer(x[begin:end], None if resets[begin] else own)
                parts.append(part)
            x = torch.cat(parts)
            every_h.append(x[:, 0])
            last_c.append(own[1][0])
        h = torch.cat(every_h, 1)
        return model.predict(x[:, 0]).numpy(), h.numpy(), (h[-1:], torch.cat(last_c, 1))

    def cell_states(self, tokens: Tokens, state: State, h: Floats) -> Floats:
        """Every step's c [T, S], which nn.LSTM does not give, from the h that it gave."""
        model, after = self._model, torch.tensor(h)
        kept = torch.tensor(~self._resets(tokens))[:, None]
        before = torch.cat([state[0], after[:-1]]) * kept
        below = [model.embed(torch.tensor(tokens)), *model.split(after)[:-1]]
        gates = []
        for layer, x, own in zip(model.layers, below, model.split(before), strict=True):
            from_below, recurrent, bias = layer_parameters(layer)
            gates.append((x @ from_below.T + own @ recurrent.T + bias).chunk(4, 1))
        i, f, g, _ = (torch.cat(parts, 1) for parts in zip(*gates, strict=True))
        c, previous = (i.sigmoid() * g.tanh()).numpy(), state[1].numpy()[0]
        for row, forget in zip(c, (f.sigmoid() * kept).numpy(), strict=True):
            row += forget * previous
            previous = row
        return c

    def greedy_text(self, length: int) -> str:
        (logits, state), tokens = self.start(), []
        for _ in range(length):
            if self._alphabet.unknown is not None:
                logits[self._alphabet.unknown] = -np.inf
            tokens.append(int(logits.argmax()))
            (logits,), _, state = self.read(np.array(tokens[-1:]), state)
        return self._alphabet.decode(tokens)

    def _resets(self, tokens: Tokens) -> Tokens:
        return np.asarray(tokens == (-1 if self._alphabet.reset is None else self._alphabet.reset))
