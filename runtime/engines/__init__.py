"""The table of engines. Each is imported only when a file needs it."""

import os
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from runtime.engines.base import Engine, Placement
from runtime.errors import InputError, missing_package
from runtime.model.model_file import ModelFile

# Unless this is set before it loads, ONNX Runtime stores a device id and reports to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# name: the suffix that it runs, and its module, which has `load(file, placement) -> Engine`
ENGINES = {
    "onnxruntime": (".onnx", "runtime.engines.onnx"),
    "litert": (".tflite", "runtime.engines.litert"),
    "native": (".npz", "runtime.engines.native"),
    "numpy": (".npz", "runtime.engines.numpy"),
}


def open_engine(file: ModelFile, placement: Placement, name: str | None = None) -> Engine:
    choices = [engine for engine, (suffix, _) in ENGINES.items() if suffix == file.suffix]
    if name is None:
        name = "numpy" if "numpy" in choices and not find_spec("numba") else choices[0]
    if name not in choices:
        raise InputError(f"the engine {name!r} does not run {file.name}. Choose from {choices}")
    try:
        engine: Engine = import_module(ENGINES[name][1]).load(file, placement)
    except ModuleNotFoundError as error:
        raise missing_package(error) from None
    engine.reopen = partial(open_engine, file, placement, name)
    return engine
