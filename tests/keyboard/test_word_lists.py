"""`charlstm words` and `charlstm suggest`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples.keyboard.replay import keystrokes, suggestions_of
from runtime import Generator, Keyboard
from runtime.__main__ import main as runtime_main
from runtime.keyboard.word_list import sentences
from train.words.__main__ import main


@pytest.fixture
def make_list(tmp_path):
    def make(text, *options):
        (corpus := tmp_path / "corpus.txt").write_text(text, "utf-8")
        return main([str(corpus), "-o", str(tmp_path / "list"), *map(str, options)])

    return make


def test_the_list_has_common_words_in_their_usual_capitals(make_list, tmp_path):
    text = "The cat and I don’t see London, or 'हिन्दी'. Call 555 or b4!\n" * 3 + "the or " * 400
    assert make_list(text + "teh orthe " * 3 + "secret secret " + ("x" * 33 + " ") * 3) == 0
    first, second, *others = (tmp_path / "list").read_text("utf-8").splitlines()
    assert (first, second) == ("or", "the")
    assert set(others) == {"cat", "and", "I", "don’t", "see", "London", "हिन्दी", "call"}


@given(st.lists(st.text(st.sampled_from("ab' .\r\ne\u0301"), max_size=9)))
def test_a_text_has_the_same_sentences_however_it_is_cut(chunks):
    assert list(sentences(chunks)) == list(sentences(["".join(chunks)]))


def test_no_file_is_lost_and_no_list_is_empty(make_list, tmp_path, capsys):
    (tmp_path / "list").write_text("mine\n")
    for text, options, message in [
        ("a a a", [], "add --overwrite"),
        ("a a", ["--overwrite"], "lower --min-count"),
        ("a a a", ["--overwrite", "-o", tmp_path / "corpus.txt"], "also an input"),
        ("a a a", ["--size", "1kB"], "--model and --size"),
    ]:
        assert make_list(text, *options) == 1
        assert message in capsys.readouterr().err
    assert (tmp_path / "list").read_text() == "mine\n"
    assert make_list("a a a", "--overwrite") == 0


def test_phrases_fit_their_size_and_save_keystrokes(make_list, tmp_path, trained, exported, manual):
    model, text = exported(trained, ".npz"), manual[200_000:203_000]
    assert make_list(manual[:100_000], "--model", model, "--size", "14kB") == 0
    lines = (tmp_path / "list").read_text("utf-8").splitlines()
    assert 13_000 < (tmp_path / "list").stat().st_size <= 14_000
    with_phrases, without = (
        keystrokes(suggestions_of(Keyboard(Generator(model), own)), text)
        for own in (lines, [line for line in lines if "\t" not in line])
    )
    assert with_phrases < without


def test_suggest_prints_what_the_keyboard_gives(trained, exported, tmp_path, capsys):
    model, listed, blocked = exported(trained, ".npz"), tmp_path / "list", tmp_path / "blocked"
    listed.write_bytes(b"\xef\xbb\xbfstatement\r\nstate\r\n\r\nstatic")
    blocked.write_text("Static\n")

    def output(*options):
        given = ["suggest", model, "--words", listed, "--blocked", blocked, *options]
        assert runtime_main(list(map(str, given))) == 0
        return capsys.readouterr().out

    expected = Keyboard(Generator(model), listed, blocked=blocked).suggest("a sta")
    assert {word for word, _ in expected} == {"state", "statement"}
    assert json.loads(output("--prompt", "a sta", "--json")) == [s._asdict() for s in expected]
    assert output("--prompt", "a sta") == "".join(f"{w}\t{p:.3f}\n" for w, p in expected)
    assert output("--prompt", "a statemnet", "--correct") == "statement\n"
