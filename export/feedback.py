"""int4 rounding in which each weight's error is made up for by weights not yet rounded.

Along a row this is GPTQ (Frantar et al., 2022): inputs are correlated, so their weights can cover
for each other. Down a column the same is done with the loss's gradients, which are correlated too.

Shapes: N outputs, K inputs.
"""

import numpy as np
from numpy.typing import NDArray

from export.sensitivity import Sensitivity
from runtime.engines.native.compiler import entry
from runtime.packed import Dense
from runtime.weights import Floats

_CLIPPINGS = (1.0, 0.85, 0.72, 0.6, 0.5)  # shares of a row's largest weight that int4 may span
_INPUT_DAMPING, _OUTPUT_DAMPING = 0.01, 0.4
_HEADROOM = 1.04  # errors passed down a column push weights a little further out
_MOST_STEPS = 0.6  # a row's typical error; rounding to nearest leaves 0.29
_BLOCK = 32


def round_with_feedback(exact: Floats, nearest: Dense, seen: Sensitivity) -> Dense:
    """Improve on `nearest`. The bias takes the mean error."""
    mean = seen.inputs / seen.weight
    covariance = seen.input_products / seen.weight - np.outer(mean, mean)
    columns, across = _feedback(covariance, _INPUT_DAMPING)
    rows, down = np.arange(len(exact)), None
    if seen.gradient_products is not None:
        rows, down = _feedback(seen.gradient_products, _OUTPUT_DAMPING)
    ordered = exact[np.ix_(rows, columns)].T

    scales = np.outer(np.array(_CLIPPINGS, np.float32), nearest.scale[rows])
    costs = [_round(ordered, scale, across, None)[1] for scale in scales]
    scale = np.choose(np.argmin(costs, 0), scales) * np.float32(_HEADROOM)
    values = np.empty_like(nearest.values)
    values[np.ix_(rows, columns)] = _round(ordered, scale, across, down)[0].T
    scale = scale[np.argsort(rows)]
    # A row that strays far suits the sample alone, and would fail on other inputs.
    strays = (
        np.sqrt(np.square(exact - values * scale[:, None]).mean(1)) > _MOST_STEPS * nearest.scale
    )
    values[strays], scale[strays] = nearest.values[strays], nearest.scale[strays]
    return Dense(values, scale, nearest.bias + (exact - values * scale[:, None]) @ mean, 4)


def _feedback(products: Floats, damping: float) -> tuple[NDArray[np.intp], Floats]:
    """An order, weightiest first, and the upper triangle that passes each error on to the rest."""
    order = np.argsort(-products.diagonal(), kind="stable")
    damped = products[np.ix_(order, order)].astype(np.float64)
    damped += np.eye(len(order)) * (damping * abs(damped.diagonal().mean()) + 1e-6)
    return order, np.linalg.cholesky(np.linalg.inv(damped)).T.astype(np.float32, order="C")


def _round(
    columns: Floats, scale: Floats, across: Floats, down: Floats | None
) -> tuple[NDArray[np.int8], Floats]:
    """Round columns [K, N] in order. Gives them, and each output's expected squared error."""
    rounded, errors = np.empty(columns.shape, np.int8), np.empty(columns.shape, np.float32)
    for begin in range(0, len(columns), _BLOCK):
        block = columns[begin : begin + _BLOCK]
        block = block - across[:begin, begin : begin + _BLOCK].T @ errors[:begin]
        for k, column in enumerate(block, begin):
            wanted = column - across[begin:k, k] @ errors[begin:k]
            if down is None:
                rounded[k] = np.rint(wanted / scale).clip(-8, 7)
            else:
                _round_down(wanted.copy(), scale, down, rounded[k])
            errors[k] = (wanted - rounded[k] * scale) / across[k, k]
    return rounded, np.square(errors).sum(0)


@entry
def _round_down(wanted: Floats, scale: Floats, down: Floats, rounded: NDArray[np.int8]) -> None:
    for row in range(len(wanted)):
        rounded[row] = min(max(np.rint(wanted[row] / scale[row]), -8), 7)
        error = (wanted[row] - rounded[row] * scale[row]) / down[row, row]
        rest, shares = wanted[row:], down[row, row:]
        for later in range(len(rest)):
            rest[later] -= error * shares[later]
