"""What a keyboard needs to know of characters: which make up words, and their cases."""

import re
import unicodedata
from functools import cache
from itertools import groupby, pairwise

OTHER, SENTENCE_END, LETTER, DIGIT, APOSTROPHE = range(5)  # the last three make up words

LONGEST_WORD = 32  # characters, so that a word's capitals are the bits of one integer

_KINDS = {
    **dict.fromkeys("\n\r.!?…։؟।。！？", SENTENCE_END),
    **dict.fromkeys("\u200c\u200d", LETTER),  # the joiners of Persian and Indic spelling
    **dict.fromkeys("'’", APOSTROPHE),
}
_CATEGORIES = {"L": LETTER, "M": LETTER, "N": DIGIT}
_END_OF_ALPHABETS = 0x1F000  # symbols and ideographs follow


def kind_of(character: str) -> int:
    if "\ufe00" <= character <= "\ufe0f":  # marks, but they belong to the emoji before them
        return OTHER
    return _KINDS.get(character) or _CATEGORIES.get(unicodedata.category(character)[0], OTHER)


@cache
def kind_runs() -> list[tuple[int, int]]:
    """The first code point of each run of one kind, and that kind."""
    kinds = groupby(range(_END_OF_ALPHABETS), lambda code: kind_of(chr(code)))
    return [*((next(run), kind) for kind, run in kinds), (_END_OF_ALPHABETS, OTHER)]


@cache
def _letters() -> list[str]:
    runs = pairwise(kind_runs())
    return [chr(c) for (first, kind), (end, _) in runs if kind == LETTER for c in range(first, end)]


@cache
def upper_cases() -> dict[int, int]:
    """Where that is one character. A curly apostrophe counts as a straight one's capital."""
    capitals = ((letter, letter.upper()) for letter in _letters())
    return {ord("'"): ord("’")} | {ord(a): ord(b) for a, b in capitals if a != b and len(b) == 1}


@cache
def lower_cases() -> dict[int, int]:
    """For `str.translate`. Only those that `upper_cases` undoes, so that no spelling is lost."""
    pairs = upper_cases().items()
    return {b: a for a, b in pairs if chr(b).lower() == chr(a) or kind_of(chr(a)) == APOSTROPHE}


def base_letters() -> dict[int, int]:
    """For each letter with an accent, the small letter that has none."""
    accented = (letter for letter in _letters() if letter < "\u3100")
    bases = ((letter, unicodedata.normalize("NFD", letter)[0]) for letter in accented)
    return {ord(a): ord(b.lower()) for a, b in bases if a != b}


@cache
def word_pattern() -> re.Pattern[str]:
    """Finds each word, digits included, and each end of a sentence."""

    def members(*kinds: int) -> str:
        runs = pairwise(kind_runs())
        return "".join(rf"\U{a:08x}-\U{b - 1:08x}" for (a, kind), (b, _) in runs if kind in kinds)

    part = f"[{members(LETTER, DIGIT)}]+"
    return re.compile(f"{part}(?:[{members(APOSTROPHE)}]{part})*|[{members(SENTENCE_END)}]")
