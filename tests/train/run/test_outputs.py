"""A training loses no file: neither a user's nor another training's."""

import subprocess
import sys
from pathlib import Path

import pytest

from runtime.errors import InputError
from train.checkpoint import Checkpoint
from train.run import loop


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("u.metrics.jsonl", '{"step": 1, "accuracy": 0.5}\n'),
        ("u.png", "a holiday"),
        ("u.svg", "<svg/>"),
    ],
)
def test_a_users_file_is_replaced_only_on_request(train_small, prose_file, tmp_path, name, content):
    (own := tmp_path / name).write_text(content)
    plot = None if "metrics" in name else own
    with pytest.raises(InputError, match=f"{name} exists.*--overwrite"):
        train_small(prose_file, tmp_path / "u.pt", steps=1, plot=plot)
    assert (own.read_text(), set(tmp_path.iterdir())) == (content, {own, prose_file})
    train_small(prose_file, tmp_path / "u.pt", steps=1, plot=plot, overwrite=True)
    assert own.read_bytes() != content.encode()


@pytest.mark.parametrize("suffix", ["png", "pdf", "jpg", "webp", "tif", "eps"])
def test_our_own_plot_and_metrics_are_replaced(train_small, prose_file, tmp_path, suffix):
    plot, contents = tmp_path / f"m.{suffix}", set()
    for steps in (1, 2):
        train_small(prose_file, tmp_path / "m.pt", steps=steps, plot=plot)
        contents |= {plot.read_bytes(), (tmp_path / "m.metrics.jsonl").read_bytes()}
    assert len(contents) == 4


def test_an_output_is_refused_until_its_other_training_dies(train_small, prose_file, tmp_path):
    path = tmp_path / "m.pt"
    command = [
        sys.executable,
        "-m",
        "train",
        prose_file,
        "-o",
        path,
        "--hidden=4",
        "--steps=999999",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as other:
        try:
            assert b"to learn from" in other.stderr.readline()
            for options in ({}, {"overwrite": True}, {"resume": True}):
                with pytest.raises(InputError, match="another training"):
                    train_small(prose_file, path, steps=1, **options)
            train_small(prose_file, tmp_path / "n.pt", steps=1)
        finally:
            other.kill()
    assert train_small(prose_file, path, steps=1).model_id == Checkpoint.load(path).model_id
    assert list(tmp_path.glob(".*")) == []


def test_a_report_that_cannot_be_replaced_ends_no_training(
    train_small, prose_file, tmp_path, monkeypatch, capsys
):
    replace = Path.replace

    def as_on_windows_while_open(scratch, target):
        if target.suffix != ".pt":
            raise PermissionError(13, "Access is denied")
        return replace(scratch, target)

    monkeypatch.setattr(Path, "replace", as_on_windows_while_open)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", -1)
    train_small(prose_file, tmp_path / "m.pt", steps=2, plot=tmp_path / "m.svg")
    assert Checkpoint.load(tmp_path / "m.pt").training["steps"] == 2
    assert capsys.readouterr().err.count("warning: cannot write") == 2
