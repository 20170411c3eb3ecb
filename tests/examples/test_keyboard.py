import re

from examples.keyboard import replay


def test_keystrokes_are_counted_by_the_rules():
    def suggest(text):
        begun = text.split(" ")[-1]
        return [word for word in ("the", "of", "to", "thorn") if word.startswith(begun)][:3]

    assert replay.keystrokes(suggest, "The ") == 1  # the space comes with the word
    assert replay.keystrokes(suggest, "the, ") == 3
    assert replay.keystrokes(suggest, "thorn of") == 3  # fourth in line, so "t" comes first
    assert replay.keystrokes(suggest, "then ") == 5  # "the" is not the word


def test_the_keyboard_sees_what_was_typed_and_no_more():
    seen, text = [], "the zq, of"
    assert replay.keystrokes(lambda before: seen.append(before) or [], text) == len(text)
    assert seen == [text[:place] for place in (0, 1, 2, 4, 5, 8, 9)]


def test_it_saves_keystrokes_on_held_out_text(trained, exported, held_out, tmp_path, capsys):
    (text := tmp_path / "text.txt").write_text(held_out, "utf-8")
    assert replay.main([str(exported(trained, ".npz")), str(text), "--characters", "500"]) == 0
    assert 0 < int(re.match(r"500 characters took (\d+) ", capsys.readouterr().out)[1]) < 450


def test_an_empty_text_is_refused(trained, exported, tmp_path, capsys):
    (text := tmp_path / "text.txt").touch()
    assert replay.main([str(exported(trained, ".npz")), str(text)]) == 1
    assert "nothing to type" in capsys.readouterr().err
