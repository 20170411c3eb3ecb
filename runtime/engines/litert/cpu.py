"""LiteRT's interpreter, driven through the memory of its own tensors."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from runtime.engines.base import Placement
from runtime.engines.bound import BoundEngine, Port
from runtime.engines.engine_log import withheld
from runtime.model.model_file import ModelFile
from runtime.model.ports import port_shapes


class LiteRTEngine(BoundEngine):
    def __init__(self, file: ModelFile, placement: Placement) -> None:
        self._file, self._placement = file, placement
        try:
            with withheld(("INFO: ", "ERROR: ")):  # failures also arrive as exceptions
                super().__init__(file.manifest, "LiteRT on cpu")
        except (KeyError, RuntimeError, ValueError) as error:
            raise file.unusable(f"LiteRT says: {error}") from None

    def interpreter(self, **options: Any) -> Interpreter:
        return Interpreter(model_content=self._file.content, **options)

    def bind(self, rows: int) -> tuple[dict[str, Port], Callable[[], object]]:
        threads = self._placement.threads_for(len(self._file.content), rows)
        interpreter = self.interpreter(num_threads=threads)
        shapes = port_shapes(self.manifest, rows)
        inputs = interpreter.get_input_details()
        if rows > 1:
            for detail in inputs:
                interpreter.resize_tensor_input(detail["index"], shapes[detail["name"]])
        interpreter.allocate_tensors()
        for detail in inputs:
            interpreter.tensor(detail["index"])().fill(0)
        interpreter.invoke()  # settles the outputs' shapes, and with them their addresses

        ports = {}
        for detail in inputs + interpreter.get_output_details():
            name, view = detail["name"], interpreter.tensor(detail["index"])()
            if view.shape != shapes[name]:
                raise ValueError(f"{name} has the shape {view.shape}, not {shapes[name]}")
            # `invoke` refuses to run while one of its own views is alive, in case tensors move.
            # These never do: this interpreter is never resized again.
            memory = (ctypes.c_char * view.nbytes).from_address(view.ctypes.data)
            array = np.frombuffer(memory, view.dtype).reshape(view.shape)
            ports[name] = Port(array, *detail["quantization"])
        return ports, interpreter.invoke
