"""The models that are timed, and their files: ours and the stock routes'."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.stock_files import build_onnx, build_tflite
from export.outputs import write
from export.spec import choose_spec, fused_spec
from runtime.model.alphabet import Alphabet
from runtime.model.weights import Layer, Weights
from train.checkpoint import Checkpoint

# name: widths, and the characters where they are not the default model's
SHAPES = {"default": None, "1x64": ((64,), 0), "3x768": ((768,) * 3, 0), "5387": ((256, 256), 5387)}

OURS = {
    "native int8": choose_spec(".npz", "int8"),
    "native int4": choose_spec(".npz", "int4"),
    "native float32": choose_spec(".npz", "float32"),
    ".tflite int8": choose_spec(".tflite", "int8"),
    ".tflite int4": choose_spec(".tflite", "int4"),
    ".tflite float32": choose_spec(".tflite", "float32"),
    ".onnx int8": choose_spec(".onnx", "int8"),
    ".onnx float32": choose_spec(".onnx", "float32"),
    ".onnx int8 fused": fused_spec("int8"),
    ".onnx float32 fused": fused_spec("float32"),
}
STOCK = {
    "stock LiteRT int8": (".tflite", partial(build_tflite, int8=True)),
    "stock LiteRT float32": (".tflite", partial(build_tflite, int8=False)),
    "stock ONNX Runtime int8": (".onnx", partial(build_onnx, int8=True)),
    "stock ONNX Runtime float32": (".onnx", partial(build_onnx, int8=False)),
}


def checkpoint_of(name: str, default: Path, folder: Path) -> Path:
    """Speed does not depend on the weights' values, so the other shapes get random ones."""
    if (shape := SHAPES[name]) is None:
        return default
    widths, size = shape
    alphabet, random = Checkpoint.load(default).alphabet, np.random.default_rng(0)
    if size:
        extra = map(chr, range(ord("一"), ord("一") + size - len(alphabet)))
        alphabet = Alphabet.of([*alphabet.characters, *extra])

    def matrix(*shape: int) -> np.ndarray:
        return random.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)

    size = len(alphabet)
    layers = tuple(Layer(matrix(4 * w, w), matrix(4 * w, w), matrix(4 * w)) for w in widths)
    weights = Weights(matrix(size, widths[0]), layers, matrix(size, widths[0]), matrix(size))
    Checkpoint(weights, alphabet).save(path := folder / f"{name}.pt")
    return path


def build_files(checkpoint: Path, folder: Path) -> dict[str, tuple[Path, float]]:
    """Each route's file and the seconds that its export took. Files in `folder` are reused."""
    loaded = Checkpoint.load(checkpoint)
    builders: dict[str, tuple[str, Callable[[Path], object]]] = {
        **{n: (r.suffix, partial(write, checkpoint, spec=r, text=None)) for n, r in OURS.items()},
        **{n: (suffix, partial(build, loaded.weights)) for n, (suffix, build) in STOCK.items()},
    }
    files = {}
    for name, (suffix, build) in builders.items():
        path = folder / f"{loaded.model_id[:8]} {name.lstrip('.')}{suffix}"
        seconds = path.with_name(f"{path.name}.seconds")
        if not seconds.exists():
            begin = time.perf_counter()
            build(path)
            seconds.write_text(str(time.perf_counter() - begin))
        files[name] = path, float(seconds.read_text())
    return files
