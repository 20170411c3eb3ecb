"""Choosing a device: what needs no accelerator. tests/devices has the rest."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from runtime import Generator
from runtime.__main__ import main
from runtime.engines.engine_log import withheld
from runtime.errors import EngineError

TANH, CONV_2D = 28, 3  # builtin codes


@pytest.fixture(scope="module")
def tflite(exported, untrained):
    return exported(untrained(), ".tflite", "float32")


@pytest.fixture
def delegate(tmp_path):
    def build(takes, gain=1):
        source, library = Path(__file__).with_name("tanh_delegate.c"), tmp_path / "libtanh.so"
        flags = ["-shared", "-fPIC", f"-DTAKES={takes}", f"-DGAIN={gain}"]
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        return str(library)

    return build


@pytest.mark.parametrize(
    ("suffix", "device", "cause"),
    [
        (".onnx", "nnapi", "no such provider"),
        (".onnx", "NnapiExecutionProvider", "no such provider"),
        (".onnx", "azure", "takes none of the graph"),
        (".tflite", "npu", "absent"),
        (".tflite", "tpu", "neither an accelerator nor a file"),
        (".tflite", __file__, Path(__file__).name),
        (".npz", "gpu", "has no device"),
    ],
)
def test_a_device_that_cannot_run_gets_one_line(exported, untrained, capfd, suffix, device, cause):
    model = exported(untrained(), suffix, "float32")
    capfd.readouterr()
    assert main(["generate", str(model), "--device", device]) == 1
    out, err = capfd.readouterr()
    (line,) = err.splitlines()
    assert not out
    assert repr(device) in line and cause in line
    assert "cpu" in line.partition("Available: ")[2]


@pytest.mark.parametrize("name", ["CPU", "CPUExecutionProvider"])
def test_a_provider_has_a_short_and_a_full_name(exported, untrained, name):
    generator = Generator(exported(untrained(), ".onnx", "float32"), device=name)
    assert generator.engine.description.endswith("on cpu")


def test_a_delegate_library_runs_its_share_of_the_graph(tflite, delegate):
    delegated, plain = Generator(tflite, device=delegate(TANH)), Generator(tflite)
    assert "libtanh.so (4 of " in delegated.engine.description  # two a layer
    assert "the others on cpu" in delegated.engine.description
    texts = ["abcdef", "fed", "cab"]
    found, expected = (np.hstack(g.score_many(texts)) for g in (delegated, plain))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_check_fails_a_delegate_that_computes_something_else(tflite, delegate, capfd):
    assert main(["check", str(tflite), "--device", delegate(TANH, gain=0.9)]) == 1
    assert capfd.readouterr().out.startswith("FAIL")


def test_a_delegate_that_takes_nothing_is_an_error(tflite, delegate):
    with pytest.raises(EngineError, match="takes none of the graph"):
        Generator(tflite, device=delegate(CONV_2D))


def test_the_cpu_is_silent_and_loads_no_accelerator_code(tflite):
    program = """if True:
        import sys, runtime
        runtime.Generator(sys.argv[1]).generate_many(["a", "b"], 5)
        print([name for name in sys.modules if name.endswith(("_devices", "compiled_model"))])"""
    run = subprocess.run([sys.executable, "-c", program, tflite], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("[]\n", "")


def test_what_the_engine_did_not_write_is_passed_on(capfd):
    with withheld(("INFO: ",)) as lines:
        os.write(2, b"INFO: the engine's\nanother thread's\n")
    assert lines == ["INFO: the engine's"]
    assert capfd.readouterr().err == "another thread's\n"
