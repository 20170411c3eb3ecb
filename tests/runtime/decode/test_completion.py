from itertools import product

import numpy as np
import pytest

from runtime import CharLSTMError, Generator


def exhaustive(g, prompt, letters, boundary, max_length):
    """Every suffix, best first, from `score` alone."""
    state = g.feed(g.start(), prompt)
    found = []
    for length in range(1, max_length + 1):
        for suffix in map("".join, product(letters, repeat=length)):
            endings = boundary if length < max_length else [""]
            totals = [g.score(suffix + ending, state=state).sum() for ending in endings]
            found.append((suffix, np.logaddexp.reduce(totals)))
    return sorted(found, key=lambda pair: -pair[1])


@pytest.mark.parametrize(
    ("prompt", "boundary", "letters", "ends"),
    [("ab", None, "abc", " \n"), ("a ", "c", "ab \n", "c")],
)
def test_beam_search_finds_what_exhaustive_search_finds(
    variant, untrained, prompt, boundary, letters, ends
):
    g = variant(untrained(characters="abc "))
    expected = exhaustive(g, prompt, letters, ends, 3)
    found = g.complete(prompt, 5, boundary=boundary, max_length=3)
    scores = [score for _, score in found]
    assert scores == pytest.approx([score for _, score in expected[:5]], abs=1e-4)
    assert scores == pytest.approx([dict(expected)[suffix] for suffix, _ in found], abs=1e-4)


def test_words_are_completed_from_a_prompt_or_a_kept_state(exported, trained):
    g = Generator(exported(trained, ".npz"))
    found = g.complete("The return stateme")
    assert found[0].suffix == "nt"
    assert g.complete("e", state=g.feed(g.start(), "The return statem")) == found


def test_after_a_space_come_whole_words(exported, trained):
    words = [suffix for suffix, _ in Generator(exported(trained, ".npz")).complete("one of ", 4)]
    assert "the" in words
    assert len(set(words)) == 4
    assert all(word.isalnum() for word in words)


def test_an_ideograph_is_a_word_unless_a_boundary_is_given(exported, untrained):
    g = Generator(exported(untrained(characters="春眠不觉晓，"), ".npz"))
    state = g.feed(g.start(), "春")
    chances = {c: p for c, p in zip(g.vocabulary, state.log_probs, strict=True) if c.isalpha()}
    assert dict(g.complete("春", 9)) == pytest.approx(chances, abs=1e-5)
    assert any(len(suffix) > 1 for suffix, _ in g.complete("春", 9, boundary="，"))


@pytest.mark.parametrize("options", [{"n": 0}, {"max_length": 0}, {"beam": -1}, {"boundary": "😀"}])
def test_absurd_options_are_refused(exported, trained, options):
    with pytest.raises(CharLSTMError):
        Generator(exported(trained, ".npz")).complete("a", **options)


@pytest.mark.parametrize("joiner", ["\u200c", "\u200d"])
def test_a_joiner_is_part_of_a_word(exported, untrained, joiner):
    g = Generator(exported(untrained(characters=f"می {joiner}"), ".npz"))
    expected = dict(exhaustive(g, "م", f"می{joiner}", " \n", 2))
    assert dict(g.complete("م", 99, max_length=2)) == pytest.approx(expected, abs=1e-4)
