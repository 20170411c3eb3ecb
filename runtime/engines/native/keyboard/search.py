"""The likeliest words for what was typed, by best-first search.

A word's score is its log-probability plus its alignment with the taps. Both only fall as a prefix
grows, so a prefix that cannot beat the words found is dropped. Going on with the best prefix takes
far fewer steps of the model than completion's beam, which steps a dozen for each letter.
"""

import numpy as np
from numpy import float32 as f32

from runtime.engines.native.keyboard import prefixes
from runtime.engines.native.keyboard.alignment import IMPOSSIBLE, limit_after
from runtime.engines.native.keyboard.context import SPACE
from runtime.engines.native.keyboard.lexicon import Lexicon, Setting
from runtime.engines.native.keyboard.memory import (
    COMPLETING,
    LENGTH,
    MOST_STEPS,
    NAME_LIKE,
    SECOND,
    TAPPED,
    TYPED,
    Memory,
    Parts,
)
from runtime.engines.native.keyboard.prefixes import FIRST_WORD, descend, word_score
from runtime.engines.native.keyboard.spelling import is_blocked, spell, spell_small, spells
from runtime.engines.native.keyboard.tables import NO_CODE
from runtime.engines.native.network import copy
from runtime.engines.native.search import sort_found
from runtime.engines.native.softmax import from_key, keep_highest, to_key
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import to_int32, to_int64

# The columns of `Memory.waiting`. The bound is on the alignment, and is exact if a word meets it.
_PARENT, _CODE, _TOKEN, _CHANCE, _LOG_PROBABILITY, _BOUND, _IS_EXACT = range(7)

_ABSENT, _SURE = to_int32(-(2**31)), to_int32(0)
_LOOK_AHEAD = f32(4)  # how far below its bound one look ahead reaches
_ROUNDING = f32(0.001)


@helper
def _priority(lexicon: Lexicon, log_probability: f32, bound: f32) -> np.int32:
    """Alignment counts for more, so that a good word is found early, whatever ends the search."""
    return to_key(lexicon.settings[Setting.MODEL_WEIGHT.value] * log_probability + bound)


@helper
def _remove(memory: Memory, place: int, waiting: int) -> int:
    """Like the next, gives the number of prefixes that then wait."""
    memory.priorities[place] = memory.priorities[waiting - 1]
    copy(memory.waiting[place], memory.waiting[waiting - 1])
    return waiting - 1


@helper
def _make_room(memory: Memory, waiting: int) -> int:
    """Where no more can wait, drop the worse half."""
    if waiting == len(memory.priorities):
        keep_highest(memory.priorities, _ABSENT, _SURE, waiting >> 1, False)
        for place in range(waiting - 1, -1, -1):
            if memory.priorities[place] == _ABSENT:
                waiting = _remove(memory, place, waiting)
    return waiting


@helper
def _branch(
    parts: Parts, node: int, whole: f32, most: f32, limit: f32, floor: f32, waiting: int
) -> int:
    """Let a node's children wait. `whole` is its score as a word, and `most` its bound."""
    _, _, _, lexicon, memory = parts
    code = prefixes.next_letter(lexicon, memory, node, 0)
    while code != NO_CODE:
        bound = min(descend(lexicon, memory, node, node + 1, code, limit), most)
        if bound > limit:
            chance, token = prefixes.letter_chance(parts, node, code)
            mixed = prefixes.log_probability(lexicon, memory, node + 1, chance, False)
            mixed += memory.chances[node, FIRST_WORD]
            if code == SPACE:
                chance, mixed = f32(1), whole
            if mixed + bound > floor:
                waiting = _make_room(memory, waiting)
                own, memory.priorities[waiting] = (
                    memory.waiting[waiting],
                    _priority(lexicon, mixed, bound),
                )
                own[_PARENT], own[_CODE], own[_TOKEN] = (
                    to_int32(node),
                    to_int32(code),
                    to_int32(token),
                )
                own[_CHANCE], own[_LOG_PROBABILITY], own[_BOUND] = chance, mixed, bound
                own[_IS_EXACT] = not lexicon.has_list
                waiting += 1
        code = prefixes.next_letter(lexicon, memory, node, code)
    return waiting


@helper
def _keep(memory: Memory, count: int, n: int, node: int, score: f32) -> int:
    """Add a word to the n best, and give their number."""
    memory.found[0, count], memory.found[1, count] = to_key(score), node
    sort_found(memory.found, count + 1)
    return min(count + 1, n)


@helper
def _is_junk(parts: Parts, score: f32, alignment: f32, best: f32) -> bool:
    """A known word that begins as typed never is."""
    lexicon = parts[3]
    is_sound = alignment == 0 and lexicon.has_list != 0
    return not is_sound and score < best - lexicon.settings[Setting.JUNK.value]


@helper
def _as_word(parts: Parts, node: int) -> tuple[f32, f32]:
    """The log-probability and the score of the latest step's node, if it may be offered."""
    _, _, _, lexicon, memory = parts
    if not prefixes.is_word(lexicon, memory, node):
        return IMPOSSIBLE, IMPOSSIBLE
    capitals, own = spell_small(lexicon, memory, node), memory.nodes[node]
    if is_blocked(lexicon, memory, memory.spelling[own[SECOND] : own[LENGTH]]):
        return IMPOSSIBLE, IMPOSSIBLE
    whole = word_score(parts, node)
    score = whole + memory.rows[node, memory.numbers[TYPED]]
    if score < whole and memory.numbers[COMPLETING] and not memory.numbers[TAPPED]:
        score -= lexicon.settings[Setting.UNTAPPED_SLIP.value]
    if memory.numbers[NAME_LIKE] and not capitals & 1:
        score -= lexicon.settings[Setting.SMALL_CORRECTION.value - memory.numbers[COMPLETING]]
    return whole, score


@helper
def _saves_nothing(parts: Parts, node: int) -> bool:
    """A short word just as it was typed. It gets only a place that is left over."""
    _, _, _, lexicon, memory = parts
    spell(lexicon, memory, node)
    is_short = f32(memory.numbers[TYPED]) <= lexicon.settings[Setting.SHORT_WORD.value]
    return bool(is_short and spells(memory, node, memory.typed[0]))


@helper
def search(parts: Parts, n: int, floor: f32) -> int:
    """Fill `memory.found` with up to n words that score above `floor`, and give their number."""
    _, _, _, lexicon, memory = parts
    typed = to_int64(memory.numbers[TYPED])
    limit = limit_after(lexicon, typed)
    node, count, best, spare, spare_score = 1, 0, IMPOSSIBLE, 0, IMPOSSIBLE
    waiting = _branch(parts, 0, IMPOSSIBLE, f32(0), limit, floor, 0)
    while waiting and node < MOST_STEPS:
        place = 0
        for other in range(waiting):
            place = other if memory.priorities[other] > memory.priorities[place] else place
        own = memory.waiting[place]
        mixed, bound = own[_LOG_PROBABILITY], own[_BOUND]
        if mixed + bound <= floor or bound <= limit or _is_junk(parts, mixed + bound, bound, best):
            waiting = _remove(memory, place, waiting)
            continue
        parent, code = to_int64(to_int32(own[_PARENT])), to_int64(to_int32(own[_CODE]))
        descend(lexicon, memory, parent, node, code, limit)
        if own[_IS_EXACT] == 0:
            least = max(bound - _LOOK_AHEAD, limit, floor - mixed - _ROUNDING)
            own[_BOUND] = prefixes.look_ahead(lexicon, memory, node, least, bound)
            own[_IS_EXACT] = own[_BOUND] > least
            if own[_BOUND] < bound:
                memory.priorities[place] = _priority(lexicon, mixed, own[_BOUND])
                continue

        first_word = mixed if code == SPACE else memory.chances[parent, FIRST_WORD]
        prefixes.step(parts, node, to_int64(to_int32(own[_TOKEN])), own[_CHANCE], first_word)
        waiting, (whole, score) = _remove(memory, place, waiting), _as_word(parts, node)
        if score > floor:
            best = max(best, score)
            if _saves_nothing(parts, node):
                spare, spare_score = node, score
            else:
                count = _keep(memory, count, n, node, score)
                floor = from_key(memory.found[0, n - 1]) if count == n else floor
        waiting = _branch(parts, node, whole, bound, limit, floor, waiting)
        node += 1

    kept = 0
    for place in range(count):
        node, score = to_int64(memory.found[1, place]), from_key(memory.found[0, place])
        if not _is_junk(parts, score, memory.rows[node, typed], best):
            kept = _keep(memory, kept, n, node, score)
    return _keep(memory, kept, n, spare, spare_score) if spare and kept < n else kept


@helper
def score_as_typed(parts: Parts) -> f32:
    """What a correction must beat. The typed word's node is then the one at its length."""
    _, _, _, lexicon, memory = parts
    settings, typed = lexicon.settings, to_int64(memory.numbers[TYPED])
    for parent in range(typed):
        code = to_int64(memory.typed[1, parent])
        descend(lexicon, memory, parent, parent + 1, code, IMPOSSIBLE)
        chance, token = prefixes.letter_chance(parts, parent, code)
        prefixes.step(parts, parent + 1, token, chance, f32(0))
    score, tapped = word_score(parts, typed), memory.numbers[TAPPED]
    if prefixes.is_known(lexicon, memory, typed):
        return score + settings[Setting.KEEP_KNOWN.value + tapped]
    scale = settings[Setting.UNKNOWN_SCALE.value] if lexicon.has_list else f32(1)
    keep = Setting.KEEP_UNKNOWN.value if lexicon.has_list else Setting.KEEP_KNOWN.value
    score = score * scale + settings[keep + tapped]
    if memory.typed[0, 0] != memory.typed[1, 0]:
        score += settings[Setting.KEEP_CAPITAL.value + memory.numbers[NAME_LIKE]]
    return score
