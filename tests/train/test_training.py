import json
import math
import random
from dataclasses import fields

import numpy as np
import pytest

from runtime import Generator
from runtime.model.alphabet import UNKNOWN, Alphabet
from train import train
from train.__main__ import main
from train.checkpoint import Checkpoint
from train.data.corpus import Corpus
from train.network.initial import extended_model, random_weights
from train.network.sizing import Shape
from train.options import Budget, TrainingKeywords, TrainingOptions


def generator(checkpoint):
    return Generator.from_weights(checkpoint.weights, checkpoint.alphabet)


def test_the_keywords_are_the_options():
    assert list(TrainingKeywords.__annotations__) == [
        field.name for field in fields(TrainingOptions)
    ]


@pytest.mark.parametrize("bf16", [False, True])
def test_it_learns_what_only_the_state_can_tell(train_small, tmp_path, bf16):
    # Each line ends with its first letter, so a perfect model pays ln 4 in 7 characters.
    letters = random.Random(0).choices("abcd", k=2000)
    (tmp_path / "a").write_text("".join(f"{letter}....{letter}\n" for letter in letters))
    loss = train_small(tmp_path / "a", steps=200, bf16=bf16).training["loss"]
    assert loss == pytest.approx(math.log(4) / 7, abs=0.03)


@pytest.mark.parametrize("lines", [False, True])
def test_the_reported_loss_is_the_runtime_score_of_the_held_out_text(
    train_small, prose_file, lines
):
    result = train_small(prose_file, steps=80, lines=lines)
    corpus = Corpus()
    corpus.read([prose_file], TrainingOptions(lines=lines))
    scores = generator(result).score(corpus.held_out[:])
    corpus.close()
    assert result.training["loss_characters"] == len(scores)
    assert result.training["loss"] == pytest.approx(-scores.mean(), abs=1e-3)
    assert result.training["loss"] < 3


def test_the_checkpoint_holds_the_best_weights_not_the_last(train_small, tmp_path):
    # Noise can only be learnt by heart, so the held-out loss must rise.
    (tmp_path / "a").write_text("".join(random.Random(0).choices("abcdefgh", k=400)))
    result = train_small(tmp_path / "a", tmp_path / "m.pt", steps=150)
    records = (tmp_path / "m.metrics.jsonl").read_text().splitlines()
    losses = [json.loads(record)["val_loss"] for record in records]
    assert losses[-1] > min(losses) + 0.1
    assert result.training["loss"] == pytest.approx(min(losses))
    assert Checkpoint.load(tmp_path / "m.pt").model_id == result.model_id


@pytest.mark.parametrize("text", ["a", "ab\n", "to be or not " * 23])
@pytest.mark.parametrize("lines", [False, True])
def test_a_corpus_smaller_than_a_batch_trains(train_small, tmp_path, text, lines):
    (tmp_path / "a").write_text(text)
    result = train_small(tmp_path / "a", steps=30, lines=lines)
    learnt = text[: max(1, len(text) * 9 // 10)]
    assert generator(result).score(learnt).mean() > -0.8 * math.log(len(result.alphabet))


def test_the_seed_fixes_the_model(train_small, prose_file):
    first, again, other = (train_small(prose_file, steps=3, seed=s).model_id for s in (1, 1, 2))
    assert first == again != other


def test_a_budget_ends_at_its_first_limit(train_small, prose_file):
    assert train_small(prose_file, epochs=1, steps=5).training["steps"] == 5
    assert 1 <= train_small(prose_file, epochs=1, steps=500).training["epochs"] < 1.1
    assert Budget(minutes=1).progress(25, epochs=9, steps=9, reserve=10) == 0.5


def test_rare_characters_fold_into_the_unknown_one(train_small, prose_file):
    characters = train_small(prose_file, steps=2, max_vocabulary=12).alphabet.characters
    assert len(characters) == 12
    assert {" ", "e", "t", "\n", UNKNOWN} <= set(characters)


@pytest.mark.parametrize("embedding", [0, 5])
def test_extending_the_vocabulary_keeps_the_old_predictions(tmp_path, embedding):
    weights = random_weights(Shape((8, 6), embedding), 3, seed=0)
    foreign = Checkpoint(weights, Alphabet(("c", "a", "b")))
    (tmp_path / "a").write_text("abcxy")
    corpus = Corpus()
    corpus.read([tmp_path / "a"], TrainingOptions(val_fraction=0))
    extended = extended_model(foreign, corpus, TrainingOptions())
    corpus.close()
    assert extended.alphabet == Alphabet((*"cab\n", UNKNOWN, *"xy"), start=3, unknown=4)
    tokens, zeros = np.arange(3, dtype=np.int32), np.zeros((3, 14), np.float32)
    before, after = (generator(model).step(tokens, zeros, zeros) for model in (foreign, extended))
    np.testing.assert_allclose(after[0][:, :3], before[0], atol=1e-6)


def test_fine_tuning_learns_new_characters_and_beats_starting_anew(train_small, prose, tmp_path):
    (tmp_path / "old").write_text(prose[:15_000], "utf-8")
    (tmp_path / "new").write_text(prose[15_000:].replace("the", "thé"), "utf-8")
    train_small(tmp_path / "old", tmp_path / "old.pt", steps=150)
    tuned = train_small(
        tmp_path / "new", init=tmp_path / "old.pt", hidden=None, layers=None, steps=120
    )
    assert tuned.training["loss"] < train_small(tmp_path / "new", steps=120).training["loss"] - 0.1
    before = tuned.training["history"][0]
    assert before["step"] == 0
    assert tuned.training["loss"] < before["val_loss"]
    in_place, out_of_place = generator(tuned).score_many(["of thé", "of é"])
    assert in_place[-1] > out_of_place[-1] + 1


@pytest.mark.parametrize("steps", [30, 150])
def test_fine_tuning_helps_on_text_like_the_models_own(trained, manual, tmp_path, steps):
    (tmp_path / "a").write_text(manual[:40_500], "utf-8")
    (tmp_path / "b").write_text(manual[40_500:45_000], "utf-8")
    run = train(tmp_path / "a", init=trained, val_text=tmp_path / "b", steps=steps).training
    assert run["kept_step"] > 0
    assert run["loss"] < run["history"][0]["val_loss"] - 0.003


def test_the_command_says_when_fine_tuning_did_not_help(trained, manual, tmp_path, capsys):
    (tmp_path / "a").write_text("zq" * 2000)
    (tmp_path / "b").write_text(manual[:3000], "utf-8")
    paths = [tmp_path / "a", "--val-text", tmp_path / "b", "--init", trained, "-o", tmp_path / "m"]
    assert main([*map(str, paths), "--steps=60"]) == 0
    assert "did not help" in capsys.readouterr().out
    assert Checkpoint.load(tmp_path / "m").model_id == Checkpoint.load(trained).model_id


def test_fine_tuning_a_model_without_nfc_keeps_decomposed_text(train_small, tmp_path):
    foreign = Checkpoint(random_weights(Shape((4,), 2), 2, 0), Alphabet(("e", "\u0301"), nfc=False))
    (tmp_path / "a").write_text("e\u0301" * 50, "utf-8")
    tuned = train_small(tmp_path / "a", init=foreign, hidden=None, layers=None, steps=1)
    assert tuned.alphabet == Alphabet(("e", "\u0301", "\n", UNKNOWN), 2, 3, nfc=False)
