"""A simulated typist on a touch screen, and the trigram's decoder for such taps."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numba
import numpy as np

from benchmarks.keyboard.trigram import UNKNOWN, Trigram
from runtime.keyboard.layouts import LAYOUTS, Point

SPREAD = 0.275  # a tap's standard deviation, in key widths
OMITTED = DOUBLED = 0.012

_KEYS = LAYOUTS["qwerty"]
_LETTERS, _CENTRES = "".join(_KEYS) + "'", np.array(list(_KEYS.values()))
_WORST = -22.0  # of the alignments that the trigram considers


class Typed(NamedTuple):
    meant: str
    nearest: str  # the keys nearest to the taps
    taps: tuple[Point, ...] | None  # apostrophes have none


Decode = Callable[[list[str], Typed], str]  # given the words decoded before


def tap_out(word: str, random: np.random.Generator) -> Typed:
    """Spaces and apostrophes are reliable, and so is a word with a digit or a foreign letter."""
    if not set(word) <= set(_LETTERS):
        return Typed(word, word, None)
    nearest, taps = "", []
    for letter in word:
        if letter == "'":
            nearest += letter
            continue
        for _ in range(random.choice(3, p=[OMITTED, 1 - OMITTED - DOUBLED, DOUBLED])):
            taps.append(tuple(random.normal(_KEYS[letter], SPREAD)))
            nearest += _LETTERS[((_CENTRES - taps[-1]) ** 2).sum(1).argmin()]
    return Typed(word, nearest, tuple(taps)) if nearest.strip("'") else tap_out(word, random)


def decoded(decode: Decode, sentences: Iterable[Sequence[Typed]]) -> list[tuple[Typed, str]]:
    pairs = []
    for sentence in sentences:
        before: list[str] = []
        for typed in sentence:
            before.append(decode(before, typed))
        pairs += zip(sentence, before, strict=True)
    return pairs


class TrigramDecoder:
    """Aligns the taps with every word of the dictionary, knowing the typist's true rates."""

    def __init__(self, trigram: Trigram) -> None:
        self.trigram, self._fitting = trigram, {}
        # The keys as typed may be a new word, at this log-probability and this more for a letter.
        self.literal = (-8.0, -2.0)
        usable = [w if set(w) <= set(_LETTERS) else "" for w in trigram.words]
        self._starts = np.cumsum([0, *map(len, usable)])
        self._letters = np.array([_LETTERS.index(letter) for letter in "".join(usable)])

    def __call__(self, before: list[str], typed: Typed) -> str:
        if typed.taps is None:
            return typed.nearest
        if typed not in self._fitting:
            alignments = _align(self._letters, self._starts, _fits(typed))
            self._fitting[typed] = (ids := np.flatnonzero(alignments > _WORST)), alignments[ids]
        ids, alignments = self._fitting[typed]
        probabilities = self.trigram.after(*before[-2:])
        scores = np.log(probabilities[ids]) + alignments
        literal = self.literal[0] + self.literal[1] * len(typed.nearest)
        literal += np.log(probabilities[self.trigram.ids[UNKNOWN]] / self.trigram.unigrams[-3])
        return (
            self.trigram.words[ids[scores.argmax()]] if (scores > literal).any() else typed.nearest
        )


def _fits(typed: Typed) -> np.ndarray:
    """For each tap and letter, the log-likelihood relative to that of the nearest key."""
    fits, taps = np.full((len(typed.nearest), len(_LETTERS)), _WORST), iter(typed.taps)
    for row, letter in zip(fits, typed.nearest, strict=True):
        if letter == "'":
            row[-1] = 0
        else:
            distances = ((_CENTRES - next(taps)) ** 2).sum(1)
            row[:-1] = (distances.min() - distances) / (2 * SPREAD**2)
    return fits


@numba.njit
def _align(letters: np.ndarray, starts: np.ndarray, fits: np.ndarray) -> np.ndarray:
    best, omitted, doubled = np.full(len(starts) - 1, _WORST), np.log(OMITTED), np.log(DOUBLED)
    row = np.empty(len(fits) + 1)
    for word in range(len(best)):
        if abs(starts[word + 1] - starts[word] - len(fits)) > 3:
            continue
        row[0], row[1:] = 0, -np.inf
        for letter in letters[starts[word] : starts[word + 1]]:
            top = -np.inf
            for taken in range(len(fits), -1, -1):
                row[taken] += omitted
                if taken > 0:
                    row[taken] = max(row[taken], row[taken - 1] + fits[taken - 1, letter])
                if taken > 1:
                    twice = fits[taken - 1, letter] + fits[taken - 2, letter] + doubled
                    row[taken] = max(row[taken], row[taken - 2] + twice)
                top = max(top, row[taken])
            if top < _WORST:
                break
        best[word] = row[-1]
    return best
