"""tanh, the sigmoid and exp from plain arithmetic, so that loops over them use vector units."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from runtime.engines.native.intrinsics import bits_to_float, float_to_bits
from runtime.jit.compiler import helper

Activation = Callable[[f32], f32]

# A float32 this large has no fraction, so adding it leaves a rounded integer in the low bits.
_ROUNDER = f32(1.5 * 2**23)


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
        square, upper, lower = x * x, above[0], below[0]
        for index in range(1, len(above)):
            upper, lower = upper * square + above[index], lower * square + below[index]
        return x * upper / lower

    stretched: Activation = helper(evaluate)
    return stretched


sigmoid, tanh = activations(EXACT)


@helper
def exp(x: f32) -> f32:
    """For x from -80 to 0: a power of two times a Taylor series for the rest."""
    twos = nearest_integer(x * f32(1 / np.log(2)))
    r = x - f32(twos) * f32(np.log(2))
    series = (((f32(1 / 720) * r + f32(1 / 120)) * r + f32(1 / 24)) * r + f32(1 / 6)) * r + f32(0.5)
    return ((series * r + f32(1)) * r + f32(1)) * bits_to_float((twos + 127) << 23)
