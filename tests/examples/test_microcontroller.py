"""examples/microcontroller, compiled, with a real interpreter behind its callback."""

import ctypes
import functools
import itertools
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from export.formats.tflite import arena
from export.formats.tflite.flatbuffer import parse
from export.targets.micro.vela import Npu
from export.tflite import export_tflite
from runtime import Generator
from runtime.decode.options import GenerationOptions
from runtime.decode.sampler import Sampler
from train.checkpoint import Checkpoint

micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

EXAMPLE = Path(__file__).parents[2] / "examples" / "microcontroller"
OK, INVOKE_FAILED, NOT_IN_VOCABULARY, WRONG_ANSWER = range(4)
Invoke = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


def on_micro(content):
    interpreter = micro.Interpreter.from_bytes(
        content, arena_size=arena.required_bytes(parse(content))
    )

    def run(inputs):
        for index, values in enumerate(inputs):
            interpreter.set_input(values, index)
        interpreter.invoke()
        return [interpreter.get_output(index) for index in range(3)]

    return run


def on_litert(content):
    runner = Interpreter(model_content=content).get_signature_runner()

    def run(inputs):
        outputs = runner(**dict(zip(("token", "h", "c"), inputs, strict=True)))
        return [outputs[name] for name in ("logits", "h_next", "c_next")]

    return run


class Device:
    """The compiled example. Its six tensors lie in one arena, where the file's plan puts them."""

    def __init__(self, path, interpreter=on_micro):
        self.c = ctypes.CDLL(str(path.with_name("model.so")))
        self.c.charlstm_text.restype = ctypes.c_char_p
        size = path.stat().st_size
        content = bytes((ctypes.c_char * size).in_dll(self.c, "charlstm_model"))
        self.run, self.tokens = interpreter(content), []

        model = parse(content)
        graph, memory = model.subgraphs[0], np.zeros(arena.required_bytes(model), np.uint8)
        self.ports = [
            np.ndarray(tensor.shape, arena.TYPES[tensor.type], memory, arena.offsets(model)[index])
            for index in (*graph.inputs, *graph.outputs)
            for tensor in [graph.tensors[index]]
        ]
        self.callback = Invoke(self.invoke)
        addresses = [port.ctypes.data for port in self.ports]
        self.engine = (ctypes.c_void_p * 8)(*addresses, ctypes.cast(self.callback, ctypes.c_void_p))
        self.stored = np.concatenate([self.ports[index][0] for index in (1, 2, 3)])
        self.state = self.stored.ctypes
        self.logits = self.stored[-self.ports[3].size :]

    def invoke(self, _):
        if self.run is None:
            return 1
        self.tokens.append(int(self.ports[0][0]))
        for port, values in zip(self.ports[3:], self.run(self.ports[:3]), strict=True):
            port[:] = values
        return 0

    def call(self, name, *arguments):
        return getattr(self.c, f"charlstm_{name}")(self.engine, self.state, *arguments)

    def sample(self, temperature, draw=0):
        return self.c.charlstm_sample(self.state, *map(ctypes.c_float, (temperature, draw)))

    def text(self, token):
        return self.c.charlstm_text(token, ctypes.create_string_buffer(5)).decode()

    def greedy(self, prompt, length):
        assert self.call("start") == self.call("feed", prompt.encode()) == OK
        written = ""
        for _ in range(length):
            written += self.text(token := self.sample(0))
            assert self.call("step", token) == OK
        return written


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.cache
    def make(checkpoint, activations="int8", npu=None):
        path = tmp_path_factory.mktemp("firmware") / "model.tflite"
        target = "ethos-u" if npu else "micro"
        export_tflite(checkpoint, path, target=target, activations=activations, npu=npu)
        strict = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]
        sources = [EXAMPLE / "charlstm.c", "model.c"]
        command = ["cc", *strict, "-I.", "-shared", "-fPIC", *sources, "-lm", "-o", "model.so"]
        subprocess.run(command, cwd=path.parent, check=True)
        return path

    return make


def test_it_reproduces_the_vectors(checkpoint, built, vectors):
    """On LiteRT, which wrote them: TFLite Micro's last bits differ, and greedy text with them."""
    path = built(checkpoint)
    for vector in vectors(path):
        device = Device(path, on_litert)
        assert device.greedy(vector.normalized, vector.length) == vector.endless, vector.name
        assert device.tokens[1 : -vector.length] == vector.tokens, vector.name


def assert_carries_its_state(path):
    """The example's h, c and logits equal those of a plain loop, in which nothing overlaps."""
    device, alphabet = Device(path), Generator(path).manifest.alphabet
    assert device.call("self_test") == OK
    device.tokens.clear()
    device.greedy("ab\ncd一", 30)
    run, zero = on_micro(path.read_bytes()), np.zeros_like(device.ports[1])
    h = c = zero
    for token in device.tokens:
        state = (zero, zero) if token == alphabet.reset else (h, c)
        logits, h, c = run([np.array([token], np.int32), *state])
    assert device.stored.tolist() == np.hstack([h, c, logits])[0].tolist()
    return device


def test_it_runs_on_tflite_micro(checkpoint, built):
    assert_carries_its_state(built(checkpoint))


def test_feeding_back_does_not_overwrite_another_output(untrained, built):
    path = built(untrained((32, 32), 600), "int16")
    _, h, c, *outputs = assert_carries_its_state(path).ports
    overlaps = [np.shares_memory(*pair) for pair in itertools.product((h, c), outputs)]
    assert any(overlaps[:1] + overlaps[2:5]), "h or c must lie over an output other than its own"

    # The real arena overlaps just where the stand-in does.
    interpreter = micro.Interpreter.from_file(str(path))
    for index, port in enumerate((h, c), 1):
        for place in (1, 2):
            interpreter.set_input(np.zeros_like(port), place)
        before = [interpreter.get_output(place) for place in range(3)]
        interpreter.set_input(np.full_like(port, 12345), index)
        changed = [(interpreter.get_output(place) != before[place]).any() for place in range(3)]
        assert changed == [np.shares_memory(port, output) for output in outputs]


def test_it_samples_as_python_does(checkpoint, built):
    path = built(checkpoint)
    device, generator = Device(path, on_litert), Generator(path)
    alphabet, draws = generator.manifest.alphabet, np.random.default_rng(0).random(200)
    assert device.call("start") == OK
    logits = np.tile(generator.start().log_probs, (len(draws), 1))
    expected = Sampler(alphabet, GenerationOptions(1, temperature=1.5)).pick(logits, draws).tolist()
    assert len(set(expected)) > 5
    assert [device.sample(1.5, draw) for draw in draws] == expected
    assert list(map(device.text, range(len(alphabet)))) == list(alphabet.characters)

    device.logits[:] = -128
    device.logits[alphabet.unknown] = 127
    assert alphabet.unknown not in {device.sample(t, d) for t in (0, 1) for d in (0, 0.5, 1)}


def test_the_self_test_notices_a_device_that_computes_something_else(trained, built):
    device = Device(built(trained))
    run = device.run
    device.run = lambda ports: run([ports[0], ports[2], ports[1]])
    assert device.call("self_test") == WRONG_ANSWER
    device.run = None
    assert device.call("self_test") == device.call("feed", b"a") == INVOKE_FAILED


@pytest.mark.parametrize("broken", [b"\xff", b"\x80", b"\xe4\xb8", b"\xc1\xa1", b"\xf0\x9f\x98"])
def test_broken_utf8_is_one_unknown_character(trained, built, broken):
    device, alphabet = Device(built(trained)), Checkpoint.load(trained).alphabet
    assert device.call("feed", broken + b"a" + broken) == OK
    assert alphabet.decode(device.tokens) == "\ufffda\ufffd"


def test_a_model_with_no_special_tokens(untrained, built, tmp_path):
    whole = Checkpoint.load(untrained())
    Checkpoint(whole.weights, replace(whole.alphabet, start=None, unknown=None)).save(
        tmp_path / "bare.pt"
    )
    path = built(tmp_path / "bare.pt")
    device = Device(path, on_litert)
    assert device.greedy("", 20) == Generator(path).generate("", 20, temperature=0)
    assert len(device.tokens) == 20
    assert device.call("feed", "Ж".encode()) == NOT_IN_VOCABULARY
    assert device.call("step", len(whole.alphabet)) == NOT_IN_VOCABULARY
    assert len(device.tokens) == 20


def test_it_builds_with_a_model_compiled_for_an_npu(untrained, built):
    """Vela's file cannot run here, so its input stands in for it: the ports are the same."""
    path = built(untrained(), "int8", Npu("ethos-u55-128"))
    device = Device(path.with_stem("model_vela"), lambda _: on_litert(path.read_bytes()))
    assert device.call("self_test") == OK
    assert device.greedy("abc", 20) == Generator(path).generate("abc", 20, temperature=0)
