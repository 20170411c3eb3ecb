"""The unknown character's probability is shared among the characters that it stands for."""

import math
from dataclasses import replace

import numpy as np
import pytest

from runtime import Generator
from runtime.__main__ import main

SCALAR_VALUES = 1_112_064


def test_the_scores_of_all_characters_sum_to_one(variant, untrained):
    g = variant(untrained(characters="abc"))
    state, known = g.feed(g.start(), "ab"), g.vocabulary[:-1]
    *chances, unknown, replacement = np.exp(g.score_many([*known, "😀", "\ufffd"], state=state))
    assert unknown == replacement
    assert sum(chances) + unknown * (SCALAR_VALUES - len(known)) == pytest.approx(1, abs=1e-5)


def test_every_way_of_scoring_shares_it(exported, untrained):
    g, text = Generator(exported(untrained(characters="abc"), ".npz")), "春a眠眠b"
    share = -math.log(SCALAR_VALUES - 4)
    states = [g.feed(g.start(), text[:at]) for at in range(len(text))]
    expected = [
        s.log_probs[g.vocabulary.index(c)] if c in "ab" else s.log_probs[-1] + share
        for s, c in zip(states, text, strict=True)
    ]
    streamed = np.concatenate(list(g.score_stream(iter(text))))
    for scores in (g.score(text), g.score_many([text, "a"])[0], streamed):
        assert scores == pytest.approx(expected, abs=1e-5)


def test_garbage_loses_where_the_unknown_character_is_the_commonest(untrained):
    from train.checkpoint import Checkpoint

    model = Checkpoint.load(untrained(characters=1000, gain=0.1))
    bias = model.weights.output_bias.copy()
    bias[model.alphabet.unknown] = math.log(250)  # a fifth of the text
    g = Generator.from_weights(replace(model.weights, output_bias=bias), model.alphabet)
    verse, rare, garbage = (
        s.sum() for s in g.score_many(["一丁七万丈三", "一丁七鸝丈三", "@#$%%&"])
    )
    assert verse > rare > garbage


@pytest.mark.parametrize(
    "arguments",
    [
        ["generate", "--prompt=a春😀春", "--length=1"],
        ["complete", "--prompt=a春😀春"],
        ["score", "--text=a春😀春", "--json"],
        ["score", "--prompt=春", "--text=a\n😀\n春", "--lines"],
    ],
)
def test_commands_name_them(exported, untrained, capsys, arguments):
    command, model = arguments[0], str(exported(untrained(), ".npz"))
    assert main([command, model, *arguments[1:]]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("(3 in all): '春' (U+6625), '😀' (U+1F600)")
    assert main([command, model, "--text=a\r\nb" if command == "score" else "--prompt=ab"]) == 0
    assert not capsys.readouterr().err


def test_the_notice_is_short_and_harmless(exported, untrained, capsys):
    text = "\x1b" + "".join(map(chr, range(0x4E00, 0x6000)))
    assert main(["score", str(exported(untrained(), ".npz")), "--text", text]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert len(line) < 300 and "4,609 in all" in line and line.endswith("and others")
    assert "\x1b" not in line
