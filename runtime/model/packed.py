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
from runtime.model.weights import Floats, Layer, Weights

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
    output: Dense
    folded: bool

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.bias.size // 4 for layer in self.layers)

    @property
    def matrices(self) -> tuple[Dense, ...]:
        return (*self.layers, self.output)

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
        return Weights(embedding, tuple(layers), self.output.real(), self.output.bias)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The arrays of an .npz file."""
        named = {"table": self.table, "table.scale": self.table_scale}
        names = [f"layer{index}" for index in range(len(self.layers))] + ["output"]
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

        columns = named["table"].shape[1]
        per_byte = 2 if named["layer0"].dtype == np.uint8 else 1
        # The one fact that the file leaves to its shapes.
        folded = columns == 4 * widths[0] and named["layer0"].shape[1] * per_byte < columns
        below = (0 if folded else columns, *widths)
        layers = (dense(f"layer{i}", 4 * w, below[i] + w) for i, w in enumerate(widths))
        table, scale = (
            array("table", stored, size, columns),
            array("table.scale", np.float32, columns),
        )
        return cls(table, scale, tuple(layers), dense("output", size, widths[-1]), folded)
