"""What a keyboard does, for Python and for a library. Each checks its input before it writes.

Arguments are 64-bit integers: the address of the keyboard's memory, that of a text or a buffer,
its size, and then an operation's own.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy import float32 as f32

from runtime.engines.native.keyboard import context, learning, tables
from runtime.engines.native.keyboard.alignment import IMPOSSIBLE, place_taps
from runtime.engines.native.keyboard.context import SPACE, is_valid, word_start
from runtime.engines.native.keyboard.lexicon import Lexicon, kind_of, mapped
from runtime.engines.native.keyboard.memory import (
    COMPLETING,
    CONTEXT,
    KEYS,
    LENGTH,
    MOST_BLOCKED,
    MOST_LEARNT,
    MOST_SUGGESTIONS,
    NAME_LIKE,
    READ,
    STARTED,
    TYPED,
    Memory,
    Parts,
)
from runtime.engines.native.keyboard.prefixes import plant
from runtime.engines.native.keyboard.search import score_as_typed, search
from runtime.engines.native.keyboard.spelling import is_blocked, spell, spells, write_caseless
from runtime.engines.native.softmax import from_key
from runtime.engines.native.statuses import Status
from runtime.engines.native.text import read_character, write_character
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import address_of, array_at, float_to_bits, to_int64
from runtime.jit.structs import Bytes, FloatMatrix
from runtime.keyboard.letters import DIGIT, LONGEST_WORD

Arguments = Any  # int64 [N]

WORD_BYTES = 4 * LONGEST_WORD + 1  # room for a suggestion and a zero
TEXT_READ = 6 * LONGEST_WORD  # characters at the end of a text; no others matter

_STARTED = 0x6B657973
_MOST_BYTES = 2**31 - 1
_FURTHEST = f32(1e6)  # of a coordinate
_OPENING_QUOTES = tuple(map(ord, "'‘’"))
_JOINS_ADDRESS = tuple(map(ord, "@#/\\_."))


class KeyboardOperation(IntEnum):
    """Numbered after the library's other operations."""

    KEYBOARD_START = 16
    LAST_WORD = 17
    SUGGEST = 18
    CORRECT = 19
    LEARN = 20
    FORGET = 21
    BLOCK = 22
    SET_LAYOUT = 23
    SAVE_LEARNT = 24
    RESTORE_LEARNT = 25


@helper
def _erase_typing(memory: Memory) -> None:
    """All that the latest text has left behind."""
    size = (address_of(memory.spelling) - address_of(memory.context) >> 2) + len(memory.spelling)
    words = array_at(memory.context, np.int32, (size,))
    for index in range(size):
        words[index] = 0
    for index in range(READ, len(memory.numbers)):
        memory.numbers[index] = 0


@helper
def _are_points(points: FloatMatrix) -> bool:
    sound = True
    for row in range(len(points)):
        sound = sound and abs(points[row, 0]) < _FURTHEST and abs(points[row, 1]) < _FURTHEST
    return sound


@helper
def _set_layout(lexicon: Lexicon, memory: Memory, keys: Bytes, centres: FloatMatrix) -> int:
    place = count = 0
    while place < len(keys):
        place, count = read_character(keys, place)[1], count + 1
    if not (count == len(centres) and 0 < count <= len(memory.keys) and _are_points(centres)):
        return Status.BAD_POINTS.value
    place, memory.numbers[KEYS] = 0, count
    for key in range(count):
        code, place = read_character(keys, place)
        memory.keys[key] = mapped(lexicon.lower, code)
        memory.centres[key, 0], memory.centres[key, 1] = centres[key, 0], centres[key, 1]
    return 0


@helper
def _start(lexicon: Lexicon, memory: Memory) -> int:
    tables.clear(memory.learnt, MOST_LEARNT)
    tables.clear(memory.blocked, MOST_BLOCKED)
    _erase_typing(memory)
    memory.numbers[STARTED] = _STARTED
    return _set_layout(lexicon, memory, lexicon.default_keys, lexicon.default_centres)


@helper
def _block(lexicon: Lexicon, memory: Memory, word: Bytes) -> int:
    place = count = 0
    while place < len(word):
        code, place = read_character(word, place)
        if code <= SPACE:
            return Status.NOT_A_WORD.value
        memory.spelling[min(count, LONGEST_WORD - 1)], count = code, count + 1
    if not 0 < count <= LONGEST_WORD:  # then it is never suggested anyway
        return 0
    key = memory.key[: write_caseless(lexicon, memory.spelling[:count], memory.key)]
    return Status.TOO_MANY_BLOCKED.value if tables.add(memory.blocked, key, 0) < 0 else 0


@helper
def _prepare(parts: Parts, text: Bytes, start: int, points: FloatMatrix, completing: bool) -> bool:
    """Get ready to search for the word from `start` on. Says whether the points fit it."""
    _, _, _, lexicon, memory = parts
    place, count = start, 0
    while place < len(text):
        code, place = read_character(text, place)
        memory.typed[0, count], memory.typed[1, count] = code, mapped(lexicon.lower, code)
        count += 1
    memory.numbers[TYPED], memory.numbers[COMPLETING] = count, completing
    if not (_are_points(points) and place_taps(lexicon, memory, points)):
        return False
    begins = plant(lexicon, memory, text[:start])
    has_capital = count > 0 and memory.typed[0, 0] != memory.typed[1, 0]
    is_shouted = count > 1 and memory.typed[0, count - 1] != memory.typed[1, count - 1]
    memory.numbers[NAME_LIKE] = has_capital and not (begins or is_shouted)
    context.read_context(parts, text[:start])
    return True


@helper
def _write_spelling(memory: Memory, node: int, output: Bytes, place: int) -> int:
    """Gives the place of the zero after it."""
    for index in range(memory.nodes[node, LENGTH]):
        place = write_character(output, place, to_int64(memory.spelling[index]))
    output[place] = 0
    return place


@helper
def _suggest(parts: Parts, n: int, output: Bytes, results_at: int) -> int:
    """Gives the number of results. Each is an offset in `output`, a size and a score."""
    _, _, _, lexicon, memory = parts
    count = search(parts, n, IMPOSSIBLE * f32(0.5))
    results, used = array_at(results_at, np.int32, (count, 3)), 0
    for place in range(count):
        node = to_int64(memory.found[1, place])
        spell(lexicon, memory, node)
        end = _write_spelling(memory, node, output, used)
        results[place, 0], results[place, 1] = used, end - used
        results[place, 2], used = float_to_bits(from_key(memory.found[0, place])), end + 1
    return count


@helper
def _opens_quotation(text: Bytes) -> bool:
    """Whether an apostrophe or its like begins a word near the end of this text."""
    place, later = len(text), 0
    for _ in range(CONTEXT):
        code, place = context.previous_character(text, place) if place else (SPACE, 0)
        if code <= SPACE and later in _OPENING_QUOTES:
            return True
        later = code
    return False


@helper
def _is_deliberate(lexicon: Lexicon, memory: Memory, before: Bytes) -> bool:
    """A word that is blocked, has a digit, is part of an address, or may end in its apostrophe."""
    word = memory.typed[1, : memory.numbers[TYPED]]
    found = is_blocked(lexicon, memory, word)
    if word[-1] == ord("'"):
        found = found or word[-2] == ord("s") or _opens_quotation(before)
    for place in range(len(word)):
        found = found or kind_of(lexicon, to_int64(word[place])) == DIGIT
    for code in _JOINS_ADDRESS:
        found = found or (len(before) > 0 and before[-1] == code)
    return found


@helper
def _correct(parts: Parts, before: Bytes, output: Bytes) -> int:
    """Gives the size of the replacement, or 0 where the word stays."""
    _, _, _, lexicon, memory = parts
    node = to_int64(memory.numbers[TYPED])
    if node == 0 or _is_deliberate(lexicon, memory, before):
        return 0
    floor, size = score_as_typed(parts), 0
    spell(lexicon, memory, node)  # it may lack the list's capitals
    if not spells(memory, node, memory.typed[0]):
        size = _write_spelling(memory, node, output, 0)
    if search(parts, 1, floor):
        node = to_int64(memory.found[1, 0])
        spell(lexicon, memory, node)
        stays = spells(memory, node, memory.typed[0])
        size = 0 if stays else _write_spelling(memory, node, output, 0)
    return size


@helper
def _answer(
    parts: Parts, text: Bytes, points: FloatMatrix, given: Arguments, completing: bool
) -> int:
    """`given` is the output and its size; for suggestions, then n and the results."""
    n = min(given[2], MOST_SUGGESTIONS) if completing else 1
    if n < 1:
        return Status.BAD_OPTION.value
    if not given[0] or (completing and not given[3]):
        return Status.NULL_POINTER.value
    if np.uint64(given[1]) < np.uint64(n * WORD_BYTES):
        return Status.SHORT_BUFFER.value
    output = array_at(given[0], np.uint8, (n * WORD_BYTES,))
    start, length = word_start(parts[3], text, LONGEST_WORD + 2)
    if length > LONGEST_WORD:
        return 0
    if not _prepare(parts, text, start, points, completing):
        return Status.BAD_POINTS.value
    if completing:
        return _suggest(parts, n, output, given[3])
    return _correct(parts, text[:start], output)


@helper
def run(parts: Parts, operation: int, given: Arguments) -> int:
    _, _, _, lexicon, memory = parts
    if np.uint64(given[2]) > np.uint64(_MOST_BYTES):
        return Status.BAD_OPTION.value
    text = array_at(given[1], np.uint8, (given[2],))
    if len(text) and not given[1]:
        return Status.NULL_POINTER.value
    if operation == KeyboardOperation.LAST_WORD.value:
        return len(text) - word_start(lexicon, text, _MOST_BYTES)[0]
    if not given[0]:
        return Status.NULL_POINTER.value
    if operation == KeyboardOperation.KEYBOARD_START.value:
        return _start(lexicon, memory)
    if memory.numbers[STARTED] != _STARTED:
        return Status.NOT_STARTED.value
    if operation == KeyboardOperation.SAVE_LEARNT.value:
        return learning.save(lexicon, memory, text)
    if operation == KeyboardOperation.RESTORE_LEARNT.value:
        return learning.restore(lexicon, memory, text)

    is_search = operation <= KeyboardOperation.CORRECT.value
    if not is_valid(text, TEXT_READ if is_search else _MOST_BYTES):
        return Status.INVALID_UTF8.value
    if operation == KeyboardOperation.LEARN.value:
        learning.learn(lexicon, memory, text)
        return 0
    if operation == KeyboardOperation.FORGET.value:
        learning.forget(lexicon, memory, text)
        _erase_typing(memory)
        return 0
    if operation == KeyboardOperation.BLOCK.value:
        return _block(lexicon, memory, text)
    if np.uint64(given[4]) > np.uint64(_MOST_BYTES):
        return Status.BAD_POINTS.value
    points = array_at(given[3], f32, (given[4], 2))
    if len(points) and not given[3]:
        return Status.NULL_POINTER.value
    if is_search:
        return _answer(parts, text, points, given[5:], operation == KeyboardOperation.SUGGEST.value)
    return _set_layout(lexicon, memory, text, points)
