"""Training batches: each row reads on through shuffled passages, carrying its state along."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from runtime.model.alphabet import LINE_BREAK, UNKNOWN, Alphabet, Tokens
from train.data.paged_text import PagedText
from train.recipe import Recipe

_PASSAGE = 1024  # characters, about

# How often a passage starts from a zero state, as `Generator.start` does. The others inherit the
# row's state, so that the model also meets states that have run for a long time.
_RESET_AT_LINE_START = 0.5
_RESET_INSIDE_LINE = 0.1


class Batch(NamedTuple):
    """Three tensors of [time, rows]."""

    tokens: Tensor
    targets: Tensor
    resets: Tensor  # true where the state is zeroed before the token is fed

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device) for tensor in self))

    def part(self, index: Any) -> "Batch":
        return Batch(*(tensor[index] for tensor in self))


class Batches:
    def __init__(
        self, text: PagedText, alphabet: Alphabet, recipe: Recipe, seed: int, processes: int = 1
    ) -> None:
        self._text, self._alphabet, self._recipe, self._seed = text, alphabet, recipe, seed
        # A small corpus gets small batches, so that an epoch still takes many steps.
        rows = min(recipe.rows, max(4, len(text) // (16 * recipe.first_window)))
        self.rows = rows * processes
        self._longest_window = max(recipe.first_window, len(text) // (200 * self.rows))
        self._passage = min(_PASSAGE, max(128, len(text) // (4 * self.rows)))
        self._passages = max(1, len(text) // self._passage)
        self._order = (-1, np.empty(0, np.int64))  # an epoch and its order of passages

        self._random = np.random.default_rng(seed)
        self._taken = 0  # passages
        self.characters = 0
        self._unread = [np.empty((3, 0), np.int32)] * self.rows

    def take(self, window: int) -> Batch:
        window = min(window, self._longest_window)
        self.characters += window * self.rows
        columns = []
        for row, unread in enumerate(self._unread):
            while unread.shape[1] < window:
                unread = np.hstack([unread, self._next_passage()])
            columns.append(unread[:, :window])
            self._unread[row] = unread[:, window:]
        tokens, targets, resets = np.stack(columns, -1).astype(np.int64)
        if self._alphabet.reset is not None:
            resets = tokens == self._alphabet.reset
        masked = self._random.random(tokens.shape) < self._recipe.unknown_share
        np.putmask(tokens, masked & (resets == 0), self._alphabet.encode(UNKNOWN))
        return Batch(*map(torch.from_numpy, (tokens, targets, resets.astype(bool))))

    def state_dict(self) -> dict[str, Any]:
        return {
            "random": self._random.bit_generator.state,
            "taken": self._taken,
            "characters": self.characters,
            "unread": [torch.tensor(unread) for unread in self._unread],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]
        self._taken, self.characters = state["taken"], state["characters"]
        self._unread = [unread.numpy() for unread in state["unread"]]

    def _next_passage(self) -> Tokens:
        """Three rows: the passage's tokens, its targets, and where the state is reset."""
        epoch, place = divmod(self._taken, self._passages)
        self._taken += 1
        if self._order[0] != epoch:
            shuffler = np.random.default_rng([self._seed, epoch])
            self._order = (epoch, shuffler.permutation(self._passages))
        index = int(self._order[1][place])
        begin, end = self._border(index), self._border(index + 1)
        text = self._text[begin - 1 : end] if begin else LINE_BREAK + self._text[:end]

        tokens = self._alphabet.encode(text)
        passage = np.stack([tokens[:-1], tokens[1:], np.zeros_like(tokens[1:])])
        chance = _RESET_AT_LINE_START if text[0] == LINE_BREAK else _RESET_INSIDE_LINE
        if self._alphabet.reset is None and self._random.random() < chance:
            passage[0, :1], passage[2, 0] = self._alphabet.encode(LINE_BREAK), True
        return passage

    def _border(self, index: int) -> int:
        """Where a passage begins: at the start of a line, if one is near."""
        if index in (0, self._passages):
            return len(self._text) if index else 0
        even = index * self._passage
        return even + self._text[even : even + self._passage - 1].find(LINE_BREAK) + 1
