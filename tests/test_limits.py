"""Input that is too large, large or endless. Where a fault would hang, a deadline catches it."""

import os
import resource
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export.pipeline import candidates_for
from export.spec import choose_spec
from runtime import CharLSTMError, Generator
from runtime.limits import MAX_BATCH, MAX_LAYERS, MAX_VOCABULARY, MAX_WIDTH
from runtime.model.alphabet import Alphabet, normalize, normalize_stream
from runtime.model.manifest import Manifest
from runtime.model.model_file import ModelFile
from runtime.model.weights import Layer, Weights
from train import train
from train.checkpoint import Checkpoint
from train.convert import convert

MEMORY = 1 << 30
SECONDS = 120  # many times what a slow machine needs, and a fraction of what the faults would


def capped(code, *arguments, **options):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    command = [sys.executable, "-c", f"import sys\n{code}", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, text=True, timeout=SECONDS, preexec_fn=cap, **options)


def characters(count):
    return "".join(map(chr, range(0x40000, 0x40000 + count)))


@pytest.mark.parametrize(
    ("widths", "size", "cause"),
    [
        ([MAX_WIDTH + 1], 4, "width is 8193"),
        ([1] * (MAX_LAYERS + 1), 4, "layers is 17"),
        ([1], MAX_VOCABULARY + 1, "size is 65537"),
    ],
)
def test_a_model_past_a_limit_is_refused(widths, size, cause):
    def zeros(*shape):
        return np.broadcast_to(np.float32(0), shape)

    layers = tuple(Layer(zeros(4 * w, 1), zeros(4 * w, w), zeros(4 * w)) for w in widths)
    with pytest.raises(CharLSTMError, match=cause):
        Weights(zeros(size, 1), layers, zeros(size, widths[-1]), zeros(size))
    with pytest.raises(CharLSTMError, match=cause):
        Manifest(Alphabet(tuple(characters(size))), tuple(widths), "")


@pytest.mark.parametrize(
    ("option", "limit"),
    [("max_vocabulary", MAX_VOCABULARY), ("hidden", MAX_WIDTH), ("layers", MAX_LAYERS)],
)
def test_training_past_a_limit_is_refused_before_the_corpus_is_read(option, limit):
    with pytest.raises(CharLSTMError, match=f"is {limit + 1}, but.*{limit:,}"):
        train("absent.txt", **{option: limit + 1})


def test_a_corpus_of_too_many_characters_is_refused(tmp_path):
    (tmp_path / "corpus.txt").write_text(characters(MAX_VOCABULARY), "utf-8")
    with pytest.raises(CharLSTMError, match=r"65538.*65,536"):
        train(tmp_path / "corpus.txt", steps=1, hidden=1, quiet=True)


def test_a_batch_past_the_limit_is_refused(exported, untrained):
    state = np.zeros((MAX_BATCH + 1, 32), np.float32)
    with pytest.raises(CharLSTMError, match="1 to 65,536"):
        Generator(exported(untrained(), ".npz")).step(np.zeros(len(state), int), state, state)


def unchecked_file(checkpoint, path):
    """The file that an export tries first. Its parity would take minutes at these sizes."""
    draft = next(candidates_for(Checkpoint.load(checkpoint), choose_spec(path.suffix), None))
    path.write_bytes(draft.to_bytes())
    return path


USE = """
import numpy as np
from runtime import Generator
for path in sys.argv[2:]:
    g, rows = Generator(path), int(sys.argv[1])
    (text, *_) = g.generate_many([""] * min(rows, 1000), 5)
    state = np.zeros((rows, g.manifest.state_size), np.float32)
    logits, _, _ = g.step(np.zeros(rows, int), state, state)
    print(len(text), len(logits), np.isfinite(g.score(text * 20)).all())
"""


@pytest.mark.parametrize(
    ("widths", "size", "rows"),
    [((4,), MAX_VOCABULARY, 64), ((4,) * MAX_LAYERS, 8, MAX_BATCH), ((1024,), 8, 64)],
    ids=["vocabulary", "depth and batch", "width"],
)
def test_a_large_model_runs_under_a_cap(untrained, tmp_path, widths, size, rows):
    checkpoint = untrained(widths, characters(size - 2), 4)
    files = [unchecked_file(checkpoint, tmp_path / f"m.{end}") for end in ("onnx", "tflite", "npz")]
    done = capped(USE, rows, *files)
    assert done.stdout == f"5 {rows} True\n" * 3, done.stderr


@pytest.mark.parametrize(
    ("read", "name"), [(ModelFile.read, "m.onnx"), (Checkpoint.load, "m.pt"), (convert, "m.h5")]
)
def test_what_cannot_be_a_model_is_never_read(tmp_path, read, name):
    def sparse(path):
        with path.open("wb") as file:
            file.truncate(1 << 40)

    for kind, (make, cause) in enumerate(
        [
            (os.mkdir, "a folder"),
            (sparse, "1,099,511,627,776 bytes"),
            (lambda path: path.symlink_to(os.devnull), "a device"),  # as /dev/zero, but it ends
            (os.mkfifo, "a pipe"),
        ]
    ):
        make(path := tmp_path / f"{kind}{name}")
        with pytest.raises(CharLSTMError, match=cause):
            read(path)


CHARLSTM = "import charlstm; sys.exit(charlstm.main())"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the cap is not enforced")
def test_running_out_of_memory_gets_one_line(tmp_path):
    with (tmp_path / "m.npz").open("wb") as file:
        file.truncate(MEMORY + 1)
    done = capped(CHARLSTM, "info", tmp_path / "m.npz")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "out of memory" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_gets_one_line(exported, untrained):
    with Path("/dev/full").open("w") as full:
        done = capped(CHARLSTM, "generate", exported(untrained(), ".tflite"), stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "disk is full" in done.stderr


def test_a_flood_of_combining_marks_takes_linear_time():
    code = r"""
from itertools import repeat
from runtime.model.alphabet import normalize, normalize_stream
half = 400_000
assert normalize("e" + "\u0301\u0323" * half) == "\u1eb9" + "\u0323" * (half - 1) + "\u0301" * half
assert set(next(normalize_stream(repeat("\u0301")))) == {"\u0301"}  # from a stream with no end
"""
    done = capped(code)
    assert done.returncode == 0, done.stderr


@given(st.lists(st.text("\u0301\u0323\u0344\u0f73\u0338\u0bbe\u2260😀", min_size=40), max_size=4))
def test_long_runs_of_marks_still_become_exact_nfc(runs):
    chunks = ["é", *runs, "=", *runs]
    expected = unicodedata.normalize("NFC", "".join(chunks))
    assert normalize("".join(chunks)) == "".join(normalize_stream(chunks)) == expected


def test_ctrl_c_stops_a_long_native_call(untrained, tmp_path):
    code = """
import os, signal, threading
from runtime import Generator
signal.signal(signal.SIGINT, signal.default_int_handler)
g, text = Generator(sys.argv[1], engine="native"), "a" * 10**7
g.generate(length=1)
calls = (lambda: g.generate(length=10**7), lambda: g.feed(g.start(), text), lambda: g.score(text))
for call in calls:
    try:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        call()
    except KeyboardInterrupt:
        print("stopped")
"""
    done = capped(code, unchecked_file(untrained((1024,), characters(6), 4), tmp_path / "m.npz"))
    assert done.stdout == "stopped\n" * 3, done.stderr
