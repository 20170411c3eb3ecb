"""Which nodes of an .onnx file the Core ML and NNAPI providers of ONNX Runtime would take.

Neither provider runs on Linux, and ONNX Runtime's mobile checker looks at op names only. These
rules are what each op's builder asks in onnxruntime/core/providers/{coreml,nnapi}. They apply to
the graph after the basic optimizations, which is the one that a provider is offered.
"""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper


def plain_gemm(node: SimpleNamespace) -> bool:
    return not node.attributes.keys() & {"transA", "alpha", "beta"} and node.constant[1]


def even_split(node: SimpleNamespace) -> bool:
    return len(node.shapes) == 1 and node.shapes[0][node.attributes["axis"]] % node.outputs == 0


SHARED = {
    **dict.fromkeys(["Add", "Mul", "Sigmoid", "Tanh"], lambda node: True),
    "Slice": lambda node: all(node.constant[1:]),
    "Split": even_split,
}
ML_PROGRAM = SHARED | {
    "Concat": lambda node: len(node.shapes) > 1,
    "Gather": lambda node: len(node.shapes[1]) > 0,
    "Gemm": lambda node: plain_gemm(node) and all(node.constant[2:]),
}
RULES = {
    "coreml": ML_PROGRAM,
    "coreml, NeuralNetwork": ML_PROGRAM | {"Concat": lambda node: len(node.shapes[0]) == 4},
    "nnapi": SHARED
    | {
        "Concat": lambda node: len(node.shapes[0]) <= 4,
        "Gather": lambda node: node.constant[1] or node.types[1] == TensorProto.INT32,
        "Gemm": lambda node: plain_gemm(node) and all(s[:-1] in ([], [1]) for s in node.shapes[2:]),
    },
}
DEFAULTS = {"transA": 0, "alpha": 1, "beta": 1}


def refused(path: Path, provider: str) -> list[str]:
    """The op of each node that the provider would leave to the CPU."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = offered = str(Path(folder, "offered.onnx"))
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        graph = onnx.shape_inference.infer_shapes(onnx.load(offered)).graph
    constants = {tensor.name: (tensor.data_type, list(tensor.dims)) for tensor in graph.initializer}
    tensors = constants | {
        value.name: (kind.elem_type, [dim.dim_value for dim in kind.shape.dim])  # 0 where free
        for value in (*graph.input, *graph.value_info, *graph.output)
        for kind in [value.type.tensor_type]
    }

    def is_taken(node: onnx.NodeProto) -> bool:
        types, shapes = zip(*(tensors[name] for name in node.input), strict=True)
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        described = SimpleNamespace(
            attributes={name: v for name, v in given.items() if v != DEFAULTS.get(name)},
            constant=[name in constants for name in node.input],
            types=types,
            shapes=shapes,
            outputs=len(node.output),
        )
        largest = np.inf if provider == "nnapi" else 16_384
        fits = all(0 < size <= largest for shape in shapes for size in shape)
        rule = RULES[provider].get(node.op_type)
        return fits and types[0] == TensorProto.FLOAT and rule and rule(described)

    return [node.op_type for node in graph.node if not is_taken(node)]
