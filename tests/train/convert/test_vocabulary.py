import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.errors import InputError
from train.convert.special_tokens import with_alphabet
from train.convert.vocabulary import fitting, of_corpus, read_as_tutorials_do, read_vocabularies
from train.network.initial import random_weights
from train.network.sizing import Shape

quick = settings(max_examples=40, derandomize=True, deadline=None)


def alphabet_of(tokens):
    return with_alphabet(random_weights(Shape((2,), 2), len(tokens), 0), tokens)[0].alphabet


@quick
@given(st.lists(st.characters() | st.sampled_from("012"), min_size=2, unique=True))
def test_a_list_and_both_maps_mean_the_same(tmp_path_factory, characters):
    path = tmp_path_factory.getbasetemp() / "vocabulary.json"
    numbered = sorted(enumerate(characters), key=lambda pair: pair[1])
    for spelling in (characters, dict(numbered), {char: token for token, char in numbered}):
        path.write_text(json.dumps(spelling))
        assert read_vocabularies(path) == [tuple(characters)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 2, "b": 3}', "no character for token 1"),
        ('{"a": 0, "b": 0}', "no character for token 1"),
        ('["<pad>", "the", "a"]', "'the'"),
        ('["a", "a"]', "twice"),
        ('[["a"], "b", "c"]', "not one character"),
        ("7", "neither"),
        ("abc", "not JSON"),
        ("[" * 100_000, "not JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_vocabulary_is_refused(text, cause, tmp_path):
    (tmp_path / "v.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_vocabularies(tmp_path / "v.json")


@quick
@given(
    st.text("\ufeffae\u0301\r\n中", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "gb18030"])
)
def test_a_corpus_reads_as_with_open(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "corpus.txt"
    path.write_bytes(text.encode(encoding))
    read = read_as_tutorials_do(path, encoding)
    assert read == path.read_bytes().decode(encoding)
    assert of_corpus(read)[0] == tuple(sorted(set(path.read_text(encoding))))


@pytest.mark.parametrize(
    ("characters", "nfc"),
    [
        ("aé中", True),
        ("a\ufe0f", True),
        ("e\u0301", False),
        ("a\u212b", False),
        ("\u1100\u1161", False),
    ],
)
def test_nfc_is_skipped_where_it_would_change_the_tokens(characters, nfc):
    alphabet = alphabet_of(tuple(characters))
    assert alphabet.nfc is nfc
    assert alphabet.decode(alphabet.encode(alphabet.normalize(characters))) == characters


def test_special_tokens_are_found_where_they_lie():
    alphabet = alphabet_of(tuple("\ufffda\n"))
    assert (alphabet.start, alphabet.unknown, alphabet.reset) == (2, 0, None)
    assert (alphabet_of(("a", "b")).start, alphabet_of(("a", "b")).unknown) == (None, None)


def test_choosing_never_guesses():
    abc, cab = tuple("abc"), tuple("cab")
    assert fitting(3, [], [tuple("xy"), cab]) == [cab]
    assert fitting(3, [abc], [cab, abc]) == [abc]
    for given_one, stored, cause in [
        ([], [], "no list"),
        ([], [abc, cab], "disagree"),
        ([abc], [cab], "differs"),
    ]:
        with pytest.raises(InputError, match=cause):
            fitting(3, given_one, stored)
