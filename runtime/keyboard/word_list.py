"""Word lists: UTF-8 text with a word on each line, the commonest first.

A line with tabs holds phrases: a context of one or two words, and after each tab the words of one
level. A word of the first level has half of the probability, and of each further a third as much.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runtime.arguments import each
from runtime.errors import InputError
from runtime.files import PathLike, file_name, read_chunks
from runtime.keyboard import letters
from runtime.keyboard.letters import DIGIT, LONGEST_WORD, SENTENCE_END, kind_of
from runtime.model.alphabet import checked_text, normalize, normalize_stream

Words = PathLike | Iterable[str]  # a file, or the words themselves

MIN_COUNT = 3
MOST_WORDS = 2_000_000

SENTENCE_START = "."  # as a context
FIRST_LEVEL, LEVEL_RATIO, LEVELS = 0.5, 3.0, 10

_FIX = "Give a word a line; `charlstm words` makes such a list from a text"
_NOT_TEXT = re.compile(r"[\0-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_SLIP_RATIO = 50  # a string is a slip of a word that is so many times commoner
_CAPITAL_SHARE = 0.6  # of a word's uses inside sentences
_LONGEST_LINE = 1 << 20  # characters
_LONGEST_SENTENCE = 256  # words


def fold(word: str) -> str:
    return word.translate(letters.lower_cases())


class WordList(NamedTuple):
    words: list[str]
    phrases: dict[tuple[str, str], float]  # a context and a word, and its share after that


def read_word_list(words: Words) -> WordList:
    listed, phrases = [], {}
    for place, line in _entries(words, "words"):
        context, *levels = line.split("\t")
        if not levels:
            listed += _checked(place, line)
            continue
        if not 0 < len(context.split()) <= 2 or len(levels) > LEVELS or _has_digits(levels):
            raise InputError(f"{place} is {line[:40]!r}, which is no word and no phrase. {_FIX}")
        context = " ".join(fold(part) for part in context.split())
        for level, followers in enumerate(levels):
            for word in followers.split():
                phrases[context, fold(word)] = FIRST_LEVEL / LEVEL_RATIO**level
    if not listed:
        raise InputError(f"the word list is empty. {_FIX}")
    return WordList(listed, phrases)


def read_blocked(words: Words) -> list[str]:
    return [word for entry in _entries(words, "blocked words") for word in _checked(*entry)]


def _entries(words: Words, role: str) -> Iterator[tuple[str, str]]:
    """Each line, after its place for a message."""
    if isinstance(words, str | os.PathLike):
        source, lines = file_name(words), _lines(read_chunks(words))
    else:
        source, lines = f"the {role}", map(checked_text, each(role, words))
    for number, line in enumerate(lines, 1):
        if number > MOST_WORDS:
            raise InputError(f"{source} has over {MOST_WORDS:,} entries. Keep the commonest")
        if _NOT_TEXT.search(line):
            raise InputError(f"entry {number:,} of {source} is {line[:40]!a}, not text. {_FIX}")
        yield f"entry {number:,} of {source}", normalize(line).strip()


def _checked(place: str, word: str) -> list[str]:
    """Nothing for a blank line, or for a word that is too long for a keyboard."""
    if len(word.split()) > 1:
        raise InputError(f"{place} is {word[:40]!r}, which is not one word. {_FIX}")
    return [word] if 0 < len(word) <= LONGEST_WORD else []


def _has_digits(fields: Iterable[str]) -> bool:
    """Other tools' lists have a count after each word."""
    return any(map(str.isdigit, "".join(fields)))


def _lines(chunks: Iterable[str]) -> Iterator[str]:
    rest = ""
    for chunk in normalize_stream(chunks):
        *whole, rest = (rest[:_LONGEST_LINE] + chunk).split("\n")
        yield from whole
    yield rest


def common_words(sentences: Iterable[list[str]], min_count: int = MIN_COUNT) -> list[str]:
    """The commonest first, in their usual capitals, without digits or slips."""
    counts: Counter[str] = Counter()
    inside: Counter[str] = Counter()  # a capital that begins a sentence tells nothing
    for sentence in sentences:
        counts.update(sentence)
        inside.update(sentence[1:])

    totals: Counter[str] = Counter()
    inside_totals: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for word in sorted(counts, key=lambda word: -inside[word]):
        totals[folded := fold(word)] += counts[word]
        inside_totals[folded] += inside[word]
        spellings.setdefault(folded, word)
    total = totals.total()
    return [
        spelling
        if inside[spelling := spellings[word]] > _CAPITAL_SHARE * inside_totals[word]
        else word
        for word in sorted(totals, key=lambda word: (-totals[word], word))
        if totals[word] >= min_count
        and len(word) <= LONGEST_WORD
        and DIGIT not in map(kind_of, word)
        and not _is_slip(word, totals, total)
    ]


def sentences(chunks: Iterable[str]) -> Iterator[list[str]]:
    """The words of each, with digits too. A very long sentence comes in parts."""
    sentence: list[str] = []
    for word in _words_and_ends(chunks):
        if not (ends := kind_of(word[0]) == SENTENCE_END):
            sentence.append(word)
        if sentence and (ends or len(sentence) == _LONGEST_SENTENCE):
            yield sentence
            sentence = []
    if sentence:
        yield sentence


def _words_and_ends(chunks: Iterable[str]) -> Iterator[str]:
    pattern, rest = letters.word_pattern(), ""
    for chunk in normalize_stream(chunks):
        text, rest = rest + chunk, ""
        for found in pattern.finditer(text):
            if found.end() >= len(text) - 1:  # it may go on in the next chunk
                rest = text[found.start() :][-2 * LONGEST_WORD :]
                break
            yield found[0]
    yield from pattern.findall(rest)


def _is_slip(word: str, counts: Counter[str], total: int) -> bool:
    """Whether it is far rarer than what it would be with two letters swapped, or with a space.

    Two words are taken to meet by chance. Short strings would too often be words of their own.
    """
    meant = 0.0
    for at in range(1, len(word) if len(word) > 2 else 0):
        meant = max(meant, counts[word[: at - 1] + word[at] + word[at - 1] + word[at + 1 :]])
        if 1 < at < len(word) - 1:
            meant = max(meant, counts[word[:at]] * counts[word[at:]] / total)
    return meant >= _SLIP_RATIO * counts[word]
