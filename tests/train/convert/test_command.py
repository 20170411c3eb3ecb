import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from keras import layers
from torch import nn

from export.tflite import export_tflite
from runtime import Generator
from runtime.errors import InputError
from runtime.model.reference import log_softmax
from train.checkpoint import Checkpoint
from train.convert import convert
from train.convert.__main__ import main
from train.convert.losses import measure

TEXT = "a bad cab\nfaced a bead\n" * 30
CHARACTERS = sorted(set(TEXT))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    size = len(CHARACTERS)
    model = nn.ModuleList([nn.Embedding(size, 3), nn.LSTM(3, 4), nn.Linear(4, size)])
    torch.save(model.state_dict(), "bare.pt")
    torch.save({"chars": CHARACTERS[::-1], "model": model.state_dict()}, "with chars.pt")
    Path("text.txt").write_text(TEXT)
    Path("list.json").write_text(json.dumps(CHARACTERS))
    Path("short.json").write_text(json.dumps(CHARACTERS[1:]))


def test_a_tutorial_model_goes_from_save_to_tflite(prose, prose_file, capsys):
    characters, window = sorted(set(prose)), 10
    tokens = np.array([characters.index(character) for character in prose])
    windows = np.lib.stride_tricks.sliding_window_view(tokens, window + 1)
    first = int(0.9 * len(prose))
    seen, held_out = windows[: first - window], windows[first - window :]
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((window,)),
            layers.Embedding(len(characters), 16),
            layers.LSTM(32, return_sequences=True),
            layers.LSTM(32),
            layers.Dense(len(characters), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(seen[:, :-1], seen[:, -1], batch_size=128, epochs=2, verbose=0)
    model.save("model.keras")
    predicted = np.asarray(model(held_out[:, :-1]))[np.arange(len(held_out)), held_out[:, -1]]
    windowed = -np.log(predicted).mean()

    arguments = ["model.keras", "--vocabulary-from", str(prose_file), "--adapt", "--json"]
    assert main(arguments) == 0
    output, notices = capsys.readouterr()
    assert "wrong order" not in notices
    report = json.loads(output)
    before, after = report["losses"]["converted"], report["losses"]["adapted"]
    assert before["windowed"] == pytest.approx(windowed, abs=1e-4)
    assert before["stateful"] > windowed
    assert after["short_prompt"] < before["short_prompt"]

    export_tflite("ckpt.pt", "model.tflite")
    exported = Generator("model.tflite")
    assert -exported.score(prose[first - window :])[window:].mean() <= windowed
    assert np.isfinite(exported.score("never seen: 中")).all()


def test_losses_are_those_of_stepping(last_step):
    checkpoint = convert("bare.pt", vocabulary="list.json").checkpoint
    layer = checkpoint.weights.layers[0]
    remembering = replace(layer, bias=layer.bias + 2)  # so that the three ways differ
    weights = replace(checkpoint.weights, layers=(remembering,))
    tokens = checkpoint.alphabet.encode(TEXT[:60])

    def loss(context):
        logits = (last_step(weights, [context(end)])[0][0] for end in range(20, 60))
        return -np.mean([log_softmax(row)[t] for row, t in zip(logits, tokens[20:], strict=True)])

    losses = measure(Checkpoint(weights, checkpoint.alphabet), TEXT[:60], first=20, window=8)
    expected = [
        loss(lambda end: tokens[end - 8 : end]),
        loss(lambda end: [checkpoint.alphabet.start, *tokens[end - 5 : end]]),
        loss(lambda end: tokens[12:end]),
    ]
    assert np.diff(sorted(expected)).min() > 1e-4
    found = [losses.windowed, losses.short_prompt, losses.stateful]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert losses.characters == 40


def test_the_files_own_characters_keep_their_order(capsys):
    assert main(["with chars.pt", "-o", "out/ckpt.pt"]) == 0
    output, notices = capsys.readouterr()
    assert "Wrote out/ckpt.pt: LSTM 4, 8 characters\nVerified against PyTorch" in output
    assert "Assumed" in notices
    checkpoint = Checkpoint.load("out/ckpt.pt")
    generator = Generator.from_weights(checkpoint.weights, checkpoint.alphabet)
    assert list(generator.vocabulary) == CHARACTERS[::-1]
    with pytest.raises(InputError, match="--adapt"):
        generator.score("z")


def test_a_byte_order_mark_stays_a_character(capsys):
    Path("text.txt").write_bytes(TEXT.replace("f", "").replace("\n", "\r\n").encode("utf-8-sig"))
    assert main(["bare.pt", "--vocabulary-from", "text.txt"]) == 0
    assert Checkpoint.load("ckpt.pt").alphabet.characters == tuple("\n abcde\ufeff")
    assert "stateful" in capsys.readouterr().out


def test_a_vocabulary_in_the_wrong_order_is_pointed_out(capsys):
    state = torch.load("bare.pt")
    state["2.weight"].zero_()
    state["2.bias"] = torch.tensor([float(TEXT.count(c)) for c in CHARACTERS]).log()
    torch.save(state, "bare.pt")
    Path("reversed.json").write_text(json.dumps(CHARACTERS[::-1]))
    convert("bare.pt", vocabulary="reversed.json", text="text.txt")
    assert "wrong order" in capsys.readouterr().err


def test_adapting_keeps_the_tokens_and_adds_the_unknown_one():
    trained = convert("bare.pt", vocabulary_from="text.txt", adapt=True, steps=20, quiet=True)
    assert trained.adapted.stateful < trained.converted.stateful
    assert trained.checkpoint.alphabet.characters == (*CHARACTERS, "\ufffd")


def test_text_that_is_short_or_has_other_characters(capsys):
    Path("text.txt").write_text("中a bad cab", "utf-8")
    result = convert("bare.pt", vocabulary="list.json", text="text.txt")
    assert result.converted is None
    assert "too short" in capsys.readouterr().err
    result = convert("bare.pt", vocabulary="list.json", text="text.txt", window=2)
    assert result.converted.characters == 1
    assert "'中'" in capsys.readouterr().err


def test_too_little_text_to_adapt_on():
    Path("text.txt").write_text("a")
    with pytest.raises(InputError, match="Give more --text"):
        convert("with chars.pt", text="text.txt", adapt=True)


def test_an_earlier_checkpoint_is_kept():
    Path("ckpt.pt").write_text("earlier")
    assert main(["with chars.pt"]) == main(["with chars.pt", "--overwrite"]) == 0
    assert sorted(map(str, Path().glob("ckpt*"))) == ["ckpt.1.pt", "ckpt.pt"]
    assert Path("ckpt.1.pt").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.h5"], "cannot read missing.h5"),
        (["."], "cannot read ."),
        (["text.txt"], "neither a Keras nor a PyTorch file"),
        (["ckpt.pt", "-o", "other.pt"], "checkpoint already"),
        (["bare.pt"], "--vocabulary FILE"),
        (["bare.pt", "-o", "bare.pt"], "also an input"),
        (["bare.pt", "--vocabulary", "short.json"], "give --text CORPUS to place them"),
        (["bare.pt", "--vocabulary", "missing.json"], "cannot read missing.json"),
        (["bare.pt", "--vocabulary-from", "list.json"], "characters, but the model predicts 8"),
        (["bare.pt", "--vocabulary", "list.json", "--vocabulary-from", "text.txt"], "Choose one"),
        (["with chars.pt", "--vocabulary-from", "text.txt"], "differs from the one"),
        (["with chars.pt", "--text", "bare.pt"], "not text"),
        (["with chars.pt", "--adapt"], "--text"),
        (["with chars.pt", "--steps", "5"], "--adapt"),
        (["with chars.pt", "--window", "0"], "--window is 0"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(arguments, cause, capsys):
    convert("with chars.pt", "ckpt.pt")
    capsys.readouterr()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(arguments) == 1
    output, notices = capsys.readouterr()
    assert (output, notices.count("\n")) == ("", 1)
    assert cause in notices
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("missing", ["torch", "h5py"])
def test_a_missing_framework_gets_the_pip_line(missing):
    model = Path(__file__).with_name("keras2") / "tutorial-2-22.h5"
    code = f"import sys; sys.modules[{missing!r}] = None; import train.convert.__main__ as m; "
    command = [sys.executable, "-c", code + "sys.exit(m.main(None))", model]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: {missing} is not installed. Run: pip install")
