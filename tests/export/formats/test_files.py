"""The file contract, as other people's engines see it."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from export.pipeline import candidates_for
from export.spec import choose_spec
from runtime import Generator
from train.checkpoint import Checkpoint

OLD_ENGINES = Path(__file__).parents[3] / ".tools/old-engines"
PORTS = ["token", "h", "c", "logits", "h_next", "c_next"]
TFLITE_SPECS = [("float32",), ("int8",), ("int8", "int8"), ("int8", "int16"), ("int4",)]

ONNX_OPS = {"Add", "Concat", "Gather", "Gemm", "Mul", "Sigmoid", "Slice", "Split", "Tanh"}
ONNX_INT8_OPS = ONNX_OPS | {"Cast", "MatMulInteger", "QuantizeLinear"}
ONNX_INT4_OPS = ONNX_INT8_OPS | {"Div", "Mod", "Reshape", "Sub"}
TFLITE_OPS = (
    "ADD CONCATENATION DEQUANTIZE FULLY_CONNECTED GATHER LOGISTIC MUL QUANTIZE SPLIT SPLIT_V TANH"
)


@pytest.fixture
def checkpoints(trained, untrained):
    return trained, untrained((37, 70, 19), 45, 11, gain=0.8)


@pytest.mark.parametrize(
    ("engine", "old", "suffix", "specs"),
    [
        ("onnxruntime", False, ".onnx", [("float32",), ("int8",), ("int4",)]),
        ("onnxruntime", True, ".onnx", [("float32",), ("int8",), ("int4",)]),
        ("tensorflow", False, ".tflite", TFLITE_SPECS),
        ("tflite_runtime.interpreter", True, ".tflite", TFLITE_SPECS[:-1]),
    ],
)
def test_stock_engines_give_the_known_answers(
    exported, checkpoints, tmp_path, engine, old, suffix, specs
):
    if old and (sys.version_info[:2], sys.platform) != ((3, 11), "linux"):
        pytest.skip("the old engines are installed for Python 3.11 on Linux")
    files = [exported(path, suffix, *spec) for path in checkpoints for spec in specs]
    for index, path in enumerate(checkpoints):
        *_, in_blocks = candidates_for(Checkpoint.load(path), choose_spec(suffix, "int8"), None)
        files.append(tmp_path / f"{index}{suffix}")
        files[-1].write_bytes(in_blocks.to_bytes())
    # -S hides the virtual environment, so a missing old engine cannot be replaced by a new one.
    command = [sys.executable, *["-S"] * old, Path(__file__).with_name("stranger.py"), engine]
    environment = os.environ | ({"PYTHONPATH": str(OLD_ENGINES)} if old else {})
    results = json.loads(subprocess.check_output([*command, *files], env=environment))
    assert len(results) == 3 * len(files)
    assert all(error <= tolerance for error, tolerance in results), results


@pytest.mark.parametrize(
    ("precision", "ops"), [("float32", ONNX_OPS), ("int8", ONNX_INT8_OPS), ("int4", ONNX_INT4_OPS)]
)
def test_onnx_is_standard_and_keeps_the_contract(exported, checkpoints, precision, ops):
    for checkpoint in checkpoints:
        model = onnx.load(exported(checkpoint, ".onnx", precision))
        onnx.checker.check_model(model, full_check=True)
        assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 13)]
        assert {node.op_type for node in model.graph.node} <= ops
        ports = [*model.graph.input, *model.graph.output]
        assert [port.name for port in ports] == PORTS
        assert {port.type.tensor_type.shape.dim[0].dim_param for port in ports} == {"batch"}


@pytest.mark.parametrize("spec", TFLITE_SPECS)
def test_tflite_is_builtin_and_keeps_the_contract(exported, checkpoints, spec):
    for checkpoint in checkpoints:
        path = exported(checkpoint, ".tflite", *spec)
        content = np.frombuffer(path.read_bytes(), np.uint8)
        model = schema.ModelT.InitFromPackedBuf(content.data)
        allowed = {getattr(schema.BuiltinOperator, name) for name in TFLITE_OPS.split()}
        assert {code.builtinCode for code in model.operatorCodes} <= allowed
        assert all((b.data.ctypes.data - content.ctypes.data) % 16 == 0 for b in model.buffers[1:])
        own_copy = model.buffers[model.metadata[0].buffer].data.tobytes()
        assert own_copy == zipfile.ZipFile(path).read("charlstm.json")

        interpreter = Interpreter(str(path))
        ports = interpreter.get_input_details() + interpreter.get_output_details()
        assert [port["name"] for port in ports] == PORTS
        signature = interpreter.get_signature_list()["serving_default"]
        assert sorted(signature["inputs"] + signature["outputs"]) == sorted(PORTS)
        for before, after in zip(ports[1:3], ports[4:], strict=True):
            assert (before["dtype"], before["quantization"]) == (
                after["dtype"],
                after["quantization"],
            )
        if len(spec) == 2:
            assert ports[1]["dtype"] == np.dtype(spec[1])
            assert schema.TensorType.FLOAT32 not in {t.type for t in model.subgraphs[0].tensors}


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".npz"])
@pytest.mark.parametrize(("precision", "limit"), [("int8", 1_000_000), ("int4", 560_000)])
def test_the_default_model_is_small(exported, untrained, suffix, precision, limit):
    assert exported(untrained((256, 256), 66, 256), suffix, precision).stat().st_size < limit


def test_exports_share_a_model_id_and_hold_no_path(exported, trained, untrained):
    files = [exported(trained, suffix) for suffix in (".onnx", ".tflite", ".npz")]
    (model_id,) = {Generator(file).manifest.model_id for file in files}
    assert model_id != Generator(exported(untrained(), ".npz")).manifest.model_id
    for file in files:
        assert trained.parent.name.encode() not in file.read_bytes()


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".npz"])
def test_any_vocabulary_survives(exported, untrained, suffix):
    characters = '\0"\\{}\u2028😀春'
    g = Generator(exported(untrained(characters=characters), suffix))
    assert g.vocabulary == (*sorted(characters + "\n"), "\ufffd")
