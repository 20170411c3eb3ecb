"""A user's own words: learnt at once, bounded, forgotten without trace, and stored."""

import struct
import zlib
from itertools import islice, product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import CharLSTMError, Keyboard

STORED = Path(__file__).parents[1] / "fixtures/learnt-1/dinner.learnt"
DINNER = "Dinner with Siobhan. Ask Siobhan and Žofia; don’t call 555"
WORDS = ["with", "dinner", "ask", "and", "since", "call", "don't"]


@pytest.fixture(scope="module")
def new(model_of):
    return lambda **options: Keyboard(model_of(), WORDS, **options)


def entries(stored):
    """Each key's weight, read as docs/keyboard.md describes."""
    assert stored[:20] == b"charlstm learnt\0\1\0\0\0"
    assert stored[-4:] == struct.pack("<I", zlib.crc32(stored[:-4]))
    found, place = {}, 20
    while place < len(stored) - 4:
        weight, _, size = struct.unpack_from("<HIH", stored, place)
        found[stored[place + 8 : place + 8 + size].decode()] = weight
        place += 8 + size
    return found


def test_a_word_is_offered_at_once_and_first_after_its_neighbour(new):
    keyboard = new()
    assert "Siobhan" not in dict(keyboard.suggest("si"))
    keyboard.learn(DINNER)
    assert (
        dict(keyboard.suggest("with si"))["Siobhan"] > dict(keyboard.suggest("and si"))["Siobhan"]
    )
    assert keyboard.correct("with sibohan") == "Siobhan"
    assert not any("5" in key for key in entries(keyboard.save_learnt()))


def test_a_capital_that_begins_a_sentence_does_not_stick(new):
    keyboard = new()
    keyboard.learn("Zorp and zorp. Zorp. Dinner with Dinner")
    assert [keyboard.suggest(text)[0].word for text in ("zor", "dinn")] == ["zorp", "dinner"]


def test_forgetting_leaves_no_byte_of_the_word(new):
    keyboard, other = new(), new()
    keyboard.learn("Dinner with Siobhan")
    keyboard.suggest("Ask Siobhan and Siob")
    keyboard.forget("SIOBHAN")
    other.learn("Dinner with")
    other.forget("")
    assert keyboard._compiled.memory.tobytes() == other._compiled.memory.tobytes()


@given(st.lists(st.lists(st.sampled_from(["a", "ab", "b", "é", "with"]), min_size=1), max_size=6))
def test_words_and_pairs_are_counted_and_forgotten(new, sentences):
    keyboard, expected = new(), {}
    keyboard.learn(". ".join(map(" ".join, sentences)))
    for sentence in sentences:
        for before, word in zip([".", *sentence], sentence, strict=False):
            for key, weight in (f"{before}\t{word}", 1), (f"\t{word}", 1 if word in WORDS else 4):
                expected[key] = expected.get(key, 0) + weight
    assert entries(keyboard.save_learnt()) == expected
    keyboard.forget("a")
    kept = {key: weight for key, weight in expected.items() if "a" not in key.split("\t")}
    assert entries(keyboard.save_learnt()) == kept


@pytest.mark.parametrize("length", [4, 32])
def test_a_flood_stays_bounded_and_a_new_name_still_gets_in(new, length):
    keyboard = new()
    keyboard.learn("Marisol " * 20_000)
    keyboard.learn(" ".join(map("".join, islice(product("bcdfghjklmnp", repeat=length), 6000))))
    keyboard.learn("with Siobhan")
    stored = keyboard.save_learnt()
    assert len(stored) < 170_000 and {"\tmarisol", "\tsiobhan"} <= set(entries(stored))
    assert new(learnt=stored).save_learnt() == stored


def test_stored_words_of_version_1_are_restored(new):
    keyboard, restored = new(), new(learnt=STORED.read_bytes())
    keyboard.learn(DINNER)
    for text in ("with ", "ž", "ask si", ""):
        assert restored.suggest(text) == keyboard.suggest(text)
    assert restored.suggest("žo")[0].word == "Žofia"


def test_damaged_bytes_are_refused_and_nothing_is_lost(new):
    stored = STORED.read_bytes()
    keyboard = new(learnt=stored)

    def sealed(content):
        return content + struct.pack("<I", zlib.crc32(content))

    flipped = [
        stored[:at] + bytes([stored[at] ^ 4]) + stored[at + 1 :] for at in range(len(stored))
    ]
    bad_keys = [b"\t\xff", b"no tab", b"a\t", b"\ta\0"]
    forged = [sealed(stored[:-4] + struct.pack("<HIH", 1, 0, len(key)) + key) for key in bad_keys]
    forged += [sealed(stored[:-4] + struct.pack("<HIH", 65535, 0, 2) + b"\ta"), sealed(stored[:-5])]
    for damaged in (*flipped, *forged, *(stored[:size] for size in range(len(stored))), "text"):
        with pytest.raises(CharLSTMError, match=r"damaged|newer release|not str"):
            keyboard.restore_learnt(damaged)
    with pytest.raises(CharLSTMError, match="newer release"):
        keyboard.restore_learnt(sealed(stored[:16] + b"\2" + stored[17:-4]))
    assert keyboard.save_learnt() == stored
