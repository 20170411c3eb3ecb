"""Sorted tables of words with weights: the word list, the learnt words and the blocked ones.

A key is a context, a tab and a word, in small letters and UTF-8. The keys that share a beginning
are neighbours, so a span of entries serves as a node of a trie, and its weight is one subtraction.
A table is one vector: its count, its capacity, three columns, and the keys end to end.
"""

from collections.abc import Mapping

import numpy as np

from runtime.engines.native.text import read_character
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import array_at, to_int32, to_int64
from runtime.jit.structs import Bytes, IntVector

Table = IntVector
Span = tuple[int, int, int]  # the first entry, the end, and the bytes that their keys share

COUNT, CAPACITY, _HEADER = range(3)
TAB = ord("\t")
NO_CODE = 0x110000


def table_words(capacity: int, key_bytes: int) -> int:
    return _HEADER + 3 * (capacity + 1) + (key_bytes + 3) // 4


def build_table(entries: Mapping[str, tuple[int, int]]) -> Table:
    """From each key's weight and capitals."""
    ordered = sorted(entries)
    keys = [key.encode() for key in ordered]
    weights, capitals = ([entries[key][column] for key in ordered] for column in range(2))
    starts, totals = np.cumsum([0, *map(len, keys)]), np.cumsum([0, *weights])
    numbers = np.concatenate([[len(keys)] * _HEADER, starts, totals, [*capitals, 0]])
    text = np.frombuffer(b"".join(keys) + bytes(-int(starts[-1]) % 4), np.int32)
    return np.concatenate([numbers.astype(np.int32), text])


@helper
def columns(table: Table) -> tuple[IntVector, IntVector, IntVector, Bytes]:
    """Where each key starts, the weight of all before it, its capitals as bits, and the keys."""
    size = table[CAPACITY] + 1
    numbers, end = array_at(table[_HEADER:], np.int32, (3, size)), _HEADER + 3 * size
    text = array_at(table[end:], np.uint8, (4 * (len(table) - end),))
    return numbers[0], numbers[1], numbers[2], text


@helper
def code_at(table: Table, entry: int, depth: int) -> int:
    """The character so many bytes into a key, or -1 at its end."""
    starts, _, _, text = columns(table)
    place = starts[entry] + depth
    if place >= starts[entry + 1]:
        return -1
    return to_int64(text[place]) if text[place] < 0x80 else read_character(text, place)[0]


@helper
def _first_above(table: Table, low: int, high: int, depth: int, code: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if code_at(table, middle, depth) <= code:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def narrow(table: Table, span: Span, code: int) -> Span:
    """The keys of a span that go on with this character."""
    low, high, depth = span
    low = _first_above(table, low, high, depth, code - 1)
    size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    return low, _first_above(table, low, high, depth, code), depth + size


@helper
def next_code(table: Table, span: Span, after: int) -> int:
    """The lowest character above `after` with which a key goes on, or NO_CODE."""
    low, high, depth = span
    entry = _first_above(table, low, high, depth, after)
    return code_at(table, entry, depth) if entry < high else NO_CODE


@helper
def find(table: Table, key: Bytes) -> Span:
    """The keys that begin with this one. If there are none, the span is where it belongs."""
    span, place = (0, to_int64(table[COUNT]), 0), 0
    while place < len(key):
        code, place = read_character(key, place)
        span = narrow(table, span, code)
    return span


@helper
def is_key(table: Table, span: Span) -> bool:
    """Whether what a span shares is itself a key, which is then its first."""
    return span[0] < span[1] and code_at(table, span[0], span[2]) < 0


@helper
def weight_of(table: Table, low: int, high: int) -> np.int32:
    """Right even where the totals of a large table have wrapped around."""
    totals = columns(table)[1]
    return to_int32(totals[high] - totals[low])


@helper
def add(table: Table, key: Bytes, weight: int) -> int:
    """Add weight to a key, which may be new. Gives its entry, or -1 if there is no room."""
    starts, totals, capitals, text = columns(table)
    span, count = find(table, key), to_int64(table[COUNT])
    entry = span[0]
    if not is_key(table, span):
        if count == table[CAPACITY] or starts[count] + len(key) > len(text):
            return -1
        moved = text[starts[entry] : starts[count] + len(key)]
        for place in range(len(moved) - 1, len(key) - 1, -1):
            moved[place] = moved[place - len(key)]
        for place in range(len(key)):
            moved[place] = key[place]
        for later in range(count, entry - 1, -1):
            starts[later + 1], totals[later + 1] = starts[later] + len(key), totals[later]
            capitals[later + 1] = capitals[later]
        capitals[entry], count = 0, count + 1
        table[COUNT] = count
    for later in range(entry + 1, count + 1):
        totals[later] += weight
    return entry


@helper
def _mentions(key: Bytes, word: Bytes) -> bool:
    """Whether this is the key's word or its context."""
    rest = len(key) - len(word)
    if rest < 1 or len(word) == 0:
        return False
    as_context, as_word = key[len(word)] == TAB, key[rest - 1] == TAB
    for place in range(len(word)):
        as_context = as_context and key[place] == word[place]
        as_word = as_word and key[rest + place] == word[place]
    return as_context or as_word


@helper
def prune(table: Table, halvings: int, word: Bytes) -> None:
    """Halve all weights so many times. Erase those that reach 0, and every mention of a word."""
    starts, totals, capitals, text = columns(table)
    count, kept, start, total = to_int64(table[COUNT]), 0, 0, 0
    for entry in range(count):
        key, weight = text[start : starts[entry + 1]], (totals[entry + 1] - total) >> halvings
        start, total = to_int64(starts[entry + 1]), to_int64(totals[entry + 1])
        if weight > 0 and not _mentions(key, word):
            for place in range(len(key)):
                text[starts[kept] + place] = key[place]
            starts[kept + 1], totals[kept + 1] = starts[kept] + len(key), totals[kept] + weight
            capitals[kept] = capitals[entry]
            kept += 1
    for place in range(starts[kept], start):
        text[place] = 0
    for entry in range(kept, count):
        starts[entry + 1] = totals[entry + 1] = capitals[entry] = 0
    table[COUNT] = kept


@helper
def clear(table: Table, capacity: int) -> None:
    for index in range(len(table)):
        table[index] = 0
    table[CAPACITY] = capacity
