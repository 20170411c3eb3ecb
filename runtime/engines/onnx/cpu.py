"""ONNX Runtime, with inputs and outputs bound to our arrays."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime

from runtime.engines.base import Placement
from runtime.engines.bound import BoundEngine, Port
from runtime.model.model_file import ModelFile
from runtime.model.ports import INPUTS, TIMED_PORTS, port_shapes

CPU = "CPUExecutionProvider"


def session_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    return options


class OnnxEngine(BoundEngine):
    def __init__(self, file: ModelFile, placement: Placement) -> None:
        self._content, self._placement = file.content, placement
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}  # by their threads
        try:
            super().__init__(file.manifest, f"ONNX Runtime {onnxruntime.__version__} on cpu")
            self._idle[1][0].invoke()  # a graph that breaks the contract fails on its first run
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise file.unusable(f"ONNX Runtime says: {error}") from None

    def session(self, rows: int) -> onnxruntime.InferenceSession:
        """One with as many threads as pay for this many rows."""
        threads = self._placement.threads_for(len(self._content), rows)
        if threads not in self._sessions:
            self._sessions[threads] = onnxruntime.InferenceSession(
                self._content, session_options(threads), [CPU], enable_fallback=False
            )
        return self._sessions[threads]

    def bind(self, rows: int) -> tuple[dict[str, Port], Callable[[], object]]:
        session = self.session(rows)
        binding = session.io_binding()
        ports = {}
        for name, shape in port_shapes(self.manifest, rows).items():
            array = np.zeros(shape, np.int32 if name == "token" else np.float32)
            bind = binding.bind_input if name in INPUTS else binding.bind_output
            time = (1,) if self.manifest.fused and name in TIMED_PORTS else ()
            bind(name, "cpu", 0, array.dtype.type, time + shape, array.ctypes.data)
            ports[name] = Port(array)
        return ports, partial(session.run_with_iobinding, binding)
