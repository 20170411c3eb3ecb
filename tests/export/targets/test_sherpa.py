"""The file for sherpa-onnx, called as its OnlineRnnLM calls it (csrc/online-rnn-lm.cc).

tests/examples/test_speech.py has the real recognizer load one.
"""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from export.onnx import export_onnx, main
from export.samples import float_generator
from export.targets.sherpa import writing as sherpa
from runtime.errors import InputError, ModelError
from runtime.model.alphabet import Alphabet
from train.checkpoint import Checkpoint

SPECIAL = ["<blk>", "<sos/eos>", "<unk>"]
PIECES = [*SPECIAL, "▁the", "▁", "s", "▁th", "e", "ing", "▁str", "▁t", "Ж", "▁Жt", "t", "#0"]
LETTERS = "thesingr "


class Recognizer:
    """Binds by position, takes the shapes from the metadata and indexes the raw output."""

    def __init__(self, path, symbols):
        self.session = onnxruntime.InferenceSession(path)
        self.symbols = symbols
        self.metadata = self.session.get_modelmeta().custom_metadata_map

    def scores(self, heard):
        """Each symbol's score after these symbols."""
        shape = (int(self.metadata["num_layers"]), 1, int(self.metadata["hidden_size"]))
        states = [np.zeros(shape, np.float32)] * 2
        names = [port.name for port in self.session.get_inputs()]
        for token in [int(self.metadata["sos_id"]), *map(self.symbols.index, heard)]:
            feed = dict(zip(names, [np.array([[token]], np.int64), *states], strict=True))
            scores, *states = self.session.run(None, feed)
        return dict(zip(self.symbols, scores.ravel(), strict=True))

    def total(self, heard):
        return sum(self.scores(heard[:place])[symbol] for place, symbol in enumerate(heard))


@pytest.fixture
def tokens_file(tmp_path):
    def make(symbols):
        lines = [f"{symbol} {token}\n" for token, symbol in enumerate(symbols)]
        (tmp_path / "tokens.txt").write_text("".join(reversed(lines)), "utf-8", newline="\r\n")
        return tmp_path / "tokens.txt"

    return make


@pytest.fixture
def recognizer(tokens_file, tmp_path):
    def make(checkpoint, symbols, precision=None):
        options = {"target": "sherpa-onnx", "tokens": tokens_file(symbols), "precision": precision}
        return Recognizer(export_onnx(checkpoint, tmp_path / "lm.onnx", **options), symbols)

    return make


def score(checkpoint, text):
    return float_generator(Checkpoint.load(checkpoint)).score(text).sum()


@pytest.mark.parametrize(
    "shape",
    [
        {"widths": (24, 8, 16)},
        {"widths": (16,), "embedding": 0},
        {"widths": (16, 16), "lines": True},
    ],
    ids=["unequal widths", "one-hot", "lines"],
)
def test_an_utterance_scores_as_its_text_however_it_is_cut(untrained, recognizer, shape):
    checkpoint = untrained(characters=LETTERS, **shape)
    lm = recognizer(checkpoint, PIECES)
    for text, heard in [
        ("the strings", ["▁the", "▁str", "ing", "s"]),
        ("the the", ["▁th", "e", "▁the"]),
        ("tests", ["▁", "t", "e", "s", "t", "s"]),
        ("ing t\n", ["ing", "▁t", "<sos/eos>"]),
        ("the ЖtЖs", ["▁the", "▁Жt", "Ж", "s"]),
    ]:
        assert lm.total(heard) == pytest.approx(score(checkpoint, text), abs=1e-4)
    assert lm.scores(["▁str", "<sos/eos>"]) == lm.scores([])
    assert lm.scores(["▁str", "<sos/eos>", "▁the"]) == lm.scores(["▁the"])


def test_int8_is_small_and_scores_alike(trained, recognizer, tmp_path):
    heard, sizes = ["▁the", "▁str", "ing", "s"], []
    for precision, tolerance in [("float32", 1e-4), ("int8", 0.15)]:
        total = recognizer(trained, PIECES, precision).total(heard)
        assert total == pytest.approx(score(trained, "the strings"), abs=tolerance)
        sizes.append((tmp_path / "lm.onnx").stat().st_size)
    assert sizes[1] < 0.4 * sizes[0]


def test_both_loops_share_one_copy_of_the_weights(trained, exported, recognizer, tmp_path):
    recognizer(trained, PIECES)
    assert (tmp_path / "lm.onnx").stat().st_size < 1.1 * exported(trained, ".onnx").stat().st_size


def test_chinese_characters_in_another_order_and_without_spaces(untrained, recognizer):
    checkpoint = untrained(characters=200)
    lm = recognizer(checkpoint, [*SPECIAL, "万", "▁七", "一", "\u3000", "丁"])
    expected = score(checkpoint, "七一七\u3000万")
    assert lm.total(["▁七", "一", "▁七", "\u3000", "万"]) == pytest.approx(expected, abs=1e-4)


def test_an_unknown_character_gets_its_share_alone(untrained, recognizer):
    checkpoint = untrained(characters=LETTERS)
    g, lm = float_generator(Checkpoint.load(checkpoint)), recognizer(checkpoint, PIECES)
    share = np.log(1_112_064 - len(g.vocabulary) + 1)
    for heard in ([], ["t"]):
        all_unknown = g.feed(g.start(), "".join(heard)).log_probs[-1]
        assert lm.scores(heard)["Ж"] == pytest.approx(all_unknown - share, abs=1e-4)


def test_a_token_may_be_a_mark_that_would_join_the_one_before(untrained, recognizer):
    lm = recognizer(untrained(characters="eé\u0301 "), ["<blk>", "e", "\u0301", "▁e"])
    assert lm.scores(["e"])["\u0301"] < 0


def test_capitals_are_read_in_the_case_that_the_model_has(untrained, recognizer):
    checkpoint = untrained(characters=LETTERS)
    lm = recognizer(checkpoint, ["<blk>", "▁THE", " ", "S"])  # the space is an id alone
    assert lm.total(["▁THE", " ", "S"]) == pytest.approx(score(checkpoint, "the s"), abs=1e-4)


def test_the_command_names_characters_on_one_side(untrained, tokens_file, tmp_path, capsys):
    output, tokens = str(tmp_path / "lm.onnx"), str(tokens_file(PIECES))
    checkpoint = str(untrained(characters=LETTERS + ".,"))
    assert main([checkpoint, "-o", output, "--target", "sherpa-onnx", "--tokens", tokens]) == 0
    printed = capsys.readouterr()
    assert printed.out == output + "\n"
    assert "lacks 'Ж'" in printed.err and "never writes ',.'" in printed.err


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("<blk> 0\nt 1\n<0xE4> 2\n", [], "'<0xE4>', are bytes"),
        ("<blk> 0\nt 1\n▁ƌţ 2\n", [], "byte-level BPE"),
        ("<blk> 0\nt 2\n", [], "no id 1"),
        ("<blk> 0\nt 1\ns 1\n", [], "line 3: the id 1 is used twice"),
        ("<blk> 0\nt -3.2\n", [], "line 2: 't -3.2'"),
        ("", [], "no id 0"),
        ("<blk> 0\n▁ 1\nЖ 2\n", [], "none of the recognizer's characters"),
        ("<blk> 0\nt 1\n", ["--precision", "int4"], "Choose float32 or int8"),
        ("<blk> 0\nt 1\n", ["--target", "web"], "need each other"),
        ("<blk> 0\nt 1\n", ["--tokens", "absent.txt"], "cannot read absent.txt"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(
    untrained, tmp_path, capsys, content, options, message
):
    output, tokens = tmp_path / "lm.onnx", tmp_path / "tokens.txt"
    output.write_text("earlier")
    tokens.write_text(content, "utf-8")
    given = [untrained(characters=LETTERS), "-o", output, "--tokens", tokens, "--overwrite"]
    assert main([*map(str, given), "--target", "sherpa-onnx", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and output.read_text() == "earlier"


def test_the_target_needs_tokens(untrained):
    with pytest.raises(InputError, match="--tokens"):
        export_onnx(untrained(), target="sherpa-onnx")


@pytest.mark.parametrize(
    ("missing", "message"), [("unknown", "writes 'Ж'.*--adapt"), ("start", "no line break")]
)
def test_a_converted_model_is_refused_by_what_it_lacks(
    untrained, recognizer, tmp_path, missing, message
):
    model = Checkpoint.load(untrained(characters=LETTERS))
    alphabet = replace(Alphabet.of(LETTERS), **{missing: None})
    Checkpoint(model.weights, alphabet).save(tmp_path / "converted.pt")
    with pytest.raises(InputError, match=message):
        recognizer(tmp_path / "converted.pt", PIECES)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_graph_with_two_tokens_swapped_is_not_written(
    untrained, recognizer, tmp_path, monkeypatch, precision
):
    serialize, swap = sherpa.serialize, {"s": "e", "e": "s"}

    def swapped(packed, alphabet, pieces, opening):
        return serialize(packed, alphabet, [swap.get(piece, piece) for piece in pieces], opening)

    monkeypatch.setattr(sherpa, "serialize", swapped)
    with pytest.raises(ModelError, match="nothing was written"):
        recognizer(untrained(characters=LETTERS), PIECES, precision)
    assert not (tmp_path / "lm.onnx").exists()
