"""Each argument of a Generator works as it reads, or gets our error. None is ignored."""

import numpy as np
import pytest

from runtime import CharLSTMError, Generator, State


@pytest.fixture(scope="module")
def path(exported, untrained):
    return exported(untrained(characters="abcdé "), ".npz")


@pytest.fixture(scope="module")
def g(path):
    return Generator(path)


@pytest.mark.parametrize("many", [iter, list, set, dict.fromkeys, np.array])
def test_any_collection_serves_as_a_list(g, many):
    for name, items in [("stop", ["ab", "cd"]), ("allowed", ["a", "b"]), ("banned", ["a", "b"])]:
        usual = items if name == "stop" else "".join(items)
        texts = g.generate_many([""] * 70, 99, seed=1, **{name: many(items)})
        assert texts == g.generate_many([""] * 70, 99, seed=1, **{name: usual})
        assert texts != g.generate_many([""] * 70, 99, seed=1)
    assert g.complete(boundary=many(["a", "b"])) == g.complete(boundary="ab")


def test_texts_and_states_may_come_from_a_generator(g):
    texts = ["ab", "c"]
    assert g.generate_many(iter(texts), 9, seed=1) == g.generate_many(texts, 9, seed=1)
    assert list(map(list, g.score_many(iter(texts)))) == list(map(list, g.score_many(texts)))
    states = g.feed_many((g.start() for _ in texts), iter(texts))
    assert [s.to_bytes() for s in states] == [g.feed(g.start(), t).to_bytes() for t in texts]


def test_a_listed_character_may_be_decomposed(g):
    assert "é" not in g.generate(banned=["e\u0301"], seed=1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"banned": ["darn"]}, "banned holds 'darn', which is not one character"),
        ({"allowed": ("a", "")}, "allowed holds '', which is not one character"),
        ({"allowed": [1, 2]}, "allowed holds 1"),
        ({"banned": b"a"}, "banned is b'a'"),
        ({"banned": False}, "banned is False"),
        ({"stop": 5}, "stop is 5"),
        ({"stop": 0}, "stop is 0"),
        ({"stop": b""}, "stop is b''"),
        ({"stop": ["a", None]}, "stop holds None"),
        ({"constraint": "abc"}, "must be a function"),
        ({"constraint": lambda text, logits: logits > -2}, "must return"),
        ({"constraint": lambda text, logits: "a"}, "must return"),
        ({"constraint": lambda text, logits: [[1], [1, 2]]}, "must return"),
        ({"length": True}, "length is True"),
        ({"top_k": True}, "top_k is True"),
        ({"top_p": True}, "top_p is True"),
        ({"seed": False}, "seed is False"),
        ({"temperature": "1"}, "temperature is '1'"),
        ({"prompt": ["a"]}, "not list"),
        ({"state": b""}, "expected a State"),
    ],
)
def test_a_wrong_option_gets_our_error(g, options, cause):
    with pytest.raises(CharLSTMError, match=cause):
        g.generate(**options)


@pytest.mark.parametrize(
    "call",
    [
        lambda g: g.complete(boundary=["ab"]),
        lambda g: g.complete(boundary=5),
        lambda g: g.complete(["a"]),
        lambda g: g.complete(n=True),
        lambda g: g.score("a", state=""),
        lambda g: g.score_many(b""),
        lambda g: g.score_many(None),
        lambda g: g.generate_many(5),
        lambda g: g.feed(None, "a"),
        lambda g: g.feed(g.start(), None),
        lambda g: g.feed_many(g.start(), ["a"]),
        lambda g: list(g.score_stream([b"a"])),
        lambda g: list(g.score_stream(5)),
        lambda g: list(g.score_stream([], state=0)),
        lambda g: g.step([[1], [1, 2]], g.start().h, g.start().c),
        lambda g: g.step([1], [[1.0], [1.0, 2.0]], g.start().c),
        lambda g: State.from_bytes("text" * 30),
        lambda g: Generator(b"model.npz"),
        lambda g: Generator(None),
        lambda g: Generator.from_weights({}, "abc"),
    ],
)
def test_a_wrong_argument_gets_our_error(g, call):
    with pytest.raises(CharLSTMError):
        call(g)


@pytest.mark.parametrize("options", [{"device": 0}, {"threads": True}, {"engine": 1}])
def test_a_wrong_placement_gets_our_error(path, options):
    with pytest.raises(CharLSTMError):
        Generator(path, **options)
