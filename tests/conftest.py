"""Models for every test. Each is made once a process, on first use."""

import functools
import os
from pydoc_data.topics import topics

# Two test processes share the machine, and these models are too small for threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from runtime import Generator
from runtime.alphabet import Alphabet
from runtime.weights import Layer, Weights

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

# name: (suffix, precision, activations, engine)
VARIANTS = {
    "onnx-float32": (".onnx", "float32", None, None),
    "onnx-int8": (".onnx", "int8", None, None),
    "onnx-int4": (".onnx", "int4", None, None),
    "tflite-float32": (".tflite", "float32", None, None),
    "tflite-int8": (".tflite", "int8", None, None),
    "tflite-int4": (".tflite", "int4", None, None),
    "tflite-int8-int8": (".tflite", "int8", "int8", None),
    "tflite-int8-int16": (".tflite", "int8", "int16", None),
    "native-float32": (".npz", "float32", None, "native"),
    "native-int8": (".npz", "int8", None, "native"),
    "native-int4": (".npz", "int4", None, "native"),
    "numpy-float32": (".npz", "float32", None, "numpy"),
    "numpy-int4": (".npz", "int4", None, "numpy"),
}


@pytest.fixture(scope="session")
def manual():
    """English text that comes with Python."""
    return "\n".join(topics[name] for name in sorted(topics))


@pytest.fixture(scope="session")
def held_out(manual):
    """Text that `trained` has not seen."""
    return manual[200_000:210_001]


@pytest.fixture(scope="session")
def trained(manual, tmp_path_factory):
    """The path of a small checkpoint that writes something like English."""
    from train import train

    folder = tmp_path_factory.mktemp("trained")
    (folder / "manual.txt").write_text(manual[:200_000], "utf-8")
    shape = {"hidden": 64, "layers": 2, "embedding": 64}
    train(folder / "manual.txt", folder / "model.pt", steps=300, threads=1, quiet=True, **shape)
    return folder / "model.pt"


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """Makes the path of a checkpoint with random weights. An embedding of 0 is one-hot."""
    from train.checkpoint import Checkpoint

    @functools.cache
    def make(widths=(16, 16), characters=30, embedding=8, *, lines=False, seed=0, gain=1.5):
        if isinstance(characters, int):
            first = ord("a") if characters < 100 else ord("一")
            characters = map(chr, range(first, first + characters - 2))
        alphabet, random = Alphabet.of(characters, lines), np.random.default_rng(seed)

        def matrix(*shape):
            return random.normal(0, gain / np.sqrt(shape[-1]), shape).astype(np.float32)

        size = len(alphabet)
        layers = tuple(
            Layer(matrix(4 * width, below), matrix(4 * width, width), matrix(4 * width))
            for below, width in zip((embedding or size, *widths), widths, strict=False)
        )
        table = 2 * matrix(size, embedding) if embedding else None
        weights = Weights(table, layers, 3 * matrix(size, widths[-1]), matrix(size))
        path = tmp_path_factory.mktemp("untrained") / "model.pt"
        Checkpoint(weights, alphabet).save(path)
        return path

    return make


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Makes the path of a checkpoint's export. Do not change the file: it is shared."""
    from export.recipes import choose_recipe
    from export.writing import write

    @functools.cache
    def make(checkpoint, suffix, precision=None, activations=None, target=None):
        path = tmp_path_factory.mktemp("exported") / f"model{suffix}"
        return write(checkpoint, path, choose_recipe(suffix, precision, activations, target), None)

    return make


@pytest.fixture(scope="session", params=VARIANTS)
def variant(request, exported):
    """Makes a checkpoint's Generator, for each engine and precision in turn."""
    *recipe, engine = VARIANTS[request.param]
    return functools.cache(lambda path: Generator(exported(path, *recipe), engine=engine))
