"""Feeding and scoring texts of any lengths, in blocks of bounded size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from runtime.engines.base import Engine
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
    engine: Engine, start: StateBatch, texts: Sequence[str], scoring: bool
) -> tuple[StateBatch, list[Floats]]:
    """Feed each row its normalized text. Gives the states, and each text's scores if `scoring`."""
    alphabet, lengths = engine.manifest.alphabet, list(map(len, texts))
    if not any(lengths):
        return start, [np.empty(0, np.float32)] * len(texts)
    tokens, firsts = alphabet.encode("".join(texts)), [0, *accumulate(lengths)]
    steps = max(1, min(engine.block_steps, _BLOCK_LOGITS // len(alphabet)))
    scores = alphabet.log_shares.take(tokens if scoring else tokens[:0])
    if min(lengths) == max(lengths) and len(tokens) <= steps:  # a keystroke, or a beam's step
        own, after = engine.score(tokens.reshape(len(texts), -1).T, start, scoring)
        scores += own.T.ravel()
    else:
        after = LogProbs(start[0].copy()), start[1].copy(), start[2].copy()
        done, (log_probs, h, c) = 0, after
        while live := [row for row, length in enumerate(lengths) if length > done]:
            end = min(done + max(1, steps // len(live)), *(lengths[row] for row in live))
            places = np.add.outer(range(done, end), [firsts[row] for row in live])
            before = LogProbs(log_probs[live]), h[live], c[live]
            own, (log_probs[live], h[live], c[live]) = engine.score(tokens[places], before, scoring)
            if scoring:
                scores[places] += own
            done = end
    return after, [scores[begin:end] for begin, end in pairwise(firsts if scoring else ())]
