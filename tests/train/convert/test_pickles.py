"""Vocabularies as people pickle them, and pickles that are damaged or hostile."""

import pickle
import random
import struct
import tracemalloc
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from runtime.errors import CharLSTMError, InputError
from train.convert import convert

CHARACTERS = list("z\n\\'é中a")
TO_TOKEN = {character: token for token, character in enumerate(CHARACTERS)}
TO_CHARACTER = dict(enumerate(CHARACTERS))
SPELLINGS = {
    "list": CHARACTERS,
    "to token": dict(sorted(TO_TOKEN.items())),
    "to character": TO_CHARACTER,
    "tuple": (set(CHARACTERS), TO_TOKEN, TO_CHARACTER, 100, list(range(7))),
    "dict": {"name": "lstm", "maps": {"stoi": TO_TOKEN}, "counts": Counter("aab"), "loss": 1.5},
    "ordered": OrderedDict(reversed(TO_TOKEN.items())),
    "default": defaultdict(int, TO_TOKEN),
    "numpy scalars": dict(zip(np.array(CHARACTERS), np.arange(7), strict=True)),
    "numpy array": (np.array(CHARACTERS), np.zeros((50, 3), np.float32)),
    "big-endian": np.array(CHARACTERS, ">U2"),
    "numpy objects": np.array(CHARACTERS, object),
}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    model = nn.ModuleList([nn.Embedding(7, 3), nn.LSTM(3, 4), nn.Linear(4, 7)])
    torch.save(model.state_dict(), "model.pt")
    return model


def converted(data, **options):
    Path("vocabulary.pkl").write_bytes(data)
    return convert("model.pt", vocabulary="vocabulary.pkl", **options).checkpoint


def vocabularies(data):
    from train.convert.vocabulary import read_vocabularies

    Path("vocabulary.pkl").write_bytes(data)
    return read_vocabularies("vocabulary.pkl")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_in_each_protocol(spelling, model, last_step):
    tokens = torch.tensor([[0, 5, 2, 6]])
    expected = model[2](model[1](model[0](tokens[0]))[0][-1:]).detach()
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        checkpoint = converted(pickle.dumps(SPELLINGS[spelling], protocol))
        assert list(checkpoint.alphabet.characters) == CHARACTERS
        np.testing.assert_allclose(last_step(checkpoint.weights, tokens)[0], expected, atol=1e-6)


def test_several_dumps_to_one_file():
    data = pickle.dumps(100) + pickle.dumps(TO_TOKEN) + pickle.dumps(TO_CHARACTER)
    assert list(converted(data).alphabet.characters) == CHARACTERS


def test_numpy_values_beside_a_state_dict(model):
    stored = {"net": model.state_dict(), "chars": np.array(CHARACTERS), "loss": np.float64(1.5)}
    torch.save(stored | {"stoi": SPELLINGS["numpy scalars"]}, "model.pt")
    assert list(convert("model.pt").checkpoint.alphabet.characters) == CHARACTERS


PYTHON_2_TEXT = (
    b"(dp0\nS'a'\np1\nI2\nsS'\\n'\np2\nI0\nsS\"'\"\np3\nI1\nsS'\\xe9'\np4\nL6L\n"
    b"sVb\np5\nI3\nsS'c'\np6\nI4\nsS'd'\np7\nI5\ns."
)
PYTHON_2_ORDERED = (
    b"\x80\x02ccollections\nOrderedDict\nq\x00]("
    + b"".join(b"](U\x01%cK%ce" % (byte, token) for token, byte in enumerate(b"\n'abcd\xe9"))
    + b"e\x85R."
)
PYTHON_2_ARRAY = (
    b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    b"(K\x01K\x07\x85cnumpy\ndtype\nU\x02S1K\x00K\x01\x87R(K\x03U\x01|NNNK\x01K\x01K\x00tb"
    b"\x89U\x07\n'abcd\xe9tb."
)
PYTHON_2 = [PYTHON_2_TEXT, PYTHON_2_TEXT.replace(b"\n", b"\r\n"), PYTHON_2_ORDERED, PYTHON_2_ARRAY]


@pytest.mark.parametrize("data", PYTHON_2, ids=["text", "windows", "ordered", "array"])
def test_python_2_strings_are_bytes_of_the_corpus(data, capsys):
    assert "".join(converted(data, encoding="cp1252").alphabet.characters) == "\n'abcdé"
    assert "".join(converted(data).alphabet.characters) == "\n'abcd"
    assert "Left out, as no characters: b'\\xe9'" in capsys.readouterr().err


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: (
            st.lists(inner)
            | st.lists(inner).map(tuple)
            | st.dictionaries(st.text() | st.integers(-(2**63), 2**63), inner | st.binary())
        ),
        max_leaves=12,
    ),
    st.integers(0, pickle.HIGHEST_PROTOCOL),
)
def test_plain_data_reads_as_with_pickle(value, protocol):
    from train.convert.readers.plain_pickle import read_pickles

    assert read_pickles(pickle.dumps(value, protocol)) == [value]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_no_code_is_run_or_imported(protocol, tmp_path, monkeypatch):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    for data, name in [
        (pickle.dumps([CHARACTERS, Touch()], protocol), "io.open"),
        (pickle.dumps(random.Random(), protocol), "random.Random"),
        (b"cplanted\nVocabulary\n)R.", "planted.Vocabulary"),
        (b"(iplanted\nVocabulary\n.", "planted.Vocabulary"),
    ]:
        with pytest.raises(InputError, match=f"pickled _?{name}, .* could run code"):
            converted(data)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (set(CHARACTERS), "a set has no order"),
        (["the", "of", "a"], "'the', which is not one character"),
        ([CHARACTERS, CHARACTERS[::-1]], "lists that disagree"),
        ([bytes([byte]) for byte in range(126, 133)], "model of bytes"),
    ],
)
def test_what_is_no_vocabulary_is_named(value, cause):
    with pytest.raises(InputError, match=cause):
        converted(pickle.dumps(value))


def test_damage_gives_only_our_error():
    from train.convert.readers.plain_pickle import _OPCODES

    chance, refused = random.Random(0), 0
    originals = [pickle.dumps(value, p) for value in SPELLINGS.values() for p in (0, 2, 5)]
    for _ in range(4000):
        data = bytearray(chance.choice(originals + PYTHON_2))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            new = chance.choice([chance.randbytes(1), chance.choice(list(_OPCODES)), b""])
            data[at : at + chance.randint(0, 2)] = new
        try:
            vocabularies(bytes(data))
        except CharLSTMError:
            refused += 1
    assert 2000 < refused < 4000


def repeated(first, call):
    """A pickle that stores `first`, and then runs `call` on it many times."""
    return b"\x80\x02" + first + b"q\x00(" + call * 20_000 + b"l."


LONG_TEXT = b"X" + struct.pack("<I", 10**6) + b"a" * 10**6
BOMBS = {
    "memo index": b"\x80\x02Nr\xff\xff\xff\x7f.",
    "bytearray": b"\x80\x05\x96" + struct.pack("<Q", 2**34) + b".",
    "bytes": b"\x80\x02c__builtin__\nbytes\nJ\xff\xff\xff\x7f\x85R.",
    "array": b"\x80\x02cnumpy\nndarray\nJ\xff\xff\xff\x7f\x85R.",
    "nested key": b"\x80\x02}N" + b"\x85" * 100_000 + b"Ns.",
    "doubled key": b"\x80\x02}N" + b"q\x00h\x00\x86" * 64 + b"Ns.",
    "doubled list": b"\x80\x02N" + b"q\x00h\x00\x86" * 64 + b".",
    "colliding keys": pickle.dumps({n * (2**61 - 1): None for n in range(99)}),
    "copied text": repeated(LONG_TEXT, b"c_codecs\nencode\nh\x00\x85R"),
    "copied dict": repeated(
        pickle.dumps(dict.fromkeys(range(1000)), 2)[2:-1], b"ccollections\nOrderedDict\nh\x00\x85R"
    ),
    "endless": b"\x80\x02" + b"]" * 200_000 + b".",
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_is_refused_in_little_memory(bomb, monkeypatch):
    monkeypatch.setattr("train.convert.readers.plain_pickle.MAX_STEPS", 110_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            vocabularies(BOMBS[bomb])
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
