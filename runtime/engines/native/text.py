"""UTF-8 to tokens and back, compiled into a library."""

from typing import Any

import numpy as np

from runtime.decode.completion import Boundary
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import array_at, to_int64
from runtime.jit.structs import Bytes, FloatVector, IntVector, ShortVector, Struct
from runtime.model.alphabet import Alphabet, code_points

EXTENDS, ENDS, CLOSES = range(3)  # what a character does to a word
INVALID = -1


class Vocabulary(Struct):
    codes: IntVector  # each token's code point
    by_code: ShortVector  # the tokens, in order of code point
    roles: Bytes
    start: int  # these two are tokens, or -1
    unknown: int
    widest: int  # bytes of a character that can be generated
    logs: FloatVector  # one character's share of the unknown token; 1 / the vocabulary's size


vocabulary_at = Vocabulary.opener()


def vocabulary_fields(alphabet: Alphabet) -> dict[str, Any]:
    codes, word = code_points("".join(alphabet.characters)), Boundary.of(alphabet, None)
    written = (c for token, c in enumerate(alphabet.characters) if token != alphabet.unknown)
    return {
        "codes": codes,
        "by_code": np.argsort(codes),
        "roles": np.select([word.ends == 0, word.closes == 1], [ENDS, CLOSES], EXTENDS),
        "start": -1 if alphabet.start is None else alphabet.start,
        "unknown": -1 if alphabet.unknown is None else alphabet.unknown,
        "widest": max(len(character.encode()) for character in written),
        "logs": np.array([alphabet.log_shares.min(), alphabet.uniform_log_probs[0]]),
    }


@helper
def length_of(address: int) -> int:
    """Of a C string, or 0 for a null pointer."""
    length = 0
    while address and array_at(address + length, np.uint8, (1,))[0]:
        length += 1
    return length


@helper
def read_character(text: Bytes, place: int) -> tuple[int, int]:
    """The code point at this place, or INVALID, and the place after it. Any line end is \\n."""
    lead = to_int64(text[place])
    if lead == ord("\r"):
        is_pair = place + 1 < len(text) and text[place + 1] == ord("\n")
        return ord("\n"), place + 1 + is_pair
    if lead < 0x80:
        return lead, place + 1
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    if not 0xC2 <= lead <= 0xF4 or place + size > len(text):
        return INVALID, place
    code = lead & (0x7F >> size)
    for index in range(place + 1, place + size):
        if text[index] & 0xC0 != 0x80:
            return INVALID, place
        code = code << 6 | text[index] & 0x3F
    is_scalar = code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF
    return (code if is_scalar and _size_of(code) == size else INVALID), place + size


@helper
def _size_of(code: int) -> int:
    return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)


@helper
def write_character(text: Bytes, place: int, code: int) -> int:
    """Gives the place after it."""
    size = _size_of(code)
    for index in range(1, size):
        text[place + size - index] = 0x80 | code & 0x3F
        code >>= 6
    text[place] = code | (0xF00 >> size if size > 1 else 0)
    return place + size


@helper
def find_token(vocabulary: Vocabulary, code: int) -> int:
    """Or -1."""
    low, high = 0, len(vocabulary.codes) - 1
    while low < high:
        middle = (low + high) >> 1
        if vocabulary.codes[vocabulary.by_code[middle]] < code:
            low = middle + 1
        else:
            high = middle
    token = to_int64(vocabulary.by_code[low])
    return token if vocabulary.codes[token] == code else -1


@helper
def mark(vocabulary: Vocabulary, address: int, marks: Bytes) -> int:
    """Mark just the tokens of a C string's characters. Gives how many it found, or INVALID."""
    text = array_at(address, np.uint8, (length_of(address),))
    for token in range(len(marks)):
        marks[token] = 0
    place = found = 0
    while place < len(text):
        code, place = read_character(text, place)
        if code == INVALID:
            return INVALID
        token = find_token(vocabulary, code)
        if token >= 0:
            marks[token] = 1
            found += 1
    return found
