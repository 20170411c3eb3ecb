"""Which character each of a foreign model's tokens stands for."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runtime.alphabet import LINE_BREAK, UNKNOWN, Alphabet, normalize
from runtime.errors import InputError
from runtime.files import PathLike, read_text
from runtime.limits import MAX_VOCABULARY, check_range

Characters = tuple[str, ...]

_BYTE_ORDER_MARK = "\ufeff"


def in_token_order(value: Any) -> Characters:
    """The characters of a list, of a string, or of a map to or from token numbers."""
    if isinstance(value, Mapping):
        if all(type(token) is int for token in value.values()):
            pairs = [(str(token), character) for character, token in value.items()]
        else:
            pairs = [(str(token), character) for token, character in value.items()]
        by_token = dict(pairs)
        for token in range(len(pairs)):
            if str(token) not in by_token:
                raise InputError(f"the map has no character for token {token}")
        value = [by_token[str(token)] for token in range(len(pairs))]
    if not isinstance(value, list | tuple | str):
        raise InputError("it is neither a list of characters nor a map")
    check_range("the vocabulary's size", len(value), 2, MAX_VOCABULARY)  # a string may be a corpus
    return Alphabet(tuple(value)).characters


def read_vocabulary(path: PathLike) -> Characters:
    try:
        return in_token_order(json.loads(read_text(path)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Write it with json.dump") from None
    except InputError as error:
        if not Path(path).is_file():
            raise
        raise InputError(
            f"cannot use {path}: {error}. Give one character for each token from 0 up, with "
            '"\\ufffd" for a padding or unknown token'
        ) from None


def read_as_tutorials_do(path: PathLike, encoding: str | None) -> str:
    """What open(path).read() gives: line ends as \\n, a byte-order mark kept, no NFC."""
    text = normalize(read_text(path, encoding), nfc=False)
    if Path(path).is_file():
        with Path(path).open(encoding=encoding or "utf-8") as file:
            if file.read(1) == _BYTE_ORDER_MARK:
                return _BYTE_ORDER_MARK + text
    return text


def choose(size: int, given: Characters | None, stored: Sequence[Characters]) -> Characters:
    """The vocabulary for a model of `size` tokens, from the user's and those in its file."""
    fitting = [characters for characters in stored if len(characters) == size]
    if given is None:
        if len(fitting) == 1:
            return fitting[0]
        cause = "lists that disagree" if fitting else f"no list of the model's {size} characters"
        raise InputError(
            f"the model's file holds {cause}. Give the vocabulary with --vocabulary FILE.json, "
            "or with --vocabulary-from CORPUS if it was sorted(set(text))"
        )
    if len(given) != size:
        raise InputError(
            f"the vocabulary has {len(given)} characters, but the model predicts {size}. Give "
            "the list that it was trained with, or the corpus after the same lower-casing or "
            "cleaning"
        )
    if fitting and given not in fitting:
        raise InputError(
            "the vocabulary differs from the one in the model's file. Leave it out to use the "
            "file's own, and give any corpus with --text"
        )
    return given


def alphabet_of(characters: Characters) -> Alphabet:
    token_of = {character: token for token, character in enumerate(characters)}
    start, unknown = token_of.get(LINE_BREAK), token_of.get(UNKNOWN)
    return Alphabet(characters, start, unknown, nfc=_survives_nfc(characters))


def _survives_nfc(characters: Characters) -> bool:
    """Whether NFC leaves these characters, and each followed by any mark among them, as is."""
    marks = (
        character
        for character in characters
        if unicodedata.category(character).startswith("M") or "\u1160" <= character <= "\u11ff"
    )
    return all(
        unicodedata.is_normalized("NFC", joint.join(characters) + joint) for joint in (" ", *marks)
    )
