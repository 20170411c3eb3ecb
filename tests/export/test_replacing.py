"""An export never costs a user a file."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest

from export.__main__ import export_usual_set
from export.native import export_native
from runtime import CharLSTMError, Generator
from runtime.output_files import replace_all, replacing

FIXTURES = Path(__file__).parents[1] / "fixtures/0.1.0"
TOKENS = "<blk> 0\n▁a 1\nb 2\nc 3\n"
SHERPA = "onnx m.pt --target sherpa-onnx --tokens tokens.txt"
VELA = "tflite m.pt --accelerator ethos-u55-128"
OUTPUTS = [
    ("native m.pt", "m.npz"),
    ("onnx m.pt", "m.onnx"),
    ("onnx m.pt --fused", "m.onnx"),
    (SHERPA, "m.onnx"),
    ("tflite m.pt", "m.tflite"),
    ("tflite m.pt --target micro", "m.c"),
    (VELA, "m_vela.tflite"),
    ("__main__ m.pt", "m.int8.onnx"),
]


@pytest.fixture(autouse=True)
def folder(untrained, tmp_path, monkeypatch):
    shutil.copy(untrained(), tmp_path / "m.pt")
    (tmp_path / "tokens.txt").write_text(TOKENS, "utf-8")
    monkeypatch.chdir(tmp_path)


def run(command):
    name, *arguments = command.split()
    return import_module(f"export.{name}").main(arguments)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(("command", "name"), OUTPUTS)
def test_a_users_file_is_replaced_only_when_asked_and_ours_always(capsys, command, name):
    with Path(name).open("wb") as file:
        np.savez(file, measurements=np.arange(9))
    before = contents()
    assert run(command) == 1
    assert f"{name}, which charlstm did not write" in capsys.readouterr().err
    assert contents() == before
    assert run(f"{command} --overwrite") == 0
    assert contents()[name] != before[name]
    assert run(command) == 0


@pytest.mark.parametrize(("command", "name"), OUTPUTS)
def test_the_text_is_never_replaced(capsys, command, name):
    Path(name).write_text("abc abd")
    assert run(f"{command} --text {name} --overwrite") == 1
    assert "also an input" in capsys.readouterr().err
    assert Path(name).read_text() == "abc abd"


def test_the_tokens_are_never_replaced_under_another_name(capsys):
    os.link("tokens.txt", "m.onnx")
    assert run(f"{SHERPA} --overwrite") == 1
    assert "also an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "name"),
    [("native", "int4.npz"), ("onnx", "int8.onnx"), ("tflite", "integer.tflite")],
)
def test_the_first_releases_files_are_ours(command, name):
    shutil.copy(FIXTURES / name, name)
    assert run(f"{command} m.pt -o {name}") == 0


def test_our_file_is_the_users_once_they_have_edited_it():
    assert run("onnx m.pt") == 0
    model = onnx.load("m.onnx")
    model.doc_string = "tuned by hand"
    onnx.save(model, "m.onnx")
    assert run("onnx m.pt") == 1
    assert onnx.load("m.onnx").doc_string == "tuned by hand"


def test_an_empty_file_is_no_loss():
    Path("m.npz").touch()
    assert Generator(export_native("m.pt")).generate(length=1)


@pytest.mark.parametrize("make", [os.mkfifo, lambda name: Path(name).symlink_to("pipe")])
def test_a_pipe_is_refused_before_the_checkpoint_is_read(make):
    os.mkfifo("pipe")
    make("m.npz")
    with pytest.raises(CharLSTMError, match="a device or a pipe"):
        export_native("absent.pt", "m.npz", overwrite=True)
    with pytest.raises(CharLSTMError, match="a device or a pipe"), replacing("m.npz"):
        pytest.fail("it began to write")
    assert Path("m.npz").is_fifo()


def failing_on(monkeypatch, name, error):
    replace = Path.replace

    def failing(self, target):
        if target.name == name:
            raise error
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing)


@pytest.mark.parametrize("error", [OSError(errno.EIO, "I/O error"), KeyboardInterrupt()])
@pytest.mark.parametrize("name", "abcd")
def test_a_rename_that_fails_midway_is_undone(monkeypatch, name, error):
    for earlier in "ac":
        Path(earlier).write_text(earlier)
    before = contents()
    failing_on(monkeypatch, name, error)
    with pytest.raises(CharLSTMError if isinstance(error, OSError) else KeyboardInterrupt):
        replace_all({Path(each): b"new" for each in "abcd"})
    assert contents() == before


def test_the_usual_set_is_replaced_whole_or_not_at_all(untrained, monkeypatch):
    export_usual_set("m.pt")
    shutil.copy(untrained(seed=1), "m.pt")
    before = contents()
    failing_on(monkeypatch, "m.npz", OSError(errno.EIO, "I/O error"))
    with pytest.raises(CharLSTMError, match=r"cannot write m\.npz"):
        export_usual_set("m.pt")
    assert contents() == before


def test_a_file_that_windows_holds_open_is_named_as_such(monkeypatch):
    error = PermissionError(errno.EACCES, "Access is denied")
    error.winerror = 5
    failing_on(monkeypatch, "m.npz", error)
    with pytest.raises(CharLSTMError, match=r"m\.npz: it is open in another program"):
        export_native("m.pt")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755])
def test_the_mode_stays_and_the_scratch_file_is_never_more_open(mode):
    (path := Path("secret")).write_text("old")
    path.chmod(mode)
    with replacing(path) as scratch:
        scratch.write_text("new")
        assert not stat.S_IMODE(scratch.stat().st_mode) & ~mode
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_new_file_gets_the_usual_mode():
    replace_all({Path("new"): b"new"})
    assert Path("new").stat().st_mode == Path("tokens.txt").stat().st_mode


def test_the_next_write_deletes_what_a_kill_left_but_not_what_is_in_use():
    code = """
import os, signal
from runtime.output_files import replacing
with replacing("killed") as scratch:
    scratch.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    Path(".video.1.part").write_text("another program's")
    before = set(contents())
    with replacing("slow") as in_use:
        in_use.write_text("slow")
        assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
        Path(".quick.123.part").write_text("left by the first release")
        assert len(set(contents()) - before) == 3
        replace_all({Path("quick"): b"quick"})
    assert set(contents()) - before == {"slow", "quick"}
    assert Path("slow").read_text() == "slow"
