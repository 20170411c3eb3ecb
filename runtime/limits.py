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
    """Refuse a value outside [low, high], NaN, and True or False."""
    is_number = isinstance(value, float | int | numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        raise InputError(f"{_named(name, value)}, but must be a number from {low:,} to {high:,}")


def check_whole(name: str, value: int, low: int, high: int) -> None:
    if not (is_whole(value) and low <= value <= high):
        raise InputError(
            f"{_named(name, value)}, but must be a whole number from {low:,} to {high:,}"
        )


def is_whole(value: object) -> bool:
    return isinstance(value, int | numbers.Integral) and not isinstance(value, bool)


def _named(name: str, value: object) -> str:
    return f"{name} is {value!r}" if isinstance(value, str) else f"{name} is {value}"
