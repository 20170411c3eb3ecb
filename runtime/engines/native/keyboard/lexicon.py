"""What a keyboard knows from the start: its word list, its characters and its costs."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Any, cast

import numpy as np

from runtime.engines.native.checksum import crc_table
from runtime.engines.native.keyboard.tables import build_table
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import to_int64
from runtime.jit.structs import Bytes, FloatMatrix, FloatVector, IntMatrix, IntVector, Struct
from runtime.keyboard import letters
from runtime.keyboard.layouts import DEFAULT_LAYOUT, LAYOUTS
from runtime.keyboard.word_list import WordList, fold
from runtime.model.alphabet import Alphabet

# Chosen on the tuning senders of the English model. Costs are natural logs.
_SETTINGS = {
    # A letter costs slope * its key's squared distance, and more if it is not the letter typed.
    "KEY_SLOPE": 2.5,  # without taps, from the key that was typed
    "KEY_CHANGE": 2.5,
    "TAP_SLOPE": 6.6,  # a Gaussian of 0.275 key widths
    "TAP_CHANGE": 0.2,
    "FAR_KEY": 9.0,  # the most that a wrong letter costs
    "ACCENT": 3.0,  # left out
    "OMITTED": 4.6,
    "OMITTED_APOSTROPHE": 1.5,
    "OMITTED_SPACE": 7.5,
    "DOUBLED": 4.5,
    "STRAY": 8.5,
    "SWAPPED": 5.0,
    "RARER_TAPPED": 2.5,  # with taps, added for a far key, a stray tap, a swap and a missed space
    "LIMIT": 10.5,  # of all a word's costs
    "LIMIT_A_TAP": 1.0,
    "JUNK": 5.0,  # how far below the best suggestion a correction is still shown
    "UNTAPPED_SLIP": 2.0,  # more for a suggestion that assumes one, where no taps support it
    "SMALL_SUGGESTION": 2.0,  # of a word in small letters, for a capital inside a sentence
    "SMALL_CORRECTION": 6.0,
    # By how much a correction must beat the word as typed, without taps and then with them.
    "KEEP_KNOWN": 3.0,
    "KEEP_KNOWN_TAPPED": 0.5,
    "KEEP_UNKNOWN": -1.5,
    "KEEP_UNKNOWN_TAPPED": -1.0,
    "KEEP_CAPITAL": 2.0,  # more for an unknown word with a capital, at a sentence's start
    "KEEP_NAME": 5.0,  # and inside one
    "UNKNOWN_SCALE": 0.9,  # of its log-probability: the model is too sure that a name is no word
    # The share of each source in the mixture, and the weight at which it has half of that.
    "LISTED_SHARE": 0.06,
    "AFTER_ONE_SHARE": 0.9,
    "AFTER_TWO_SHARE": 0.9,
    "LEARNT_SHARE": 0.08,
    "PAIRS_SHARE": 0.25,
    "LEARNT_PRIOR": 300.0,
    "PAIRS_PRIOR": 12.0,
    "SHORT_WORD": 3,  # letters, up to which the word as typed is the last to be suggested
    "CORRECTION_VISITS": 30_000,  # of all the looking ahead in one search
    "SUGGESTION_VISITS": 6_000,
    "MODEL_WEIGHT": 0.3,  # of a prefix's log-probability in the order of the search
}
# Their places in `Lexicon.settings`. A flag may be added to one, to choose its neighbour.
Setting: Any = cast(Any, IntEnum)("Setting", list(_SETTINGS), start=0, module=__name__)

_ZIPF_WEIGHT, _ZIPF_OFFSET = 2**26, 4  # a listed word's weight follows from its rank
_EVEN_WEIGHT = 2**8
PHRASE_UNIT = 2**20  # the weight of certainty


class Lexicon(Struct):
    """Never written, so keyboards share it."""

    words: IntVector  # a table of words and phrases; without a list, of the model's letters
    has_list: int
    # Each of these has sorted code points in its first row, and their values in its second.
    kinds: IntMatrix  # of the run that begins there
    lower: IntMatrix
    upper: IntMatrix
    bases: IntMatrix
    default_keys: Bytes
    default_centres: FloatMatrix
    settings: FloatVector
    crc_table: IntVector


lexicon_at = Lexicon.opener()


def lexicon_fields(alphabet: Alphabet, word_list: WordList | None) -> dict[str, Any]:
    def pairs(mapping: Mapping[int, int]) -> IntMatrix:
        return np.array(sorted(mapping.items()), np.int32).T

    in_words = (letters.LETTER, letters.APOSTROPHE)
    own = [fold(c) for c in alphabet.characters if letters.kind_of(c) in in_words]
    words, phrases = word_list or WordList(own, {})
    entries, layout = _entries(words), LAYOUTS[DEFAULT_LAYOUT]
    entries |= {"\t".join(key): (round(PHRASE_UNIT * p), 0) for key, p in phrases.items()}
    return {
        "words": build_table(entries),
        "has_list": word_list is not None,
        "kinds": pairs(dict(letters.kind_runs())),
        "lower": pairs(letters.lower_cases()),
        "upper": pairs(letters.upper_cases()),
        "bases": pairs(letters.base_letters()),
        "default_keys": np.frombuffer("".join(layout).encode(), np.uint8),
        "default_centres": np.array(list(layout.values())),
        "settings": np.array(list(_SETTINGS.values())),
        "crc_table": crc_table(),
    }


def _entries(words: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Of two spellings, that in small letters wins, since typing a capital gives the other."""
    entries: dict[str, tuple[int, int]] = {}
    # An alphabetical list tells nothing of how common its words are.
    in_order = sum(a.lower() <= b.lower() for a, b in pairwise(words)) > 0.99 * (len(words) - 1)
    for rank, word in enumerate(words):
        small = fold(word)
        capitals = 0 if small == word else sum((a != small[at]) << at for at, a in enumerate(word))
        weight, earlier = entries.get(f"\t{small}", (0, capitals))
        weight = weight or (_EVEN_WEIGHT if in_order else _ZIPF_WEIGHT // (rank + _ZIPF_OFFSET))
        entries[f"\t{small}"] = weight, capitals and earlier
    return entries


@helper
def _last_up_to(pairs: IntMatrix, code: int) -> int:
    low, high = 0, pairs.shape[1] - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if pairs[0, middle] <= code:
            low = middle
        else:
            high = middle - 1
    return low


@helper
def kind_of(lexicon: Lexicon, code: int) -> int:
    return to_int64(lexicon.kinds[1, _last_up_to(lexicon.kinds, code)])


@helper
def mapped(pairs: IntMatrix, code: int) -> int:
    """A character's lower case, upper case or base letter; itself where it has none."""
    place = _last_up_to(pairs, code)
    return to_int64(pairs[1, place]) if pairs[0, place] == code else code
