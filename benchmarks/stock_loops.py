"""The stock files in loops as tight as Python allows. Imports only the engine that runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Stock:
    """A state is whatever the route's `step` gives back."""

    def __init__(self, characters: str) -> None:
        self.characters = characters
        self.token_of = {character: token for token, character in enumerate(characters)}

    def zero(self, rows: int) -> Any:
        raise NotImplementedError

    def stepper(self, rows: int) -> Callable[[Array, Any], tuple[Array, Any]]:
        """(tokens, state) -> (logits [rows, V], state). Its tokens come from `tokens(rows)`."""
        raise NotImplementedError

    def tokens(self, rows: int) -> Array:
        raise NotImplementedError

    def read(self, text: str, state: Any) -> tuple[Array, Any]:
        """The logits [T, V] after each character."""
        step, token = self.stepper(1), self.tokens(1)
        logits = np.empty((len(text), len(self.characters)), np.float32)
        for time, character in enumerate(text):
            token[0] = self.token_of[character]
            logits[time], state = step(token, state)
        return logits, state

    def generate(self, length: int, temperature: float = 0.8) -> str:
        step, token, state = self.stepper(1), self.tokens(1), self.zero(1)
        inverse_temperature, characters, text = np.float32(1 / temperature), self.characters, []
        for draw in np.random.default_rng(0).random(length).tolist():
            logits, state = step(token, state)
            odds = np.exp(logits[0] * inverse_temperature).cumsum()
            token[0] = picked = odds.searchsorted(draw * odds[-1])
            text.append(characters[picked])
        return "".join(text)

    def generate_many(self, rows: int, length: int, temperature: float = 0.8) -> list[str]:
        step, tokens, state = self.stepper(rows), self.tokens(rows), self.zero(rows)
        inverse_temperature, picked = np.float32(1 / temperature), np.empty((rows, length), int)
        for time, draws in enumerate(np.random.default_rng(0).random((length, rows, 1), "f4")):
            logits, state = step(tokens, state)
            odds = np.exp(logits * inverse_temperature).cumsum(1)
            tokens.flat = picked[:, time] = (odds >= draws * odds[:, -1:]).argmax(1)
        return ["".join(row) for row in np.array(list(self.characters))[picked].tolist()]

    def feed(self, text: str) -> Any:
        state = self.zero(1)
        for begin in range(0, len(text), 512):
            _, state = self.read(text[begin : begin + 512], state)
        return state

    def score(self, text: str) -> Array:
        state, scores, fed = self.zero(1), [], "\n" + text[:-1]
        for begin in range(0, len(text), 512):
            logits, state = self.read(fed[begin : begin + 512], state)
            targets = [self.token_of[character] for character in text[begin : begin + 512]]
            scores.append(logits[np.arange(len(logits)), targets] - np.log(np.exp(logits).sum(1)))
        return np.concatenate(scores)


class StockOnnx(Stock):
    def __init__(self, path: Path, characters: str, threads: int = 1) -> None:
        import onnxruntime

        super().__init__(characters)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def zero(self, rows: int) -> list[Array]:
        layers, _, width = self._session.get_inputs()[1].shape
        return [np.zeros((layers, rows, width), np.float32)] * 2

    def tokens(self, rows: int) -> Array:
        return np.zeros((1, rows), np.int64)

    def stepper(self, rows: int) -> Callable[[Array, Any], tuple[Array, Any]]:
        run, names = self._session.run, ["logits", "h_next", "c_next"]

        def step(tokens: Array, state: Any) -> tuple[Array, Any]:
            logits, *state = run(names, {"tokens": tokens, "h": state[0], "c": state[1]})
            return logits[0], state

        return step

    def read(self, text: str, state: Any) -> tuple[Array, Any]:
        tokens = np.array([self.token_of[character] for character in text])[:, None]
        logits, *state = self._session.run(None, {"tokens": tokens, "h": state[0], "c": state[1]})
        return logits[:, 0], state


class StockLiteRT(Stock):
    def __init__(self, path: Path, characters: str, threads: int = 1) -> None:
        super().__init__(characters)
        self._path, self._threads = path, threads
        self._interpreters: dict[int, Any] = {}
        self._steppers: dict[int, Callable[[Array, Any], tuple[Array, Any]]] = {}
        self._size = self.interpreter(1).get_input_details()[1]["shape"][1]

    def interpreter(self, rows: int) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        if rows not in self._interpreters:
            interpreter = Interpreter(str(self._path), num_threads=self._threads)
            for detail in interpreter.get_input_details():
                interpreter.resize_tensor_input(detail["index"], [rows, *detail["shape"][1:]])
            interpreter.allocate_tensors()
            self._interpreters[rows] = interpreter
        return self._interpreters[rows]

    def zero(self, rows: int) -> Array:
        return np.zeros((rows, self._size), np.float32)

    def tokens(self, rows: int) -> Array:
        return np.zeros(rows, np.int32)

    def stepper(self, rows: int) -> Callable[[Array, Any], tuple[Array, Any]]:
        if rows not in self._steppers:
            interpreter = self.interpreter(rows)
            details = interpreter.get_input_details() + interpreter.get_output_details()
            token_in, state_in, logits_out, state_out = (detail["index"] for detail in details)
            put, invoke, get = interpreter.set_tensor, interpreter.invoke, interpreter.get_tensor

            def step(tokens: Array, state: Array) -> tuple[Array, Array]:
                put(token_in, tokens)
                put(state_in, state)
                invoke()
                return get(logits_out), get(state_out)

            self._steppers[rows] = step
        return self._steppers[rows]


ROUTES = {".onnx": StockOnnx, ".tflite": StockLiteRT}
