"""Where the values of a full-integer file should saturate, found by running candidates.

The cell state is unbounded, so covering all of it would leave no steps for the values that matter.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from export.divergence import divergence
from export.draft import Draft
from export.samples import start_rows
from runtime import Generator
from runtime.alphabet import Tokens
from runtime.manifest import Ranges
from runtime.reference import log_softmax
from runtime.weights import Floats

_LEAST_GAIN = 0.99  # smaller gains are noise
_MOST_MOVES = 6


def _logits(generator: Generator, tokens: Tokens) -> Floats:
    return generator.engine.read(tokens, *start_rows(generator, tokens.shape[1]), every=True)[0]


def choose_ranges(draft: Draft, float_model: Generator, tokens: Tokens) -> tuple[Ranges, float]:
    """The best ranges on tokens [T, B], and the divergence that remains."""
    logits = _logits(float_model, tokens)
    expected = log_softmax(logits)
    # Both ends of the logits' range leave 0 inside, as the format requires.
    low, high = min(float(logits.min()), -1.0), max(float(logits.max()), 1.0)
    recipe = replace(draft.recipe, batch=None, gather=True)  # the same numbers, sooner

    def ranges_of(reach: list[float]) -> Ranges:
        c, i, f, o, g, below, above = reach
        return Ranges([i, f, o, g], c, [-below, above])

    def measure(reach: list[float]) -> float:
        manifest = replace(draft.manifest, ranges=ranges_of(reach), batch=None)
        found = _logits(Draft(draft.packed, recipe, manifest).load(), tokens)
        return float(divergence(expected, log_softmax(found)).mean())

    if recipe.activations == "int8":
        reach, cost = _descend(
            measure, [4, 6, 6, 6, 3, -low, high], [0, 1, 2, 3, 4, 5, 6, 0], 2**0.5
        )
    else:  # powers of two, which every int16 kernel takes; there are steps to spare
        reach, cost = _descend(measure, [32, 16, 16, 16, 8, -2 * low, 2 * high], [0], 2)
    return ranges_of([float(np.float32(value)) for value in reach]), cost


def _descend(
    measure: Callable[[list[float]], float], point: list[float], axes: list[int], stride: float
) -> tuple[list[float], float]:
    """Along each axis in turn, scale by `stride`, up or else down, for as long as that helps."""
    cost = measure(point)
    for axis in axes:
        origin = point
        for factor in (stride, 1 / stride):
            for _ in range(_MOST_MOVES):
                tried = [*point[:axis], point[axis] * factor, *point[axis + 1 :]]
                if not (tried_cost := measure(tried)) < cost * _LEAST_GAIN:
                    break
                point, cost = tried, tried_cost
            if point is not origin:
                break
    return point, cost
