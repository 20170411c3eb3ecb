"""The step graph for int8 in blocks. The engine expands each matrix once, as it loads."""

import numpy as np
from onnx import TensorProto

from export.formats.graph import build_step
from export.formats.onnx.step import OnnxBuilder, to_file, to_graph
from export.recipes import Recipe
from runtime.model.manifest import Manifest
from runtime.model.packed import BLOCK, Dense, Packed


class BlockBuilder(OnnxBuilder):
    def product(self, x: str, dense: Dense, addend: str) -> str:
        blocks = self.constant(np.arange(dense.values.shape[1]) // BLOCK, np.int32)
        steps = self.op("Gather", self.constant(dense.scale), blocks, axis=1)
        numbers = self.op("Cast", self.constant(dense.values), to=TensorProto.FLOAT)
        return self.op("Gemm", x, self.op("Mul", numbers, steps), addend, transB=1)


def serialize(packed: Packed, recipe: Recipe, manifest: Manifest) -> bytes:
    builder = BlockBuilder()
    build_step(builder, packed)
    return to_file(to_graph(builder, manifest), manifest)
