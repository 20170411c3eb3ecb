"""TFLite Micro's host build as an engine, for the files of the target micro."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from runtime.engines.bound import BoundEngine, Port
from runtime.model.model_file import ModelFile
from runtime.model.ports import INPUTS, OUTPUTS


class MicroEngine(BoundEngine):
    """TFLite Micro, in an arena of just the size that the file's header names."""

    def __init__(self, path: Path) -> None:
        self.file = ModelFile.read(path)
        self.arena_bytes = int(defined(path.with_suffix(".h"))["ARENA_BYTES"])
        super().__init__(self.file.manifest, "TFLite Micro")

    def bind(self, rows: int) -> tuple[dict[str, Port], Callable[[], object]]:
        from tflite_micro.python.tflite_micro import runtime as micro

        interpreter = micro.Interpreter.from_bytes(self.file.content, arena_size=self.arena_bytes)
        inputs = [_port_of(interpreter.get_input_details(index)) for index in range(3)]
        outputs = [_port_of(interpreter.get_output_details(index)) for index in range(3)]

        def invoke() -> None:
            for index, port in enumerate(inputs):
                interpreter.set_input(port.array, index)
            interpreter.invoke()
            for index, port in enumerate(outputs):
                port.array[:] = interpreter.get_output(index)

        return dict(zip(INPUTS + OUTPUTS, inputs + outputs, strict=True)), invoke


def _port_of(details: dict[str, Any]) -> Port:
    grid = details["quantization_parameters"]
    array = np.zeros(details["shape"], details["dtype"])
    return Port(array, *grid["scales"].tolist(), *grid["zero_points"].tolist())


def defined(header: Path) -> dict[str, str]:
    return dict(re.findall(r"#define CHARLSTM_(\S+) (.*?)(?: /\*.*)?\n", header.read_text()))
