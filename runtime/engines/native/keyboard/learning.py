"""A user's own words: counted alone and after the word before, forgotten, stored and restored.

Stored, they are a magic and a version, the entries in order, and a CRC-32. An entry is its weight,
its capitals and its key's size, in 2, 4 and 2 bytes with the lowest first, and then the key.
"""

from runtime.engines.native.checksum import (
    CHECKSUM_BYTES,
    append_checksum,
    is_intact,
    read_number,
    write_number,
)
from runtime.engines.native.keyboard import tables
from runtime.engines.native.keyboard.context import write_context, write_small
from runtime.engines.native.keyboard.lexicon import Lexicon, kind_of
from runtime.engines.native.keyboard.memory import LEARNT_BYTES, MOST_LEARNT, Memory
from runtime.engines.native.keyboard.tables import COUNT, TAB
from runtime.engines.native.statuses import Status
from runtime.engines.native.text import read_character
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import to_int64
from runtime.jit.structs import Bytes
from runtime.keyboard.letters import APOSTROPHE, DIGIT, LETTER, LONGEST_WORD

_MAGIC, _VERSION = int.from_bytes(b"charlstm", "little"), 1
_KIND = int.from_bytes(b" learnt\0", "little")
_HEADER_BYTES, _ENTRY_BYTES = 20, 8
MOST_STORED_BYTES = _HEADER_BYTES + _ENTRY_BYTES * MOST_LEARNT + LEARNT_BYTES + CHECKSUM_BYTES

_MOST_WEIGHT = 60_000  # of all entries. It fits the stored form, and keeps the counts recent
_UNLISTED_WEIGHT = 4  # the model knows nothing of such a word, and it should outlast some halvings
_REPEATED_WEIGHT = 192  # the least of a name that is used again, to compete with common words


@helper
def next_word(lexicon: Lexicon, text: Bytes, place: int) -> tuple[int, int, bool]:
    """Its start and end, and whether it may be learnt. A word with a digit may be private."""
    start, end, length, seen, has_digit = len(text), len(text), 0, 0, False
    while place < len(text):
        code, after = read_character(text, place)
        kind = kind_of(lexicon, code)
        if kind < LETTER and seen:
            break
        if kind == APOSTROPHE:
            seen += seen > 0
        elif kind >= LETTER:
            start, end, seen = start if seen else place, after, seen + 1
            length, has_digit = seen, has_digit or kind == DIGIT
        place = after
    return start, end, 0 < length <= LONGEST_WORD and not has_digit


@helper
def _count(table: tables.Table, key: Bytes, weight: int) -> int:
    """Gives the key's entry. Where the table is full, all weights halve, and the least fade out."""
    entry = -1
    while entry < 0:
        if tables.weight_of(table, 0, to_int64(table[COUNT])) + weight <= _MOST_WEIGHT:
            entry = tables.add(table, key, weight)
        if entry < 0:
            tables.prune(table, 1, key[:0])
    return entry


@helper
def learn(lexicon: Lexicon, memory: Memory, text: Bytes) -> None:
    key, table, end, follows_word = memory.key, memory.learnt, 0, True
    while end < len(text):
        start, end, may_learn = next_word(lexicon, text, end)
        if may_learn:
            context, last_start = write_context(lexicon, text[:start], key)
            begins = context > 0 and last_start < 0
            key[max(context - 1, 0)] = TAB
            size, capitals = write_small(lexicon, text[start:end], key, max(context, 1))
            if context and (follows_word or begins):
                _count(table, key[:size], 1)
            alone = key[max(context - 1, 0) : size]
            is_listed = tables.is_key(lexicon.words, tables.find(lexicon.words, alone))
            span = tables.find(table, alone)
            is_new, weight = not tables.is_key(table, span), 1
            if lexicon.has_list and not is_listed:
                earlier = (
                    _REPEATED_WEIGHT if is_new else tables.weight_of(table, span[0], span[0] + 1)
                )
                weight = max(_UNLISTED_WEIGHT, (_REPEATED_WEIGHT - earlier) * (capitals != 0))
            entry = _count(table, alone, weight)
            if is_new or not begins:  # a capital that begins a sentence tells little
                tables.columns(table)[2][entry] = capitals
        follows_word = may_learn


@helper
def forget(lexicon: Lexicon, memory: Memory, text: Bytes) -> None:
    end = 0
    while end < len(text):
        start, end, may_learn = next_word(lexicon, text, end)
        if may_learn:
            size, _ = write_small(lexicon, text[start:end], memory.key, 0)
            tables.prune(memory.learnt, 0, memory.key[:size])


@helper
def save(lexicon: Lexicon, memory: Memory, stored: Bytes) -> int:
    starts, totals, capitals, text = tables.columns(memory.learnt)
    count = memory.learnt[COUNT]
    if len(stored) < _HEADER_BYTES + _ENTRY_BYTES * count + starts[count] + CHECKSUM_BYTES:
        return Status.SHORT_BUFFER.value
    place = write_number(stored, write_number(stored, 0, 8, _MAGIC), 8, _KIND)
    place = write_number(stored, place, 4, _VERSION)
    for entry in range(count):
        place = write_number(stored, place, 2, totals[entry + 1] - totals[entry])
        place = write_number(stored, place, 4, to_int64(capitals[entry]))
        place = write_number(stored, place, 2, starts[entry + 1] - starts[entry])
        for index in range(starts[entry], starts[entry + 1]):
            stored[place], place = text[index], place + 1
    return append_checksum(lexicon.crc_table, stored, place)


@helper
def _is_key(key: Bytes) -> bool:
    """UTF-8 with one tab, a word after it, and no space or other control character."""
    place = tabs = code = 0
    while place < len(key):
        code, place = read_character(key, place)
        if code <= ord(" ") and code != TAB:
            return False
        tabs += code == TAB
    return tabs == 1 and code != TAB


@helper
def restore(lexicon: Lexicon, memory: Memory, stored: Bytes) -> int:
    """Checks all entries, and only then replaces what was learnt."""
    end, damaged = len(stored) - CHECKSUM_BYTES, Status.DAMAGED_WORDS.value
    if (
        end < _HEADER_BYTES
        or read_number(stored, 0, 8) != _MAGIC
        or read_number(stored, 8, 8) != _KIND
    ):
        return damaged
    if read_number(stored, 16, 4) > _VERSION:
        return Status.NEWER_WORDS.value
    if len(stored) > MOST_STORED_BYTES or not is_intact(lexicon.crc_table, stored):
        return damaged
    for checked in range(2):
        if checked:
            tables.clear(memory.learnt, MOST_LEARNT)
        place, count, total = _HEADER_BYTES, 0, 0
        while place + _ENTRY_BYTES <= end:
            weight, capitals = read_number(stored, place, 2), read_number(stored, place + 2, 4)
            start = place + _ENTRY_BYTES
            place, count, total = (
                start + read_number(stored, place + 6, 2),
                count + 1,
                total + weight,
            )
            if place > end or weight == 0 or not _is_key(stored[start:place]):
                return damaged
            if checked:
                entry = tables.add(memory.learnt, stored[start:place], weight)
                tables.columns(memory.learnt)[2][entry] = capitals
        key_bytes = end - _HEADER_BYTES - _ENTRY_BYTES * count
        if place != end or count > MOST_LEARNT or key_bytes > LEARNT_BYTES or total > _MOST_WEIGHT:
            return damaged
    return 0
