"""The step graph for int8 in blocks. The engine expands each matrix once, as it loads."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from export.blocks import BLOCK
from export.builders.onnx import OnnxBuilder, to_file, to_graph
from export.graph import Kind, build_step
from export.recipes import Recipe
from runtime.manifest import Manifest
from runtime.packed import Dense, Packed


class BlockBuilder(OnnxBuilder):
    def dense(
        self, x: str, dense: Dense, kinds: Sequence[Kind], plus: str | None = None
    ) -> list[str]:
        size, columns = dense.values.shape
        blocks = self.constant(np.arange(columns) // BLOCK, np.int32)
        steps = self.op("Gather", self.constant(dense.scale), blocks, axis=1)
        numbers = self.op("Cast", self.constant(dense.values), to=TensorProto.FLOAT)
        addend = plus or self.constant(dense.bias)
        y = self.op("Gemm", x, self.op("Mul", numbers, steps), addend, transB=1)
        return self.split(y, [size // len(kinds)] * len(kinds))


def serialize(packed: Packed, recipe: Recipe, manifest: Manifest) -> bytes:
    builder = BlockBuilder()
    build_step(builder, packed)
    return to_file(to_graph(builder, manifest), manifest)
