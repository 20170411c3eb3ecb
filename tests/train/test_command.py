import subprocess
import sys

import pytest

from train.__main__ import main
from train.checkpoint import Checkpoint

SMALL = ["--steps", "3", "--hidden", "8"]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch, prose_file):
    monkeypatch.chdir(tmp_path)


def test_results_go_to_stdout_and_progress_to_stderr(capsys, tmp_path):
    shape = ["--hidden", "12", "7", "--embedding", "0"]
    assert main(["prose.txt", "-o", "new/m.pt", "--steps", "3", *shape, "--plot", "m.png"]) == 0
    out, err = capsys.readouterr()
    checkpoint = Checkpoint.load("new/m.pt")
    assert (checkpoint.weights.widths, checkpoint.weights.embedding) == ((12, 7), None)
    sample, summary = out.rsplit("\n\nWrote new/m.pt")
    assert len(sample) == 300
    assert f"Held-out loss {checkpoint.training['loss']:.4f}" in summary
    assert "characters/s" in err
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")


def test_a_budget_in_minutes_ends_without_held_out_text(capsys):
    assert main(["prose.txt", "--minutes", "0.001", "--hidden", "8", "--val-fraction", "0"]) == 0
    assert "Held-out" not in capsys.readouterr().out
    assert Checkpoint.load("ckpt.pt").training["steps"] >= 1


@pytest.mark.parametrize("encoding", ["gbk", "cp1251", "utf-16"])
def test_other_encodings_are_named_not_guessed(tmp_path, capsys, encoding):
    (tmp_path / "a").write_text("мир и война\n" * 30, encoding)
    assert main(["a", *SMALL]) == 1
    assert "--encoding" in capsys.readouterr().err
    assert main(["a", *SMALL, "--encoding", encoding]) == 0
    assert "й" in Checkpoint.load("ckpt.pt").alphabet.characters


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.txt", "missing.txt"),
        ("blank.txt", "empty"),
        ("folder", "no files"),
        ("prose.txt -o prose.txt", "also an input"),
        ("prose.txt -o folder", "is a folder"),
        ("prose.txt -o blank.txt/m.pt", "no writable folder"),
        ("prose.txt --plot m.xyz", "no image"),
        ("prose.txt --minutes nan", "--minutes is nan"),
        ("prose.txt --steps 0", "--steps is 0"),
        ("prose.txt --val-fraction 1", "--val-fraction is 1"),
        ("prose.txt --hidden 0", "--hidden is 0"),
        ("prose.txt --hidden 8 8 --layers 3", "--layers is 3"),
        ("prose.txt --hidden 8192 --layers 16", "parameters"),
        ("prose.txt --size big", "no size"),
        ("prose.txt --size 1kB", "smallest model"),
        ("prose.txt --size 100kB --hidden 8", "--hidden"),
        ("prose.txt --init ckpt.pt", "not a whole charlstm checkpoint"),
        ("prose.txt --resume", "not a whole charlstm checkpoint"),
        ("prose.txt --device tpu", "cpu"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(tmp_path, capsys, arguments, cause):
    (tmp_path / "blank.txt").touch()
    (tmp_path / "folder").mkdir()
    (tmp_path / "ckpt.pt").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    assert main(arguments.split()) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


def test_without_torch_the_command_names_what_to_install():
    code = (
        "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('train', {}, '__main__')"
    )
    done = subprocess.run([sys.executable, "-c", code, "prose.txt"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "pip install torch" in done.stderr
    assert "Traceback" not in done.stderr
