"""The step graph, written once for every format.

Shapes: all tensors are [batch, width], except the token, which is [batch].
"""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeVar

from runtime.model.manifest import Ranges
from runtime.model.packed import Dense, Packed
from runtime.model.weights import GATES

Tensor = TypeVar("Tensor")

# What a tensor holds, which sets its range in a full-integer graph. "unit" lies inside (-1, 1).
Kind = Literal["i", "f", "o", "g", "sigmoid", "unit", "c", "logits"]


def activation_qparams(kind: Kind, activations: str, ranges: Ranges) -> tuple[float, int]:
    """Scale and zero point. TFLite fixes those of sigmoid and tanh, and int16's zero point at 0."""
    half = 128 if activations == "int8" else 32768
    if kind == "sigmoid" and half == 128:
        return 1 / 256, -128
    if kind == "logits":
        low, high = ranges.logits
        if half > 128:
            return max(-low, high) / half, 0
        scale = (high - low) / 255
        return scale, round(-128 - low / scale)
    limits = {"sigmoid": 1, "unit": 1, "c": ranges.c, **dict(zip(GATES, ranges.gates, strict=True))}
    return limits[kind] / half, 0


class Builder(Protocol[Tensor]):
    def inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        """token, h and c."""

    def outputs(self, logits: Tensor, h: Tensor, c: Tensor) -> None: ...

    def lookup(self, token: Tensor, packed: Packed) -> Tensor:
        """The token's row of the table."""

    def dense(
        self, x: Tensor, dense: Dense, kinds: Sequence[Kind], plus: Tensor | None = None
    ) -> list[Tensor]:
        """The product with its bias and `plus` added, cut into one equal part for each kind."""

    def split(self, x: Tensor, sizes: Sequence[int]) -> list[Tensor]: ...

    def concat(self, parts: Sequence[Tensor]) -> Tensor: ...

    def add(self, a: Tensor, b: Tensor, kind: Kind) -> Tensor: ...

    def mul(self, a: Tensor, b: Tensor, kind: Kind) -> Tensor: ...

    def sigmoid(self, x: Tensor) -> Tensor: ...

    def tanh(self, x: Tensor) -> Tensor: ...


def build_step(b: Builder[Tensor], packed: Packed) -> None:
    token, all_h, all_c = b.inputs()
    x = b.lookup(token, packed)
    states = zip(b.split(all_h, packed.widths), b.split(all_c, packed.widths), strict=True)
    h_next: list[Tensor] = []
    c_next: list[Tensor] = []
    for depth, (layer, (h, c)) in enumerate(zip(packed.layers, states, strict=True)):
        if packed.folded and depth == 0:
            i, f, o, g = b.dense(h, layer, ["i", "f", "o", "g"], plus=x)
        else:
            i, f, o, g = b.dense(b.concat([x, h]), layer, ["i", "f", "o", "g"])
        c = b.add(b.mul(b.sigmoid(f), c, "c"), b.mul(b.sigmoid(i), b.tanh(g), "unit"), "c")
        x = b.mul(b.sigmoid(o), b.tanh(c), "unit")
        h_next.append(x)
        c_next.append(c)
    logits = b.dense(x, packed.outputs[0], ["logits"])
    if packed.projection:
        (x,), width = b.dense(x, packed.projection, ["unit"]), len(packed.projection.bias)
    for output in packed.outputs[1:]:
        if (used := output.values.shape[1]) < width:
            (x, _), width = b.split(x, [used, width - used]), used
        logits += b.dense(x, output, ["logits"])
    b.outputs(b.concat(logits), b.concat(h_next), b.concat(c_next))
