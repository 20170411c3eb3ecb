"""The step graph in TFLite's builtin ops, with float or with integer activations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from export.builders.archive import append_archive
from export.builders.flatbuffer import Flatbuffer, Grid, Tensor
from export.graph import Kind, build_step
from export.grids import grid_of
from export.recipes import Recipe
from runtime.manifest import INPUTS, OUTPUTS, Manifest, Ranges
from runtime.packed import Dense, Packed

# op: its options, and the version that first took each type of input. Low versions load widely.
_OPS: dict[str, tuple[str | None, dict[str, int]]] = {
    "ADD": ("AddOptions", {"int8": 2, "int16": 3}),
    "CONCATENATION": ("ConcatenationOptions", {"int8": 2, "int16": 3}),
    "DEQUANTIZE": (None, {"int8": 2}),
    "FULLY_CONNECTED": ("FullyConnectedOptions", {"int8": 4, "int16": 11}),
    "GATHER": ("GatherOptions", {"int8": 2}),
    "LOGISTIC": (None, {"int8": 2, "int16": 3}),
    "MUL": ("MulOptions", {"int8": 2, "int16": 4}),
    "QUANTIZE": (None, {"int8": 2, "int32": 2}),
    "SPLIT": ("SplitOptions", {"int8": 2, "int16": 4}),
    "SPLIT_V": ("SplitVOptions", {"int8": 2}),
    "SUB": ("SubOptions", {}),
    "TANH": (None, {"int8": 2, "int16": 3}),
}
_HYBRID_VERSION = {8: 9, 4: 12}  # FULLY_CONNECTED with float activations, by the weights' bits


class FloatBuilder:
    def __init__(self, recipe: Recipe, state_size: int) -> None:
        self.file = Flatbuffer(free_batch=recipe.batch is None)
        self._state_size = state_size

    def tensor(self, columns: int, kind: Kind) -> Tensor:
        return self.file.variable([columns], "float32")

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

    def gather(self, token: Tensor, packed: Packed, grid: Grid | None) -> Tensor:
        table = self.file.constant(packed.table, grid)
        return self.op(
            "GATHER", [table, token], self.file.variable(table.shape[1:], table.dtype, grid)
        )

    def lookup(self, token: Tensor, packed: Packed) -> Tensor:
        if packed.table.dtype == np.float32:
            return self.gather(token, packed, None)
        largest = packed.table_scale.max()
        row = self.gather(token, packed, Grid(largest))
        real = self.op("DEQUANTIZE", [row], self.tensor(row.shape[1], "unit"))
        return self._scaled(real, packed.table_scale / largest)

    def dense(
        self, x: Tensor, dense: Dense, kinds: Sequence[Kind], plus: Tensor | None = None
    ) -> list[Tensor]:
        size, constant = len(dense.bias), self.file.constant
        y = self.tensor(size, kinds[0])
        if dense.bits == 32:
            self.op("FULLY_CONNECTED", [x, constant(dense.values), constant(dense.bias)], y)
        else:
            # Older runtimes refuse a scale for each row here, so a MUL applies those.
            largest = dense.scale.max()
            relative = dense.scale / largest
            weights = constant(dense.values, Grid(largest), dense.bits)
            self.op(
                "FULLY_CONNECTED",
                [x, weights, constant(dense.bias / relative)],
                y,
                version=_HYBRID_VERSION[dense.bits],
                asymmetricQuantizeInputs=True,
            )
            y = self._scaled(y, relative)
        if plus:
            y = self.add(y, plus, kinds[0])
        return self.split(y, [size // len(kinds)] * len(kinds))

    def _scaled(self, x: Tensor, factors: Any) -> Tensor:
        return x if (factors == 1).all() else self.mul(x, self.file.constant(factors), "unit")

    def split(self, x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
        if len(sizes) == 1:
            return [x]
        parts = [self.file.variable([size], x.dtype, x.grid) for size in sizes]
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
        columns = sum(part.shape[1] for part in parts)
        joined = self.file.variable([columns], parts[-1].dtype, parts[-1].grid)
        return self.op("CONCATENATION", parts, joined, axis=1)

    def add(self, a: Tensor, b: Tensor, kind: Kind) -> Tensor:
        return self.op("ADD", [a, b], self.tensor(a.shape[1], kind), potScaleInt16=False)

    def mul(self, a: Tensor, b: Tensor, kind: Kind) -> Tensor:
        return self.op("MUL", [a, b], self.tensor(a.shape[1], kind))

    def sigmoid(self, x: Tensor) -> Tensor:
        return self.op("LOGISTIC", [x], self.tensor(x.shape[1], "sigmoid"))

    def tanh(self, x: Tensor) -> Tensor:
        return self.op("TANH", [x], self.tensor(x.shape[1], "unit"))


class IntegerBuilder(FloatBuilder):
    """No float tensor at all. The table is never folded, so `dense` gets no `plus`."""

    def __init__(self, recipe: Recipe, state_size: int, ranges: Ranges) -> None:
        super().__init__(recipe, state_size)
        self._recipe, self._ranges = recipe, ranges

    def tensor(self, columns: int, kind: Kind) -> Tensor:
        dtype = self._recipe.activations
        return self.file.variable([columns], dtype, Grid(*grid_of(kind, dtype, self._ranges)))

    def token(self) -> Tensor:
        return self.file.variable([], "int32", None if self._recipe.gather else Grid(1))

    def lookup(self, token: Tensor, packed: Packed) -> Tensor:
        size, columns = packed.table.shape
        if not self._recipe.gather:
            table = Dense(packed.table.T, packed.table_scale, np.zeros(columns, np.float32), 8)
            return self._product(self._one_hot(token, size), table, "unit")
        row = self.gather(token, packed, Grid(packed.table_scale[0]))
        if self._recipe.activations == "int8":
            return row
        return self.op("QUANTIZE", [row], self.tensor(columns, "unit"))  # no int16 GATHER on Micro

    def _one_hot(self, token: Tensor, size: int) -> Tensor:
        """relu(1 - (token - arange)²), for NPUs that have no GATHER."""
        whole, constant = Grid(1), self.file.constant

        def row(dtype: str = "int32") -> Tensor:
            return self.file.variable([size], dtype, whole)

        places = constant(np.arange(size, dtype=np.int32)[None], whole)
        distance = self.op("SUB", [token, places], row(), potScaleInt16=False)
        square = self.op("MUL", [distance, distance], row())
        relu = ActivationFunctionType.RELU
        one = constant(np.ones((1, 1), np.int32), whole)
        hot = self.op(
            "SUB", [one, square], row(), fusedActivationFunction=relu, potScaleInt16=False
        )
        return self.op("QUANTIZE", [hot], row(self._recipe.activations))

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
        assert x.grid
        sum_scale = dense.scale * np.float32(x.grid.scale)
        bias = np.rint(dense.bias.astype(np.float64) / sum_scale)
        # An int64 bias brings an int64 accumulator, four times slower, so use it only where needed.
        largest_sum = np.abs(dense.values).sum(1) * -float(np.iinfo(x.dtype).min) + np.abs(bias)
        bias_type = np.int32 if largest_sum.max() < 2**31 else np.int64
        weights = self.file.constant(dense.values, Grid(dense.scale))
        inputs = [x, weights, self.file.constant(bias.astype(bias_type), Grid(sum_scale))]
        return self.op("FULLY_CONNECTED", inputs, self.tensor(len(bias), kind))


def serialize(packed: Packed, recipe: Recipe, manifest: Manifest) -> bytes:
    size, ranges = manifest.state_size, manifest.ranges
    builder = IntegerBuilder(recipe, size, ranges) if ranges else FloatBuilder(recipe, size)
    build_step(builder, packed)
    return append_archive(builder.file.finish(manifest.to_bytes()), {}, manifest)
