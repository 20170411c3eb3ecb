"""ONNX Runtime on another execution provider than the CPU's."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from runtime.engines.base import Engine, Placement
from runtime.engines.bound import BoundEngine, Port
from runtime.engines.engine_log import withheld
from runtime.engines.onnx.cpu import CPU, OnnxEngine, session_options
from runtime.errors import EngineError
from runtime.model.model_file import ModelFile
from runtime.model.ports import INPUTS, OUTPUTS, port_shapes

_GPUS = ("cuda", "dml", "migraphx", "coreml", "webgpu")  # what "gpu" means, the best first
_PROVIDER_OPTIONS = {
    "cuda": {"use_tf32": "0"},  # TF32 is too coarse for parity
    "coreml": {"ModelFormat": "MLProgram"},  # its default, NeuralNetwork, takes no 2-D Concat
}
_REMOTE = "azure"  # part of every build, and no device


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


class ProviderEngine(BoundEngine):
    def __init__(self, file: ModelFile, placement: Placement, provider: str) -> None:
        super().__init__(file.manifest, "")
        options = session_options(placement.threads)
        providers = [(provider, _PROVIDER_OPTIONS.get(_short(provider), {})), CPU]
        # A provider that fails to start is dropped without an exception. A profile of one step
        # shows where each node really ran, in every version.
        with tempfile.TemporaryDirectory() as folder:
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "step"))
            self._session = onnxruntime.InferenceSession(
                file.content, options, providers, enable_fallback=False
            )
            self._idle[1][0].invoke()
            events = json.loads(Path(self._session.end_profiling()).read_bytes())
        nodes = Counter(event.get("args", {}).get("provider") for event in events)
        if not nodes[provider]:
            started = provider in self._session.get_providers()
            raise RuntimeError("it takes none of the graph" if started else "it did not start")
        rest = f"{nodes[CPU]} nodes on cpu" if nodes[CPU] else "the whole graph"
        self.description = f"ONNX Runtime {onnxruntime.__version__} on {_short(provider)} ({rest})"

    def bind(self, rows: int) -> tuple[dict[str, Port], Callable[[], object]]:
        arrays = {
            name: np.zeros(shape, np.int32 if name == "token" else np.float32)
            for name, shape in port_shapes(self.manifest, rows).items()
        }
        inputs = {name: arrays[name] for name in INPUTS}

        # No I/O binding: it copies an input to the device once, and would miss every later value.
        def invoke() -> None:
            for name, values in zip(OUTPUTS, self._session.run(OUTPUTS, inputs), strict=True):
                arrays[name][:] = values

        return {name: Port(array) for name, array in arrays.items()}, invoke


def open_on_device(file: ModelFile, placement: Placement) -> Engine:
    installed = {_short(name): name for name in onnxruntime.get_available_providers()}
    name = _short(placement.device)
    if name == "gpu":
        name = next((gpu for gpu in _GPUS if gpu in installed), name)
    if name == "cpu":
        return OnnxEngine(file, placement)
    cause = "this build has no such provider. Install one that has, such as onnxruntime-gpu"
    if name in installed:
        try:
            with withheld():
                return ProviderEngine(file, placement, installed[name])
        except Exception as error:  # ONNX Runtime's errors share no base class
            cause = " ".join(str(error).split())
    others = [other for other in installed if other not in (name, _REMOTE)]
    raise EngineError(
        f"ONNX Runtime cannot run {file.name} on {placement.device!r}: {cause}. "
        f"Available: {', '.join(others)}"
    )
