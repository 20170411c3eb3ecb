"""Where the values of a full-integer file should saturate, found by running candidates.

The cell state is unbounded, so covering all of it would leave no steps for the values that matter.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from export.formats.draft import Draft
from export.samples import float_generator, start_rows, walk
from export.verify.divergence import divergence
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Ranges
from runtime.model.packed import Packed
from runtime.model.reference import log_softmax
from runtime.model.weights import Floats, Weights
from train.checkpoint import Checkpoint

_LEAST_GAIN = 0.99  # smaller gains are noise
_MOST_MOVES = 6
_MOST_CLOSE_CALLS = 0.1  # the share of steps whose two best logits may lie within one int8 step
_RIDGE = 1e-3


def with_ranges(
    draft: Draft, checkpoint: Checkpoint, tokens: Tokens, pack: Callable[[Weights], Packed]
) -> Draft:
    """The draft with the ranges that diverge least on tokens [T, B]. `pack` made its weights."""
    steps = zip(*walk(float_generator(checkpoint), tokens), strict=True)
    logits, h, _ = (np.concatenate(parts) for parts in steps)
    expected = log_softmax(logits)
    second, best = np.partition(logits, -2)[:, -2:].T
    close_calls = (best - second < np.ptp(logits) / 255).mean()
    shifted = draft.recipe.activations == "int8" and bool(close_calls > _MOST_CLOSE_CALLS)
    if shifted:
        top_h = h[:, -checkpoint.weights.widths[-1] :]
        weights = _near_log_probabilities(checkpoint.weights, top_h, best - expected.max(1))
        draft = replace(draft, packed=pack(weights))
        logits = top_h @ weights.output.T + weights.output_bias
    # Both ends of the logits' range leave 0 inside, as the format requires.
    below, above = max(-float(logits.min()), 1.0), max(float(logits.max()), 1.0)
    recipe = replace(draft.recipe, batch=None, gather=True)  # the same numbers, sooner

    def ranges_of(reach: list[float]) -> Ranges:
        c, i, f, o, g, below, above = (float(np.float32(value)) for value in reach)
        return Ranges([i, f, o, g], c, [-below, above], shifted)

    def measure(reach: list[float]) -> float:
        manifest = replace(draft.manifest, ranges=ranges_of(reach), batch=None)
        file = Draft(draft.packed, recipe, manifest).load()
        found = file.engine.feed(tokens, *start_rows(file, tokens.shape[1]), all_logits=True)[0]
        return float(divergence(expected, log_softmax(found.reshape(expected.shape))).mean())

    if recipe.activations == "int8":
        reach = _descend(measure, [4, 6, 6, 6, 3, below, above], [0, 1, 2, 3, 4, 5, 6, 0], 2**0.5)
    else:  # powers of two, which every int16 kernel takes; there are steps to spare
        reach = _descend(measure, [32, 16, 16, 16, 8, 2 * below, 2 * above], [0], 2)
    return replace(draft, manifest=replace(draft.manifest, ranges=ranges_of(reach)))


def _near_log_probabilities(weights: Weights, top_h: Floats, excess: Floats) -> Weights:
    """Take from all logits a linear guess of their excess over the log-probabilities.

    No probability changes, but the logits keep to a narrower range, where steps are finer.
    """
    centred = top_h - top_h.mean(0)
    products = centred.T @ centred
    ridge = np.eye(len(products)) * (_RIDGE * products.diagonal().mean() + 1e-6)
    slope = np.linalg.solve(products + ridge, centred.T @ excess).astype(np.float32)
    constant = (excess - top_h @ slope).mean()
    return replace(
        weights, output=weights.output - slope, output_bias=weights.output_bias - constant
    )


def _descend(
    measure: Callable[[list[float]], float], point: list[float], axes: list[int], stride: float
) -> list[float]:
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
    return point
