"""The hard sigmoid, clip(slope * x + 0.5, 0, 1), which no exported model computes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from runtime.model import reference
from runtime.model.alphabet import Tokens
from runtime.model.weights import GATES, Floats, Layer, Weights

Slopes = Sequence[float | None]  # of each layer's hard sigmoid, or None for the usual sigmoid

KERAS_2_SLOPE = 0.2
KERAS_3_SLOPE = 1 / 6

# sigmoid(steepness * slope * x) has the hard sigmoid's slope at 4, and is nearest to it overall
# at 5.2. Gates that are mostly shut or open want more.
STEEPNESSES = (5.2, 4.4, 4.8, 5.6, 6.0)


def step(weights: Weights, slopes: Slopes, tokens: Tokens, h: Floats, c: Floats) -> reference.Step:
    """The reference step, with the hard sigmoid in the layers that have a slope."""
    if not any(slopes):
        return reference.step(weights, tokens, h, c)
    layer_slopes, latest = cycle(slopes), {}

    def harden(kind: str, values: Floats) -> Floats:
        latest[kind] = values
        if kind == "sigmoid" and (slope := next(layer_slopes)):
            return np.clip(latest["gates"][:, : values.shape[1]] * slope + 0.5, 0, 1)
        return values

    return reference.step(weights, tokens, h, c, harden)


def smoothed(weights: Weights, slopes: Slopes, steepness: float) -> Weights:
    """Weights with which the usual sigmoid comes close to the hard one."""
    layers = []
    for layer, slope in zip(weights.layers, slopes, strict=True):
        by_gate = [steepness * slope if slope and gate != "g" else 1 for gate in GATES]
        gain = np.repeat(by_gate, layer.width).astype(np.float32)
        rows = gain[:, None]
        layers.append(Layer(layer.input * rows, layer.recurrent * rows, layer.bias * gain))
    return replace(weights, layers=tuple(layers))
