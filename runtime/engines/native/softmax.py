"""Softmax, sampling and selection, compiled.

They work on integers, whose sums and maxima do not depend on the order. So the loops vectorize,
and every CPU gets the same bits.
"""

import numpy as np
from numpy import float32 as f32

from runtime.engines.native.layout import Scratch
from runtime.engines.native.tiles import NARROW_TILE
from runtime.jit.compiler import helper
from runtime.jit.elementary import exp, log
from runtime.jit.intrinsics import bits_to_float, float_to_bits, to_int32, to_int64
from runtime.jit.structs import IntVector
from runtime.model.weights import Floats

_CERTAIN = 2**30  # the odds of the likeliest token
_GROUP = 64


@helper
def to_key(value: f32) -> np.int32:
    """An integer that compares as the float does."""
    bits = float_to_bits(value)
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@helper
def from_key(key: np.int32) -> f32:
    return bits_to_float(key ^ ((key >> 31) & 0x7FFFFFFF))


@helper
def highest(values: Floats) -> f32:
    key = np.int32(-(2**31))
    for index in range(len(values)):
        key = max(key, to_key(values[index]))
    return from_key(key)


@helper
def _total(odds: IntVector) -> int:
    total = 0
    for index in range(len(odds)):
        total += odds[index]
    return total


@helper
def _fill_odds(odds: IntVector, logits: Floats, top: f32, inverse_temperature: f32) -> int:
    """Gives their total. NaN gets no odds."""
    for index in range(len(odds)):
        scaled = (logits[index] - top) * inverse_temperature
        odds[index] = np.int32(
            exp(scaled if scaled > f32(-30) else f32(-30)) * f32(_CERTAIN) + f32(0.5)
        )
    return _total(odds)


@helper
def normalizer(scratch: Scratch, logits: Floats) -> tuple[f32, f32]:
    """A logit less the first, and then less the second, is a log-probability."""
    top = highest(logits)
    total = _fill_odds(scratch.odds, logits, top, f32(1))
    # In two parts, as a 32-bit CPU has no instruction to convert 64 bits.
    real = f32(np.int32(total >> 16)) * f32(2**16) + f32(np.int32(total & 0xFFFF))
    return top, log(real * f32(1 / _CERTAIN))


@helper
def apply_mask(scratch: Scratch, logits: Floats, mask: Floats) -> None:
    """Fill `scratch.masked` with logits plus a mask [V] of 0 and -inf, and then with -inf."""
    masked = scratch.masked
    for index in range(len(masked) - NARROW_TILE, len(masked)):
        masked[index] = -np.inf
    for index in range(len(mask)):
        masked[index] = logits[index] + mask[index]


@helper
def _fraction_of(total: int, fraction: int) -> int:
    """total * fraction / 2³², for a total below 2⁴⁷ and a fraction below 2³²."""
    return ((total >> 16) * fraction + ((total & 0xFFFF) * fraction >> 16)) >> 16


@helper
def _measure(keys: IntVector, least: np.int32, by_value: bool) -> tuple[int, int]:
    """How many keys are at least this, and that count or their sum."""
    count = to_int32(0)
    for index in range(len(keys)):
        count = to_int32(count + (keys[index] >= least))
    total = 0
    for index in range(len(keys) if by_value else 0):
        total += keys[index] if keys[index] >= least else to_int32(0)
    return count, total if by_value else count


@helper
def _drop_below(keys: IntVector, least: np.int32, absent: np.int32) -> None:
    for index in range(len(keys)):
        keys[index] = keys[index] if keys[index] >= least else absent


@helper
def keep_highest(
    keys: IntVector, absent: np.int32, top: np.int32, goal: int, by_value: bool
) -> None:
    """Keep the fewest highest keys whose count, or sum, reaches `goal`. Ties go to the earlier.

    The others become `absent`. No key is above `top`. Bisection finds the lowest to keep, with no
    sort and no memory.
    """
    low, high = to_int64(absent) + 1, to_int64(top) + 1
    count_low, measure_low = _measure(keys, np.int32(low), by_value)
    count_high = measure_high = 0
    while measure_low > goal and count_low - count_high > 1 and high - low > 1:
        middle = (low + high) >> 1
        count, measure = _measure(keys, np.int32(middle), by_value)
        if measure >= goal:
            low, count_low, measure_low = middle, count, measure
        else:
            high, count_high, measure_high = middle, count, measure
    _drop_below(keys, np.int32(low), absent)
    for index in range(len(keys) if measure_low > goal and count_low - count_high > 1 else 0):
        if keys[index] == low:
            keys[index] = low if measure_high < goal else absent
            measure_high += low if by_value else 1


@helper
def pick(
    scratch: Scratch, logits: Floats, mask: Floats, sampling: Floats, top_k: int, draw: int
) -> int:
    """As `Sampler.pick`, for a draw below 2³². `sampling` is 1 / temperature, top-p and min-p.

    An inverse temperature of 0 is greedy, and a top-k of 0 keeps all.
    """
    inverse_temperature, top_p, min_p = sampling[0], sampling[1], sampling[2]
    apply_mask(scratch, logits, mask)
    masked, odds = scratch.masked, scratch.odds
    top, token = highest(masked), 0
    if inverse_temperature == 0:
        while token + 1 < len(masked) and masked[token] < top:
            token += 1
        return token

    total = _fill_odds(odds, masked, top, inverse_temperature)
    none, certain = np.int32(0), np.int32(_CERTAIN)
    if top_k:
        keep_highest(odds, none, certain, top_k, False)
        total = _total(odds)
    if top_p < 1:
        goal = _fraction_of(total, np.int64(np.int32(top_p * f32(2**31))) << 1)
        keep_highest(odds, none, certain, max(goal, 1), True)
    if min_p > 0:
        _drop_below(odds, np.int32(min_p * f32(_CERTAIN)), none)
    left = _fraction_of(_total(odds) if top_p < 1 or min_p > 0 else total, draw)
    while token + _GROUP < len(odds):
        group = _total(odds[token : token + _GROUP])
        if left < group:
            break
        left, token = left - group, token + _GROUP
    while token + 1 < len(odds) and left >= odds[token]:
        left, token = left - odds[token], token + 1
    return token
