"""Choosing the phrases of a word list: the n-grams that a model has learnt least well.

A keyboard gives a phrase's last word its own probability after the context, and shares the rest
as the model says. So a phrase is worth its bytes only where the model expects too little of it.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from runtime import Generator
from runtime.keyboard.letters import lower_cases
from runtime.keyboard.word_list import FIRST_LEVEL, LEVEL_RATIO, LEVELS, SENTENCE_START, fold

Ints = NDArray[np.int64]
Reals = NDArray[np.float64]

_MOST_WORDS = 10_000_000  # of the corpus that are scored; all are held in memory
_BATCH = 8192  # sentences
_DISCOUNT = 1.5  # off each count, since a rare n-gram promises more than it keeps
_LEAST = 1e-30


class _Order:
    """The corpus's n-grams of one length, by context and then by word."""

    def __init__(self, columns: Sequence[Ints], names: Sequence[str], min_count: int) -> None:
        """`columns` has each token's words. The last name stands for words that are not listed."""
        shape = (len(names),) * len(columns)
        keys, self.gram_of, self.counts = np.unique(
            np.ravel_multi_index(tuple(columns), shape), return_inverse=True, return_counts=True
        )
        self.names, self.words = names, np.array(np.unravel_index(keys, shape))
        self.context_of = np.unique(keys // len(names), return_inverse=True)[1]
        self.usable = np.flatnonzero(
            (self.counts >= min_count) & (self.words < len(names) - 1).all(0)
        )
        self.uses = np.bincount(self.context_of, self.counts)[self.context_of[self.usable]]
        sizes = np.array([len(name.encode()) + 1 for name in names])[self.words[:, self.usable]]
        self.word_bytes, self.context_bytes = sizes[-1], sizes[:-1].sum(0) + LEVELS // 3

    def choose(self, chances: Reals, price: float) -> tuple[list[str], Reals]:
        """The lines that gain more than `price` nats a byte, and each token's chance with them."""
        counts, contexts = self.counts[self.usable], self.context_of[self.usable]
        expected = np.exp(np.bincount(self.gram_of, np.log(chances))[self.usable] / counts)
        expected = np.minimum(expected, 0.999)
        seen = np.maximum((counts - _DISCOUNT) / (self.uses + 1), expected)
        gains = seen * np.log(seen / expected) + (1 - seen) * np.log((1 - seen) / (1 - expected))
        surplus = np.maximum(self.uses * gains - price * self.word_bytes, 0)
        kept = (surplus > 0) & (
            np.bincount(contexts, surplus)[contexts] > price * self.context_bytes
        )
        extra = ((seen - expected) / (1 - expected))[kept]
        levels = np.rint(np.log(FIRST_LEVEL / extra) / np.log(LEVEL_RATIO)).clip(0, LEVELS - 1)

        shares = np.zeros(len(self.counts))
        shares[self.usable[kept]] = FIRST_LEVEL / LEVEL_RATIO**levels
        rest = np.maximum(1 - np.bincount(self.context_of, shares), 0.1)[self.context_of]
        lines = self._lines(self.usable[kept], levels.astype(np.int64))
        return lines, chances * rest[self.gram_of] + shares[self.gram_of]

    def _lines(self, grams: Ints, levels: Ints) -> list[str]:
        rows: dict[str, list[list[str]]] = {}
        for words, level in zip(self.words[:, grams].T.tolist(), levels.tolist(), strict=True):
            *context, word = (self.names[number] for number in words)
            rows.setdefault(" ".join(context), [[] for _ in range(LEVELS)])[level].append(word)
        return ["\t".join([key, *map(" ".join, row)]).rstrip() for key, row in rows.items()]


def choose_phrases(
    generator: Generator,
    sentences: Iterable[list[str]],
    words: Sequence[str],
    most_bytes: int,
    min_count: int,
) -> list[str]:
    """Lines for a word list, of up to so many bytes with their line breaks."""
    names = [*map(fold, words), SENTENCE_START, ""]
    numbers, start = {name: number for number, name in enumerate(names)}, len(words)
    columns, scores = [], []
    for batch in _batches(sentences):
        scores.append(_word_scores(generator, batch))
        ids = np.array([numbers.get(fold(word), start + 1) for s in batch for word in s])
        places = np.concatenate([np.arange(len(sentence)) for sentence in batch])
        before = np.where(places < 1, start, np.roll(ids, 1))
        earlier = np.where(places < 1, start + 1, np.roll(before, 1))
        columns.append(np.stack([earlier, before, ids]))
    tokens, chances = np.hstack(columns), np.maximum(np.exp(np.concatenate(scores)), _LEAST)
    orders = [_Order(list(tokens[first:]), names, min_count) for first in (1, 0)]

    low, high, best = 0.01, 1000.0, []
    for _ in range(14):
        price, lines, mixed = (low * high) ** 0.5, [], chances
        for order in orders:
            own, mixed = order.choose(mixed, price)
            lines += own
        if sum(len(line.encode()) + 1 for line in lines) <= most_bytes:
            high, best = price, lines
        else:
            low = price
    return best


def _batches(sentences: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    batch, left = [], _MOST_WORDS
    for sentence in sentences:
        batch.append(sentence)
        left -= len(sentence)
        if left <= 0:
            break
        if len(batch) == _BATCH:
            yield batch
            batch = []
    if batch:
        yield batch


def _word_scores(generator: Generator, sentences: Sequence[list[str]]) -> Reals:
    """The log-probability of each word, with the space after it where there is one."""
    own = set(generator.vocabulary)
    small = {code: lower for code, lower in lower_cases().items() if chr(code) not in own}
    scores = generator.score_many(" ".join(sentence).translate(small) for sentence in sentences)
    lengths = [len(word) + 1 for sentence in sentences for word in sentence]
    padded = np.concatenate([np.append(sentence, 0) for sentence in scores], dtype=np.float64)
    return np.add.reduceat(padded, np.cumsum([0, *lengths[:-1]]))
