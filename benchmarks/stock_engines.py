"""The stock files on fixed buffers, as ours run: IO binding, and views of LiteRT's tensors.

Imports NumPy and the engine that runs, so that a cold start pays for nothing of ours.
Shapes: T steps, B rows, V characters, L layers of width W.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Buffers(NamedTuple):
    """The engine's own memory. Each state is a view [B, 2, L, W], h before c."""

    tokens: Array  # [T * B]
    logits: Array  # [T * B, V]
    state: Array
    next_state: Array
    invoke: Callable[[], object]
    state_bytes: memoryview  # the cheapest way to carry the state over
    next_state_bytes: memoryview


class StockFile(ABC):
    takes_sequences = False
    row_multiple = 1  # the search pads its batches to this

    def __init__(self, path: Path, layers: int, threads: int = 1) -> None:
        self.path, self.layers, self.threads = path, layers, threads
        self.buffers = cache(self._bind)

    @abstractmethod
    def _bind(self, rows: int) -> Buffers: ...


class StockOnnx(StockFile):
    takes_sequences = True

    def __init__(self, path: Path, layers: int, threads: int = 1) -> None:
        import onnxruntime

        super().__init__(path, layers, threads)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def _bind(self, rows: int, steps: int = 1) -> Buffers:
        session, binding = self._session, self._session.io_binding()
        width, size = session.get_inputs()[1].shape[-1], session.get_outputs()[0].shape[-1]
        tokens = np.zeros((steps, rows), np.int64)
        logits = np.zeros((steps, rows, size), np.float32)
        state, after = np.zeros((2, 2, self.layers, rows, width), np.float32)
        for bind, arrays in [
            (binding.bind_input, {"tokens": tokens, "h": state[0], "c": state[1]}),
            (binding.bind_output, {"logits": logits, "h_next": after[0], "c_next": after[1]}),
        ]:
            for name, array in arrays.items():
                bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        return Buffers(
            tokens.ravel(),
            logits.reshape(-1, size),
            state.transpose(2, 0, 1, 3),
            after.transpose(2, 0, 1, 3),
            partial(session.run_with_iobinding, binding),
            state.data.cast("B"),
            after.data.cast("B"),
        )


class StockLiteRT(StockFile):
    row_multiple = 4  # each batch size has an interpreter, with its own copy of the weights

    def _bind(self, rows: int) -> Buffers:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(self.path), num_threads=self.threads)
        inputs = interpreter.get_input_details()
        for detail in inputs:
            interpreter.resize_tensor_input(detail["index"], [rows, *detail["shape"][1:]])
        interpreter.allocate_tensors()
        for detail in inputs:
            interpreter.tensor(detail["index"])().fill(0)
        interpreter.invoke()  # settles the outputs' shapes, and with them their addresses
        tokens, state, logits, after = (
            _untracked(interpreter.tensor(detail["index"])())
            for detail in inputs + interpreter.get_output_details()
        )
        return Buffers(
            tokens,
            logits,
            state.reshape(rows, self.layers, 2, -1).swapaxes(1, 2),
            after.reshape(rows, self.layers, 2, -1).swapaxes(1, 2),
            interpreter.invoke,
            state.data.cast("B"),
            after.data.cast("B"),
        )


def _untracked(view: Array) -> Array:
    """The same memory. `invoke` refuses to run while one of its own views is alive."""
    memory = (ctypes.c_char * view.nbytes).from_address(view.ctypes.data)
    return np.frombuffer(memory, view.dtype).reshape(view.shape)


STOCK_FILES = {".onnx": StockOnnx, ".tflite": StockLiteRT}
