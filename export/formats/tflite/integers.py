"""The step graph in TFLite's builtin ops, with no float tensor at all."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType
from numpy.typing import NDArray

from export.formats.graph import Kind, activation_qparams
from export.formats.tflite.flatbuffer import QuantParams, Tensor
from export.formats.tflite.floats import FloatBuilder
from export.spec import ExportSpec
from runtime.errors import InputError
from runtime.model.manifest import Manifest, Ranges
from runtime.model.packed import Dense, Packed
from runtime.model.weights import Floats

_INT16_TOKENS = 2**15
_MOST_JOINED = 10  # TFLite Micro's limit for one CONCATENATION
_SUB_INT16 = {"version": 5, "potScaleInt16": False}


class IntegerBuilder(FloatBuilder):
    """The table is never folded, so `dense` gets no `plus`."""

    def __init__(self, spec: ExportSpec, state_size: int, ranges: Ranges) -> None:
        super().__init__(spec, state_size)
        self._recipe, self._ranges = spec, ranges

    def tensor(self, width: int, kind: Kind) -> Tensor:
        dtype = self._recipe.activations
        return self.file.variable(
            [width], dtype, QuantParams(*activation_qparams(kind, dtype, self._ranges))
        )

    def token(self) -> Tensor:
        """Ethos-U55 and U65 have no operator that narrows an int32, so theirs is an int16."""
        return (
            super().token()
            if self._recipe.gather
            else self.file.variable([], "int16", QuantParams(1))
        )

    def outputs(self, logits: Tensor, h: Tensor, c: Tensor) -> None:
        super().outputs(logits, h, c)
        if self._recipe.target == "micro" and self._recipe.batch:
            self.file.plan_arena()

    def band_row(self, token: Tensor, band: NDArray[Any], scales: Floats) -> Tensor:
        size, width = band.shape
        if not self._recipe.gather:
            table = Dense(band.T, scales, np.zeros(width, np.float32), 8)
            return self._product(self._one_hot(token, size), table, "unit")
        scale, wide = scales[0], self._recipe.activations == "int16"
        # tflite-runtime 2.14 cannot widen int8 to int16, and TFLite Micro cannot gather int16.
        if wide and self._recipe.target != "micro":
            return self.gather(token, band.astype(np.int16) << 8, QuantParams(scale / 256))
        row = self.gather(token, band, QuantParams(scale))
        return self.op("QUANTIZE", [row], self.tensor(width, "unit")) if wide else row

    def _one_hot(self, token: Tensor, size: int) -> Tensor:
        """relu(1 - (token - arange)²), for NPUs that have no GATHER. The square may saturate."""
        if size > _INT16_TOKENS:
            raise InputError(
                f"the vocabulary has {size:,} characters, and the target {self._recipe.target} "
                f"takes {_INT16_TOKENS:,} at most. Use --target micro"
            )
        whole, constant = QuantParams(1), self.file.constant

        def row(dtype: str = "int16") -> Tensor:
            return self.file.variable([size], dtype, whole)

        places = constant(np.arange(size, dtype=np.int16)[None], whole)
        distance = self.op("SUB", [token, places], row(), **_SUB_INT16)
        square = self.op("MUL", [distance, distance], row())
        relu = ActivationFunctionType.RELU
        one = constant(np.ones((1, 1), np.int16), whole)
        hot = self.op("SUB", [one, square], row(), fusedActivationFunction=relu, **_SUB_INT16)
        if self._recipe.activations == "int16":
            return hot
        return self.op("QUANTIZE", [hot], row("int8"), version=2)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        if len(parts) > _MOST_JOINED:
            return self.concat([self.concat(parts[:_MOST_JOINED]), *parts[_MOST_JOINED:]])
        return super().concat(parts)

    def dense(
        self, x: Tensor, dense: Dense, kinds: Sequence[Kind], plus: Tensor | None = None
    ) -> list[Tensor]:
        """A product for each gate, so that each has its own range."""
        parts = (np.split(array, len(kinds)) for array in (dense.values, dense.scale, dense.bias))
        return [
            self._product(x, Dense(values, scale, bias, dense.bits), kind)
            for kind, values, scale, bias in zip(kinds, *parts, strict=True)
        ]

    def _product(self, x: Tensor, dense: Dense, kind: Kind) -> Tensor:
        assert x.qparams
        sum_scale = dense.scale * np.asarray(x.qparams.scale, np.float32)
        bias = np.rint(dense.bias.astype(np.float64) / sum_scale)
        # An int64 bias brings an int64 accumulator, four times slower, so use it only where needed.
        largest_sum = np.abs(dense.values).sum(1) * -float(np.iinfo(x.dtype).min) + np.abs(bias)
        bias_type = np.int32 if largest_sum.max() < 2**31 else np.int64
        weights = self.file.constant(dense.values, QuantParams(dense.scale))
        inputs = [x, weights, self.file.constant(bias.astype(bias_type), QuantParams(sum_scale))]
        return self.op("FULLY_CONNECTED", inputs, self.tensor(len(bias), kind))


def serialize(packed: Packed, spec: ExportSpec, manifest: Manifest) -> bytes:
    assert manifest.ranges
    return IntegerBuilder(spec, manifest.state_size, manifest.ranges).serialize(packed, manifest)
