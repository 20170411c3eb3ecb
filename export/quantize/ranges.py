"""Calibration of a full-integer file's activation ranges, by running files with different ones.

The cell state is unbounded, so covering all of it would leave too few levels for small values.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from export.formats.candidate import Candidate
from export.samples import float_generator, run_steps, start_rows
from export.verify.sequence import kl_divergence
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Ranges
from runtime.model.packed import Packed
from runtime.model.reference import log_softmax
from runtime.model.weights import Floats, Weights, tier_blocks
from train.checkpoint import Checkpoint

_MIN_GAIN = 0.99  # smaller gains are noise
_MAX_MOVES = 6
_MAX_NEAR_TIES = 0.1  # the share of steps whose two best logits may lie within one int8 step
_RIDGE = 1e-3


def calibrate_ranges(
    candidate: Candidate, checkpoint: Checkpoint, tokens: Tokens, pack: Callable[[Weights], Packed]
) -> Candidate:
    """Adds the ranges that diverge least on tokens [T, B]. `pack` made its weights."""
    steps = zip(*run_steps(float_generator(checkpoint), tokens), strict=True)
    logits, h, _ = (np.concatenate(parts) for parts in steps)
    expected = log_softmax(logits)
    second, best = np.partition(logits, -2)[:, -2:].T
    near_ties = (best - second < np.ptp(logits) / 255).mean()
    shifted = candidate.spec.activations == "int8" and bool(near_ties > _MAX_NEAR_TIES)
    if shifted:
        top_h = h[:, -checkpoint.weights.widths[-1] :]
        if (projection := checkpoint.weights.projection) is not None:
            top_h = top_h @ projection.T
        weights = _near_log_probabilities(checkpoint.weights, top_h, best - expected.max(1))
        candidate = replace(candidate, packed=pack(weights))
        logits = top_h @ weights.output.T + weights.output_bias
    # Both ends of the logits' range leave 0 inside, as the format requires.
    below, above = max(-float(logits.min()), 1.0), max(float(logits.max()), 1.0)
    spec = replace(candidate.spec, batch=None, gather=True)  # the same results, but faster

    def ranges_of(limits: list[float]) -> Ranges:
        c, i, f, o, g, below, above = (float(np.float32(value)) for value in limits)
        return Ranges([i, f, o, g], c, [-below, above], shifted)

    def cost_of(limits: list[float]) -> float:
        manifest = replace(candidate.manifest, ranges=ranges_of(limits), batch=None)
        file = Candidate(candidate.packed, spec, manifest).load()
        found = file.engine.feed(tokens, *start_rows(file, tokens.shape[1]), all_logits=True)[0]
        return float(kl_divergence(expected, log_softmax(found.reshape(expected.shape))).mean())

    if spec.activations == "int8":
        limits = _coordinate_descent(
            cost_of, [4, 6, 6, 6, 3, below, above], [0, 1, 2, 3, 4, 5, 6, 0], 2**0.5
        )
    else:  # powers of two, which every int16 kernel takes; int16 has levels to spare
        limits = _coordinate_descent(cost_of, [32, 16, 16, 16, 8, 2 * below, 2 * above], [0], 2)
    return replace(candidate, manifest=replace(candidate.manifest, ranges=ranges_of(limits)))


def _near_log_probabilities(weights: Weights, top_h: Floats, excess: Floats) -> Weights:
    """Subtract from all logits a linear estimate of their log-sum-exp, `excess`.

    No probability changes, but the logits keep to a narrower range, where steps are finer.
    """
    _, shared = tier_blocks(weights.tiers, *weights.output.shape)[-1]  # columns that all tiers read
    centred = (top_h - top_h.mean(0)) * (np.arange(top_h.shape[1]) < shared)
    products = centred.T @ centred
    ridge = np.eye(len(products)) * (_RIDGE * products.diagonal().mean() + 1e-6)
    slope = np.linalg.solve(products + ridge, centred.T @ excess).astype(np.float32)
    constant = (excess - top_h @ slope).mean()
    return replace(
        weights, output=weights.output - slope, output_bias=weights.output_bias - constant
    )


def _coordinate_descent(
    cost_of: Callable[[list[float]], float], point: list[float], axes: list[int], stride: float
) -> list[float]:
    """Along each axis in turn, scale by `stride`, up or else down, for as long as that helps."""
    cost = cost_of(point)
    for axis in axes:
        origin = point
        for factor in (stride, 1 / stride):
            for _ in range(_MAX_MOVES):
                tried = [*point[:axis], point[axis] * factor, *point[axis + 1 :]]
                if not (tried_cost := cost_of(tried)) < cost * _MIN_GAIN:
                    break
                point, cost = tried, tried_cost
            if point is not origin:
                break
    return point
