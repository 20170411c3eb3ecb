"""Whole runs with --teacher."""

import shutil
import signal
from pathlib import Path

import pytest

from runtime.errors import InputError
from runtime.model.alphabet import Alphabet
from train import train
from train.__main__ import main
from train.checkpoint import Checkpoint
from train.network.initial import random_weights
from train.network.sizing import Shape
from train.run.trainer import Trainer

RELEASED = Path(__file__).parents[2] / "fixtures/0.1.0"
DOUBT = "does not show whether it has learnt the held-out text"


def test_a_student_learns_what_its_teacher_knows_and_its_corpus_lacks(
    train_small, trained, manual, held_out, tmp_path
):
    (corpus := tmp_path / "corpus.txt").write_text(manual[:2000], "utf-8")
    (unseen := tmp_path / "unseen.txt").write_text(held_out, "utf-8")
    alone, student = (
        train_small(corpus, val_text=unseen, steps=200, teacher=teacher)
        for teacher in (None, trained)
    )
    assert student.training["loss"] < alone.training["loss"] - 0.3
    assert set(Checkpoint.load(trained).alphabet.characters) <= set(student.alphabet.characters)


@pytest.mark.parametrize(("lines", "bf16"), [(False, True), (True, False)])
def test_resumed_equals_uninterrupted(
    train_small, trained, prose_file, tmp_path, monkeypatch, lines, bf16
):
    options = {"teacher": trained, "steps": 24, "lines": lines, "bf16": bf16}
    whole, step = train_small(prose_file, **options), Trainer.step

    def interrupted(trainer, progress):
        if trainer.steps == 10:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, progress)

    monkeypatch.setattr(Trainer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train_small(prose_file, tmp_path / "m.pt", **options)
    resumed = train(prose_file, tmp_path / "m.pt", resume=True, bf16=bf16, device="cpu")
    assert resumed.model_id == whole.model_id


def test_resuming_needs_the_same_teacher_wherever_it_lies(
    train_small, untrained, prose_file, tmp_path
):
    path, teacher = tmp_path / "m.pt", Path(shutil.copy(untrained(), tmp_path / "big.pt"))
    train_small(prose_file, path, teacher=teacher, steps=2)
    moved = teacher.rename(tmp_path / "moved.pt")
    with pytest.raises(InputError, match="no longer at"):
        train_small(prose_file, path, resume=True)
    shutil.copy(untrained(seed=1), teacher)
    for given in ({}, {"teacher": teacher}):
        with pytest.raises(InputError, match="teacher has changed"):
            train_small(prose_file, path, resume=True, **given)
    train_small(prose_file, path, resume=True, teacher=moved, steps=3)
    assert train_small(prose_file, path, resume=True, steps=4).training["steps"] == 4

    train_small(prose_file, path, steps=1)
    with pytest.raises(InputError, match="began without it"):
        train_small(prose_file, path, resume=True, teacher=moved)


def test_the_student_never_replaces_its_teacher(train_small, untrained, prose_file, tmp_path):
    path = Path(shutil.copy(untrained(), tmp_path / "ckpt.pt"))
    with pytest.raises(InputError, match=r"ckpt\.pt"):
        train_small(prose_file, path, teacher=path, steps=1, overwrite=True)
    assert path.read_bytes() == untrained().read_bytes()


@pytest.mark.parametrize("split", [{}, {"val_fraction": 0.3}, {"lines": True}])
def test_the_student_holds_out_what_its_teacher_did(train_small, prose_file, capsys, split):
    teacher = train_small(prose_file, steps=1, **split)
    student = train_small(prose_file, steps=1, teacher=teacher)
    assert student.training["loss_characters"] == teacher.training["loss_characters"]
    assert student.alphabet == teacher.alphabet
    assert DOUBT not in capsys.readouterr().err


def test_a_teacher_of_the_first_release_held_out_the_end(train_small, tmp_path, capsys):
    text, teacher = (RELEASED / "corpus.txt").read_text("utf-8"), RELEASED / "checkpoint.pt"
    student = train_small(RELEASED / "corpus.txt", steps=2, teacher=teacher)
    assert DOUBT not in capsys.readouterr().err
    cut = int(0.9 * len(text))
    for name, part in (("first", text[:cut]), ("last", text[cut:])):
        (tmp_path / name).write_text(part, "utf-8")
    named = train_small(tmp_path / "first", val_text=tmp_path / "last", steps=2, teacher=teacher)
    assert student.model_id == named.model_id


def test_text_that_the_teacher_has_learnt_is_not_held_out(train_small, prose_file, tmp_path):
    (other := tmp_path / "other.txt").write_text("Some other text.")
    for taught, asked, fix in [
        ({}, {"val_fraction": 0.2}, "Leave --val-fraction out"),
        ({}, {"lines": True}, "text that it has not seen"),
        ({"val_fraction": 0}, {}, "text that it has not seen"),
        ({"val_text": other}, {}, r"which was .*other\.txt"),
    ]:
        teacher = train_small(prose_file, steps=1, **taught)
        with pytest.raises(InputError, match=f"teacher was trained on .*{fix}"):
            train_small(prose_file, steps=1, teacher=teacher, **asked)
    for allowed in ({"val_text": other}, {"val_fraction": 0}):
        assert train_small(prose_file, steps=1, teacher=teacher, **allowed).training["steps"] == 1


def test_the_command_takes_a_converted_teacher_with_a_large_vocabulary(
    prose_file, tmp_path, capsys
):
    characters = (*map(chr, range(0x5FFF, 0x4E00, -1)), "\r", *"etaoin")
    weights = random_weights(Shape((8,), 4), len(characters), seed=0)
    Checkpoint(weights, Alphabet(characters)).save(tmp_path / "big.pt")
    files = [prose_file, "--teacher", tmp_path / "big.pt", "-o", tmp_path / "m.pt"]
    assert not main([*map(str, files), "--size", "400kB", "--steps", "2"])
    assert DOUBT in capsys.readouterr().err
    learnt = set(Checkpoint.load(tmp_path / "m.pt").alphabet.characters)
    assert set(characters) - learnt == {"\r"}
