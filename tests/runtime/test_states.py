import math
import pickle
import tracemalloc
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import CharLSTMError, Generator, Score, State


@pytest.fixture(scope="module")
def g(exported, untrained):
    return Generator(exported(untrained(characters="abcé "), ".npz"))


def test_prompts_as_people_type_them(g):
    typed = unicodedata.normalize("NFD", "é\r\nb😀")
    assert g.normalize(typed) == "é\nb😀"
    assert g.score(typed).tolist() == g.score("é\nb\ufffd").tolist()
    assert g.generate(typed, 30, seed=1) == g.generate("é\nb\ufffd", 30, seed=1)
    assert len(g.generate("", 7)) == 7
    assert g.score("").shape == (0,)
    assert g.generate(length=0) == ""
    assert g.generate_many([]) == g.score_many([]) == []


@given(st.lists(st.text("abe\u0301\r\n", max_size=6), max_size=6))
def test_a_stream_scores_like_the_whole(g, chunks):
    pieces = [score for piece in g.score_stream(chunks) for score in piece]
    assert pieces == g.score("".join(chunks)).tolist()


def test_a_stream_is_scored_in_constant_memory(g):
    def peak(chunks):
        tracemalloc.start()
        total = Score.of(g.score_stream("abc " * 500 for _ in range(chunks)))
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert total.characters == 2000 * chunks
        return highest

    peak(1)
    assert peak(60) < 1.5 * peak(3)


def test_a_score_sums_up():
    total = Score.of([np.log(np.float32([0.5, 0.125])), np.log(np.float32([0.25]))])
    assert (total.characters, total.bits_per_character, total.perplexity) == pytest.approx(
        (3, 2, 4)
    )
    assert total.nats_per_character == pytest.approx(math.log(4))


def test_scores_go_on_from_a_state(g):
    assert g.score("ca", state=g.feed(g.start(), "ab")).tolist() == g.score("abca")[2:].tolist()


def test_a_state_cannot_change(g):
    state = g.feed(g.start(), "ab")
    stored = state.to_bytes()
    g.generate(state=state), g.feed(state, "c"), g.complete(state=state), g.score("a", state=state)
    assert state.to_bytes() == stored
    with pytest.raises(ValueError, match="read-only"):
        state.h[0] = 1
    with pytest.raises(AttributeError):
        state.h = state.c


def test_a_state_moves_between_exports_of_one_checkpoint_only(g, exported, untrained):
    state = g.feed(g.start(), "ab")
    sibling = Generator(exported(untrained(characters="abcé "), ".onnx"))
    np.testing.assert_allclose(sibling.score("ca", state=state), g.score("abca")[2:], atol=0.05)
    stranger = Generator(exported(untrained(characters="abcé ", seed=1), ".npz"))
    with pytest.raises(CharLSTMError, match="state is from the model"):
        stranger.generate(state=state)


def test_weights_in_no_file_are_told_apart_too(g, untrained):
    from train.checkpoint import Checkpoint

    models = (Checkpoint.load(untrained(characters="abcé ", seed=seed)) for seed in (0, 1))
    same, other = (Generator.from_weights(model.weights, model.alphabet) for model in models)
    with pytest.raises(CharLSTMError, match="state is from the model"):
        other.feed(same.start(), "a")
    np.testing.assert_allclose(same.score("ca", state=g.start()), g.score("ca"), atol=0.05)
    assert pickle.loads(pickle.dumps(same)).score("ca").tolist() == same.score("ca").tolist()


def test_every_damage_to_a_stored_state_is_caught(g):
    stored = g.start().to_bytes()
    for at in range(len(stored)):
        for damaged in (stored[:at], stored[:at] + bytes([stored[at] ^ 4]) + stored[at + 1 :]):
            with pytest.raises(CharLSTMError):
                State.from_bytes(damaged)


def test_a_state_from_a_later_release_says_so(g):
    stored = bytearray(g.start().to_bytes())
    stored[16] = 2
    with pytest.raises(CharLSTMError, match=r"version 2.*Upgrade"):
        State.from_bytes(bytes(stored))


ZERO = np.zeros((1, 32), np.float32)


@pytest.mark.parametrize(
    ("tokens", "h", "cause"),
    [
        ([7], ZERO, "token is 7"),
        ([-1], ZERO, "token is -1"),
        ([2**32], ZERO, "token is 4294967296"),
        ([1.0], ZERO, "integers"),
        ([[1]], ZERO, "integers"),
        ([], ZERO, "integers"),
        ([1, 2], ZERO, r"must be float32 \(2, 32\)"),
        ([1], ZERO[:, 1:], r"must be float32 \(1, 32\)"),
        ([1], ZERO.astype(int), "must be float32"),
        ([1], ZERO + np.nan, "NaN"),
    ],
)
def test_bad_steps_never_reach_the_engine(g, tokens, h, cause):
    with pytest.raises(CharLSTMError, match=cause):
        g.step(tokens, h, ZERO)


def test_other_misuse_is_named(g):
    with pytest.raises(CharLSTMError, match="not one str"):
        g.generate_many("abc")
    with pytest.raises(CharLSTMError, match="expected a State"):
        g.feed("abc", "abc")
    with pytest.raises(CharLSTMError, match="1 states and 2 texts"):
        g.feed_many([g.start()], ["a", "b"])
    with pytest.raises(CharLSTMError, match="NaN"):
        State(ZERO[0] + np.nan, ZERO[0], ZERO[0], "")
