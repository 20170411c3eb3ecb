"""The text before the caret: its last word, and the model's state before that word.

Nothing here reads further back than `CONTEXT` characters and a word, whatever the text's length.
"""

from numpy import float32 as f32

from runtime.engines.native import decoding
from runtime.engines.native.keyboard.lexicon import Lexicon, kind_of, mapped
from runtime.engines.native.keyboard.memory import CONTEXT, READ, Parts
from runtime.engines.native.keyboard.tables import TAB
from runtime.engines.native.text import INVALID, find_token, read_character, write_character
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import to_int64
from runtime.jit.structs import Bytes
from runtime.keyboard.letters import APOSTROPHE, LETTER, LONGEST_WORD, SENTENCE_END
from runtime.keyboard.word_list import SENTENCE_START

SPACE, _LINE_BREAK = ord(" "), ord("\n")
_SENTENCE_START = ord(SENTENCE_START)
_LEAST_CONTEXT = 40


@helper
def previous_character(text: Bytes, end: int) -> tuple[int, int]:
    """The code point that ends at this place, or INVALID, and where it begins."""
    place = end - 1
    while place > max(0, end - 4) and text[place] & 0xC0 == 0x80:
        place -= 1
    code, after = read_character(text[:end], place)
    return code if after == end else INVALID, place


@helper
def is_valid(text: Bytes, most: int) -> bool:
    """Whether so many characters at its end are UTF-8."""
    code, place = 0, len(text)
    while place > 0 and most > 0 and code != INVALID:
        code, place = previous_character(text, place)
        most -= 1
    return code != INVALID


@helper
def word_start(lexicon: Lexicon, text: Bytes, most: int) -> tuple[int, int]:
    """Where the word that ends the text begins, and its length, counting up to `most`.

    An apostrophe before it is a quotation mark.
    """
    place, start, seen, length = len(text), len(text), 0, 0
    while place > 0 and seen < most:
        code, place = previous_character(text, place)
        kind, seen = kind_of(lexicon, code), seen + 1
        if kind < LETTER:
            break
        if kind != APOSTROPHE:
            start, length = place, seen
    return start, length


@helper
def write_small(lexicon: Lexicon, word: Bytes, key: Bytes, size: int) -> tuple[int, int]:
    """Append a word to a key in small letters. Gives the key's size and the word's capitals."""
    place = count = capitals = 0
    while place < len(word):
        code, place = read_character(word, place)
        small = mapped(lexicon.lower, code)
        size, capitals = write_character(key, size, small), capitals | (small != code) << count
        count += 1
    return size, capitals


@helper
def write_context(lexicon: Lexicon, before: Bytes, key: Bytes) -> tuple[int, int]:
    """Begin a key with the last word of this text, or the mark of a sentence's start, and a tab.

    Gives the size, or 0 where there is neither, and where the word starts, or -1.
    """
    end, kind = len(before), SENTENCE_END
    for _ in range(LONGEST_WORD):
        code, place = previous_character(before, end) if end else (_LINE_BREAK, 0)
        kind = kind_of(lexicon, code)
        if kind == SENTENCE_END or LETTER <= kind < APOSTROPHE:
            break
        end = place
    if kind == SENTENCE_END:
        key[0], key[1] = _SENTENCE_START, TAB
        return 2, -1
    start, length = word_start(lexicon, before[:end], LONGEST_WORD + 2)
    if not 0 < length <= LONGEST_WORD:
        return 0, -1
    size, _ = write_small(lexicon, before[start:end], key, 0)
    key[size] = TAB
    return size + 1, start


@helper
def _token_for(parts: Parts, code: int) -> int:
    """The nearest that the model has: the other case, or for punctuation a space or line break."""
    _, _, vocabulary, lexicon, _ = parts
    kind, token = kind_of(lexicon, code), find_token(vocabulary, code)
    if token < 0:
        token = find_token(vocabulary, mapped(lexicon.lower, code))
    if token < 0:
        token = find_token(vocabulary, mapped(lexicon.upper, code))
    if token < 0 and kind < LETTER:
        token = find_token(vocabulary, _LINE_BREAK if kind == SENTENCE_END else SPACE)
    return token if token >= 0 else vocabulary.unknown


@helper
def _window_start(parts: Parts, text: Bytes) -> int:
    """Where the model begins to read: at the text's start, at a reset, or else at a word.

    That is the longest word in the window's far part. It stays the same for many keystrokes, so
    the state is seldom read anew, and yet the result depends on the text alone.
    """
    model, _, _, lexicon, _ = parts
    place, start, run, longest = len(text), len(text), 0, 0
    for seen in range(CONTEXT):
        if place == 0:
            return 0
        code, before = previous_character(text, place)
        if model.reset >= 0 and _token_for(parts, code) == model.reset:
            return place
        in_word = kind_of(lexicon, code) >= LETTER
        if seen <= _LEAST_CONTEXT or (not in_word and run > longest):
            start, longest = place, run if seen > _LEAST_CONTEXT else 0
        place, run = before, run + 1 if in_word else 0
    return start


@helper
def read_context(parts: Parts, text: Bytes) -> None:
    """Bring the first node's state to the end of this text."""
    model, scratch, vocabulary, _, memory = parts
    read, wanted = memory.context[0], memory.context[1]
    wanted[0], count = vocabulary.start, 0 if vocabulary.start < 0 else 1
    space, place, separated = find_token(vocabulary, SPACE), _window_start(parts, text), True
    while place < len(text):
        code, place = read_character(text, place)
        token = _token_for(parts, code)
        if separated and token == space:
            continue
        separated = token == space or token == find_token(vocabulary, _LINE_BREAK)
        if token >= 0:
            wanted[count], count = token, count + 1

    done = to_int64(memory.numbers[READ]) if memory.numbers[READ] <= count else 0
    for index in range(count):
        done = 0 if index < done and read[index] != wanted[index] else done
        read[index] = wanted[index]
    h, c, log_probs = memory.h[:1], memory.c[:1], memory.log_probs[:1]
    for index in range(h.shape[1] if done == 0 else 0):
        h[0, index] = c[0, index] = f32(0)
    for index in range(log_probs.shape[1] if done == 0 else 0):
        log_probs[0, index] = vocabulary.logs[1]
    decoding.feed(model, scratch, read[done:count], log_probs, h, c, h[0, :0], decoding.LOG_PROBS)
    memory.numbers[READ] = count
