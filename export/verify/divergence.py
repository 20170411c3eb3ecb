"""How far one model's predictions are from another's."""

import numpy as np

from runtime.model.weights import Floats


def divergence(expected: Floats, found: Floats) -> Floats:
    """Kullback-Leibler divergence in nats along the last axis, from log-probabilities.

    It is the rise in loss to expect on text that `expected` describes.
    """
    return np.einsum("...v,...v->...", np.exp(expected), expected - found)
