"""GPTQ: each weight's rounding error is compensated by the weights not yet rounded.

Along a row this is GPTQ (Frantar et al., 2022): inputs are correlated, so their weights can cover
for each other. Down a column the same is done with the loss's gradients, which are correlated too.

Shapes: N outputs, K inputs.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from export.quantize.blocks import BlockDense
from export.quantize.sensitivity import CalibrationStats
from runtime.jit.compiler import entry
from runtime.model.packed import PAIR_LIMIT, UNIT, Dense
from runtime.model.weights import Floats

_CLIP_RATIOS = (1.0, 0.85, 0.72, 0.6, 0.5)  # shares of a row's largest weight that int4 may span
_INPUT_DAMPING, _OUTPUT_DAMPING = 0.01, 0.4
_HEADROOM = {4: 1.04, 8: 1.02}  # compensation along a column enlarges some weights a little
_LIMITS = {4: (-8, 7), 8: (-UNIT, UNIT)}
_MAX_RMS_ERROR = 0.6  # of a row, in units of its scale; rounding to nearest leaves 0.29
_COLUMNS_AT_ONCE = 32


def round_gptq(exact: Floats, nearest: Dense, stats: CalibrationStats) -> Dense:
    """Improve on `nearest`. The bias absorbs the mean error."""
    mean = stats.inputs / stats.weight
    covariance = stats.input_products / stats.weight - np.outer(mean, mean)
    input_order, input_factor = _inverse_cholesky(covariance, _INPUT_DAMPING)
    output_order, output_factor = np.arange(len(exact)), None
    if stats.gradient_products is not None:
        output_order, output_factor = _inverse_cholesky(stats.gradient_products, _OUTPUT_DAMPING)
    ordered = exact[np.ix_(output_order, input_order)].T

    limits, scale = _LIMITS[nearest.bits], nearest.scale
    if nearest.bits == 4:
        scales = np.outer(np.array(_CLIP_RATIOS, np.float32), scale[output_order])
        costs = [_round(ordered, each, limits, input_factor, None)[1] for each in scales]
        scale = np.choose(np.argmin(costs, 0), scales)[np.argsort(output_order)]
    scale, values = scale * np.float32(_HEADROOM[nearest.bits]), np.empty_like(nearest.values)
    dense, places = replace(nearest, values=values, scale=scale), np.ix_(output_order, input_order)
    values[places] = _round(
        ordered, _weight_scales(dense)[places].T, limits, input_factor, output_factor
    )[0].T

    # A row that moved far has overfitted the calibration text, so it is rounded to nearest.
    rejected = (
        np.sqrt(np.square((exact - dense.real()) / _weight_scales(nearest)).mean(1))
        > _MAX_RMS_ERROR
    )
    if not isinstance(dense, BlockDense):
        pairs = np.add(values[:, 1:], values[:, :-1], dtype=np.int16)
        rejected |= np.abs(pairs).max(1, initial=0) > PAIR_LIMIT
    values[rejected], scale[rejected] = nearest.values[rejected], nearest.scale[rejected]
    return replace(dense, bias=nearest.bias + (exact - dense.real()) @ mean)


def _weight_scales(dense: Dense) -> Floats:
    """Each weight's scale [N, K]."""
    return replace(dense, values=np.ones_like(dense.values)).real()


def _inverse_cholesky(products: Floats, damping: float) -> tuple[NDArray[np.intp], Floats]:
    """The order of falling diagonal, and the upper Cholesky factor of the damped inverse."""
    order = np.argsort(-products.diagonal(), kind="stable")
    damped = products[np.ix_(order, order)].astype(np.float64)
    damped += np.eye(len(order)) * (damping * abs(damped.diagonal().mean()) + 1e-6)
    return order, np.linalg.cholesky(np.linalg.inv(damped)).T.astype(np.float32, order="C")


def _round(
    columns: Floats,
    scale: Floats,
    limits: tuple[int, int],
    input_factor: Floats,
    output_factor: Floats | None,
) -> tuple[NDArray[np.int8], Floats]:
    """Round columns [K, N] in order. Gives them, and each output's expected squared error."""
    rounded, errors = np.empty(columns.shape, np.int8), np.empty(columns.shape, np.float32)
    scales = np.broadcast_to(scale, columns.shape)
    for begin in range(0, len(columns), _COLUMNS_AT_ONCE):
        block = columns[begin : begin + _COLUMNS_AT_ONCE]
        block = block - input_factor[:begin, begin : begin + _COLUMNS_AT_ONCE].T @ errors[:begin]
        for k, column in enumerate(block, begin):
            target = column - input_factor[begin:k, k] @ errors[begin:k]
            if output_factor is None:
                rounded[k] = np.rint(target / scales[k]).clip(*limits)
            else:
                _round_column(target.copy(), scales[k].copy(), limits, output_factor, rounded[k])
            errors[k] = (target - rounded[k] * scales[k]) / input_factor[k, k]
    return rounded, np.square(errors).sum(0)


@entry
def _round_column(
    target: Floats,
    scale: Floats,
    limits: tuple[int, int],
    output_factor: Floats,
    rounded: NDArray[np.int8],
) -> None:
    for row in range(len(target)):
        rounded[row] = min(max(np.rint(target[row] / scale[row]), limits[0]), limits[1])
        error = (target[row] - rounded[row] * scale[row]) / output_factor[row, row]
        rest, shares = target[row:], output_factor[row, row:]
        for later in range(len(rest)):
            rest[later] -= error * shares[later]
