"""A float matrix to integers, with one scale a row.

Shapes: N outputs, K inputs, M samples.
"""

import numpy as np
from numpy.typing import NDArray

from runtime.packed import PAIR_LIMIT, UNIT, Dense
from runtime.weights import Floats

_CLIPPINGS = (1.0, 0.85, 0.72, 0.6, 0.5)  # shares of a row's largest weight that int4 may span
_DAMPING = 0.01
_BLOCK = 32


def round_to_nearest(matrix: Floats, bias: Floats, bits: int) -> Dense:
    if bits == 32:
        return Dense(matrix, np.ones_like(bias), bias, bits)
    scale = _widest_scale(matrix, bias, bits)
    return Dense(np.rint(matrix / scale[:, None]).astype(np.int8), scale, bias, bits)


def _widest_scale(matrix: Floats, bias: Floats, bits: int) -> Floats:
    """The smallest scale that clips nothing."""
    scale = np.abs(matrix).max(1) / (UNIT if bits == 8 else 7)
    if bits == 8:
        pairs = np.abs(matrix[:, 1:] + matrix[:, :-1]).max(1, initial=0)
        scale = np.maximum(scale, pairs / (PAIR_LIMIT - 1))  # rounding the two adds 1 at most
    # The floor keeps the bias, in units of the scale, inside an integer engine's accumulator.
    return np.maximum(scale, np.maximum(np.abs(bias) * 2**-14, 1e-8))


def round_with_feedback(matrix: Floats, bias: Floats, inputs: Floats) -> Dense:
    """int4 that keeps the outputs on inputs [M, K] close, after GPTQ (Frantar et al., 2022).

    Columns are rounded in turn, and those still unrounded make up for each one's error.
    Each row takes the clipping that serves it best, and the bias takes the mean error.
    """
    mean = inputs.mean(0)
    covariance = np.cov(inputs, rowvar=False).reshape(len(mean), -1)
    covariance += np.eye(len(mean)) * (_DAMPING * covariance.diagonal().mean() + 1e-12)
    order = np.argsort(-covariance.diagonal(), kind="stable")
    inverse = np.linalg.inv(covariance[np.ix_(order, order)])
    feedback = np.linalg.cholesky(inverse).T.astype(np.float32)

    widest = _widest_scale(matrix, bias, 4)
    values, scale = np.zeros(matrix.shape, np.int8), widest.copy()
    lowest_cost = np.full(len(matrix), np.inf)
    for clipping in _CLIPPINGS:
        tried = widest * np.float32(clipping)
        rounded, cost = _round_columns(np.ascontiguousarray(matrix.T[order] / tried), feedback)
        better = cost * tried**2 < lowest_cost
        values[np.ix_(better, order)] = rounded.T[better]
        scale[better], lowest_cost[better] = tried[better], (cost * tried**2)[better]
    return Dense(values, scale, bias + (matrix - values * scale[:, None]) @ mean, 4)


def _round_columns(columns: Floats, feedback: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Round columns [K, N] in order. Gives them, and each output's expected squared error."""
    rounded, errors = np.empty(columns.shape, np.int8), np.empty_like(columns)
    for begin in range(0, len(columns), _BLOCK):
        end = min(begin + _BLOCK, len(columns))
        columns[begin:end] -= feedback[:begin, begin:end].T @ errors[:begin]
        for k in range(begin, end):
            wanted = columns[k] - feedback[begin:k, k] @ errors[begin:k]
            rounded[k] = np.rint(wanted).clip(-8, 7)
            errors[k] = (wanted - rounded[k]) / feedback[k, k]
    return rounded, np.square(errors).sum(0)
