"""LiteRT's GPU accelerator and ONNX Runtime's WebGPU provider, on a GPU in software."""

import functools
import json
import os
import re

import pytest

pytestmark = pytest.mark.devices

FORMS = [
    (".tflite", "int8", None),
    (".tflite", "int4", None),
    (".tflite", "float32", None),
    (".tflite", "int8", "int8"),
    (".onnx", "float32", None),
]
WHOLE_GRAPH = r"LiteRT on gpu \((\d+) of \1 ops\)|ONNX Runtime \S+ on webgpu \(the whole graph\)"


@pytest.fixture
def on_gpu(python):
    return functools.partial(python, on="software_gpu")


@pytest.mark.parametrize(
    "shape",
    [None, {"widths": (16,)}, {"widths": (24, 16, 7), "embedding": 0}, {"characters": 600}],
    ids=["trained", "one layer", "unequal widths", "600 characters"],
)
def test_the_gpu_takes_the_whole_graph_and_parity_holds(
    on_gpu, exported, trained, untrained, shape
):
    checkpoint, length = (untrained(**shape), 200) if shape else (trained, 2000)
    models = [exported(checkpoint, *form, "gpu") for form in FORMS]
    options = ["--device=gpu", f"--length={length}", "--json"]
    verdicts = json.loads(on_gpu("-m", "export.parity", checkpoint, *models, *options).stdout)
    assert len(verdicts["files"]) == len(FORMS)
    for verdict in verdicts["files"]:
        assert verdict["passed"]
        assert re.fullmatch(WHOLE_GRAPH, verdict["engine"])


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_known_answers_hold_with_no_log(on_gpu, exported, trained, form):
    run = on_gpu("-m", "runtime", "check", exported(trained, *form, "gpu"), "--device=gpu")
    assert re.match(f"pass: (?:{WHOLE_GRAPH})", run.stdout)
    assert not run.stderr


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_batches_and_threads_give_the_cpus_text(on_gpu, exported, trained, suffix):
    program = """if True:
        import sys, runtime, concurrent.futures
        for device in ("cpu", "gpu"):
            g = runtime.Generator(sys.argv[1], device=device)
            with concurrent.futures.ThreadPoolExecutor(3) as pool:
                write = lambda rows: g.generate_many(["The", "a", "if"][:rows], 20, temperature=0)
                print(list(pool.map(write, [1, 2, 3])))"""
    cpu, gpu = on_gpu("-c", program, exported(trained, suffix, "float32")).stdout.splitlines()
    assert gpu == cpu


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_without_a_driver_the_cpu_does_not_stand_in(on_gpu, exported, trained, suffix):
    arguments = ["-m", "runtime", "generate", exported(trained, suffix, target="gpu")]
    no_driver = {**os.environ, "VK_ICD_FILENAMES": os.devnull}
    run = on_gpu(*arguments, "--device=gpu", environment=no_driver, status=1)
    (line,) = run.stderr.splitlines()
    assert "Available: cpu" in line and not run.stdout


def test_an_absent_npu_points_to_the_gpu(on_gpu, exported, trained):
    model = exported(trained, ".tflite", target="gpu")
    run = on_gpu("-m", "runtime", "info", model, "--device=npu", status=1)
    assert "Available: cpu, gpu" in run.stderr
