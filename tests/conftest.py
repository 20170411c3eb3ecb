"""Models for every test. Each is made once a process, on first use."""

import functools
import hashlib
import os
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics

# Two test processes share the machine, and these models are too small for threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from runtime import Generator
from runtime.model.alphabet import Alphabet
from runtime.model.weights import Layer, Weights, unused_blocks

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
def made_once(tmp_path_factory):
    """Gives the path of a file, after calling `make(path, *arguments)` if it is not there yet.

    CHARLSTM_TEST_MODELS names a folder that outlives the run, for a later one that has no torch.
    """
    folder = Path(os.environ.get("CHARLSTM_TEST_MODELS") or tmp_path_factory.mktemp("models"))

    def path_of(name, make, *arguments):
        path = folder / hashlib.sha256(repr((name, arguments)).encode()).hexdigest()[:12] / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make(path, *arguments)
        return path

    return path_of


@pytest.fixture(scope="session")
def trained(manual, made_once):
    """The path of a small checkpoint that writes something like English."""

    def make(path):
        from train import train

        corpus = path.with_name("manual.txt")
        corpus.write_text(manual[:200_000], "utf-8")
        train(corpus, path, steps=300, threads=1, quiet=True, hidden=64, layers=2, embedding=64)

    return made_once("model.pt", make)


@pytest.fixture(scope="session")
def untrained(made_once):
    """Makes the path of a checkpoint with random weights. An embedding of 0 is one-hot."""

    def make(path, widths, characters, embedding, lines, seed, gain, tiers):
        from train.checkpoint import Checkpoint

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
        projection = matrix(widths[-1], widths[-1]) / np.float32(gain) if tiers else None
        for own in (weights.embedding, weights.output) if tiers else ():
            for block in unused_blocks(own, tiers):
                block[:] = 0
        Checkpoint(replace(weights, tiers=tiers, projection=projection), alphabet).save(path)

    def path_of(
        widths=(16, 16), characters=30, embedding=8, *, lines=False, seed=0, gain=1.5, tiers=()
    ):
        return made_once("model.pt", make, widths, characters, embedding, lines, seed, gain, tiers)

    return path_of


@pytest.fixture(scope="session")
def exported(made_once):
    """Makes the path of a checkpoint's export. Do not change the file: it is shared."""

    def make(path, checkpoint, *recipe):
        from export.outputs import write
        from export.spec import choose_spec

        write(checkpoint, path, choose_spec(path.suffix, *recipe), None)

    def path_of(checkpoint, suffix, precision=None, activations=None, target=None):
        return made_once(f"model{suffix}", make, checkpoint, precision, activations, target)

    return path_of


@pytest.fixture(scope="session", params=VARIANTS)
def variant(request, exported):
    """Makes a checkpoint's Generator, for each engine and precision in turn."""
    *recipe, engine = VARIANTS[request.param]
    return functools.cache(lambda path: Generator(exported(path, *recipe), engine=engine))


@pytest.fixture(scope="session")
def every_variant(exported):
    """Makes a checkpoint's (name, Generator) pairs, for all engines and precisions."""
    return lambda path: [
        (name, Generator(exported(path, *recipe), engine=engine))
        for name, (*recipe, engine) in VARIANTS.items()
    ]
