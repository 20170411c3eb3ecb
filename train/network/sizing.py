"""A model's shape, and the largest one whose int8 export fits a number of bytes."""

import re
from dataclasses import dataclass, replace
from typing import Self

from runtime.errors import InputError
from runtime.limits import MAX_WIDTH
from runtime.model.weights import Weights, tier_blocks
from train.options import TrainingOptions

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "kib": 2**10, "mib": 2**20}

# Upper bounds on what a file holds besides the weights. A full-integer .tflite holds most.
_FIXED_BYTES = 5_000  # the manifest without its vocabulary, and the graph around the layers
_BYTES_PER_LAYER = 4_000  # of the graph
_BYTES_PER_CHARACTER = 18  # in the manifest, which a .tflite holds twice
_BYTES_PER_ROW = 28  # a bias, and a scale and a zero point for both the row and the bias

_BYTES_PER_TIER = 3_000  # of the graph

# In a larger vocabulary, the rank halves after each of these numbers of characters.
_LARGEST_AT_FULL_RANK, _TIERS, _LOWEST_RANK = 1024, (384, 1024, 2048), 16

_WIDTH_STEP = 8
_NARROWEST_OF_TWO_LAYERS = 64  # below this, one wider layer learns more from the same bytes


@dataclass(frozen=True)
class Shape:
    widths: tuple[int, ...]
    embedding: int  # 0 is one-hot input
    tiers: tuple[int, ...] = ()  # as in `Weights`

    @classmethod
    def of(cls, weights: Weights) -> Self:
        embedding = 0 if weights.embedding is None else weights.embedding.shape[1]
        return cls(weights.widths, embedding, weights.tiers)

    def with_tiers(self, vocabulary_size: int) -> Self:
        halvings = (min(self.embedding, self.widths[-1]) // _LOWEST_RANK).bit_length() - 1
        if vocabulary_size <= _LARGEST_AT_FULL_RANK or halvings < 1:
            return self
        return replace(self, tiers=tuple(t for t in _TIERS[:halvings] if t < vocabulary_size))

    def tiered_size(self, vocabulary_size: int, columns: int) -> int:
        """The weights that the tiers use of a matrix with a row for each character."""
        blocks = tier_blocks(self.tiers, vocabulary_size, columns)
        return sum((tokens.stop - tokens.start) * used for tokens, used in blocks)

    @property
    def tied(self) -> bool:
        """Whether training shares the output layer's updates with the embedding."""
        return self.embedding == self.widths[-1]

    def parameters(self, vocabulary_size: int) -> int:
        inputs = (self.embedding or vocabulary_size, *self.widths)
        layers = sum(4 * w * (x + w + 1) for x, w in zip(inputs, self.widths, strict=False))
        outer = (self.tiered_size(vocabulary_size, n) for n in (self.embedding, self.widths[-1]))
        return layers + sum(outer) + vocabulary_size + bool(self.tiers) * self.widths[-1] ** 2

    def int8_bytes(self, vocabulary_size: int) -> int:
        """The size of the largest int8 export, for any target and activations."""
        columns = self.embedding or vocabulary_size
        table = 2 * self.tiered_size(
            vocabulary_size, columns
        )  # int16 activations read a table of int16
        inputs = (columns, *self.widths)
        layers = sum(4 * w * (x + w) for x, w in zip(inputs, self.widths, strict=False))
        weights = table + layers + self.tiered_size(vocabulary_size, self.widths[-1])
        projected = -(-self.widths[-1] // 2) if self.tiers else 0
        weights += projected * self.widths[-1]
        rows = 4 * sum(self.widths) + projected + vocabulary_size
        graph = (
            _FIXED_BYTES + _BYTES_PER_LAYER * len(self.widths) + _BYTES_PER_TIER * len(self.tiers)
        )
        return weights + graph + _BYTES_PER_ROW * rows + _BYTES_PER_CHARACTER * vocabulary_size


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise InputError(f"--size is {text!r}, which is no size. Write it like 100kB or 1.5MB")
    return round(min(float(found[1]), 1e18) * _UNITS[found[2]])


def choose_shape(options: TrainingOptions, vocabulary_size: int) -> Shape:
    def ranked(shape: Shape) -> Shape:
        return shape if options.full_rank else shape.with_tiers(vocabulary_size)

    if options.size is None:
        embedding = options.widths[0] if options.embedding is None else options.embedding
        return ranked(Shape(options.widths, embedding))
    candidates = [
        ranked(_balanced(width, layers, vocabulary_size))
        for layers, narrowest in ((1, _WIDTH_STEP), (2, _NARROWEST_OF_TWO_LAYERS))
        for width in range(narrowest, MAX_WIDTH + 1, _WIDTH_STEP)
    ]
    fitting = [shape for shape in candidates if shape.int8_bytes(vocabulary_size) <= options.size]
    if not fitting:
        raise InputError(
            f"--size is {options.size:,} bytes, but the smallest model of {vocabulary_size:,} "
            f"characters takes {candidates[0].int8_bytes(vocabulary_size):,}. "
            "Raise --size, or drop rare characters with --max-vocabulary"
        )
    # Bytes that are too few for wider layers may still pay for a wider embedding.
    best = fitting[-1]
    wider = ranked(replace(best, embedding=min(2 * best.embedding, best.widths[-1])))
    return wider if wider.int8_bytes(vocabulary_size) <= options.size else best


def _balanced(width: int, layers: int, vocabulary_size: int) -> Shape:
    # A small vocabulary needs only a narrow embedding, which leaves more bytes for the layers.
    embedding = min(width, max(16, _WIDTH_STEP * round(2 * vocabulary_size**0.5 / _WIDTH_STEP)))
    # The native kernels work in blocks of 16, so 136 + 136 becomes 144 + 128.
    widths = (width,) if layers == 1 else (width + width % 16, width - width % 16)
    return Shape(widths, min(embedding, widths[-1]))
