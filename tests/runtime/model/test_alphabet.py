import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.errors import InputError
from runtime.files import read_text
from runtime.model.alphabet import Alphabet, normalize, normalize_stream

# Pieces that compose or reorder: accents, Hangul, Indic vowel signs, line ends.
TRICKY = "ae\r\n\u0301\u0323\u0327\u1100\u1161\u11a8가\u09c7\u09be\u0b47\u0b57\u212b😀"


@settings(max_examples=500)
@given(st.text(TRICKY, max_size=12), st.lists(st.integers(0, 12)))
def test_a_stream_normalizes_like_the_whole(text, cuts):
    chunks = [text[a:b] for a, b in pairwise([0, *sorted(cuts), 12])]
    assert "".join(normalize_stream(chunks)) == normalize(text)


@given(st.text())
def test_known_characters_round_trip(text):
    alphabet = Alphabet.of(text)
    assert alphabet.decode(alphabet.encode(text)) == text


def test_other_characters_become_the_unknown_one():
    alphabet = Alphabet.of("ab")
    assert alphabet.decode(alphabet.encode("a😀\ud800\0b")) == "a\ufffd\ufffd\ufffdb"


def test_without_an_unknown_character_one_is_refused_by_name():
    with pytest.raises(InputError, match="U\\+00E9, LATIN SMALL LETTER E WITH ACUTE"):
        Alphabet(("a", "b")).encode("aé")


def test_a_vocabulary_that_is_not_nfc_skips_nfc():
    assert Alphabet(("e", "\u0301"), nfc=False).normalize("e\u0301\r\n") == "e\u0301\n"


@pytest.mark.parametrize("characters", [("a",), ("a", "a"), ("a", "bc"), ("a", 1)])
def test_bad_vocabularies_are_refused(characters):
    with pytest.raises(InputError):
        Alphabet(characters)


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-16"])
def test_a_file_as_windows_saves_it_reads_like_a_clean_one(tmp_path, encoding):
    saved = "\ufeff" + unicodedata.normalize("NFD", "café\r\nnaïve\r\n")
    (tmp_path / "t").write_bytes(saved.encode("utf-16-le" if encoding == "utf-16" else "utf-8"))
    assert normalize(read_text(tmp_path / "t", encoding)) == "café\nnaïve\n"


def test_an_undecodable_file_is_named_with_the_position(tmp_path):
    (tmp_path / "ru.txt").write_bytes(b"x" * 300_000 + "привет".encode("cp1251"))
    with pytest.raises(InputError, match=r"ru\.txt.*byte 300,000.*--encoding"):
        read_text(tmp_path / "ru.txt")
    assert read_text(tmp_path / "ru.txt", "cp1251").endswith("привет")
