"""A node's words as text: their capitals, and whether they are blocked."""

from runtime.engines.native.keyboard import tables
from runtime.engines.native.keyboard.context import SPACE
from runtime.engines.native.keyboard.lexicon import Lexicon, kind_of, mapped
from runtime.engines.native.keyboard.memory import (
    CAPITALS,
    CODE,
    LEARNT,
    LENGTH,
    LISTED,
    PARENT,
    SECOND,
    TYPED,
    Memory,
)
from runtime.engines.native.keyboard.prefixes import entry_of
from runtime.engines.native.text import write_character
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import to_int64
from runtime.jit.structs import Bytes, IntVector
from runtime.keyboard.letters import LETTER

_SHARP_S, _CAPITAL_SHARP_S, _S = ord("ß"), ord("ẞ"), ord("s")
_DOTTED_I, _I = ord("İ"), ord("i")


@helper
def write_caseless(lexicon: Lexicon, word: IntVector, key: Bytes) -> int:
    """The key of a blocked word, which all its cases share, "ß" and "SS" too. Gives the size."""
    size = 0
    for place in range(len(word)):
        code = mapped(lexicon.lower, mapped(lexicon.upper, to_int64(word[place])))
        if code == _SHARP_S or code == _CAPITAL_SHARP_S:  # noqa: SIM109
            size, code = write_character(key, size, _S), _S
        size = write_character(key, size, _I if code == _DOTTED_I else code)
    return size


@helper
def is_blocked(lexicon: Lexicon, memory: Memory, word: IntVector) -> bool:
    if memory.blocked[tables.COUNT] == 0:
        return False
    key = memory.key[: write_caseless(lexicon, word, memory.key)]
    return tables.is_key(memory.blocked, tables.find(memory.blocked, key))


@helper
def own_capitals(lexicon: Lexicon, memory: Memory, node: int) -> int:
    """Those of a node's last word: the list's, the user's, or before any typing the model's."""
    listed, learnt = (
        entry_of(lexicon, memory, node, LISTED),
        entry_of(lexicon, memory, node, LEARNT),
    )
    if listed >= 0:
        return to_int64(tables.columns(lexicon.words)[2][listed])
    if learnt >= 0:
        return to_int64(tables.columns(memory.learnt)[2][learnt])
    return 0 if memory.numbers[TYPED] else to_int64(memory.nodes[node, CAPITALS])


@helper
def spell_small(lexicon: Lexicon, memory: Memory, node: int) -> int:
    """Fill `memory.spelling` with a node's letters. Gives the capitals of its words."""
    capitals = own_capitals(lexicon, memory, node) << memory.nodes[node, SECOND]
    while node:
        code, parent = memory.nodes[node, CODE], to_int64(memory.nodes[node, PARENT])
        memory.spelling[memory.nodes[node, LENGTH] - 1], node = code, parent
        if code == SPACE:
            capitals |= own_capitals(lexicon, memory, node)
    return capitals


@helper
def spell(lexicon: Lexicon, memory: Memory, node: int) -> None:
    """Fill `memory.spelling` with a node's words, in their own capitals and those typed."""
    capitals, count = spell_small(lexicon, memory, node), memory.numbers[TYPED]
    typed, small, shouted, all_capitals = memory.typed[0], memory.typed[1], 0, True
    for place in range(count):
        if kind_of(lexicon, to_int64(typed[place])) == LETTER:
            shouted += typed[place] != small[place]
            all_capitals &= mapped(lexicon.upper, to_int64(typed[place])) == typed[place]
    for place in range(memory.nodes[node, LENGTH]):
        code = to_int64(memory.spelling[place])
        if place < count and typed[place] != small[place] and (place == 0 or code == small[place]):
            capitals |= 1 << place
        if all_capitals and shouted > 1 and kind_of(lexicon, code) == LETTER:
            capitals |= 1 << place
        memory.spelling[place] = mapped(lexicon.upper, code) if capitals >> place & 1 else code


@helper
def spells(memory: Memory, node: int, typed: IntVector) -> bool:
    """Whether `memory.spelling`, filled for this node, is a row of `memory.typed`."""
    same = memory.nodes[node, LENGTH] == memory.numbers[TYPED]
    for place in range(memory.numbers[TYPED]):
        same = same and memory.spelling[place] == typed[place]
    return same
