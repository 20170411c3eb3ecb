"""examples/c, built by its Makefile against ONNX Runtime's C library."""

import shutil
import subprocess
import unicodedata
from pathlib import Path

import onnx
import pytest

pytestmark = pytest.mark.devices

ROOT = Path(__file__).parents[2]
STRICT = "-std=c99 -g -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"


@pytest.fixture(scope="module")
def generate(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples" / "c", tmp_path_factory.mktemp("c") / "c")
    settings = [f"ORT={ROOT / '.tools' / 'onnxruntime-cpp'}", f"CFLAGS={STRICT}"]
    subprocess.run(["make", "--always-make", *settings], cwd=folder, check=True)

    def run(*arguments):
        given = [part if isinstance(part, bytes) else str(part) for part in arguments]
        quiet = {"ASAN_OPTIONS": "detect_leaks=0"}  # errors exit without freeing
        return subprocess.run([folder / "generate", *given], capture_output=True, env=quiet)

    return run


@pytest.mark.parametrize("precision", ["float32", "int8", "int4"])
def test_greedy_text_is_pythons(generate, checkpoint, exported, vectors, precision):
    path = exported(checkpoint, ".onnx", precision)
    for vector in vectors(path):
        done = generate(path, unicodedata.normalize("NFC", vector.prompt), vector.length, 0)
        assert (done.returncode, done.stderr) == (0, b"")
        assert done.stdout.decode() == vector.greedy + "\n", vector.name


def test_sampling_leaves_the_greedy_path_and_never_writes_the_unknown(generate, trained, exported):
    path = exported(trained, ".onnx")
    greedy, hot = (generate(path, "", 2000, heat).stdout.decode() for heat in (0, 100))
    assert len(hot) == 2001 and len(set(hot)) > 2 * len(set(greedy)) and "\ufffd" not in hot


def test_a_prompt_that_is_not_utf8_reads_as_unknown(generate, trained, exported):
    path = exported(trained, ".onnx")
    broken, unknown = (generate(path, prompt, 20, 0) for prompt in (b"the \xf0\x9f", "the Ж"))
    assert (broken.returncode, broken.stdout) == (0, unknown.stdout)


def test_a_mistake_gets_one_message(generate, trained, exported, tmp_path):
    path = exported(trained, ".onnx")
    model = onnx.load(path)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "foreign.onnx")
    for arguments, message in [
        ([], "usage"),
        ([path, "", "ten"], "usage"),
        ([path, "", 10, -1], "usage"),
        ([tmp_path / "absent.onnx", "", 10], "absent.onnx"),
        ([tmp_path / "foreign.onnx", "", 10], "no charlstm manifest"),
    ]:
        done = generate(*arguments)
        assert (done.returncode, done.stdout) == (1, b"")
        assert message in done.stderr.decode() and done.stderr.startswith(b"error: ")
