"""Models built and saved as the common tutorials do, converted from those files alone."""

import json
import pickle
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import torch
from keras import layers
from torch import nn

from export.__main__ import export_usual_set
from export.parity import check_parity
from runtime import Generator
from runtime.errors import InputError, ModelError
from runtime.model.reference import log_softmax
from train.convert import convert
from train.convert.__main__ import main

WINDOW = 12


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    keras.utils.set_random_seed(0)


class Net(nn.Module):
    """Reads an embedding, or else `encode(tokens)`; its gates are `gate` if that is given."""

    def __init__(self, size, encode=None, gate=None, width=32):
        super().__init__()
        self.encode = encode or nn.Embedding(size, 8)
        self.lstm = nn.LSTM(self.encode(torch.tensor([0])).shape[-1], width, batch_first=True)
        self.linear, self.gate = nn.Linear(width, size), gate

    def forward(self, tokens):
        x, lstm = self.encode(tokens), self.lstm
        if self.gate is None:
            return self.linear(lstm(x)[0])
        h = c = torch.zeros(len(x), lstm.hidden_size)
        tops = []
        for read in nn.functional.linear(x, lstm.weight_ih_l0, lstm.bias_ih_l0).unbind(1):
            i, f, g, o = (read + h @ lstm.weight_hh_l0.T).chunk(4, 1)
            c = self.gate(f) * c + self.gate(i) * g.tanh()
            tops.append(h := self.gate(o) * c.tanh())
        return self.linear(torch.stack(tops, 1))

    def fit(self, rows, steps=200, positions=slice(None)):
        optimizer = torch.optim.Adam(self.parameters(), 0.02)
        for _ in range(steps):
            batch = torch.tensor(rows[torch.randint(len(rows), (48,))])
            logits = self(batch[:, :-1])[:, positions].transpose(1, 2)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, batch[:, 1:][:, positions]).backward()
            optimizer.step()
        return self.requires_grad_(False)


def windows(text, vocabulary):
    """Those of the first nine tenths, and those that end in the last tenth."""
    tokens = np.array([vocabulary.index(character) for character in text])
    rows = np.lib.stride_tricks.sliding_window_view(tokens, WINDOW + 1)
    return np.split(rows, [int(0.9 * len(text)) - WINDOW])


def loss_of(logits, rows):
    return -log_softmax(np.asarray(logits))[np.arange(len(rows)), rows[:, -1]].mean()


def as_keras(net, *front, shape=(WINDOW,), **options):
    lstm, dense = layers.LSTM(net.lstm.hidden_size, **options), layers.Dense(len(net.linear.bias))
    model = keras.Sequential([keras.Input(shape), *front, lstm, dense])
    bias = net.lstm.bias_ih_l0 + (0 if net.gate else net.lstm.bias_hh_l0)
    arrays = [net.lstm.weight_ih_l0.T, net.lstm.weight_hh_l0.T, bias]
    arrays = [
        *([net.encode.weight] if front else []),
        *arrays,
        net.linear.weight.T,
        net.linear.bias,
    ]
    model.set_weights([array.detach().numpy() for array in arrays])
    return model


@pytest.mark.parametrize("framework", ["keras", "torch"])
def test_lower_case_text_fed_as_index_over_size(framework, prose, prose_file, capsys):
    characters = sorted(set(prose.lower()))
    size, (seen, held_out) = len(characters), windows(prose.lower(), characters)
    net = Net(size, lambda tokens: tokens[..., None] / size).fit(seen)
    if framework == "keras":
        model = as_keras(net, shape=(WINDOW, 1))
        model.save("model.h5")
        logits = model(held_out[:, :-1, None] / size)
        arguments = ["model.h5", "--vocabulary-from", str(prose_file), "--adapt", "--steps", "20"]
    else:
        torch.save([net.state_dict(), {c: i for i, c in enumerate(characters)}], "model.pth")
        logits = net(torch.tensor(held_out[:, :-1]))[:, -1]
        arguments = ["model.pth", "--text", str(prose_file), "--window", str(WINDOW)]

    assert main([*arguments, "--json"]) == 0
    output, notices = capsys.readouterr()
    report = json.loads(output)
    assert f"Assumed: index / {size}\n" in notices
    assert "lower-cased" in notices
    assert report["difference"] < 1e-4
    assert report["losses"]["converted"]["windowed"] == pytest.approx(
        loss_of(logits, held_out), abs=1e-4
    )
    assert report["vocabulary_size"] == size + ("--adapt" in arguments)  # and no capitals
    if framework == "torch":
        export_usual_set("ckpt.pt", "out")
        files = [path for path in Path("out").iterdir() if path.suffix != ".json"]
        assert {path.suffix for path in files} >= {".onnx", ".tflite", ".npz"}
        assert all(verdict.passed for verdict in check_parity("ckpt.pt", *files, length=300))


def test_text_finds_an_unscaled_index(prose, prose_file, capsys):
    characters = sorted(set(prose))
    seen, held_out = windows(prose, characters)
    net = Net(len(characters), lambda tokens: tokens[..., None].float()).fit(seen)
    torch.save({"state": net.state_dict(), "chars": characters}, "model.pt")
    result = convert("model.pt", text=prose_file, window=WINDOW)
    assert result.assumed.endswith("index / 1")
    expected = loss_of(net(torch.tensor(held_out[:, :-1]))[:, -1], held_out)
    assert result.converted.windowed == pytest.approx(expected, abs=1e-4)
    convert("model.pt")
    assert "Give --text CORPUS to check the scale" in capsys.readouterr().err


def hard_sigmoid(slope):
    return lambda x: (slope * x + 0.5).clamp(0, 1)


def old_weights(model, version):
    """Writes weights.h5 as save_weights did in that version."""
    model.save("whole.h5")
    with h5py.File("whole.h5") as whole, h5py.File("weights.h5", "w") as file:
        for name in whole["model_weights"]:
            whole.copy(f"model_weights/{name}", file, name)
        file.attrs.update({**whole["model_weights"].attrs, "keras_version": version})
    return "weights.h5"


@pytest.mark.parametrize("version", ["3", "2.2.4", "2.1.6 weights"])
def test_the_hard_sigmoid_converts_with_adapt(version, prose, prose_file, capsys):
    characters = sorted(set(prose))
    seen, held_out = windows(prose, characters)
    net = Net(len(characters), gate=hard_sigmoid(1 / 6 if version == "3" else 0.2)).fit(seen)
    model = as_keras(net, layers.Embedding(len(characters), 8), recurrent_activation="hard_sigmoid")
    model.save(path := "model.keras" if version == "3" else "model.h5")
    if version == "2.2.4":
        with h5py.File(path, "r+") as file:
            file.attrs["keras_version"] = version
    elif version != "3":
        path = old_weights(model, "2.1.6")
    original = loss_of(net(torch.tensor(held_out[:, :-1]))[:, -1], held_out)

    arguments = [path, "--vocabulary-from", str(prose_file), "--window", str(WINDOW), "--json"]
    assert main(arguments) == 1
    assert "hard sigmoid" in (message := capsys.readouterr().err) and "Add --adapt" in message
    assert main([*arguments, "--adapt"]) == 0
    losses = json.loads(capsys.readouterr().out)["losses"]
    assert losses["original"]["windowed"] == pytest.approx(original, abs=1e-4)
    assert losses["converted"]["windowed"] < original + 0.05
    assert max(losses["adapted"]["windowed"], losses["adapted"]["stateful"]) < original + 0.05


@pytest.mark.parametrize("gate", [None, hard_sigmoid(0.2)], ids=["usual", "hard"])
def test_text_tells_the_gates_of_a_version_with_two_defaults(gate, prose):
    text = prose[:1500]  # learnt so closely that the other activation shows
    characters = sorted(set(text))
    net = Net(len(characters), gate=gate).fit(windows(text, characters)[0], 300)
    path = old_weights(as_keras(net, layers.Embedding(len(characters), 8)), "2.2.4-tf")
    Path("text.txt").write_text(text, "utf-8")
    Path("chars.json").write_text(json.dumps(characters))
    with pytest.raises(ModelError, match="Give --text CORPUS to tell which"):
        convert(path, vocabulary="chars.json")
    if gate:
        with pytest.raises(ModelError, match="Add --adapt"):
            convert(path, vocabulary_from="text.txt", window=WINDOW)
    else:
        assert "usual sigmoid" in convert(path, vocabulary_from="text.txt", window=WINDOW).assumed


def test_adapting_never_reads_the_last_tenth(prose):
    text = prose[:3600] + "01" * 200  # a pattern that a few steps on it would teach
    characters = sorted(set(text))
    torch.save(Net(len(characters)).state_dict(), "model.pt")
    Path("text.txt").write_text(text, "utf-8")
    result = convert("model.pt", vocabulary_from="text.txt", window=4, adapt=True, steps=60)
    assert result.adapted.stateful > 2


@pytest.mark.parametrize("place", ["first", "last"])
def test_a_token_that_the_code_added(place, prose, prose_file):
    characters = sorted(set(prose))
    lookup = layers.StringLookup(vocabulary=characters, mask_token=None).get_vocabulary()
    tokens = lookup if place == "first" else [*characters, "[UNK]"]
    seen, held_out = windows(prose, tokens)
    model = as_keras(Net(len(tokens)).fit(seen, 60), layers.Embedding(len(tokens), 8))
    model.save_weights("model.weights.h5")
    result = convert("model.weights.h5", vocabulary_from=prose_file, window=WINDOW)
    assert result.checkpoint.alphabet.unknown == tokens.index("[UNK]")
    expected = loss_of(model(held_out[:, :-1]), held_out)
    assert result.converted.windowed == pytest.approx(expected, abs=1e-4)

    Path("vocabulary.pkl").write_bytes(pickle.dumps(tokens))
    saved = convert("model.weights.h5", vocabulary="vocabulary.pkl").checkpoint
    assert saved.model_id == result.checkpoint.model_id


def test_a_corpus_that_lacks_a_character_is_not_taken_for_an_added_token(prose):
    characters = sorted(set(prose))
    torch.save(Net(len(characters)).fit(windows(prose, characters)[0], 80).state_dict(), "model.pt")
    Path("text.txt").write_text(prose.replace("(", ""), "utf-8")
    with pytest.raises(InputError, match="lacks a character"):
        convert("model.pt", vocabulary_from="text.txt", window=WINDOW)


def generator_of(*arguments, **options):
    checkpoint = convert(*arguments, **options).checkpoint
    return Generator.from_weights(checkpoint.weights, checkpoint.alphabet)


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(
    ("tokens", "start", "end", "ours"),
    [
        (["PAD", "SOS", "EOS", *"abc"], "SOS", "EOS", "\n"),
        ([*"abc", "</s>", "<s>", "<unk>", "<pad>", "[MASK]"], "<s>", "</s>", "\n"),
        (["<EOS>", *"abc"], "<EOS>", "<EOS>", "\n"),
        (["<PAD>", "<START>", "<END>", *"abc\n"], "<START>", "<END>", "\f"),
    ],
)
def test_start_and_end_tokens_become_ours(tokens, start, end, ours, one_hot):
    size = len(tokens)
    net = Net(size, torch.eye(size).__getitem__ if one_hot else None).requires_grad_(False)
    unused = [at for at, token in enumerate(tokens) if "pad" in token.lower() or "MASK" in token]
    net.linear.bias[unused] += 5  # it would write little else
    torch.save({"model": net.state_dict(), "itos": tokens}, "model.pt")
    generator = generator_of("model.pt")

    expected = []
    for word in ("cab", "ba"):
        logits = net(torch.tensor([[tokens.index(token) for token in (start, *word)]]))[0]
        logits[:, unused + [tokens.index(start)] * (start != end)] = -torch.inf
        targets = [tokens.index(token) for token in (*word, end)]
        expected += logits.log_softmax(1)[range(len(targets)), targets].tolist()
    np.testing.assert_allclose(generator.score(f"cab{ours}ba{ours}"), expected, atol=1e-5)
    written = [generator.generate("", length=300, temperature=1, seed=seed) for seed in range(30)]
    assert set("".join(written)) == {token for token in tokens if len(token) == 1}
    assert max(map(len, written)) < 300  # each ends at the end token


def test_a_start_token_in_running_text_is_never_generated():
    tokens = ["<s>", *"ab\n"]
    net = Net(4).requires_grad_(False)
    torch.save([net.state_dict(), tokens], "model.pt")
    generator = generator_of("model.pt")
    expected = net(torch.tensor([[0, 1, 3]]))[0].log_softmax(1)[range(3), [1, 3, 2]]
    np.testing.assert_allclose(generator.score("a\nb"), expected, atol=1e-5)
    assert set(generator.generate("", length=300, temperature=1, seed=0)) == set("ab\n")


def test_names_adapt_line_by_line_and_their_file_tells_the_line_break(prose):
    names = sorted(
        {word for word in prose.lower().split() if word.isalpha()}, key=lambda w: w[::-1]
    )
    Path("names.txt").write_text(text := "\n".join(names) + "\n", "utf-8")
    tokens = ["PAD", "SOS", "EOS", *sorted(set(text))]  # the line break is never trained
    rows = [[1, *map(tokens.index, name), 2, *[0] * 8][:9] for name in names]
    torch.save([Net(len(tokens)).fit(np.array(rows), 100).state_dict(), tokens], "model.pt")
    result = convert("model.pt", text="names.txt", window=20, adapt=True, steps=10)
    assert "'\\n' stands for 'SOS' and 'EOS'" in result.assumed
    assert result.converted.stateful == pytest.approx(result.converted.windowed, abs=1e-4)
    alphabet = result.checkpoint.alphabet
    assert alphabet.characters[alphabet.reset] == "\n"


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
def test_a_tokenizers_map_from_one_with_masked_padding(last_step):
    model = as_keras(
        Net(4).requires_grad_(False), layers.Embedding(4, 8, mask_zero=True), shape=(5,)
    )
    model.save("model.keras")
    Path("index.json").write_text(json.dumps({"e": 1, "t": 2, "a": 3}))
    checkpoint = convert("model.keras", vocabulary="index.json").checkpoint
    logits = last_step(checkpoint.weights, [checkpoint.alphabet.encode("tea")])[0]
    np.testing.assert_allclose(logits, model(np.array([[0, 0, 2, 1, 3]]))[:, 1:], atol=1e-5)
    Path("index.json").write_text(json.dumps(list("xeta")))
    with pytest.raises(InputError, match="mask_zero"):
        convert("model.keras", vocabulary="index.json")


def test_a_model_that_is_lost_after_a_short_prompt(prose, prose_file, capsys):
    characters = sorted(set(prose))
    net = Net(len(characters)).fit(windows(prose, characters)[0], 100)
    torch.save(net.state_dict(), "fine.pt")
    # One more layer passes the first one's output on, and one cell of it counts the steps. Until
    # that cell is full it favours a rare character, as nothing in a window's last step forbids.
    clock = nn.LSTM(32, 33).requires_grad_(False)
    for parameter in clock.parameters():
        parameter.zero_()
    i, f, g, o = clock.bias_ih_l0.view(4, 33)
    i[:], f[:32], o[:] = 20, -20, 20
    f[32], g[32] = 20, 0.15
    clock.weight_ih_l0[66:98] = 0.1 * torch.eye(32)
    linear = nn.Linear(33, len(characters)).requires_grad_(False)
    linear.weight[:], linear.bias[:] = (
        nn.functional.pad(10 * net.linear.weight, (0, 1)),
        net.linear.bias,
    )
    linear.weight[-1, 32], linear.bias[-1] = -80, 80
    torch.save(nn.ModuleList([net.encode, net.lstm, clock, linear]).state_dict(), "late.pt")

    convert("fine.pt", vocabulary_from=prose_file, window=40)
    assert "short prompt" not in capsys.readouterr().err
    losses = convert("late.pt", vocabulary_from=prose_file, window=40).converted
    assert losses.stateful < losses.windowed + 0.02 < 3 < losses.short_prompt
    assert "worse than guessing" in (notices := capsys.readouterr().err) and "--adapt" in notices
