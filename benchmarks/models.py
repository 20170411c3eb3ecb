"""The models that are timed, and their files: ours and the stock routes'."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.stock_files import build_onnx, build_tflite
from export.outputs import write
from export.spec import choose_spec, fused_spec
from runtime.model.alphabet import Alphabet
from runtime.model.weights import Layer, Weights
from train.checkpoint import Checkpoint

PROJECT = Path(__file__).resolve().parents[1]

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


def build_files(
    checkpoint: Path, routes: Iterable[str], folder: Path
) -> dict[str, tuple[Path, float]]:
    """Each route's file and the seconds that its export took.

    A file in `folder` is reused if it is this model's, and the code that wrote it is unchanged.
    """
    loaded, files = Checkpoint.load(checkpoint), {}
    our_code = _fingerprint("export/**/*.py", "runtime/model/*.py")
    stock_code = _fingerprint("benchmarks/stock_files.py")
    for route in routes:
        build: Callable[[Path], object]
        if route in STOCK:
            suffix, convert = STOCK[route]
            build, code = partial(convert, loaded.weights.at_full_rank()), stock_code
        else:
            suffix, code = OURS[route].suffix, our_code
            build = partial(write, checkpoint, spec=OURS[route], text=None)
        path = folder / f"{loaded.model_id[:8]} {route.lstrip('.')}{suffix}"
        note = path.with_name(f"{path.name}.json")
        if not (path.exists() and note.exists() and json.loads(note.read_text())["code"] == code):
            note.unlink(missing_ok=True)
            begin = time.perf_counter()
            build(path)
            note.write_text(json.dumps({"code": code, "seconds": time.perf_counter() - begin}))
        files[route] = path, json.loads(note.read_text())["seconds"]
    return files


def _fingerprint(*sources: str) -> str:
    paths = sorted(path for pattern in sources for path in PROJECT.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
