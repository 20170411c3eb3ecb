"""tanh, the sigmoid and exp from plain arithmetic, so that loops over them use vector units."""

import numpy as np
from numpy import float32 as f32

from runtime.engines.native.compiler import helper
from runtime.engines.native.intrinsics import bits_to_float

# A float32 this large has no fraction, so adding it rounds.
_ROUNDER = f32(1.5 * 2**23)


@helper
def clamp(x: f32, limit: f32) -> f32:
    x = x if x < limit else limit
    return x if x > -limit else -limit


@helper
def rounded(x: f32) -> f32:
    return (f32(x) + _ROUNDER) - _ROUNDER


@helper
def tanh(x: f32) -> f32:
    """A rational minimax fit on [-9, 9], within 4e-7."""
    x = clamp(x, f32(9))
    u = x * x
    above = ((f32(1.3419828e-8) * u + f32(2.0661266e-5)) * u + f32(0.0034989964)) * u + f32(
        0.1338398
    )
    below = ((f32(7.8047316e-7) * u + f32(3.2910387e-4)) * u + f32(0.025890207)) * u + f32(0.467173)
    return x * (above * u + f32(1)) / (below * u + f32(1))


@helper
def sigmoid(x: f32) -> f32:
    return tanh(x * f32(0.5)) * f32(0.5) + f32(0.5)


@helper
def exp(x: f32) -> f32:
    """For x from -80 to 0: a power of two times a Taylor series for the rest."""
    twos = rounded(x * f32(1 / np.log(2)))
    r = x - twos * f32(np.log(2))
    series = (((f32(1 / 720) * r + f32(1 / 120)) * r + f32(1 / 24)) * r + f32(1 / 6)) * r + f32(0.5)
    return ((series * r + f32(1)) * r + f32(1)) * bits_to_float((np.int32(twos) + 127) << 23)
