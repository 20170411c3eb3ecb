"""tanh, the sigmoid, exp and log from plain arithmetic: the same bits on every CPU."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from runtime.jit.compiler import helper
from runtime.jit.intrinsics import bits_to_float, float_to_bits

Activation = Callable[[f32], f32]

# A float32 this large has no fraction, so adding it leaves a rounded integer in the low bits.
_ROUNDER = f32(1.5 * 2**23)
_LOG_2, _LOG2_E, _ROOT_HALF = f32(np.log(2)), f32(1 / np.log(2)), f32(0.5**0.5)


@helper
def clamp(x: f32, limit: f32) -> f32:
    x = x if x < limit else limit
    return x if x > -limit else -limit


@helper
def nearest_integer(x: f32) -> np.int32:
    return np.int32(float_to_bits(f32(x) + _ROUNDER) - float_to_bits(_ROUNDER))


class Fit(NamedTuple):
    """A minimax fit: tanh(x) = x * above(x²) / below(x²) up to `reach`. Highest powers first."""

    reach: float
    above: tuple[float, ...]
    below: tuple[float, ...]


# Within 5e-7.
EXACT = Fit(
    9,
    (1.3419828e-8, 2.0661266e-5, 0.0034989964, 0.1338398, 1),
    (7.8047316e-7, 3.2910387e-4, 0.025890207, 0.467173, 1),
)
# Within 1e-4, far below the step of an int8 activation, for half the work.
QUICK = Fit(5, (6.3649e-4, 0.101188, 1), (0.0124558, 0.43410658, 1))


def activations(fit: Fit) -> tuple[Activation, Activation]:
    """The sigmoid and tanh."""
    half_tanh_of_half = _stretched(fit, 0.5)
    return helper(lambda x: half_tanh_of_half(x) + f32(0.5)), _stretched(fit, 1)


def _stretched(fit: Fit, factor: float) -> Activation:
    """factor * tanh(factor * x), with the factors folded into the coefficients."""
    powers = np.power(factor, 2.0 * np.arange(len(fit.above))[::-1])
    leading = fit.below[0] * powers[0]  # divided out, which saves a multiplication
    above = tuple(f32(value) for value in fit.above * powers * factor**2 / leading)
    below = tuple(f32(value) for value in fit.below * powers / leading)
    reach = f32(fit.reach / factor)

    def evaluate(x: f32) -> f32:
        x = clamp(x, reach)
        # No loop: a library is compiled without unrolling, and its cell would not vectorize.
        square = x * x
        upper = (above[0] * square + above[1]) * square + above[2]
        lower = (below[0] * square + below[1]) * square + below[2]
        if len(above) == 5:
            upper = (upper * square + above[-2]) * square + above[-1]
            lower = (lower * square + below[-2]) * square + below[-1]
        return x * upper / lower

    stretched: Activation = helper(evaluate)
    return stretched


sigmoid, tanh = activations(EXACT)


@helper
def exp(x: f32) -> f32:
    """For x from -80 to 0: a power of two times a Taylor series for the rest."""
    twos = nearest_integer(x * _LOG2_E)
    r = x - f32(twos) * _LOG_2
    series = (((f32(1 / 720) * r + f32(1 / 120)) * r + f32(1 / 24)) * r + f32(1 / 6)) * r + f32(0.5)
    return ((series * r + f32(1)) * r + f32(1)) * bits_to_float((twos + 127) << 23)


@helper
def log(x: f32) -> f32:
    """For a positive x: a multiple of log 2 plus the series of atanh for the rest."""
    twos = (float_to_bits(x) - float_to_bits(_ROOT_HALF)) >> 23
    rest = bits_to_float(float_to_bits(x) - (twos << 23))
    r = (rest - f32(1)) / (rest + f32(1))
    square = r * r
    series = ((f32(2 / 7) * square + f32(2 / 5)) * square + f32(2 / 3)) * square + f32(2)
    return f32(np.int32(twos)) * _LOG_2 + r * series
