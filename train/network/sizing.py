"""A model's shape, and the largest one whose int8 export fits a number of bytes."""

import re
from dataclasses import dataclass, replace
from typing import Self

from runtime.errors import InputError
from runtime.limits import MAX_WIDTH
from runtime.model.weights import Weights
from train.options import TrainingOptions

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "kib": 2**10, "mib": 2**20}

# Upper bounds on what a file holds besides the weights. A full-integer .tflite holds most.
_FIXED_BYTES = 5_000  # the manifest without its vocabulary, and the graph around the layers
_BYTES_PER_LAYER = 4_000  # of the graph
_BYTES_PER_CHARACTER = 18  # in the manifest, which a .tflite holds twice
_BYTES_PER_ROW = 28  # a bias, and a scale and a zero point for both the row and the bias

_WIDTH_STEP = 8
_NARROWEST_OF_TWO_LAYERS = 64  # below this, one wider layer learns more from the same bytes


@dataclass(frozen=True)
class Shape:
    widths: tuple[int, ...]
    embedding: int  # 0 is one-hot input

    @classmethod
    def of(cls, weights: Weights) -> Self:
        return cls(weights.widths, 0 if weights.embedding is None else weights.embedding.shape[1])

    @property
    def tied(self) -> bool:
        """Whether training shares the output layer's updates with the embedding."""
        return self.embedding == self.widths[-1]

    def parameters(self, vocabulary_size: int) -> int:
        inputs = (self.embedding or vocabulary_size, *self.widths)
        layers = sum(4 * w * (x + w + 1) for x, w in zip(inputs, self.widths, strict=False))
        return layers + vocabulary_size * (self.embedding + self.widths[-1] + 1)

    def int8_bytes(self, vocabulary_size: int) -> int:
        """The size of the largest int8 export, for any target and activations."""
        columns = self.embedding or vocabulary_size
        table = 2 * vocabulary_size * columns  # int16 activations read a table of int16
        inputs = (columns, *self.widths)
        layers = sum(4 * w * (x + w) for x, w in zip(inputs, self.widths, strict=False))
        weights = table + layers + vocabulary_size * self.widths[-1]
        rows = 4 * sum(self.widths) + vocabulary_size
        graph = _FIXED_BYTES + _BYTES_PER_LAYER * len(self.widths)
        return weights + graph + _BYTES_PER_ROW * rows + _BYTES_PER_CHARACTER * vocabulary_size


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise InputError(f"--size is {text!r}, which is no size. Write it like 100kB or 1.5MB")
    return round(min(float(found[1]), 1e18) * _UNITS[found[2]])


def choose_shape(options: TrainingOptions, vocabulary_size: int) -> Shape:
    if options.size is None:
        embedding = options.widths[0] if options.embedding is None else options.embedding
        return Shape(options.widths, embedding)
    candidates = [
        _balanced(width, layers, vocabulary_size)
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
    wider = replace(best, embedding=min(2 * best.embedding, best.widths[-1]))
    return wider if wider.int8_bytes(vocabulary_size) <= options.size else best


def _balanced(width: int, layers: int, vocabulary_size: int) -> Shape:
    # A small vocabulary needs only a narrow embedding, which leaves more bytes for the layers.
    embedding = min(width, max(16, _WIDTH_STEP * round(2 * vocabulary_size**0.5 / _WIDTH_STEP)))
    # The native kernels work in blocks of 16, so 136 + 136 becomes 144 + 128.
    widths = (width,) if layers == 1 else (width + width % 16, width - width % 16)
    return Shape(widths, min(embedding, widths[-1]))
