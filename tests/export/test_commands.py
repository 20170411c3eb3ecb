import shutil
from importlib import import_module

import pytest
import torch

from export.__main__ import main as export_main
from export.native import export_native
from export.onnx import export_onnx
from export.tflite import export_tflite
from runtime import CharLSTMError, Generator

FORMATS = {"onnx": ".onnx", "tflite": ".tflite", "native": ".npz"}


@pytest.fixture
def checkpoint(untrained, tmp_path):
    return shutil.copy(untrained(), tmp_path / "模型 v1.2.pt")


def run(name, *arguments):
    return import_module(f"export.{name}").main(list(map(str, arguments)))


@pytest.mark.parametrize(
    ("name", "precision"), [("onnx", "float32"), ("tflite", "int8"), ("native", "int8")]
)
def test_the_file_lands_beside_the_checkpoint(checkpoint, capsys, name, precision):
    assert run(name, checkpoint) == 0
    path = checkpoint.with_suffix(FORMATS[name])
    assert capsys.readouterr().out == f"{path}\n"
    assert Generator(path).manifest.precision == precision
    assert set(checkpoint.parent.iterdir()) == {checkpoint, path}


@pytest.mark.parametrize(
    ("export", "options"),
    [
        (export_onnx, {"precision": "int4"}),
        (export_tflite, {"activations": "int8"}),
        (export_native, {}),
    ],
)
def test_the_same_checkpoint_gives_the_same_bytes(checkpoint, export, options):
    assert export(checkpoint, **options).read_bytes() == export(checkpoint, **options).read_bytes()


def test_text_calibrates_however_it_was_saved(checkpoint, tmp_path):
    contents = []
    for saved in (b"abc\nabd\n", b"\xef\xbb\xbfabc\r\nabd\r\n", b"zyx"):
        (tmp_path / "text.txt").write_bytes(saved)
        assert run("native", checkpoint, "--precision=int4", "--text", tmp_path / "text.txt") == 0
        contents.append(checkpoint.with_suffix(".npz").read_bytes())
    assert contents[0] == contents[1] != contents[2]


def test_the_usual_set_comes_with_its_table(checkpoint, tmp_path, capsys):
    assert export_main([str(checkpoint), "-o", str(tmp_path / "new/folder")]) == 0
    heads, *rows = capsys.readouterr().out.splitlines()
    assert {"kB", "loss", "µs"} <= set(heads.split())
    files = list((tmp_path / "new/folder").iterdir())
    assert len(files) == len(rows) == 4
    for file in files:
        (row,) = (row for row in rows if row.startswith(f"{file} "))
        assert row.split()[-5] == f"{file.stat().st_size / 1000:.0f}"


def test_the_table_says_when_the_loss_is_on_the_models_own_text(checkpoint, tmp_path, capsys):
    (tmp_path / "text.txt").write_text("abc abd " * 20)
    for options, own in [([], True), (["--text", str(tmp_path / "text.txt")], False)]:
        assert export_main([str(checkpoint), *options]) == 0
        assert ("loss on its own text" in capsys.readouterr().out) == own


def spoil(checkpoint, how):
    if how == "missing":
        checkpoint.unlink()
    elif how == "foreign":
        torch.save(torch.nn.LSTM(2, 2).state_dict(), checkpoint)
    else:
        checkpoint.write_bytes(checkpoint.read_bytes()[:2000])


@pytest.mark.parametrize("how", ["missing", "truncated", "foreign"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_bad_checkpoint_gets_one_line_and_costs_nothing(checkpoint, capsys, name, how):
    earlier = checkpoint.with_suffix(FORMATS[name])
    earlier.write_bytes(b"earlier")
    spoil(checkpoint, how)
    assert run(name, checkpoint, "--overwrite") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert checkpoint.name in line
    assert earlier.read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("onnx", ["-o", "{checkpoint}"], "also an input"),
        ("onnx", ["-o", "{checkpoint.parent}"], "is a folder"),
        ("onnx", ["-o", "{checkpoint}.tflite"], "must end in .onnx"),
        ("onnx", ["-o", "{checkpoint}/inside.onnx"], "cannot write"),
        ("onnx", ["--target=micro"], "export .tflite"),
        ("tflite", ["--precision=int4", "--activations=int8"], "needs --precision int8"),
        ("native", ["--text", "{checkpoint}"], "is not text"),
    ],
)
def test_a_mistake_gets_one_line(checkpoint, capsys, name, arguments, cause):
    before = checkpoint.read_bytes()
    assert run(name, checkpoint, *(word.format(checkpoint=checkpoint) for word in arguments)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.read_bytes() for path in checkpoint.parent.iterdir()] == [before]


def test_a_file_that_computes_something_else_replaces_nothing(checkpoint, monkeypatch):
    path = export_onnx(checkpoint)
    earlier = path.read_bytes()
    builder = import_module("export.formats.onnx.step").OnnxBuilder
    monkeypatch.setattr(builder, "tanh", builder.sigmoid)
    with pytest.raises(CharLSTMError, match="nothing was written"):
        export_onnx(checkpoint)
    assert path.read_bytes() == earlier


def test_an_interrupted_write_leaves_the_earlier_file_whole(checkpoint, monkeypatch):
    path = export_native(checkpoint)
    earlier = path.read_bytes()

    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    assert run("native", checkpoint, "--precision=float32") == 130
    assert path.read_bytes() == earlier
    assert set(checkpoint.parent.iterdir()) == {checkpoint, path}
