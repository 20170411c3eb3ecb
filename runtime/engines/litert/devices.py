"""LiteRT on its GPU or NPU accelerator, or on an external delegate library."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, GpuOptions, Options
from ai_edge_litert.environment import Environment, EnvironmentOptions, LogSeverity
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter, load_delegate

from runtime.engines.base import Engine, Placement
from runtime.engines.bound import BoundEngine, Port
from runtime.engines.engine_log import withheld
from runtime.engines.litert.cpu import LiteRTEngine
from runtime.errors import EngineError
from runtime.model.model_file import ModelFile
from runtime.model.ports import INPUTS, OUTPUTS, port_shapes

_ACCELERATORS = {"gpu": HardwareAccelerator.GPU, "npu": HardwareAccelerator.NPU}


class _UnavailableError(Exception):
    """Why a device does not run a file."""


def _share(device: str, taken: int, total: int) -> str:
    if not taken:
        raise _UnavailableError("it is absent, or takes none of the graph")
    rest = "" if taken == total else ", the others on cpu"
    return f"LiteRT on {device} ({taken} of {total} ops{rest})"


@functools.cache
def _environment() -> Environment:
    """One for the process: it holds the connection to the GPU."""
    return Environment.create(options=EnvironmentOptions(min_logger_severity=LogSeverity.ERROR))


class AcceleratorEngine(BoundEngine):
    """One compiled model, which the rows of a batch and the threads use in turn."""

    def __init__(self, file: ModelFile, placement: Placement) -> None:
        if file.manifest.activations == "int16":
            raise _UnavailableError("it cannot be given int16. Export with --target gpu")
        accelerator = _ACCELERATORS[placement.device]
        options = Options(
            accelerator | HardwareAccelerator.CPU,
            CpuOptions(num_threads=placement.threads),
            GpuOptions(enforce_f32=True),  # its default, float16, is too coarse for parity
        )
        self._content = file.content  # the model reads from it
        self._model = CompiledModel.from_buffer(self._content, None, _environment(), options)
        metrics = self._model.get_delegation_metrics()
        used = [entry for entry in metrics["accelerators"] if entry["hardware_type"] & accelerator]
        taken = sum(entry["delegated_node_count"] for entry in used)
        description = _share(placement.device, taken, metrics["total_node_count"])

        self._turn = threading.Lock()
        self._buffers: Any = (
            self._model.create_input_buffers(0),
            self._model.create_output_buffers(0),
        )
        # A compiled model does not tell the scales of integer ports.
        described = Interpreter(model_content=file.content)
        self._details = described.get_input_details() + described.get_output_details()
        super().__init__(file.manifest, description)
        self._idle[1][0].invoke()

    def bind(self, rows: int) -> tuple[dict[str, Port], Callable[[], object]]:
        shapes = port_shapes(self.manifest, rows)
        ports = {
            port["name"]: Port(np.zeros(shapes[port["name"]], port["dtype"]), *port["quantization"])
            for port in self._details
        }
        inputs, outputs = self._buffers

        def invoke() -> None:
            with self._turn:
                for row in range(rows):
                    for name, buffer in zip(INPUTS, inputs, strict=True):
                        buffer.write(ports[name].array[row : row + 1])
                    self._model.run_by_index(0, inputs, outputs)
                    for name, buffer in zip(OUTPUTS, outputs, strict=True):
                        array = ports[name].array
                        array[row] = buffer.read(array.shape[1], array.dtype)

        return ports, invoke


class DelegateEngine(LiteRTEngine):
    def __init__(self, file: ModelFile, placement: Placement) -> None:
        self._library = Path(placement.device).resolve()
        super().__init__(file, placement)
        self.description = self._placed

    def interpreter(self, **options: Any) -> Interpreter:
        try:
            # `load_delegate` adds a traceback of its own to the error for any other file.
            _ = ctypes.CDLL(str(self._library)).tflite_plugin_create_delegate
            delegate = load_delegate(str(self._library))
            interpreter = super().interpreter(experimental_delegates=[delegate], **options)
        except (AttributeError, OSError, RuntimeError, ValueError) as error:
            raise _UnavailableError(" ".join(str(error).split())) from None
        # Before tensors are allocated, which hands what is left to the CPU's own delegate.
        self._placed = _share(self._library.name, *_delegated(interpreter._get_ops_details()))
        return interpreter


def _delegated(nodes: list[dict[str, Any]]) -> tuple[int, int]:
    """How many ops lie between the inputs and outputs of delegate nodes, and how many exist."""
    ops = [node for node in nodes if node["op_name"] != "DELEGATE"]
    taken = 0
    for part in nodes[len(ops) :]:
        made_inside = set(part["outputs"])
        for op in reversed(ops):
            if made_inside.intersection(op["outputs"]):
                made_inside |= set(op["inputs"]) - set(part["inputs"])
                taken += 1
    return taken, len(ops)


def _open(file: ModelFile, placement: Placement) -> Engine | str:
    """The engine, or the reason why there is none."""
    is_accelerator = placement.device in _ACCELERATORS
    if not (is_accelerator or os.path.isfile(placement.device)):  # noqa: PTH113, it never raises
        return "that is neither an accelerator nor a file"
    with withheld() as log:
        try:
            return (AcceleratorEngine if is_accelerator else DelegateEngine)(file, placement)
        except _UnavailableError as error:
            return str(error)
        except RuntimeError:  # its text is only a place in LiteRT's source; the log has the cause
            pass
    causes = [line.partition("] ")[2] for line in log if line.startswith("ERROR: [")]
    return causes[0] if causes else "it did not start"


def open_on_device(file: ModelFile, placement: Placement) -> Engine:
    opened = _open(file, placement)
    if isinstance(opened, Engine):
        return opened
    others = [name for name in _ACCELERATORS if name != placement.device]
    working = [name for name in others if isinstance(_open(file, Placement(1, name)), Engine)]
    raise EngineError(
        f"LiteRT cannot run {file.name} on {placement.device!r}: {opened}. "
        f"Available: {', '.join(['cpu', *working])}, or the path of a delegate library"
    )
