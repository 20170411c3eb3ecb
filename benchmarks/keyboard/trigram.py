"""The rival: a word trigram with interpolated, modified Kneser-Ney smoothing, whole or pruned.

Its size is that of a trie with 8-bit probabilities and back-offs and bit-packed numbers, as in
KenLM, with the words' text. Its probabilities are not rounded to those 8 bits, which favours it.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

# These sort after every word. The first stands for rare words and those with digits.
UNKNOWN, START, END = "\ufffd", "\ufffe", "\uffff"


class Order(NamedTuple):
    """The n-grams of one length. A key's digits, to the base of the vocabulary, are its words."""

    keys: np.ndarray
    shares: np.ndarray  # a probability is its share + its context's back-off * the order below
    backoffs: np.ndarray


class Trigram:
    def __init__(self, sentences: Sequence[str], min_count: int = 1) -> None:
        tokens = f" {END} {START} {START} ".join(["", *sentences, ""]).split()
        counts = Counter(tokens)
        spelt = (w for w, n in counts.items() if n >= min_count and w.replace("'", "").isalpha())
        self.words = [*sorted(spelt), UNKNOWN, START, END]
        self.ids = {word: number for number, word in enumerate(self.words)}
        size = self.size = len(self.words)
        ids = np.array([self.ids.get(token, size - 3) for token in tokens], np.int64)
        keys = ((ids[:-2] * size + ids[1:-1]) * size + ids[2:])[ids[2:] != self.ids[START]]
        self._triples, self._counts = np.unique(keys, return_counts=True)
        self._pairs, self._pair_of = np.unique(self._triples % size**2, return_inverse=True)
        self._pair_counts = np.bincount(self._pair_of, self._counts)
        self._prefix_of = np.searchsorted(self._pairs, self._triples // size)
        self._prefix_of[self._triples // size % size == self.ids[START]] = len(self._pairs)
        self._estimate(np.ones(len(self._pairs), bool), np.ones(len(self._triples), bool))
        self._whole = self.unigrams, self.orders

    def prune(self, most_bytes: int, discount: float) -> None:
        """Keep the n-grams that gain the most likelihood over the order below, up to a size.

        `discount` is taken off each count first, since a rare n-gram promises more than it keeps.
        """
        unigrams, (pairs, triples) = self._whole
        below = unigrams[self._pairs % self.size]
        of_pairs = pairs.shares + pairs.backoffs * below
        of_triples = triples.shares + triples.backoffs * of_pairs[self._pair_of]
        pair_gains = (self._pair_counts - discount) * np.log(of_pairs / below)
        triple_gains = (self._counts - discount) * np.log(of_triples / of_pairs[self._pair_of])
        low, high = 0.0, 100.0
        for _ in range(16):
            middle = (low + high) / 2
            kept = self._closed(pair_gains > middle, triple_gains > middle)
            low, high = (middle, high) if self._bytes(*kept) > most_bytes else (low, middle)
        self._estimate(*self._closed(pair_gains > high, triple_gains > high))

    def _closed(self, pairs: np.ndarray, triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In a trie, a trigram hangs from the bigram that it begins with."""
        pairs = np.append(pairs, False)
        pairs[self._prefix_of[triples]] = True
        return pairs[:-1], triples

    def _bytes(self, pairs: np.ndarray, triples: np.ndarray) -> int:
        two, three, word = int(pairs.sum()), int(triples.sum()), self.size.bit_length()
        bits = self.size * (16 + two.bit_length())
        bits += two * (word + 16 + three.bit_length()) + three * (word + 8)
        return bits // 8 + len("\n".join(self.words).encode())

    def _estimate(self, pairs: np.ndarray, triples: np.ndarray) -> None:
        """A kept n-gram counts once in the order below, and a pruned one hands down its count."""
        pair_counts = np.bincount(self._pair_of, np.where(triples, 1, self._counts))
        counts = np.bincount(self._pairs % self.size, np.where(pairs, 1, pair_counts), self.size)
        self.unigrams, self.bytes = counts / counts.sum(), self._bytes(pairs, triples)
        self.orders = (
            self._order(self._pairs, pair_counts, pairs),
            self._order(self._triples, self._counts, triples),
        )
        self.after = lru_cache(1)(self._after)

    def _order(self, keys: np.ndarray, counts: np.ndarray, kept: np.ndarray) -> Order:
        n = np.array([(counts == count).sum() for count in range(1, 5)])
        discounts = np.arange(1, 4) - np.arange(2, 5) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:-1]
        context = np.unique(keys // self.size, return_inverse=True)[1]
        left = (counts - discounts[np.minimum(counts, 3).astype(int) - 1]) * kept
        shares = left / np.bincount(context, counts)[context]
        return Order(keys[kept], shares[kept], (1 - np.bincount(context, shares))[context][kept])

    def _after(self, *context: str) -> np.ndarray:
        """The probability of each word after these, of which the last two matter."""
        first, second = (self.ids.get(w, self.size - 3) for w in (START, START, *context)[-2:])
        probabilities = self.unigrams.copy()
        for order, key in zip(self.orders, (second, first * self.size + second), strict=True):
            low, high = np.searchsorted(order.keys, [key * self.size, (key + 1) * self.size])
            if low < high:
                probabilities *= order.backoffs[low]
                probabilities[order.keys[low:high] % self.size] += order.shares[low:high]
        return probabilities

    def suggest(self, text: str) -> list[str]:
        """The three likeliest words that go on from the last, which is not itself among them."""
        *context, begun = text.split(" ")
        low, high = (bisect_left(self.words, begun + ending) for ending in ("\0", UNKNOWN))
        probabilities, best = self.after(*context[-2:])[low:high].copy(), []
        for _ in range(min(3, high - low)):
            best.append(int(probabilities.argmax()))
            probabilities[best[-1]] = -1
        return [self.words[low + place] for place in best]
