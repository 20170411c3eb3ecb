"""Which character each of a foreign model's tokens stands for."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from runtime.errors import InputError
from runtime.files import PathLike, read_model_bytes, read_text
from runtime.limits import MAX_VOCABULARY, check_range
from runtime.model.alphabet import UNKNOWN, normalize
from train.convert.parts import Refusal
from train.convert.readers.plain_pickle import HoldsCode, is_pickle, read_pickles
from train.convert.special_tokens import ForeignToken, role

Vocabulary = tuple[ForeignToken, ...]

_BYTE_ORDER_MARK = "\ufeff"
_MAX_FILE_BYTES = 1 << 25
_TOO_MUCH = "holds far more than a vocabulary. Save the vocabulary alone"
_MOST_SEARCHED = 1_000_000  # elements; a file may refer to one list any number of times


def read_vocabularies(path: PathLike, encoding: str | None = None) -> list[Vocabulary]:
    """Those in a JSON file or a pickle. `encoding` is that of Python 2's strings."""
    if not Path(path).is_file():  # a pipe, or a mistake that read_text explains
        data = read_text(path).encode()
    elif Path(path).stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} {_TOO_MUCH}")
    else:
        data = read_model_bytes(path, _MAX_FILE_BYTES)
    try:
        stored = read_pickles(data) if is_pickle(data) else [json.loads(data)]
    except HoldsCode as error:
        raise InputError(
            f"cannot use {path}: {error}. Save the list or dict of characters alone, such as a "
            "Tokenizer's word_index"
        ) from None
    except Refusal as error:
        raise InputError(f"cannot use {path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not JSON or a pickle ({error}). Write it with json.dump or pickle.dump"
        ) from None
    if found := vocabularies_in(stored, encoding):
        return found
    containers = [value for value in _containers(stored) if value is not stored]
    containers = [value for value in containers if not isinstance(value, str | bytes)]
    try:
        in_token_order(max(containers, key=len, default=stored[0]), encoding)
    except InputError as error:
        raise InputError(
            f"cannot use {path}: {error}. Give one character for each token, or a name such as "
            "<pad>, <s>, </s> or <unk>"
        ) from None
    raise InputError(f"{path} {_TOO_MUCH}")


def vocabularies_in(stored: Any, encoding: str | None = None) -> list[Vocabulary]:
    """Each different one, at any depth."""
    found: dict[Vocabulary, None] = {}
    for value in _containers(stored):
        with suppress(InputError):
            found[in_token_order(value, encoding)] = None
    return list(found)


def in_token_order(value: Any, encoding: str | None = None) -> Vocabulary:
    """The tokens of a list, of a string, or of a map to or from token numbers."""
    if not isinstance(value, Mapping | Sequence):
        raise InputError("it is neither a list of characters nor a map, and a set has no order")
    check_range("the vocabulary's size", len(value), 2, MAX_VOCABULARY)  # a string may be a corpus
    if isinstance(value, Mapping):
        value = _listed(value)
    elif isinstance(value, bytes):
        value = [bytes([byte]) for byte in value]
    tokens = tuple(_token(entry, encoding) for entry in value)
    characters = [token for token in tokens if role(token) == "character"]
    if 3 * sum(isinstance(token, bytes) for token in tokens) > len(tokens):
        raise InputError(
            f"its tokens are bytes that are no characters in {encoding or 'UTF-8'}. A model of "
            "bytes converts only if --encoding names an encoding of one byte a character"
        )
    if not characters:
        raise InputError("it holds no character")
    if len(set(characters)) < len(characters):
        raise InputError("it holds a character twice")
    return tokens


def read_as_tutorials_do(path: PathLike, encoding: str | None) -> str:
    """What open(path, newline="").read() gives: a byte-order mark kept, and no NFC."""
    text = read_text(path, encoding)
    if Path(path).is_file():
        with Path(path).open(encoding=encoding or "utf-8") as file:
            if file.read(1) == _BYTE_ORDER_MARK:
                return _BYTE_ORDER_MARK + text
    return text


def of_corpus(text: str) -> list[Vocabulary]:
    """sorted(set(text)) as it is and in lower case, each with \\r turned into \\n and kept."""
    sets = (set(text), set(text.lower()))
    kept = ["".join(characters) for characters in sets]
    variants = (*(normalize(characters, nfc=False) for characters in kept), *kept)
    return list(dict.fromkeys(tuple(sorted(set(variant))) for variant in variants))


def fitting(
    size: int, given: Sequence[Vocabulary], stored: Sequence[Vocabulary]
) -> list[Vocabulary]:
    """Those of the user's, or else of the model's own file, that have `size` tokens."""
    given_fit, stored_fit = ([v for v in found if len(v) == size] for found in (given, stored))
    if given and stored_fit:
        agreed = [own for own in stored_fit if _characters(own) in map(_characters, given)]
        if not agreed:
            raise InputError(
                "the vocabulary differs from the one in the model's file. Leave it out to use the "
                "file's own, and give any corpus with --text"
            )
        return [tokens for tokens in given_fit if tokens in agreed] or agreed
    if not given and len(stored_fit) != 1:
        cause = "lists that disagree" if stored_fit else f"no list of the model's {size} characters"
        raise InputError(
            f"the model's file holds {cause}. Give the vocabulary with --vocabulary FILE, "
            "or with --vocabulary-from CORPUS if it was sorted(set(text))"
        )
    return given_fit or stored_fit


def completed(tokens: Vocabulary, size: int) -> Iterator[tuple[Vocabulary, str]]:
    """The usual ways in which code adds tokens of its own to reach `size`, each in words."""
    if len(tokens) + 1 == size:
        yield (UNKNOWN, *tokens), "token 0 is the unknown one, as with Keras's StringLookup"
        yield (*tokens, UNKNOWN), "the last token is the unknown one"
    if len(tokens) + 2 == size:
        yield (None, UNKNOWN, *tokens), "tokens 0 and 1 are padding and the unknown one"


def with_gap(given: Sequence[Vocabulary], size: int) -> Iterator[Vocabulary]:
    """Each that is a little short, filled up after its space: where rare signs are sorted."""
    for tokens in given:
        if 0 < (missing := size - len(tokens)) <= 2 and " " in tokens[:-1]:
            cut = tokens.index(" ") + 1
            yield (*tokens[:cut], *[None] * missing, *tokens[cut:])


def _characters(tokens: Vocabulary) -> list[ForeignToken]:
    return [token for token in tokens if role(token) == "character"]


def _containers(stored: Any) -> Iterator[Any]:
    """Each map, list and string that could be a vocabulary, once, and the shallow ones first."""
    waiting, seen, room = deque([stored]), set(), _MOST_SEARCHED
    while waiting and room > 0:
        value = waiting.popleft()
        if not isinstance(value, Mapping | Sequence) or id(value) in seen:
            continue
        seen.add(id(value))
        if len(value) <= MAX_VOCABULARY:
            room -= len(value)
            yield value
            waiting += _children(value)


def _children(value: Any) -> Iterable[Any]:
    """What a container holds, except for its tokens: a word is not a string of characters."""
    if isinstance(value, Mapping):
        return (child for key, child in value.items() if not _is_numbered_token(key, child))
    if not isinstance(value, list | tuple):
        return ()
    return () if len(value) > 1 and all(isinstance(v, str | bytes) for v in value) else value


def _is_numbered_token(key: Any, child: Any) -> bool:
    is_number = isinstance(key, int) or (isinstance(key, str) and key.isdigit())
    return is_number and isinstance(child, str | bytes)


def _listed(mapping: Mapping[Any, Any]) -> list[Any]:
    if all(type(number) is int for number in mapping.values()):
        pairs = [(number, entry) for entry, number in mapping.items()]
    else:
        pairs = list(mapping.items())
    # JSON's keys are strings. Keras's Tokenizer counts from 1, and leaves 0 for padding.
    by_number = {
        str(number): entry
        for number, entry in pairs
        if isinstance(number, str) or (isinstance(number, int) and 0 <= number <= MAX_VOCABULARY)
    }
    size = len(pairs) + ("0" not in by_number)
    for number in range(1, size):
        if str(number) not in by_number:
            raise InputError(f"the map has no character for token {number}")
    return [by_number.get(str(number)) for number in range(size)]


def _token(entry: Any, encoding: str | None) -> ForeignToken:
    if isinstance(entry, bytes) and len(entry) <= 64:
        try:
            entry = entry.decode("ascii" if entry.isascii() else encoding or "utf-8")
        except (LookupError, UnicodeError):
            return entry
    if entry is not None and not isinstance(entry, str):
        raise InputError(f"it holds a {type(entry).__name__}, which is not one character")
    if role(entry) is None:
        raise InputError(f"it holds {str(entry)[:40]!r}, which is not one character")
    return entry
