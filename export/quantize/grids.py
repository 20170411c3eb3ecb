"""The scale and zero point of each kind of tensor in a full-integer graph."""

from export.formats.graph import Kind
from runtime.model.manifest import Ranges
from runtime.model.weights import GATES


def grid_of(kind: Kind, activations: str, ranges: Ranges) -> tuple[float, int]:
    """The engines fix the grids of the sigmoid and tanh, and want no zero point in int16."""
    half = 128 if activations == "int8" else 32768
    if kind == "sigmoid" and half == 128:
        return 1 / 256, -128
    if kind == "logits":
        low, high = ranges.logits
        if half > 128:
            return max(-low, high) / half, 0
        scale = (high - low) / 255
        return scale, round(-128 - low / scale)
    reach = {"sigmoid": 1, "unit": 1, "c": ranges.c, **dict(zip(GATES, ranges.gates, strict=True))}
    return reach[kind] / half, 0
