"""Sizes past which input is refused at once. All lie well above real use."""

import numbers

from runtime.errors import InputError

MAX_VOCABULARY = 65_536
MAX_WIDTH = 8_192  # keeps an int8 dot product over two such layers inside int32
MAX_LAYERS = 16
MAX_BATCH = 65_536
MAX_MODEL_BYTES = 2**31  # of an exported file: ONNX and TFLite cannot hold more
MAX_CHECKPOINT_BYTES = 2**34  # with the state of its optimizer
MAX_LENGTH = 10**12  # of a stream, which needs no memory for it


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Refuse a value outside [low, high], and NaN."""
    if not (isinstance(value, float | int | numbers.Real) and low <= value <= high):
        raise InputError(f"{name} is {value}, but must be a number from {low:,} to {high:,}")


def check_whole(name: str, value: int, low: int, high: int) -> None:
    if not (isinstance(value, int | numbers.Integral) and low <= value <= high):
        raise InputError(f"{name} is {value}, but must be a whole number from {low:,} to {high:,}")
