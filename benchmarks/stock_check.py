"""Whether a stock route computes the checkpoint's logits. The time of a wrong one means nothing."""

import numpy as np

from benchmarks.stock_loops import BLOCK, Stock, StockEngine
from runtime.model import reference
from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats, Weights

# An int8 route may err by this many times what rounding the weights does, as it rounds h too.
_INT8_FACTOR = 3
_FLOAT32_SHARE = 1e-4  # of the logits' own size
_ROWS, _STEPS = 6, 16


class StockCheck:
    """Errors are root mean squares: along one text of more than a block, and over a batch."""

    def __init__(self, weights: Weights, tokens: Tokens) -> None:
        weights = weights.at_full_rank()
        self._text = np.resize(tokens, BLOCK + _STEPS)
        self._batch = np.resize(tokens, (_ROWS, _STEPS)).T
        self._zeros = np.zeros((_ROWS, sum(weights.widths)), np.float32)
        self._expected = exact = self._reference_logits(weights)
        rounded = self._reference_logits(_rounded(weights))
        self._allowed = {
            "float32": _FLOAT32_SHARE * _rms(exact["a text"]),
            "int8": _INT8_FACTOR * max(_rms(rounded[way] - exact[way]) for way in exact),
        }

    def require(self, name: str, stock: Stock, precision: str) -> float:
        """The largest error as a share of what is allowed. Ends the run if that is above 1."""
        blocks = [logits.copy() for logits, _ in stock.read(self._text, all_logits=True)]
        found = {
            "a text": np.concatenate(blocks),
            "a batch": self._stepped(StockEngine(stock).step, self._batch),
        }
        errors = {way: _rms(found[way] - self._expected[way]) for way in found}
        allowed = self._allowed[precision]
        for way, error in errors.items():
            if not error <= allowed:
                raise SystemExit(
                    f"{name} does not compute the checkpoint's logits: on {way} they are off by "
                    f"{error:.2g}, and {precision} explains {allowed:.2g}. "
                    f"Delete {stock.file.path} to convert it again"
                )
        return max(errors.values()) / allowed

    def _reference_logits(self, weights: Weights) -> dict[str, Floats]:
        def step(tokens: Tokens, h: Floats, c: Floats) -> reference.Step:
            return reference.step(weights, tokens, h, c)

        return {
            "a text": self._stepped(step, self._text[:, None]),
            "a batch": self._stepped(step, self._batch),
        }

    def _stepped(self, step: reference.StepFunction, tokens: Tokens) -> Floats:
        h = c = self._zeros[: tokens.shape[1]]
        kept = []
        for column in tokens:
            logits, h, c = step(column, h, c)
            kept.append(logits)
        return np.concatenate(kept)


def _rounded(weights: Weights) -> Weights:
    """With one int8 scale a matrix, which is the coarsest that the stock quantizers use."""

    def rounded(matrix: Floats) -> Floats:
        scale = np.abs(matrix).max() / np.float32(127)
        return np.rint(matrix / scale) * scale

    arrays = weights.arrays()
    return Weights.from_arrays({n: rounded(a) if a.ndim == 2 else a for n, a in arrays.items()})


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
