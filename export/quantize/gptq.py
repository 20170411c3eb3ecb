"""Rounding in which each weight's error is made up for by weights not yet rounded.

Along a row this is GPTQ (Frantar et al., 2022): inputs are correlated, so their weights can cover
for each other. Down a column the same is done with the loss's gradients, which are correlated too.

Shapes: N outputs, K inputs.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from export.quantize.blocks import BlockDense
from export.quantize.sensitivity import Sensitivity
from runtime.jit.compiler import entry
from runtime.model.packed import PAIR_LIMIT, UNIT, Dense
from runtime.model.weights import Floats

_CLIPPINGS = (1.0, 0.85, 0.72, 0.6, 0.5)  # shares of a row's largest weight that int4 may span
_INPUT_DAMPING, _OUTPUT_DAMPING = 0.01, 0.4
_HEADROOM = {4: 1.04, 8: 1.02}  # errors passed down a column push weights a little further out
_LIMITS = {4: (-8, 7), 8: (-UNIT, UNIT)}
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

    limits, scale = _LIMITS[nearest.bits], nearest.scale
    if nearest.bits == 4:
        scales = np.outer(np.array(_CLIPPINGS, np.float32), scale[rows])
        costs = [_round(ordered, each, limits, across, None)[1] for each in scales]
        scale = np.choose(np.argmin(costs, 0), scales)[np.argsort(rows)]
    scale, values = scale * np.float32(_HEADROOM[nearest.bits]), np.empty_like(nearest.values)
    dense, places = replace(nearest, values=values, scale=scale), np.ix_(rows, columns)
    values[places] = _round(ordered, _steps(dense)[places].T, limits, across, down)[0].T

    # A row that strays far suits the sample alone, and would fail on other inputs.
    unfit = np.sqrt(np.square((exact - dense.real()) / _steps(nearest)).mean(1)) > _MOST_STEPS
    if not isinstance(dense, BlockDense):
        pairs = np.add(values[:, 1:], values[:, :-1], dtype=np.int16)
        unfit |= np.abs(pairs).max(1, initial=0) > PAIR_LIMIT
    values[unfit], scale[unfit] = nearest.values[unfit], nearest.scale[unfit]
    return replace(dense, bias=nearest.bias + (exact - dense.real()) @ mean)


def _steps(dense: Dense) -> Floats:
    """Each weight's scale [N, K]."""
    return replace(dense, values=np.ones_like(dense.values)).real()


def _feedback(products: Floats, damping: float) -> tuple[NDArray[np.intp], Floats]:
    """An order, weightiest first, and the upper triangle that passes each error on to the rest."""
    order = np.argsort(-products.diagonal(), kind="stable")
    damped = products[np.ix_(order, order)].astype(np.float64)
    damped += np.eye(len(order)) * (damping * abs(damped.diagonal().mean()) + 1e-6)
    return order, np.linalg.cholesky(np.linalg.inv(damped)).T.astype(np.float32, order="C")


def _round(
    columns: Floats, scale: Floats, limits: tuple[int, int], across: Floats, down: Floats | None
) -> tuple[NDArray[np.int8], Floats]:
    """Round columns [K, N] in order. Gives them, and each output's expected squared error."""
    rounded, errors = np.empty(columns.shape, np.int8), np.empty(columns.shape, np.float32)
    steps = np.broadcast_to(scale, columns.shape)
    for begin in range(0, len(columns), _BLOCK):
        block = columns[begin : begin + _BLOCK]
        block = block - across[:begin, begin : begin + _BLOCK].T @ errors[:begin]
        for k, column in enumerate(block, begin):
            wanted = column - across[begin:k, k] @ errors[begin:k]
            if down is None:
                rounded[k] = np.rint(wanted / steps[k]).clip(*limits)
            else:
                _round_down(wanted.copy(), steps[k].copy(), limits, down, rounded[k])
            errors[k] = (wanted - rounded[k] * steps[k]) / across[k, k]
    return rounded, np.square(errors).sum(0)


@entry
def _round_down(
    wanted: Floats, scale: Floats, limits: tuple[int, int], down: Floats, rounded: NDArray[np.int8]
) -> None:
    for row in range(len(wanted)):
        rounded[row] = min(max(np.rint(wanted[row] / scale[row]), limits[0]), limits[1])
        error = (wanted[row] - rounded[row] * scale[row]) / down[row, row]
        rest, shares = wanted[row:], down[row, row:]
        for later in range(len(rest)):
            rest[later] -= error * shares[later]
