"""The likeliest ways for a word to end, by batched beam search."""

import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from runtime.errors import InputError
from runtime.model.alphabet import Alphabet
from runtime.model.reference import StateBatch, StepFunction, log_softmax
from runtime.model.weights import Floats

MAX_LENGTH = 24
BEAM = 12
LONGEST_SUFFIX = 4096

_INSIDE_WORDS = "'’\u200c\u200d"  # apostrophes, and the joiners of Persian and Indic spelling


class Completion(NamedTuple):
    suffix: str
    log_probability: float


class Boundary(NamedTuple):
    """What each token does to a suffix. The arrays have one entry a token."""

    ends: Floats  # 0 where a suffix ends before this character, else -inf
    extends: Floats  # 0 where a suffix may hold this character, else -inf
    closes: NDArray[np.uint8]  # 1 where a suffix ends after this character

    @classmethod
    def of(cls, alphabet: Alphabet, characters: str | None) -> Self:
        """Suffixes end before any of `characters`; by default, at a word's end."""
        if characters is None:
            ends = np.array([not _in_word(character) for character in alphabet.characters])
            # Chinese and Japanese mark no word's end. Like Unicode, take an ideograph as a word.
            closes = [
                "IDEOGRAPH" in unicodedata.name(character, "") for character in alphabet.characters
            ]
        else:
            ends, closes = alphabet.members(characters), [False] * len(alphabet)
            if characters and not ends.any():
                raise InputError(
                    f"no character of the boundary {characters!r} is in the vocabulary"
                )
            if alphabet.reset is not None:
                ends[alphabet.reset] = True
        extends = np.where(ends, -np.inf, 0).astype(np.float32)
        if alphabet.unknown is not None:
            ends[alphabet.unknown], extends[alphabet.unknown] = False, -np.inf
        return cls(
            np.where(ends, 0, -np.inf).astype(np.float32), extends, np.array(closes, np.uint8)
        )


def _in_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" or character in _INSIDE_WORDS


def search(
    advance: StepFunction,
    characters: Sequence[str],
    start: StateBatch,
    boundary: Boundary,
    n: int,
    max_length: int,
    beam: int,
) -> list[Completion]:
    """A suffix's probability includes the boundary after it, unless it closes or hits the cap."""
    log_probs, h, c = start
    suffixes, scores = [""], np.zeros(1, np.float32)
    best: list[Completion] = []

    def keep(found: list[Completion]) -> float:
        """Merge into the n best. Scores only fall, so a prefix below the result cannot win."""
        best[:] = sorted(best + found, key=lambda completion: -completion.log_probability)[:n]
        return best[-1].log_probability if len(best) == n else -np.inf

    floor = -np.inf
    for length in range(1, max_length + 1):
        totals = (log_probs + boundary.extends + scores[:, None]).ravel()
        places = np.flatnonzero(totals > floor)
        if len(places) > beam:
            places = places[np.argpartition(totals[places], -beam)[-beam:]]
        live, closed = [], []
        for place, total in zip(places.tolist(), totals[places].tolist(), strict=True):
            row, token = divmod(place, len(characters))
            suffix = suffixes[row] + characters[token]
            if length == max_length or boundary.closes[token]:
                closed.append(Completion(suffix, total))
            else:
                live.append((total, row, token, suffix))
        floor = keep(closed)
        if not (live := [prefix for prefix in live if prefix[0] > floor]):
            break

        prefix_scores, rows, tokens, suffixes = map(list, zip(*live, strict=True))
        scores = np.array(prefix_scores, np.float32)
        logits, h, c = advance(np.array(tokens, np.int32), h[rows], c[rows])
        log_probs = log_softmax(logits)
        ending = np.exp(log_probs + boundary.ends).sum(1).tolist()
        floor = keep(
            [
                Completion(suffix, score + min(0.0, math.log(chance)))
                for suffix, score, chance in zip(suffixes, prefix_scores, ending, strict=True)
                if chance > 0
            ]
        )
    return best
