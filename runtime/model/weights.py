"""A model's float weights, free of any framework.

Shapes: V characters, E embedding width, W a layer's width, X the width of its input.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from runtime.errors import InputError
from runtime.limits import MAX_LAYERS, MAX_VOCABULARY, MAX_WIDTH, check_range
from runtime.model.alphabet import Alphabet

Floats = NDArray[np.float32]

GATES = "ifog"  # the three sigmoid gates lie together, so one op serves them


def reorder_gates(rows: Floats, source: str, target: str = GATES) -> Floats:
    """Move the four blocks of axis 0 between gate orders. PyTorch and Keras use "ifgo"."""
    blocks = dict(zip(source, np.split(rows, 4), strict=True))
    return np.concatenate([blocks[gate] for gate in target])


@dataclass(frozen=True, eq=False)
class Layer:
    input: Floats  # [4W, X]
    recurrent: Floats  # [4W, W]
    bias: Floats  # [4W]

    @property
    def width(self) -> int:
        return self.bias.size // 4


@dataclass(frozen=True, eq=False)
class Weights:
    embedding: Floats | None  # [V, E]; None when the input is one-hot
    layers: tuple[Layer, ...]
    output: Floats  # [V, W of the last layer]
    output_bias: Floats  # [V]

    def __post_init__(self) -> None:
        check_range("the number of layers", len(self.layers), 1, MAX_LAYERS)
        check_range("the vocabulary's size", self.vocabulary_size, 2, MAX_VOCABULARY)
        for width in self.widths:
            check_range("a layer's width", width, 1, MAX_WIDTH)
        shapes = self._expected_shapes()
        for name, array in self.arrays().items():
            if array.shape != shapes[name] or array.dtype != np.float32:
                raise InputError(
                    f"{name} is {array.dtype} {array.shape}, where float32 {shapes[name]} belongs"
                )
            if not np.isfinite(array).all():
                raise InputError(f"{name} holds NaN or infinity")

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.width for layer in self.layers)

    @property
    def vocabulary_size(self) -> int:
        return self.output_bias.size

    def arrays(self) -> dict[str, Floats]:
        """Every array under the name that files store it by."""
        named = {} if self.embedding is None else {"embedding": self.embedding}
        for index, layer in enumerate(self.layers):
            named |= {f"layer{index}.{part}": array for part, array in vars(layer).items()}
        return named | {"output": self.output, "output.bias": self.output_bias}

    @classmethod
    def from_arrays(cls, named: Mapping[str, Floats]) -> Self:
        depth = sum(name.endswith(".recurrent") for name in named)
        layers = tuple(
            Layer(*(named[f"layer{index}.{part}"] for part in ("input", "recurrent", "bias")))
            for index in range(depth)
        )
        return cls(named.get("embedding"), layers, named["output"], named["output.bias"])

    def _expected_shapes(self) -> dict[str, tuple[int, ...]]:
        size = below = self.vocabulary_size
        if self.embedding is not None:
            below = self.embedding.size // size
            check_range("the embedding's width", below, 1, MAX_WIDTH)
        shapes: dict[str, tuple[int, ...]] = {"embedding": (size, below)}
        for index, width in enumerate(self.widths):
            shapes[f"layer{index}.input"] = (4 * width, below)
            shapes[f"layer{index}.recurrent"] = (4 * width, width)
            shapes[f"layer{index}.bias"] = (4 * width,)
            below = width
        return shapes | {"output": (size, below), "output.bias": (size,)}


def model_id_of(weights: Weights, alphabet: Alphabet) -> str:
    """Names these float weights and this vocabulary. Every export and every state carries it."""
    digest = hashlib.sha256(json.dumps(alphabet.fields()).encode())
    for name, array in weights.arrays().items():
        digest.update(f"{name}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:32]
