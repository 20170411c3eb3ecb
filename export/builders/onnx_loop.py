"""The generation loop of a fused int8 file: the sampler and the step, once for each draw.

Inside one call, a step costs ONNX Runtime much less than it does as a call of its own.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from export.builders.onnx import OnnxBuilder, to_graph
from export.graph import Kind, build_step
from runtime.manifest import INPUTS, LOOP_INPUTS, LOOP_OUTPUT, OUTPUTS, Manifest
from runtime.packed import Dense, Packed

EXTENSION = "com.microsoft"

_port = helper.make_tensor_value_info


class Subgraph(OnnxBuilder):
    """For int8. Subgraphs that share `stored` keep one copy of equal constants between them."""

    def __init__(self, scope: str, stored: dict[object, onnx.TensorProto]) -> None:
        super().__init__(scope)
        self.stored = stored

    def constant(self, values: ArrayLike, dtype: type | None = None) -> str:
        array = np.asarray(values, dtype)
        tensor = numpy_helper.from_array(array, f"k{len(self.stored)}")
        return str(self.stored.setdefault((array.dtype, array.shape, array.tobytes()), tensor).name)

    def dense(
        self, x: str, dense: Dense, kinds: Sequence[Kind], plus: str | None = None
    ) -> list[str]:
        """One op for the plain step's four. No table is folded, so there is no `plus`."""
        integers, unit, zero = self.quantize(x)
        values, scale, bias = map(self.constant, (dense.values, dense.scale, dense.bias))
        # Folding this makes the constant the subgraph's own. One from two graphs out is not
        # laid out for the CPU at load, which takes several times as long a step.
        weights = self.op("Transpose", values)
        inputs = integers, weights, unit, scale, zero, "", bias
        y = self.op("MatMulIntegerToFloat", *inputs, domain=EXTENSION)
        return self.split(y, [len(dense.bias) // len(kinds)] * len(kinds))

    def graph(
        self, inputs: Sequence[onnx.ValueInfoProto], floats: Sequence[str], tokens: str
    ) -> onnx.GraphProto:
        outputs = [_port(name, TensorProto.FLOAT, None) for name in floats]
        outputs.append(_port(tokens, TensorProto.INT64, None))
        return helper.make_graph(self.nodes, self.scope, inputs, outputs)


class _Turn(Subgraph):
    """Pick a token as `Sampler.pick` does, and feed it.

    Every op costs time, so each layer's h and c pass from turn to turn without being joined.
    """

    def body(self, packed: Packed, reset: int | None) -> onnx.GraphProto:
        self.token = self._pick("turn.logits", "turn.draw")
        self.layers = {
            state: [f"turn.{state}{index}" for index in range(len(packed.widths))]
            for state in INPUTS[1:]
        }
        ports = [_port("turn.logits", TensorProto.FLOAT, [1, len(packed.table)])]
        for names in self.layers.values():
            for name, width in zip(names, packed.widths, strict=True):
                ports.append(_port(name, TensorProto.FLOAT, [1, width]))
        ports.append(_port("turn.draw", TensorProto.FLOAT, [1]))
        if reset is not None:
            resets = self.op("Equal", self.token, self.constant(reset, np.int64))
            for names in self.layers.values():
                names[:] = [
                    self.op("Where", resets, self.constant(0, np.float32), x) for x in names
                ]
        build_step(self, packed)
        return self.graph(ports, self.results, self.token)

    def _pick(self, logits: str, draw: str) -> str:
        _, _, mask, coldness = LOOP_INPUTS
        odds = self.op("Softmax", self.op("Gemm", coldness, logits, mask))
        last = self.constant(-1, np.int64)
        sums = self.op("CumSum", odds, last)
        level = self.op("Mul", draw, self.op("Gather", sums, last, axis=1))
        above = self.op("Cast", self.op("Greater", sums, level), to=TensorProto.UINT8)
        return self.op("ArgMax", above, axis=1, keepdims=0)

    def inputs(self) -> tuple[str, str, str]:
        return self.token, *INPUTS[1:]

    def split(self, x: str, sizes: Sequence[int]) -> list[str]:
        return self.layers.get(x) or super().split(x, sizes)

    def outputs(self, logits: str, h: str, c: str) -> None:
        self.results = [logits]
        for state in (h, c):
            maker = next(node for node in self.nodes if state in node.output)
            if maker.op_type == "Concat":
                self.nodes.remove(maker)
                self.results += maker.input
            else:  # a single layer
                self.results.append(state)


def _write(b: Subgraph, packed: Packed, reset: int | None) -> onnx.GraphProto:
    draws, last_logits, _, _ = LOOP_INPUTS
    body, depth = _Turn("turn.", b.stored).body(packed, reset), len(packed.widths)
    states = [part for state in INPUTS[1:] for part in b.split(state, packed.widths)]
    logits, *states, tokens = b.node(
        "Scan", [last_logits, *states, draws], len(body.output), body=body, num_scan_inputs=1
    )
    logits = b.op("Unsqueeze", logits, b.constant([0], np.int64))
    return b.graph([], [logits, b.concat(states[:depth]), b.concat(states[depth:])], tokens)


def with_loop(
    reader: Subgraph, read: Sequence[str], packed: Packed, manifest: Manifest
) -> onnx.GraphProto:
    """A graph that writes if it is given draws, and otherwise gives the reader's results."""
    b = Subgraph("", reader.stored)
    none_picked = reader.op("Identity", reader.constant(np.empty((0, 1), np.int64)))
    results = b.node(
        "If",
        [b.op("Cast", b.op("Size", LOOP_INPUTS[0]), to=TensorProto.BOOL)],
        4,
        then_branch=_write(Subgraph("write.", b.stored), packed, manifest.alphabet.reset),
        else_branch=reader.graph([], read, none_picked),
    )
    b.rename(dict(zip(results, (*OUTPUTS, LOOP_OUTPUT), strict=True)))

    graph, size = to_graph(b, manifest), len(manifest.alphabet)
    graph.initializer.extend(b.stored.values())
    for name, shape in zip(LOOP_INPUTS, [(0, 1), (1, size), (size,), (1, 1)], strict=True):
        graph.input.append(_port(name, TensorProto.FLOAT, [length or "picks" for length in shape]))
        default = np.full(shape, name == "coldness", np.float32)
        graph.initializer.append(numpy_helper.from_array(default, name))
    graph.output.append(_port(LOOP_OUTPUT, TensorProto.INT64, ["picks", 1]))
    return graph
