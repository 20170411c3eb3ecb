"""Feeding and scoring texts of any lengths, in blocks of bounded size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from runtime.engines.base import Engine
from runtime.model.alphabet import Tokens
from runtime.model.reference import LogProbs, StateBatch
from runtime.model.weights import Floats

_BLOCK_LOGITS = 1 << 18


@dataclass(frozen=True)
class Score:
    """How likely a whole text is. The averages of an empty text are 0."""

    characters: int
    log_probability: float

    @classmethod
    def of(cls, pieces: Iterable[Floats]) -> Self:
        """Sum up per-character log-probabilities, without keeping them."""
        characters, total = 0, 0.0
        for piece in pieces:
            characters += len(piece)
            total += float(piece.sum(dtype=np.float64))
        return cls(characters, total)

    @property
    def nats_per_character(self) -> float:
        return (0 - self.log_probability) / max(self.characters, 1)  # never -0.0

    @property
    def bits_per_character(self) -> float:
        return self.nats_per_character / math.log(2)

    @property
    def perplexity(self) -> float:
        return float(np.exp(self.nats_per_character))


def feed_texts(
    engine: Engine, start: StateBatch, texts: Sequence[Tokens], scoring: bool
) -> tuple[StateBatch, list[Floats]]:
    """Feed each row its text. Gives (log-probabilities, h, c), and the scores if `scoring`.

    `start` holds log-probabilities too, and is changed in place.
    """
    log_probs, h, c = start
    scores = [np.empty(len(text) if scoring else 0, np.float32) for text in texts]
    steps = max(1, min(engine.block_steps, _BLOCK_LOGITS // log_probs.shape[1]))
    done = 0
    while live := [row for row, text in enumerate(texts) if len(text) > done]:
        end = min(done + max(1, steps // len(live)), *(len(texts[row]) for row in live))
        rows = live if len(live) < len(texts) else slice(None)
        tokens = np.array([texts[row][done:end] for row in live]).T
        before = LogProbs(log_probs[rows]), h[rows], c[rows]
        own, (log_probs[rows], h[rows], c[rows]) = engine.score(tokens, before, scoring)
        if scoring:
            own += engine.manifest.alphabet.log_shares.take(tokens)
            for place, row in enumerate(live):
                scores[row][done:end] = own[:, place]
        done = end
    return (log_probs, h, c), scores
