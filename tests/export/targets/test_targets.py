"""The phone targets of .onnx files, against the rules of ONNX Runtime's providers."""

import numpy as np
import onnxruntime
import pytest

from benchmarks.provider_rules import refused
from export.spec import choose_spec
from runtime import Generator
from runtime.errors import EngineError, InputError

SHAPES = {
    "two layers": {},
    "one layer": {"widths": (16,)},
    "unequal widths": {"widths": (24, 16, 7)},
    "one-hot": {"embedding": 0},
    "600 characters": {"characters": 600},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("target", ["coreml", "nnapi"])
def test_the_provider_takes_every_node(exported, untrained, target, shape):
    checkpoint = untrained(**SHAPES[shape])
    path = exported(checkpoint, ".onnx", target=target)
    assert refused(path, target) == []
    usual = Generator(exported(checkpoint, ".onnx"))
    np.testing.assert_allclose(Generator(path).score("abcab"), usual.score("abcab"), atol=1e-5)


def test_core_ml_takes_no_gemm_that_adds_a_computed_row(exported, untrained):
    """NNAPI's file has that Gemm, as the usual one does, where it saves an op."""
    assert refused(exported(untrained(embedding=0), ".onnx", target="nnapi"), "coreml") == ["Gemm"]


def test_core_ml_is_asked_for_the_format_that_takes_the_graph(exported, untrained, monkeypatch):
    path = exported(untrained(), ".onnx", target="coreml")
    assert set(refused(path, "coreml, NeuralNetwork")) == {"Concat"}
    asked = []

    def session(content, options, providers, **_):
        asked.append(providers[0])
        raise RuntimeError("not a Mac")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CoreMLExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    with pytest.raises(EngineError):
        Generator(path, device="coreml")
    assert asked == [("CoreMLExecutionProvider", {"ModelFormat": "MLProgram"})]


@pytest.mark.parametrize("target", ["coreml", "nnapi"])
def test_what_these_targets_forbid_would_not_fit(exported, untrained, target):
    assert "MatMulInteger" in refused(exported(untrained(), ".onnx", "int8"), target)
    with pytest.raises(InputError, match="Choose float32"):
        choose_spec(".onnx", "int8", target=target)
