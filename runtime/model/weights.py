"""A model's float weights, free of any framework.

Shapes: V characters, E embedding width, W a layer's width, X the width of its input.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from runtime.errors import InputError
from runtime.limits import MAX_LAYERS, MAX_VOCABULARY, MAX_WIDTH, check_range
from runtime.model.alphabet import Alphabet

Floats = NDArray[np.float32]

GATES = "ifog"  # the three sigmoid gates lie together, so one op serves them
TIER_STEP = 64  # a tier of the vocabulary begins on a whole tile of the native engine


def reorder_gates(rows: Floats, source: str, target: str = GATES) -> Floats:
    """Move the four blocks of axis 0 between gate orders. PyTorch and Keras use "ifgo"."""
    blocks = dict(zip(source, np.split(rows, 4), strict=True))
    return np.concatenate([blocks[gate] for gate in target])


def tier_blocks(tiers: Sequence[int], size: int, width: int) -> list[tuple[slice, int]]:
    """Each tier's tokens, and the leading columns that they use of a matrix this wide.

    `tiers` holds the first token of each tier but the first. Each halves the columns.
    """
    spans = pairwise([0, *tiers, size])
    return [(slice(*span), -(-width // 2**number)) for number, span in enumerate(spans)]


def unused_blocks(matrix: Any, tiers: Sequence[int]) -> list[Any]:
    """Views of the parts of an array or a tensor [V, columns] that the tiers keep at zero."""
    return [matrix[tokens, used:] for tokens, used in tier_blocks(tiers, *matrix.shape)[1:]]


def check_tiers(tiers: Sequence[int], size: int) -> None:
    is_whole = all(type(first) is int and first % TIER_STEP == 0 for first in tiers)
    if not (is_whole and all(begin < end for begin, end in pairwise([0, *tiers, size]))):
        raise InputError(f"the tiers {tiers} are not rising multiples of {TIER_STEP} below {size}")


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
    output: Floats  # [V, W of the last layer, or the rows of `projection`]
    output_bias: Floats  # [V]
    # Rarer characters have a lower rank: their rows of the embedding and of the output layer end
    # in zeros, which exported files leave out. See `tier_blocks`.
    tiers: tuple[int, ...] = ()
    # Multiplies the last layer's h before the output layer does, so that the leading columns,
    # which all tiers read, can be any mix of its units.
    projection: Floats | None = None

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
        check_tiers(self.tiers, self.vocabulary_size)
        if self.tiers and (self.projection is None or len(self.projection) != self.widths[-1]):
            raise InputError("a model with tiers needs a square projection")
        for matrix in (self.embedding, self.output) if self.tiers else ():
            if matrix is None or any(block.any() for block in unused_blocks(matrix, self.tiers)):
                raise InputError(f"the embedding or the output layer lacks the tiers {self.tiers}")

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.width for layer in self.layers)

    @property
    def vocabulary_size(self) -> int:
        return self.output_bias.size

    def at_full_rank(self) -> Self:
        """The same function, with a plain output layer."""
        if self.projection is None:
            return self
        return replace(self, output=self.output @ self.projection, tiers=(), projection=None)

    def arrays(self) -> dict[str, Floats]:
        """Every array under the name that files store it by."""
        named = {} if self.embedding is None else {"embedding": self.embedding}
        for index, layer in enumerate(self.layers):
            named |= {f"layer{index}.{part}": array for part, array in vars(layer).items()}
        named |= {} if self.projection is None else {"projection": self.projection}
        return named | {"output": self.output, "output.bias": self.output_bias}

    @classmethod
    def from_arrays(cls, named: Mapping[str, Floats], tiers: Sequence[int] = ()) -> Self:
        depth = sum(name.endswith(".recurrent") for name in named)
        layers = tuple(
            Layer(*(named[f"layer{index}.{part}"] for part in ("input", "recurrent", "bias")))
            for index in range(depth)
        )
        output = named["output"], named["output.bias"], tuple(tiers), named.get("projection")
        return cls(named.get("embedding"), layers, *output)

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
        if self.projection is not None:
            shapes["projection"] = (self.projection.size // below, below)
            below = shapes["projection"][0]
        return shapes | {"output": (size, below), "output.bias": (size,)}


def model_id_of(weights: Weights, alphabet: Alphabet) -> str:
    """Names these float weights and this vocabulary. Every export and every state carries it."""
    digest = hashlib.sha256(json.dumps(alphabet.fields()).encode())
    for name, array in weights.arrays().items():
        digest.update(f"{name}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:32]
