import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from runtime import Generator


@pytest.fixture(scope="module")
def replay():
    return SimpleNamespace(
        **runpy.run_path(str(Path(__file__).parents[2] / "examples" / "keyboard" / "replay.py"))
    )


def test_keystrokes_are_counted_by_the_rules(replay):
    keyboard = replay.FrequencyKeyboard("the the the of of to to thorn")
    assert replay.keystrokes(keyboard, "the ") == 1  # the space comes with the word
    assert replay.keystrokes(keyboard, "the, ") == 3
    assert replay.keystrokes(keyboard, "thorn of") == 3  # fourth in line, so "t" comes first
    assert replay.keystrokes(keyboard, "then ") == 5  # "the" is not the word


def test_the_model_sees_what_was_typed_and_no_more(replay, trained, exported):
    generator, text = Generator(exported(trained, ".onnx")), "the zq, of"
    seen = []

    class Watched(replay.ModelKeyboard):
        def suggest(self, begun):
            seen.append(self.state)
            return []

    assert replay.keystrokes(Watched(generator), text) == len(text)
    for state, place in zip(seen, [0, 1, 2, 4, 5, 8, 9], strict=True):
        assert state.h == pytest.approx(generator.feed(generator.start(), text[:place]).h, abs=1e-6)


def test_both_keyboards_save_keystrokes_on_held_out_text(
    replay, trained, exported, manual, tmp_path, capsys
):
    # `trained` is too small to win.
    (tmp_path / "corpus.txt").write_text(manual[:200_000], "utf-8")
    (tmp_path / "typed.txt").write_text(manual[200_000:201_000], "utf-8")
    texts = tmp_path / "corpus.txt", tmp_path / "typed.txt"
    given = [exported(trained, ".onnx"), *texts, "--characters", 500]
    assert replay.main(list(map(str, given))) == 0
    rows = capsys.readouterr().out.splitlines()[1:]
    plain, frequencies, ours = (int(row.split()[-2]) for row in rows)
    assert plain == 500 and 0 < ours < plain and 0 < frequencies < plain


def test_an_empty_corpus_is_refused(replay, trained, exported, tmp_path, capsys):
    (tmp_path / "corpus.txt").touch()
    assert replay.main([str(exported(trained, ".onnx")), *[str(tmp_path / "corpus.txt")] * 2]) == 1
    assert "nothing to type" in capsys.readouterr().err
