"""Weights as every exported file holds them: folded, joined, and perhaps integers.

Shapes: V characters, W a layer's width, N outputs, K inputs.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from runtime.model.model_file import MANIFEST_ENTRY, ModelFile
from runtime.model.weights import Floats, Layer, Weights, tier_blocks

# Every matrix multiplies values inside (-1, 1), so integer engines share one fixed scale.
UNIT = 127
# Two neighbours in an int8 row sum to no more than this. x86 without VNNI adds such pairs of
# products in 16 bits, and 255 * 128 just fits: it never saturates, so all CPUs agree.
PAIR_LIMIT = 128
BLOCK = 16  # weights that share a scale, where a row has several


def pack_nibbles(values: NDArray[np.int8]) -> NDArray[np.uint8]:
    """Two int4 values a byte along the last axis, the first in the low half."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, values.shape[-1] % 2)]
    nibbles = np.pad(values, padding).view(np.uint8) & 15
    return (nibbles[..., 0::2] | nibbles[..., 1::2] << 4).astype(np.uint8)


def _unpack_nibbles(packed: NDArray[np.uint8], count: int) -> NDArray[np.int8]:
    halves = np.stack([packed << 4, packed], -1).view(np.int8) >> 4
    return halves.reshape(len(packed), -1)[:, :count]


def _padded(matrix: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    """With zeros added, up to at least this shape."""
    return np.pad(
        matrix, [(0, max(0, a - b)) for a, b in zip((rows, columns), matrix.shape, strict=True)]
    )


def _band_places(tiers: tuple[int, ...], size: int, width: int) -> list[tuple[int, slice]]:
    """The number of rows, and the columns, of each band of a table."""
    blocks = tier_blocks(tiers, size, width)[::-1]
    starts = [0, *(used for _, used in blocks)]
    return [
        (min(tokens.stop + 1, size), slice(start, used))
        for start, (tokens, used) in zip(starts, blocks, strict=False)
        if start < used
    ]


@dataclass(frozen=True, eq=False)
class Dense:
    """y = (values @ x) * scale + bias"""

    values: NDArray[Any]  # [N, K]: float32, or int8 holding numbers of `bits` bits
    scale: Floats  # [N]
    bias: Floats  # [N]
    bits: int

    def real(self) -> Floats:
        return self.values * self.scale[:, None]


@dataclass(frozen=True, eq=False)
class Packed:
    """A token's row of `table` is either its input to the first layer, or, where the table is
    folded, that input's whole share of the first layer's gates."""

    table: NDArray[Any]  # [V, embedding width], or folded [V, 4W]
    table_scale: Floats  # one a column
    layers: tuple[Dense, ...]  # each over [input, h]; over h alone after a folded table
    outputs: tuple[Dense, ...]  # one for each tier. The first reads h
    folded: bool
    tiers: tuple[int, ...] = ()  # as in `Weights`. A table with tiers is never folded
    projection: Dense | None = None  # of h, inside (-1, 1). Later tiers read its leading part

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.bias.size // 4 for layer in self.layers)

    @property
    def matrices(self) -> tuple[Dense, ...]:
        return (*self.layers, *self.outputs, *filter(None, [self.projection]))

    @property
    def bands(self) -> list[tuple[NDArray[Any], Floats]]:
        """The table as files store it: in bands of columns, left to right, with their scales.

        Where later tokens have only zeros in a band, it ends after the first of them.
        """
        return [
            (self.table[:rows, own], self.table_scale[own])
            for rows, own in _band_places(self.tiers, *self.table.shape)
        ]

    def real_table(self) -> Floats:
        return self.table * self.table_scale

    def unpack(self) -> Weights:
        """The float weights that these numbers stand for."""
        table = self.real_table()
        layers: list[Layer] = []
        for dense, width in zip(self.layers, self.widths, strict=True):
            real = dense.real()
            from_below = table.T if self.folded and not layers else real[:, :-width]
            layers.append(Layer(from_below, real[:, -width:], dense.bias))
        embedding = None if self.folded else table
        (output, *later), projection = (part.real() for part in self.outputs), None
        bias = np.concatenate([part.bias for part in self.outputs])
        if self.projection:  # one matrix, over h beside its projection
            (size, width), rank = output.shape, len(self.projection.bias)
            projection = np.vstack([np.eye(width, dtype=np.float32), self.projection.real()])
            rest = np.vstack([_padded(part, 0, rank) for part in later])
            output = np.vstack(
                [_padded(output, 0, width + rank), np.pad(rest, [(0, 0), (width, 0)])]
            )
            bias[size:] += rest @ self.projection.bias
        return Weights(embedding, tuple(layers), output, bias, (), projection)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The arrays of an .npz file."""
        named = {f"table{index or ''}": band for index, (band, _) in enumerate(self.bands)}
        named["table.scale"] = self.table_scale
        names = [f"layer{index}" for index in range(len(self.layers))]
        names += [f"output{index or ''}" for index in range(len(self.outputs))]
        names += ["projection"] * bool(self.projection)
        for name, dense in zip(names, self.matrices, strict=True):
            named[name] = pack_nibbles(dense.values) if dense.bits == 4 else dense.values
            named |= {f"{name}.scale": dense.scale, f"{name}.bias": dense.bias}
        return named

    @classmethod
    def from_npz(cls, file: ModelFile) -> Self:
        """Checks every shape and type, because the native kernel checks none."""
        try:
            with np.load(io.BytesIO(file.content), allow_pickle=False) as archive:
                named = {name: archive[name] for name in archive.files if name != MANIFEST_ENTRY}
            return cls._from_arrays(named, file)
        except Exception as error:  # NumPy's header parser raises many types
            raise file.unusable(f"its arrays do not fit its manifest ({error})") from None

    @classmethod
    def _from_arrays(cls, named: Mapping[str, NDArray[Any]], file: ModelFile) -> Self:
        size, widths = len(file.manifest.alphabet), file.manifest.widths
        integer = file.manifest.precision != "float32"
        stored = np.int8 if integer else np.float32

        def array(name: str, dtype: type, *shape: int) -> NDArray[Any]:
            found = named[name]
            if found.dtype != dtype or found.shape != shape or not np.isfinite(found).all():
                raise ValueError(name)
            return found

        def dense(name: str, rows: int, columns: int) -> Dense:
            if integer and named["output.scale"].ndim == 2:  # in blocks, and run in float32
                steps = array(f"{name}.scale", np.float32, rows, -(-columns // BLOCK))
                real = array(name, np.int8, rows, columns) * steps.repeat(BLOCK, 1)[:, :columns]
                bias = array(f"{name}.bias", np.float32, rows)
                return Dense(real, np.ones_like(bias), bias, 32)
            if integer and named[name].dtype == np.uint8:
                halves = array(name, np.uint8, rows, (columns + 1) // 2)
                values, bits = _unpack_nibbles(halves, columns), 4
            else:
                values, bits = array(name, stored, rows, columns), 8 if integer else 32
            if bits == 8:
                pairs = np.add(values[:, 1:], values[:, :-1], dtype=np.int16)
                if np.abs(pairs).max(initial=0) > PAIR_LIMIT:
                    raise ValueError(name)
            scale, bias = (array(f"{name}.{part}", np.float32, rows) for part in ("scale", "bias"))
            return Dense(values, scale, bias, bits)

        (columns,), tiers = named["table.scale"].shape, file.manifest.tiers
        per_byte = 2 if named["layer0"].dtype == np.uint8 else 1
        # The one fact that the file leaves to its shapes.
        folded = columns == 4 * widths[0] and named["layer0"].shape[1] * per_byte < columns
        below = (0 if folded else columns, *widths)
        layers = (dense(f"layer{i}", 4 * w, below[i] + w) for i, w in enumerate(widths))
        bands = [
            array(f"table{index or ''}", stored, rows, own.stop - own.start)
            for index, (rows, own) in enumerate(_band_places(tiers, size, columns))
        ]
        table = np.hstack([_padded(band, size, 0) for band in bands])
        blocks = tier_blocks(tiers, size, widths[-1])
        projection = dense("projection", blocks[1][1], widths[-1]) if tiers else None
        outputs = (
            dense(f"output{index or ''}", tokens.stop - tokens.start, width)
            for index, (tokens, width) in enumerate(blocks)
        )
        scale = array("table.scale", np.float32, columns)
        return cls(table, scale, tuple(layers), tuple(outputs), folded, tiers, projection)
