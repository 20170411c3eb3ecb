"""Logits and a uniform draw to a token, by the inverse of the cumulative distribution."""

from bisect import bisect_right
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from runtime.alphabet import Alphabet, Tokens
from runtime.errors import InputError
from runtime.options import Options
from runtime.weights import Floats

Draws = NDArray[np.float64]  # in [0, 1)

_GREEDY_BELOW = 1e-6  # colder than this, scaled logits could overflow
_subtract, _multiply, _exp, _running_sum = np.subtract, np.multiply, np.exp, np.add.accumulate


class Sampler:
    def __init__(self, alphabet: Alphabet, options: Options) -> None:
        self.mask = _mask(alphabet, options)  # added to the logits: 0, or -inf where banned
        self.greedy = options.temperature < _GREEDY_BELOW
        self.coldness = np.float32(0 if self.greedy else 1 / options.temperature)
        self._top_k, self._top_p, self._min_p = options.top_k, options.top_p, options.min_p
        self.truncates = not self.greedy and bool(self._top_k or self._top_p or self._min_p)

    def pick(self, logits: Floats, draws: Draws) -> Tokens:
        """A token for each row of logits [B, V]."""
        odds = logits + self.mask
        if self.greedy:
            return odds.argmax(-1).astype(np.int32)
        self._accumulate(odds, odds.max(-1, keepdims=True), self.coldness)
        return (odds > (draws * odds[:, -1])[:, None]).argmax(-1).astype(np.int32)

    def picker(self) -> Callable[[Floats, float], int]:
        """`pick` for one row [V], with no allocation: this runs once a character."""
        mask, greedy, accumulate, add = self.mask, self.greedy, self._accumulate, np.add
        odds, top, coldness = np.empty_like(mask), np.empty(1, np.float32), np.array(self.coldness)
        # Memory views and 0-d arrays are the cheapest ways in and out of NumPy.
        view, top_view, top_scalar, best_of = odds.data, top.data, top.reshape(()), odds.argmax

        def pick_one(logits: Floats, draw: float) -> int:
            add(logits, mask, odds)
            if greedy:
                return int(best_of())
            top_view[0] = view[best_of()]
            accumulate(odds, top_scalar, coldness)
            return bisect_right(view, draw * view[-1])

        return pick_one

    def _accumulate(self, odds: Floats, top: Floats, coldness: Floats | np.float32) -> None:
        """Turn logits, in place, into running sums of their odds."""
        _subtract(odds, top, odds)
        _multiply(odds, coldness, odds)
        _exp(odds, odds)
        if self.truncates:
            self._truncate(odds)
        _running_sum(odds, -1, None, odds)

    def _truncate(self, odds: Floats) -> None:
        """Apply top-k, top-p and min-p, in that order. The best character's odds are 1."""
        if self._top_k or self._top_p:
            ranked = np.sort(odds)[..., ::-1][..., : self._top_k]
            sums = ranked.cumsum(-1)
            count = (sums < (self._top_p or 1.0) * sums[..., -1:]).sum(-1, keepdims=True) + 1
            last = np.take_along_axis(ranked, count - 1, -1)
            # Integer logits tie often; the earlier token wins, as it does in greedy decoding.
            better, tied = odds > last, odds == last
            odds *= better | (tied & (tied.cumsum(-1) <= count - better.sum(-1, keepdims=True)))
        if self._min_p:
            odds *= odds >= self._min_p


def _mask(alphabet: Alphabet, options: Options) -> Floats:
    mask = np.zeros(len(alphabet), np.float32)
    if options.allowed is not None:
        # The line break ends an item, so a model of lines keeps it unless it is banned.
        allowed = alphabet.members(options.allowed)
        if alphabet.reset is not None and allowed.any():
            allowed[alphabet.reset] = True
        mask[~allowed] = -np.inf
    if options.banned:
        mask[alphabet.members(options.banned)] = -np.inf
    if alphabet.unknown is not None:
        mask[alphabet.unknown] = -np.inf
    if (options.banned or options.allowed is not None) and mask.max() < 0:
        raise InputError("the allowed and banned characters leave none that this model can write")
    return mask
