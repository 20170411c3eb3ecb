"""The step graph in TFLite's builtin ops, with float activations."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from export.formats.graph import Kind, build_step
from export.formats.npz import append_archive
from export.formats.tflite.flatbuffer import Flatbuffer, QuantParams, Tensor
from export.quantize.blocks import BlockDense
from export.spec import ExportSpec
from runtime.model.manifest import Manifest
from runtime.model.packed import BLOCK, Dense, Packed
from runtime.model.ports import INPUTS, OUTPUTS
from runtime.model.weights import Floats

# op: its options, and the version that first took each type of input. Low versions load widely.
_OPS: dict[str, tuple[str | None, dict[str, int]]] = {
    "ADD": ("AddOptions", {"int8": 2, "int16": 3}),
    "CONCATENATION": ("ConcatenationOptions", {"int8": 2, "int16": 3}),
    "DEQUANTIZE": (None, {"int8": 2}),
    "FULLY_CONNECTED": ("FullyConnectedOptions", {"int8": 4, "int16": 7}),
    "GATHER": ("GatherOptions", {"int8": 2, "int16": 4}),
    "LOGISTIC": (None, {"int8": 2, "int16": 3}),
    "MINIMUM": ("MaximumMinimumOptions", {}),
    "MUL": ("MulOptions", {"int8": 2, "int16": 4}),
    "QUANTIZE": (None, {"int8": 2}),
    "SPLIT": ("SplitOptions", {"int8": 2, "int16": 4}),
    "SPLIT_V": ("SplitVOptions", {"int8": 2}),
    "SUB": ("SubOptions", {}),
    "TANH": (None, {"int8": 2, "int16": 3}),
}
_HYBRID_VERSION = {8: 9, 4: 12}  # FULLY_CONNECTED with float activations, by the weights' bits


class FloatBuilder:
    def __init__(self, spec: ExportSpec, state_size: int) -> None:
        self.file = Flatbuffer(free_batch=spec.batch is None)
        self._state_size = state_size

    def serialize(self, packed: Packed, manifest: Manifest) -> bytes:
        """The flatbuffer, then the manifest once more as a zip entry."""
        build_step(self, packed)
        return append_archive(self.file.finish(manifest.to_bytes()), {}, manifest)

    def tensor(self, width: int, kind: Kind) -> Tensor:
        return self.file.variable([width], "float32")

    def op(self, name: str, inputs: Sequence[Tensor], result: Tensor, **fields: Any) -> Tensor:
        options, versions = _OPS[name]
        version = fields.pop("version", versions.get(inputs[0].dtype, 1))
        self.file.operator(name, version, inputs, [result], options, **fields)
        return result

    def inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        size = self._state_size
        ports = self.token(), self.tensor(size, "unit"), self.tensor(size, "c")
        self.file.name_ports(INPUTS, ports)
        return ports

    def token(self) -> Tensor:
        return self.file.variable([], "int32")

    def outputs(self, logits: Tensor, h: Tensor, c: Tensor) -> None:
        self.file.name_ports(OUTPUTS, [logits, h, c])

    def gather(self, token: Tensor, rows: NDArray[Any], qparams: QuantParams | None) -> Tensor:
        if len(rows) < self._vocabulary_size:  # the last row serves every later token too
            last = self.file.constant(np.array([len(rows) - 1], np.int32))
            token = self.op("MINIMUM", [token, last], self.token())
        table = self.file.constant(rows, qparams)
        return self.op(
            "GATHER", [table, token], self.file.variable(table.shape[1:], table.dtype, qparams)
        )

    def lookup(self, token: Tensor, packed: Packed) -> Tensor:
        self._vocabulary_size = len(packed.table)
        return self.concat([self.band_row(token, *band) for band in packed.bands])

    def band_row(self, token: Tensor, band: NDArray[Any], scale: Floats) -> Tensor:
        if band.dtype == np.float32:
            return self.gather(token, band, None)
        row = self.gather(token, band, QuantParams(scale.max()))
        real = self.op("DEQUANTIZE", [row], self.tensor(row.shape[1], "unit"))
        return self._scaled(real, scale / scale.max())

    def dense(
        self, x: Tensor, dense: Dense, kinds: Sequence[Kind], plus: Tensor | None = None
    ) -> list[Tensor]:
        size, constant = len(dense.bias), self.file.constant
        if isinstance(dense, BlockDense):
            y = self._block_product(x, dense)
        elif dense.bits == 32:
            inputs = [x, constant(dense.values), constant(dense.bias)]
            y = self.op("FULLY_CONNECTED", inputs, self.tensor(size, kinds[0]))
        else:
            # Older runtimes refuse a scale for each row here, so a MUL applies those.
            largest = dense.scale.max()
            relative = dense.scale / largest
            weights = constant(dense.values, QuantParams(largest), dense.bits)
            y = self.op(
                "FULLY_CONNECTED",
                [x, weights, constant(dense.bias / relative)],
                self.tensor(size, kinds[0]),
                version=_HYBRID_VERSION[dense.bits],
                asymmetricQuantizeInputs=True,
            )
            y = self._scaled(y, relative)
        if plus:
            y = self.add(y, plus, kinds[0])
        return self.split(y, [size // len(kinds)] * len(kinds))

    def _block_product(self, x: Tensor, dense: BlockDense) -> Tensor:
        """A product for each block, as the engine runs only DEQUANTIZE ahead of the first step."""
        size, constant = len(dense.bias), self.file.constant
        blocks = np.hsplit(dense.values, range(BLOCK, dense.values.shape[1], BLOCK))
        parts, zero = self.split(x, [block.shape[1] for block in blocks]), constant(0 * dense.bias)
        terms = []
        for part, block, scale in zip(parts, blocks, dense.scale.T, strict=True):
            numbers = self.op(
                "DEQUANTIZE", [constant(block, QuantParams(1))], self.file.fixed(block.shape)
            )
            sums = self.op("FULLY_CONNECTED", [part, numbers, zero], self.tensor(size, "unit"))
            terms.append(self._scaled(sums, scale))
        return reduce(lambda a, b: self.add(a, b, "unit"), [*terms, constant(dense.bias)])

    def _scaled(self, x: Tensor, factors: Any) -> Tensor:
        return x if (factors == 1).all() else self.mul(x, self.file.constant(factors), "unit")

    def split(self, x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
        if len(sizes) == 1:
            return [x]
        parts = [self.file.variable([size], x.dtype, x.qparams) for size in sizes]
        axis = self.file.constant(np.array(1, np.int32))
        name, inputs = "SPLIT", [axis, x]
        if len(set(sizes)) > 1:
            name, inputs = "SPLIT_V", [x, self.file.constant(np.array(sizes, np.int32)), axis]
        options, versions = _OPS[name]
        self.file.operator(
            name, versions.get(x.dtype, 1), inputs, parts, options, numSplits=len(sizes)
        )
        return parts

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        width = sum(part.shape[1] for part in parts)
        joined = self.file.variable([width], parts[-1].dtype, parts[-1].qparams)
        return self.op("CONCATENATION", parts, joined, axis=1)

    def add(self, a: Tensor, b: Tensor, kind: Kind) -> Tensor:
        return self.op("ADD", [a, b], self.tensor(a.shape[1], kind), potScaleInt16=False)

    def mul(self, a: Tensor, b: Tensor, kind: Kind) -> Tensor:
        return self.op("MUL", [a, b], self.tensor(a.shape[1], kind))

    def sigmoid(self, x: Tensor) -> Tensor:
        return self.op("LOGISTIC", [x], self.tensor(x.shape[1], "sigmoid"))

    def tanh(self, x: Tensor) -> Tensor:
        return self.op("TANH", [x], self.tensor(x.shape[1], "unit"))


def serialize(packed: Packed, spec: ExportSpec, manifest: Manifest) -> bytes:
    return FloatBuilder(spec, manifest.state_size).serialize(packed, manifest)
