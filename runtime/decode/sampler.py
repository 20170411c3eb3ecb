"""Logits and a uniform draw to a token, by the inverse of the cumulative distribution."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import partial
from math import inf

import numpy as np

from runtime.decode.draws import Draws
from runtime.decode.options import GenerationOptions
from runtime.errors import InputError
from runtime.model.alphabet import Alphabet, Tokens
from runtime.model.weights import Floats

GREEDY_BELOW = 1e-6  # colder than this, scaled logits could overflow
_GROUPED_ABOVE, _GROUP = 600, 64  # running sums are slow, so a large vocabulary takes two
_LEAST_TOTAL = 1e-20  # of plain odds; below it, too many of them have underflowed
_add, _multiply, _exp, _running_sum = np.add, np.multiply, np.exp, np.add.accumulate

unchecked = partial(np.errstate, all="ignore")  # plain odds may overflow; their total shows it


class Sampler:
    def __init__(self, alphabet: Alphabet, options: GenerationOptions) -> None:
        self.mask = _mask(alphabet, options)  # added to the logits: 0, or -inf where banned
        self.greedy = options.temperature < GREEDY_BELOW
        # Logits are multiplied by the inverse of the temperature.
        self._scale = np.float32(0) if self.greedy else 1 / np.float32(options.temperature)
        self._top_k, self._top_p, self._min_p = options.top_k, options.top_p, options.min_p
        # The same options, as the compiled sampler takes them.
        self.numbers = np.array([self._scale, self._top_p or 1, self._min_p or 0], np.float32)
        self.top_k = int(min(self._top_k or 0, len(alphabet)))
        self.truncates = not self.greedy and bool(self._top_k or self._top_p or self._min_p)

    def pick(self, logits: Floats, draws: Draws) -> Tokens:
        """A token for each row of logits [B, V]."""
        if self.greedy:
            return (logits + self.mask).argmax(-1).astype(np.int32)
        with unchecked():
            if len(self.mask) > _GROUPED_ABOVE:
                return np.array(list(map(self.picker(), logits, draws.tolist())), np.int32)
            if self.truncates:
                sums = self._relative_odds(logits).cumsum(-1)
            else:
                sums = np.exp(logits * self._scale + self.mask).cumsum(-1)
                if not (sound := (sums[:, -1] > _LEAST_TOTAL) & (sums[:, -1] < inf)).all():
                    sums[~sound] = self._relative_odds(logits[~sound]).cumsum(-1)
        return (sums > (draws * sums[:, -1])[:, None]).argmax(-1).astype(np.int32)

    def picker(self) -> Callable[[Floats, float], int]:
        """`pick` for one row [V], in the fewest calls to NumPy. Run it `unchecked`."""
        mask, scale, truncates = self.mask, np.array(self._scale), self.truncates
        groups = np.arange(0, len(mask), _GROUP) if len(mask) > _GROUPED_ABOVE else None
        odds, sums = np.empty_like(mask), np.empty_like(mask if groups is None else groups, "f4")
        ends = sums.data  # the cheapest way out of NumPy
        # Most often only the last token is banned, and stopping short of it saves adding the mask.
        stops_short = bool(groups is None and mask[-1] < 0 and not mask[:-1].any())
        last = len(sums) - 1 - int(stops_short)

        def pick_one(logits: Floats, draw: float) -> int:
            if not truncates:
                _multiply(logits, scale, odds)
                _exp(odds if stops_short else _add(odds, mask, odds), odds)
                _running_sum(odds if groups is None else _add.reduceat(odds, groups), 0, None, sums)
            if truncates or not _LEAST_TOTAL < ends[last] < inf:
                odds[:] = self._relative_odds(logits)
                _running_sum(odds if groups is None else _add.reduceat(odds, groups), 0, None, sums)
            found = bisect_right(ends, target := draw * ends[last], 0, last)
            if groups is None:
                return found
            within = _running_sum(odds[found * _GROUP : (found + 1) * _GROUP]).data
            place = bisect_right(within, target - ends[found - 1] if found else target)
            return found * _GROUP + min(place, bisect_left(within, within[-1]))  # sums round apart

        def pick_best(logits: Floats, _: float) -> int:
            return int(_add(logits, mask, odds).argmax())

        return pick_best if self.greedy else pick_one

    def _relative_odds(self, logits: Floats) -> Floats:
        """With the best character's at 1. Slower than plain odds, but always in range."""
        allowed = logits + self.mask
        odds = np.exp((allowed - allowed.max(-1, keepdims=True)) * self._scale)
        if self.truncates:
            self._truncate(odds)
        return odds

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


def _mask(alphabet: Alphabet, options: GenerationOptions) -> Floats:
    mask = np.zeros(len(alphabet), np.float32)
    if options.allowed is not None:
        # The line break ends an item, so a model of lines keeps it unless it is banned.
        allowed = alphabet.members("".join(options.allowed))
        if alphabet.reset is not None and allowed.any():
            allowed[alphabet.reset] = True
        mask[~allowed] = -np.inf
    if options.banned:
        mask[alphabet.members("".join(options.banned))] = -np.inf
    if alphabet.unknown is not None:
        mask[alphabet.unknown] = -np.inf
    if (options.banned or options.allowed is not None) and mask.max() < 0:
        raise InputError("the allowed and banned characters leave none that this model can write")
    return mask
