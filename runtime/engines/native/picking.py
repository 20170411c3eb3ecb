"""The sampler's common case, temperature and a fixed mask, for use inside the kernel's loop."""

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from runtime.engines.native.intrinsics import bits_to_float, float_to_bits
from runtime.jit.compiler import helper
from runtime.jit.elementary import exp
from runtime.model.weights import Floats

# Odds are integers: their sums and maxima do not depend on order, so those loops vectorize.
_CERTAIN = f32(2**30)
_GROUP = 64


@helper
def _in_float_order(bits: np.int32) -> np.int32:
    """Makes a float's bits compare as the float does. Its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@helper
def _total(odds: NDArray[np.int32]) -> int:
    total = 0
    for token in range(len(odds)):
        total += odds[token]
    return total


@helper
def pick(
    logits: Floats, mask: Floats, inverse_temperature: f32, draw: float, odds: NDArray[np.int32]
) -> int:
    """As `Sampler.pick`; a inverse_temperature of 0 is greedy. `odds` is scratch space."""
    size = len(mask)
    highest = np.int32(-(2**31))
    for place in range(size):
        odds[place] = _in_float_order(float_to_bits(logits[place] + mask[place]))
        highest = max(highest, odds[place])
    token = 0
    if inverse_temperature == 0:
        while odds[token] != highest:
            token += 1
        return token

    top = bits_to_float(_in_float_order(highest))
    for place in range(size):
        scaled = (logits[place] + mask[place] - top) * inverse_temperature
        odds[place] = np.int32(exp(scaled if scaled > f32(-30) else f32(-30)) * _CERTAIN)
    left = np.int64(draw * _total(odds))
    while token + _GROUP < size:
        group = _total(odds[token : token + _GROUP])
        if left < group:
            break
        left -= group
        token += _GROUP
    while token + 1 < size and left >= odds[token]:
        left -= odds[token]
        token += 1
    return token
