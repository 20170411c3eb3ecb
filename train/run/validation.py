"""Held-out loss, with the state carried through the text as it is on a device."""

import math

import numpy as np
import torch

from runtime.model.alphabet import LINE_BREAK, Alphabet
from train.data.batches import Batch
from train.data.paged_text import PagedText
from train.network.softmax import IGNORED
from train.network.window import WindowLoss

_ROWS = 32
_WINDOW = 64
_WARM_UP = 128  # characters that a row reads, unscored, before its own stretch of the text


class ValidationSet:
    """A text cut into rows that are scored side by side: all of it, or `limit` characters."""

    def __init__(self, text: PagedText | str, alphabet: Alphabet, limit: int) -> None:
        rows = min(_ROWS, math.ceil(len(text) / _WARM_UP))
        stride = math.ceil(len(text) / rows)
        length = stride if len(text) <= limit else limit // rows
        tokens = np.zeros((_WARM_UP + length, rows), np.int64)
        targets = np.full_like(tokens, IGNORED)
        for row, begin in enumerate(range(0, len(text), stride)):
            warm_up = min(_WARM_UP, begin)
            read = alphabet.encode(LINE_BREAK + text[begin - warm_up : begin + length])
            tokens[: len(read) - 1, row] = read[:-1]
            targets[warm_up : len(read) - 1, row] = read[1 + warm_up :]
        resets = tokens == (IGNORED if alphabet.reset is None else alphabet.reset)
        self._batch = Batch(*map(torch.from_numpy, (tokens, targets, resets)))
        self.characters = int((targets != IGNORED).sum())
        self.positions = tokens.size

    @torch.no_grad()
    def loss(self, window_loss: WindowLoss) -> float:
        """Nats per character."""
        batch = self._batch.to(window_loss.model.output.device)
        time, rows = batch.tokens.shape
        state = window_loss.model.zero_state(rows)
        total = 0.0
        for begin in range(0, time, _WINDOW):
            loss, state = window_loss(batch.part(slice(begin, begin + _WINDOW)), state)
            total += loss.item()
        return total / self.characters
