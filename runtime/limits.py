"""Sizes past which input is refused at once. All lie well above real use."""

from runtime.errors import InputError

MAX_VOCABULARY = 65_536
MAX_WIDTH = 8_192  # keeps an int8 dot product over two such layers inside int32
MAX_LAYERS = 16
MAX_BATCH = 65_536


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Refuse a value outside [low, high], and NaN."""
    if not low <= value <= high:
        raise InputError(f"{name} is {value}, but must be from {low:,} to {high:,}")
