"""Which text is held out, and which weights it chooses."""

import random
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import Generator
from runtime.errors import InputError
from train.__main__ import main
from train.checkpoint import Checkpoint
from train.data import splitting
from train.data.corpus import Corpus
from train.options import TrainingOptions


def split(chunks, fraction):
    return tuple(map("".join, zip(*splitting.split_stretches(chunks, fraction), strict=True)))


def loss(checkpoint, text):
    return -Generator.from_weights(checkpoint.weights, checkpoint.alphabet).score(text).mean()


@given(st.integers(1, 40_000), st.integers(2, 3000), st.floats(0, 0.9), st.integers(1, 5000))
def test_any_text_is_divided_in_order_whatever_its_chunks(length, line, fraction, chunk):
    text = "".join(chr(0x20000 + n) if (n + 1) % line else "\n" for n in range(length))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "_SPLIT_TOGETHER", 15_000)
        parts = split([text], fraction)
        assert parts == split([text[at : at + chunk] for at in range(0, length, chunk)], fraction)
    assert parts[0]
    assert Counter("".join(parts)) == Counter(text)
    assert len(parts[1]) == pytest.approx(fraction * length, rel=0.5, abs=3)
    for part in parts:
        assert list(part.replace("\n", "")) == sorted(part.replace("\n", ""))


def test_every_region_gives_its_share_in_whole_lines():
    lines = [f"{number:05} of the text\n" for number in range(6000)]
    held_out = split(lines, 0.1)[1].splitlines(keepends=True)
    assert set(held_out) < set(lines)
    shares = Counter(int(line[:5]) // 600 for line in held_out)
    assert all(40 <= shares[tenth] <= 80 for tenth in range(10))


def test_a_second_language_at_the_end_is_learnt_too(train_small, manual, tmp_path):
    cyrillic = {ord("a") + n: 0x430 + n for n in range(26)}
    texts = manual[:45_000], manual[60_000:65_000].lower().translate(cyrillic)
    for name, text in zip("ab", texts, strict=True):
        (tmp_path / name).write_text(text, "utf-8")
    default, whole = (train_small(tmp_path, steps=200, val_fraction=f) for f in (None, 0))
    for text in texts:
        assert loss(default, text) < loss(whole, text) + 0.1


@pytest.mark.parametrize("lines", [False, True])
def test_val_text_is_scored_and_never_learnt_even_in_the_corpus_folder(
    train_small, prose_file, manual, tmp_path, lines
):
    text = "".join(line + "\n" for line in manual[50_000:52_000].splitlines() if line.strip())
    (val := tmp_path / "val.txt").write_text(text, "utf-8")
    result = train_small(prose_file, val_text=val, steps=20, lines=lines)
    assert result.training["loss_characters"] == len(text)
    assert result.training["loss"] == pytest.approx(loss(result, text), abs=5e-3)
    assert train_small(tmp_path, val_text=val, steps=20, lines=lines).model_id == result.model_id


def test_characters_of_val_text_alone_are_scored_and_named(prose_file, tmp_path, capsys):
    (val := tmp_path / "val.txt").write_text("the жук\n", "utf-8")
    arguments = [prose_file, "--val-text", val, "-o", tmp_path / "m.pt", "--steps=2", "--hidden=8"]
    assert main(list(map(str, arguments))) == 0
    assert "'жку'" in capsys.readouterr().err
    assert "ж" in Checkpoint.load(tmp_path / "m.pt").alphabet.characters


def test_val_text_that_cannot_serve_is_refused(train_small, prose_file, tmp_path):
    (tmp_path / "empty").touch()
    for cause, options in {
        "whole corpus": {"val_text": prose_file},
        "empty is empty": {"val_text": tmp_path / "empty"},
        "Give one": {"val_text": tmp_path / "empty", "val_fraction": 0.1},
    }.items():
        with pytest.raises(InputError, match=cause):
            train_small(prose_file, steps=1, **options)


def test_the_held_out_share_counts_for_the_vocabulary(tmp_path):
    (tmp_path / "a").write_text(text := "".join(map(chr, range(0x4E00, 0x5000))), "utf-8")
    with closing(Corpus()) as corpus:
        corpus.read([tmp_path / "a"], TrainingOptions())
        assert len(corpus.held_out) == 52
        assert corpus.characters() == list(text)


def test_the_command_says_which_step_it_kept(tmp_path, capsys):
    # Noise can only be learnt by heart, so an early step is the best.
    (tmp_path / "a").write_text("".join(random.Random(0).choices("abcdefgh", k=400)))
    assert main([str(tmp_path / "a"), f"-o{tmp_path}/m.pt", "--steps=80", "--hidden=24"]) == 0
    history = Checkpoint.load(tmp_path / "m.pt").training["history"]
    step = min((record["val_loss"], record["step"]) for record in history)[1]
    assert step < 80
    assert f"Kept step {step}," in capsys.readouterr().out
