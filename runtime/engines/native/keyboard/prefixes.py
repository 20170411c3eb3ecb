"""The tree of prefixes that a search walks: which letters may follow, and how likely they are.

Node 0 is the empty prefix. A prefix may hold one space, for two words that were typed as one.
"""

from numpy import float32 as f32

from runtime.engines.native import decoding
from runtime.engines.native.keyboard import tables
from runtime.engines.native.keyboard.alignment import align, is_completing
from runtime.engines.native.keyboard.context import SPACE, write_context
from runtime.engines.native.keyboard.lexicon import PHRASE_UNIT, Lexicon, Setting, mapped
from runtime.engines.native.keyboard.memory import (
    AFTER_TWO,
    CAPITALS,
    CODE,
    COMPLETING,
    LEARNT,
    LENGTH,
    LISTED,
    PARENT,
    SECOND,
    SOURCES,
    SPANS,
    TYPED,
    VISITS,
    Memory,
    Parts,
)
from runtime.engines.native.keyboard.tables import NO_CODE, TAB, Span
from runtime.engines.native.network import copy
from runtime.engines.native.text import ENDS, find_token
from runtime.jit.compiler import helper
from runtime.jit.elementary import exp, log
from runtime.jit.intrinsics import to_int64
from runtime.jit.structs import Bytes
from runtime.keyboard.letters import LONGEST_WORD

CHANCE, FIRST_WORD = range(2)  # the columns of `Memory.chances`

_LEAST = f32(1e-30)  # of probabilities, so that none becomes 0 or denormal
_FOREIGN = f32(1e-5)  # the probability of a letter that the model lacks
_APOSTROPHE = ord("'")


@helper
def table_of(lexicon: Lexicon, memory: Memory, source: int) -> tuple[tables.Table]:
    return (lexicon.words if source < LEARNT else memory.learnt,)


@helper
def span_of(memory: Memory, node: int, source: int) -> Span:
    own = memory.nodes[node, SPANS + 3 * source :]
    return to_int64(own[0]), to_int64(own[1]), to_int64(own[2])


@helper
def _set_span(memory: Memory, node: int, source: int, span: Span) -> None:
    own = memory.nodes[node, SPANS + 3 * source :]
    own[0], own[1], own[2] = span


@helper
def plant(lexicon: Lexicon, memory: Memory, before: Bytes) -> bool:
    """Make the empty prefix, and share the probability out. Says whether a sentence begins."""
    settings, key, shares = lexicon.settings, memory.key, memory.shares
    for column in range(SPANS):
        memory.nodes[0, column] = 0
    memory.chances[0, CHANCE], memory.chances[0, FIRST_WORD] = 1, 0
    memory.numbers[VISITS], shares[SOURCES] = 0, 1

    last_size, last_start = write_context(lexicon, before, key)
    middle = write_context(lexicon, before[:last_start], key)[0] if last_start >= 0 else 0
    key[max(middle - 1, 0)] = SPACE
    end = middle + write_context(lexicon, before, key[middle:])[0]
    for source in range(SOURCES):
        table = table_of(lexicon, memory, source)[0]
        if _is_alone(source):
            span = tables.narrow(table, (0, to_int64(table[tables.COUNT]), 0), TAB)
        elif last_size == 0 or (source == AFTER_TWO and middle == 0):
            span = 0, 0, 0
        else:
            span = tables.find(table, key[0 if source == AFTER_TWO else middle : end])
        _set_span(memory, 0, source, span)

        total = f32(tables.weight_of(table, span[0], span[1]))
        if source >= LEARNT:
            whole = total + settings[Setting.LEARNT_PRIOR.value + source - LEARNT]
        else:
            whole = max(total, f32(1) if source == LISTED else f32(PHRASE_UNIT))
        share = settings[Setting.LISTED_SHARE.value + source] / whole
        shares[source] = share if source != LISTED or lexicon.has_list else f32(0)
        for earlier in range(-1, source):
            shares[earlier] *= f32(1) - shares[source] * total
    return last_size > 0 and last_start < 0


@helper
def _is_alone(source: int) -> bool:
    """Whether its words have no context."""
    return source in (LISTED, LEARNT)


@helper
def entry_of(lexicon: Lexicon, memory: Memory, node: int, source: int) -> int:
    """That of a node's word, or -1."""
    span = span_of(memory, node, source)
    is_there = tables.is_key(table_of(lexicon, memory, source)[0], span)
    return span[0] if is_there and (source != LISTED or lexicon.has_list) else -1


@helper
def is_known(lexicon: Lexicon, memory: Memory, node: int) -> bool:
    return (
        max(entry_of(lexicon, memory, node, LISTED), entry_of(lexicon, memory, node, LEARNT)) >= 0
    )


@helper
def is_word(lexicon: Lexicon, memory: Memory, node: int) -> bool:
    code = memory.nodes[node, CODE]
    if lexicon.has_list:
        return is_known(lexicon, memory, node)
    return code > SPACE and code != _APOSTROPHE


@helper
def next_letter(lexicon: Lexicon, memory: Memory, node: int, after: int) -> int:
    """The lowest character above `after` that may follow a prefix, or NO_CODE."""
    own = memory.nodes[node]
    if own[LENGTH] == LONGEST_WORD:
        return NO_CODE
    may_split = after < SPACE and own[SECOND] == 0 and memory.numbers[TYPED] > 1
    if may_split and is_word(lexicon, memory, node):
        return SPACE
    listed = span_of(memory, node if lexicon.has_list else 0, LISTED)
    if not (lexicon.has_list or is_word(lexicon, memory, node)):
        after = max(after, _APOSTROPHE)
    learnt = tables.next_code(memory.learnt, span_of(memory, node, LEARNT), after)
    return min(tables.next_code(lexicon.words, listed, after), learnt)


@helper
def descend(lexicon: Lexicon, memory: Memory, parent: int, node: int, code: int, least: f32) -> f32:
    """Make a node for a longer prefix, apart from the model's part.

    Gives the bound of `align`. Unless that is above `least`, the node is left unfinished.
    """
    own, above = memory.nodes[node], memory.nodes[parent]
    own[PARENT], own[CODE], own[LENGTH] = parent, code, above[LENGTH] + 1
    own[SECOND], own[CAPITALS] = own[LENGTH] if code == SPACE else above[SECOND], above[CAPITALS]
    bound = align(lexicon, memory, node)
    for source in range(SOURCES if bound > least else 0):
        table = table_of(lexicon, memory, source)[0]
        if code != SPACE:
            span = tables.narrow(table, span_of(memory, parent, source), code)
        else:
            span = span_of(memory, 0, source) if _is_alone(source) else (0, 0, 0)
        _set_span(memory, node, source, span)
    return bound


@helper
def look_ahead(lexicon: Lexicon, memory: Memory, root: int, least: f32, most: f32) -> f32:
    """The best alignment of any word that begins with a prefix, from `least` to `most`.

    This walk needs the tables alone, and so is far cheaper than the steps of the model that it
    spares. It uses the nodes after `root`.
    """
    most_visits = lexicon.settings[Setting.CORRECTION_VISITS.value + memory.numbers[COMPLETING]]
    count, best, node, after = memory.numbers[TYPED], least, root, 0
    while best < most:
        whole = memory.rows[node, count]
        if (
            after == 0
            and whole > best
            and (is_completing(memory, node) or is_word(lexicon, memory, node))
        ):
            best = whole
            continue
        if (
            f32(memory.numbers[VISITS]) >= most_visits
        ):  # from here on, only the word as typed goes on
            return most if most == 0 else best
        code = next_letter(lexicon, memory, node, after)
        if code != NO_CODE:
            memory.numbers[VISITS] += 1
            is_open = descend(lexicon, memory, node, node + 1, code, best) > best
            node, after = (node + 1, 0) if is_open else (node, code)
        elif node == root:
            return best
        else:
            node, after = node - 1, to_int64(memory.nodes[node, CODE])
    return most


@helper
def _odds(log_probability: f32) -> f32:
    return exp(log_probability if log_probability > f32(-40) else f32(-40))


@helper
def letter_chance(parts: Parts, parent: int, code: int) -> tuple[f32, int]:
    """The model's probability of a prefix and a letter in either case, and the likelier token.

    The parent is the empty prefix, or the node of the latest step.
    """
    _, _, vocabulary, lexicon, memory = parts
    log_probs = memory.log_probs[min(parent, 1)]
    small, capital = (
        find_token(vocabulary, code),
        find_token(vocabulary, mapped(lexicon.upper, code)),
    )
    token = (
        capital if small < 0 or (capital >= 0 and log_probs[capital] > log_probs[small]) else small
    )
    odds = _odds(log_probs[token]) if token >= 0 else _FOREIGN
    if min(small, capital) >= 0 and small != capital:
        odds += _odds(log_probs[small + capital - token])
    chance = max(memory.chances[parent, CHANCE] * odds, _LEAST)
    return chance, token if token >= 0 else max(vocabulary.unknown, 0)


@helper
def step(parts: Parts, node: int, token: int, chance: f32, first_word: f32) -> None:
    """Give a node the model's part."""
    model, scratch, vocabulary, _, memory = parts
    own, h, c = memory.nodes[node], memory.h[node : node + 1], memory.c[node : node + 1]
    memory.chances[node, CHANCE], memory.chances[node, FIRST_WORD] = chance, first_word
    own[CAPITALS] |= (vocabulary.codes[token] != own[CODE]) << own[LENGTH] - 1
    copy(h[0], memory.h[own[PARENT]])
    copy(c[0], memory.c[own[PARENT]])
    fed = memory.context[1, :1]
    fed[0] = token
    decoding.feed(model, scratch, fed, memory.log_probs[1:], h, c, h[0, :0], decoding.LOG_PROBS)


@helper
def log_probability(lexicon: Lexicon, memory: Memory, node: int, chance: f32, whole: bool) -> f32:
    """Mix the model's probability of a prefix, or of a `whole` word, with that of the tables."""
    total = memory.shares[SOURCES] * chance
    for source in range(SOURCES):
        table, span = table_of(lexicon, memory, source)[0], span_of(memory, node, source)
        end = span[0] + tables.is_key(table, span) if whole else span[1]
        total += memory.shares[source] * f32(tables.weight_of(table, span[0], end))
    return min(log(max(total, _LEAST)), f32(0))


@helper
def word_score(parts: Parts, node: int) -> f32:
    """The log-probability that the node of the latest step is whole words."""
    _, _, vocabulary, lexicon, memory = parts
    ending = f32(0)
    for token in range(len(vocabulary.roles)):
        if vocabulary.roles[token] == ENDS:
            ending += _odds(memory.log_probs[1, token])
    chance = memory.chances[node, CHANCE] * ending
    return memory.chances[node, FIRST_WORD] + log_probability(lexicon, memory, node, chance, True)
