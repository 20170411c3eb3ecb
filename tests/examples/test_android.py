"""examples/android on a JDK. Its step callback reaches LiteRT through a pipe."""

import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from runtime import Generator

pytestmark = pytest.mark.devices

HERE = Path(__file__).parent


class Java:
    """The other end of Driver.java."""

    def __init__(self, classes, path):
        self.generator, self.fed = Generator(path), []
        manifest = self.generator.manifest
        alphabet = manifest.alphabet
        special = [
            -1 if t is None else t for t in (alphabet.start, alphabet.unknown, alphabet.reset)
        ]
        numbers = map(str, [manifest.state_size, *special, int(alphabet.nfc)])
        command = ["java", "-XX:TieredStopAtLevel=1", "-cp", classes, "Driver", *numbers]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._send_text("".join(alphabet.characters))
        self._step(self._read_number())  # on the start token

    def ask(self, command):
        self.fed.clear()
        self._send_text(command)
        while (number := self._read_number()) >= 0:
            self._step(number)
        return self.process.stdout.read(-1 - number).decode()

    def close(self):
        self._send_text("quit")
        self.process.communicate(timeout=30)

    def _step(self, token):
        self.fed.append(token)
        size = self.generator.manifest.state_size
        h, c = np.frombuffer(self.process.stdout.read(8 * size), ">f4").reshape(2, size)
        self._send(np.hstack(self.generator.step([token], h, c)).astype(">f4").tobytes())

    def _read_number(self):
        return int(np.frombuffer(self.process.stdout.read(4), ">i4")[0])

    def _send_text(self, text):
        self._send(len(text.encode()).to_bytes(4) + text.encode())

    def _send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    javac = ["javac", "-Xlint:all,-options", "-Werror", "-cp", folder, "-d", folder]
    source = HERE.parents[1] / "examples" / "android" / "CharLstm.java"
    subprocess.run([*javac, "--release", "8", source], check=True)  # the level of Android's Java
    subprocess.run([*javac, HERE / "Driver.java"], check=True)
    return folder


@pytest.fixture(scope="module")
def path(checkpoint, exported):
    return exported(checkpoint, ".tflite")


@pytest.fixture(scope="module")
def java(classes, path):
    running = Java(classes, path)
    yield running
    running.close()


def test_tokens_and_text_are_pythons(java, path, vectors):
    for vector in vectors(path):
        java.ask("start")
        java.ask(f"feed {vector.prompt}")
        assert java.fed == vector.tokens, vector.name
        assert java.ask(f"greedy {vector.length}") == vector.greedy, vector.name


def test_draws_follow_the_distribution(java):
    java.ask("start")
    draws, temperature, alphabet = 1000, 0.7, java.generator.manifest.alphabet
    # A model of lines writes nothing for its line break.
    counts = Counter(java.ask(f"draw {temperature}") or "\n" for _ in range(draws))
    odds = np.exp(java.generator.start().log_probs / temperature)
    odds[alphabet.unknown] = 0
    expected = draws * odds / odds.sum()
    found = np.array([counts[character] for character in alphabet.characters])
    assert found[alphabet.unknown] == 0
    assert (np.abs(found - expected) < 4 * np.sqrt(expected) + 3).all()
