"""The LSTM step in plain NumPy: what every engine and every export must agree with.

Shapes: B rows in a batch, V characters, S the sum of the layer widths.
"""

from collections.abc import Callable
from typing import NewType

import numpy as np

from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats, Weights

# Log-probabilities serve wherever logits do. Logits must pass `log_softmax` to serve as them.
Logits = Floats
LogProbs = NewType("LogProbs", Floats)
Step = tuple[Logits, Floats, Floats]  # [B, V], then h and c [B, S]
StateBatch = tuple[LogProbs, Floats, Floats]  # the same shapes
StepFunction = Callable[[Tokens, Floats, Floats], Step]
Tap = Callable[[str, Floats], Floats]


def _unchanged(kind: str, values: Floats) -> Floats:
    return values


def _sigmoid(values: Floats) -> Floats:
    return np.tanh(values * np.float32(0.5)) * np.float32(0.5) + np.float32(0.5)  # cannot overflow


def step(weights: Weights, tokens: Tokens, h: Floats, c: Floats, tap: Tap = _unchanged) -> Step:
    """Feed one token to each row.

    `tap(kind, values)` may replace each value that an integer engine rounds.
    """
    x = None if weights.embedding is None else weights.embedding[tokens]
    h_next, c_next = np.empty_like(h), np.empty_like(c)
    begin = 0
    for layer in weights.layers:
        width = layer.width
        own = np.s_[:, begin : begin + width]
        begin += width

        from_below = layer.input.T[tokens] if x is None else x @ layer.input.T
        gates = tap("gates", from_below + h[own] @ layer.recurrent.T + layer.bias)
        opened = tap("sigmoid", _sigmoid(gates[:, : 3 * width]))
        i, f, o = opened[:, :width], opened[:, width : 2 * width], opened[:, 2 * width :]
        g = tap("unit", np.tanh(gates[:, 3 * width :]))
        c_next[own] = tap("c", tap("c", f * c[own]) + tap("unit", i * g))
        x = h_next[own] = tap("unit", o * tap("unit", np.tanh(c_next[own])))
    top = h_next[:, -weights.widths[-1] :]
    if weights.projection is not None:
        top = tap("unit", top @ weights.projection.T)
    return tap("logits", top @ weights.output.T + weights.output_bias), h_next, c_next


def log_softmax(logits: Logits) -> LogProbs:
    rows = logits.reshape(-1, logits.shape[-1])
    starts = np.arange(0, rows.size, rows.shape[1])  # on short rows, reduceat beats an axis
    shifted = rows - np.maximum.reduceat(rows.ravel(), starts)[:, None]
    shifted -= np.log(np.add.reduceat(np.exp(shifted).ravel(), starts))[:, None]
    return LogProbs(shifted.reshape(logits.shape))
