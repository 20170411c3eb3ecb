"""The step graph in standard ONNX ops."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from export.formats.graph import Kind, build_step
from export.quantize.blocks import BlockDense
from export.spec import ExportSpec
from runtime.model.manifest import FORMAT, Manifest
from runtime.model.packed import BLOCK, UNIT, Dense, Packed, pack_nibbles
from runtime.model.ports import INPUTS, OUTPUTS, TIMED_PORTS, port_shapes

# The oldest versions that define these ops as they are used here. ONNX Runtime 1.6 loads them.
OPSET, IR_VERSION = 13, 7


class OnnxBuilder:
    """Tensors are names. Ops on constants alone cost nothing: engines fold them as they load."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, values: ArrayLike, dtype: type | None = None) -> str:
        name = f"k{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, op: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        name = f"{op}{len(self.nodes)}"
        results = [f"{name}.{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op, inputs, results, name, **attributes))
        return results

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.node(op, inputs, 1, **attributes)[0]

    def inputs(self) -> tuple[str, str, str]:
        return INPUTS

    def outputs(self, logits: str, h: str, c: str) -> None:
        self.rename(dict(zip((logits, h, c), OUTPUTS, strict=True)))

    def rename(self, names: dict[str, str]) -> None:
        for node in self.nodes:
            for ends in (node.input, node.output):
                ends[:] = [names.get(name, name) for name in ends]

    def table(self, packed: Packed) -> str:
        """Whole, in float32."""
        bands = []
        for values, scale in packed.bands:
            band = self.constant(values)
            if values.dtype == np.int8:
                real = self.op("Cast", band, to=TensorProto.FLOAT)
                band = self.op("Mul", real, self.constant(scale))
            if missing := len(packed.table) - len(values):
                band = self.op("Pad", band, self.constant([0, 0, missing, 0], np.int64))
            bands.append(band)
        return self.concat(bands)

    def lookup(self, token: str, packed: Packed) -> str:
        table = self.table(packed)
        if packed.folded:  # adding the bias to the table saves `dense` an op at each step
            table = self.op("Add", table, self.constant(packed.layers[0].bias))
        return self.op("Gather", table, token)

    def dense(
        self, x: str, dense: Dense, kinds: Sequence[Kind], plus: str | None = None
    ) -> list[str]:
        y = self.product(x, dense, plus or self.constant(dense.bias))
        return self.split(y, [len(dense.bias) // len(kinds)] * len(kinds))

    def product(self, x: str, dense: Dense, addend: str) -> str:
        if isinstance(dense, BlockDense):  # the engine dequantizes it once, as it loads
            blocks = self.constant(np.arange(dense.values.shape[1]) // BLOCK, np.int32)
            scales = self.op("Gather", self.constant(dense.scale), blocks, axis=1)
            values = self.op("Cast", self.constant(dense.values), to=TensorProto.FLOAT)
            return self.op("Gemm", x, self.op("Mul", values, scales), addend, transB=1)
        if dense.bits == 32:
            return self.op("Gemm", x, self.constant(dense.values), addend, transB=1)
        return self.op("Add", self._integer_product(x, dense), addend)

    def _integer_product(self, x: str, dense: Dense) -> str:
        # A fixed scale keeps rows independent; unsigned by signed is the fast kernel on every CPU.
        zero, scale = self.constant(128, np.uint8), self.constant(1 / UNIT, np.float32)
        integers = self.op("QuantizeLinear", x, scale, zero)
        values = dense.values.T
        weights = self._int4(values) if dense.bits == 4 else self.constant(values)
        sums = self.op("MatMulInteger", integers, weights, zero)
        real = self.op("Cast", sums, to=TensorProto.FLOAT)
        return self.op("Mul", real, self.constant(dense.scale / UNIT))

    def _int4(self, values: NDArray[np.int8]) -> str:
        """Two weights a byte, unpacked by plain ops so that engines with no int4 type load it."""
        stored = self.constant(pack_nibbles(values + 8)[..., None])
        numbers = self.op("Cast", stored, to=TensorProto.INT32)
        halves = self.op("Div", numbers, self.constant([1, 16], np.int32))
        nibbles = self.op("Mod", halves, self.constant(16, np.int32))
        signed = self.op("Sub", nibbles, self.constant(8, np.int32))
        rows = self.op("Reshape", signed, self.constant([len(values), -1], np.int64))
        bounds = (self.constant(bound, np.int64) for bound in ([0, 0], values.shape))
        return self.op("Cast", self.op("Slice", rows, *bounds), to=TensorProto.INT8)

    def split(self, x: str, sizes: Sequence[int]) -> list[str]:
        if len(sizes) == 1:
            return [x]
        if len(set(sizes)) == 1:
            return self.node("Split", [x], len(sizes), axis=1)
        spans = pairwise(np.cumsum([0, *sizes]))  # NNAPI takes no uneven Split
        return [
            self.op("Slice", x, *(self.constant([value], np.int64) for value in (begin, end, 1)))
            for begin, end in spans
        ]

    def concat(self, parts: Sequence[str]) -> str:
        return self.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]

    def add(self, a: str, b: str, kind: Kind) -> str:
        return self.op("Add", a, b)

    def mul(self, a: str, b: str, kind: Kind) -> str:
        return self.op("Mul", a, b)

    def sigmoid(self, x: str) -> str:
        return self.op("Sigmoid", x)

    def tanh(self, x: str) -> str:
        return self.op("Tanh", x)


class _CoreMlBuilder(OnnxBuilder):
    """Core ML's provider takes a Gemm only if what it adds is a constant."""

    def product(self, x: str, dense: Dense, addend: str) -> str:
        if any(addend == constant.name for constant in self.constants):
            return super().product(x, dense, addend)
        return self.op("Add", self.op("Gemm", x, self.constant(dense.values), transB=1), addend)


def serialize(packed: Packed, spec: ExportSpec, manifest: Manifest) -> bytes:
    builder = _CoreMlBuilder() if spec.target == "coreml" else OnnxBuilder()
    build_step(builder, packed)
    return to_file(builder, manifest)


def to_file(builder: OnnxBuilder, manifest: Manifest, extensions: Sequence[str] = ()) -> bytes:
    """The builder's nodes, with the inputs and outputs of docs/file-format.md."""
    time = ["time"] if manifest.fused else []
    ports = [
        helper.make_tensor_value_info(
            name,
            TensorProto.INT32 if name == "token" else TensorProto.FLOAT,
            [*(time if name in TIMED_PORTS else []), manifest.batch or "batch", *shape[1:]],
        )
        for name, shape in port_shapes(manifest, 1).items()
    ]
    model = helper.make_model(
        helper.make_graph(builder.nodes, "step", ports[:3], ports[3:], builder.constants),
        ir_version=IR_VERSION,
        opset_imports=[
            helper.make_opsetid("", OPSET),
            *(helper.make_opsetid(domain, 1) for domain in extensions),
        ],
        producer_name=FORMAT,
    )
    model.metadata_props.add(key=FORMAT, value=manifest.to_bytes().decode())  # the last field
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())
