"""Any text, fed in any pieces, gives the state and the scores of the whole."""

import copy
import gc
import pickle
import sys
import tracemalloc
import unicodedata
import weakref
from functools import reduce

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from runtime import Generator, Score, State
from runtime.decode.pieces import LONG_PIECE
from runtime.model.alphabet import joins_previous

# Line ends, accents that compose or reorder, Hangul jamo, and vowel signs that are starters.
TRICKY = "aeи \r\n\u0301\u0306\u0323\u0327\u0344\u1100\u1161\u11a8가\u09c7\u09be\u0f73\u212b😀"
KNOWN = TRICKY.replace("😀", "") + "мойéáẹạȩ각\u09cbÅ"
PIECES = st.lists(st.text(TRICKY, max_size=3) | st.text(max_size=2), max_size=8)


@pytest.fixture(scope="module")
def checkpoint(untrained):
    return untrained(characters=KNOWN)


@pytest.fixture(scope="module")
def g(exported, checkpoint):
    """Integer arithmetic, so that equal means bit for bit."""
    return Generator(exported(checkpoint, ".npz"))


def fed(g, pieces):
    return reduce(g.feed, pieces, g.start())


def assert_like_the_whole(g, pieces):
    state, total = g.start(), 0.0
    for count, piece in enumerate(pieces, 1):
        scores = g.score(piece, state=state)
        assert len(scores) == len(g.normalize(piece))
        state, total = g.feed(state, piece), total + scores.sum(dtype=float)
        whole = "".join(pieces[:count])
        assert state.to_bytes() == g.feed(g.start(), whole).to_bytes()
        assert total == pytest.approx(g.score(whole).sum(dtype=float), abs=1e-3)


@settings(max_examples=300)
@given(PIECES)
@example(["мои", "\u0306"])
@example(["a\r", "", "\n", "\n"])
@example(["\u1100", "\u1161", "\u11a8a"])
@example(["e\u0301", "\u0327", "\u0323"])
@example(["\u09c7", "\u09be"])
def test_pieces_give_the_state_and_the_total_of_the_whole(g, pieces):
    assert_like_the_whole(g, pieces)


@pytest.mark.parametrize("length", [LONG_PIECE - 2, LONG_PIECE, 3 * LONG_PIECE])
def test_long_pieces_do_too(g, length):
    assert_like_the_whole(g, ["a" * length + "e", "\u0301", "\u0323", "\u0327" + "a" * length])
    assert_like_the_whole(g, ["a" * length + "e\u0301", "\u0323" + "и" * length + "\r", "\n"])
    assert_like_the_whole(g, ["a" * length + "e", "\u0301" * 1000, "\u0323"])


@settings(max_examples=100)
@given(PIECES, st.lists(st.text(TRICKY, max_size=3), min_size=1, max_size=3))
@example(["\r"], ["\r", "\n"])
@example(["и"], ["\u0306a", "a"])
def test_every_method_goes_on_from_the_pieces(g, pieces, texts):
    state, before = fed(g, pieces), "".join(pieces)
    wholes, text = [before + text for text in texts], texts[0]
    options = {"length": 8, "temperature": 0}
    assert [s.to_bytes() for s in g.feed_many([state] * len(texts), texts)] == [
        g.feed(g.start(), whole).to_bytes() for whole in wholes
    ]
    assert g.generate_many(texts, state=state, **options) == g.generate_many(wholes, **options)
    assert g.generate(text, 8, state=state, seed=1) == g.generate(wholes[0], 8, seed=1)
    assert "".join(g.stream(text, 8, state=state, seed=1)) == g.generate(wholes[0], 8, seed=1)
    assert g.complete(text, state=state, max_length=2) == g.complete(wholes[0], max_length=2)

    gains = [g.score(whole).sum() - g.score(before).sum() for whole in wholes]
    assert [s.sum() for s in g.score_many(texts, state=state)] == pytest.approx(gains, abs=1e-3)
    streamed = [score for part in g.score_stream(texts, state=state) for score in part]
    assert streamed == pytest.approx(g.score("".join(texts), state=state), abs=1e-4)


def test_on_every_engine(variant, checkpoint):
    g = variant(checkpoint)
    np.testing.assert_allclose(
        fed(g, "мои\u0306\r\n\u1100\u1161\u11a8").c, g.feed(g.start(), "мой\n각").c, atol=1e-5
    )


def test_a_joining_character_scores_the_change_that_it_makes(g):
    before, whole = g.score("мои"), g.score("мой a")
    scores = g.score("\u0306 a", state=fed(g, ["мои"]))
    assert scores == pytest.approx([whole[2] - before[2], *whole[3:]], abs=1e-5)
    assert g.score("\na", state=fed(g, ["\r"])).tolist() == [0, g.score("\na")[1]]
    assert Score(1, 2.0).nats_per_character == -2


def test_only_stored_bytes_end_a_piece(g):
    state, whole = fed(g, ["и"]), fed(g, ["й"]).to_bytes()
    for same in (pickle.loads(pickle.dumps(state)), copy.copy(state), copy.deepcopy(state)):
        assert g.feed(same, "\u0306").to_bytes() == whole
    assert g.feed(State.from_bytes(state.to_bytes()), "\u0306").to_bytes() != whole


@pytest.mark.parametrize("piece", ["a", "\u0301", "\u0301a", "a" * 5000], ids=len)
def test_a_state_holds_neither_its_ancestors_nor_a_long_text(g, piece):
    state = fed(g, ["a"])
    first = weakref.ref(state)
    g.feed(state, piece)
    tracemalloc.start()
    for _ in range(20 if len(piece) > 2 else 300):
        state = g.feed(state, piece)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert first() is None
    assert held < 30_000
    assert len(pickle.dumps(state)) < 2 * len(state.to_bytes()) + 2000


def test_every_character_that_can_join_is_known_to():
    """From this Python's Unicode tables: all that compose, and all that begin with a mark."""
    for character in map(chr, range(sys.maxunicode + 1)):
        if unicodedata.combining(character) or unicodedata.decomposition(character):
            first, *others = unicodedata.normalize("NFD", character)
            assert not unicodedata.combining(first) or joins_previous("a", character)
            assert all(joins_previous("a", other) for other in others)
            assert joins_previous("a", character) or not joins_previous("a", first)
