"""The beam search of `runtime.decode.completion`, compiled.

A prefix is a node: its parent's number and its last token. Scores are held as integer keys.
Shapes: B the beam, V characters.
"""

import numpy as np
from numpy import float32 as f32

from runtime.engines.native.layout import Model, Scratch
from runtime.engines.native.network import copy, forward, logits_of, predict
from runtime.engines.native.softmax import (
    apply_mask,
    from_key,
    highest,
    keep_highest,
    normalizer,
    to_key,
)
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import array_at
from runtime.jit.structs import Bytes, IntMatrix, IntVector
from runtime.model.weights import Floats

ROOT = -1
_IMPOSSIBLE = np.int32(-0x7F800001)  # the key of -inf
_SURE = np.int32(0)


def words_for_each_beam(state_size: int, padded_size: int, max_length: int) -> int:
    """The memory that `search` needs, for each prefix that it keeps."""
    return 4 * state_size + padded_size + 9 + 2 * max_length


@helper
def _extend(keys: IntVector, logits: Floats, top: f32, log_total: f32, score: f32) -> None:
    """The keys of a prefix with each token after it."""
    for token in range(len(keys)):
        total = logits[token] - top - log_total + score
        keys[token] = min(to_key(total), _SURE) if total > -np.inf else _IMPOSSIBLE


@helper
def _trim(found: IntMatrix, count: int, n: int) -> tuple[int, np.int32]:
    """Keep the n best. Scores only fall, so also give the key that a prefix must beat to win."""
    keep_highest(found[0, :count], _IMPOSSIBLE, _SURE, n, False)
    kept, floor = 0, _SURE
    for place in range(count):
        if found[0, place] > _IMPOSSIBLE:
            found[0, kept], found[1, kept] = found[0, place], found[1, place]
            kept, floor = kept + 1, min(floor, found[0, place])
    return kept, floor if kept == n else _IMPOSSIBLE


@helper
def search(
    model: Model,
    scratch: Scratch,
    memory: IntVector,
    state: Floats,
    ends: Floats,
    extends: Floats,
    closes: Bytes,
    n: int,
    max_length: int,
    beam: int,
) -> tuple[IntMatrix, int, IntMatrix]:
    """The results' keys and nodes [2, 2B], best first; their number; and all nodes [N, 2].

    `state` is h, c and the log-probabilities. `ends` and `extends` [V] are 0 or -inf.
    """
    size, tokens, masked = model.edges[-1], len(model.output_bias), scratch.masked
    states = array_at(memory, f32, (2, 2, beam, size))  # h and c, of parents and of children
    keys = array_at(memory[states.size :], np.int32, (beam, tokens))
    used = states.size + keys.size
    found = array_at(memory[used:], np.int32, (2, 2 * beam))
    lists = array_at(memory[used + found.size :], np.int32, (5, beam))
    live_nodes, rows, fed, own_keys, own_nodes = lists[0], lists[1], lists[2], lists[3], lists[4]
    nodes = array_at(memory[used + found.size + lists.size :], np.int32, (beam * max_length, 2))

    copy(states[0, 0, 0], state[:size])
    copy(states[0, 1, 0], state[size : 2 * size])
    apply_mask(scratch, state[2 * size :], extends)
    _extend(keys[0], masked, f32(0), f32(0), f32(0))
    live_nodes[0] = ROOT
    live, made, count, floor = 1, 0, 0, _IMPOSSIBLE
    for length in range(1, max_length + 1):
        candidates = array_at(keys, np.int32, (live * tokens,))
        keep_highest(candidates, floor, _SURE, beam, False)
        children = 0
        for row in range(live):
            for token in range(tokens):
                key = keys[row, token]
                if key > floor:
                    nodes[made, 0], nodes[made, 1] = live_nodes[row], token
                    if length == max_length or closes[token]:
                        found[0, count], found[1, count] = key, made
                        count += 1
                    else:
                        rows[children], own_keys[children], own_nodes[children] = row, key, made
                        children += 1
                    made += 1
        count, floor = _trim(found, count, n)

        parents, h, c, live = (
            states[1 - length % 2],
            states[length % 2, 0],
            states[length % 2, 1],
            0,
        )
        for child in range(children):
            if own_keys[child] > floor:
                copy(h[live], parents[0, rows[child]])
                copy(c[live], parents[1, rows[child]])
                own_keys[live], live_nodes[live] = own_keys[child], own_nodes[child]
                fed[live] = nodes[own_nodes[child], 1]
                live += 1
        if live == 0:
            break

        first = 0
        while first < live:
            end = min(live, first + len(scratch.x))
            part = fed[first:end], h[first:end], c[first:end]
            forward(model, scratch, *part, model.reset, 0, True)
            predict(model, scratch, 0, end - first, False)
            for row in range(first, end):
                logits, score = logits_of(model, scratch, row - first), from_key(own_keys[row])
                top, log_total = normalizer(scratch, logits)
                apply_mask(scratch, logits, extends)
                _extend(keys[row], masked, top, log_total, score)
                apply_mask(scratch, logits, ends)
                if highest(masked) > -np.inf:
                    top_ending, log_endings = normalizer(scratch, masked)
                    ending = top_ending - top + (log_endings - log_total)
                    found[0, count] = min(to_key(score + min(ending, f32(0))), _SURE)
                    found[1, count] = live_nodes[row]
                    count += 1
            first = end
        count, floor = _trim(found, count, n)

    sort_found(found, count)
    return found, count, nodes


@helper
def sort_found(found: IntMatrix, count: int) -> None:
    """Put the best keys and their nodes first. By insertion, which keeps ties in order."""
    for place in range(1, count):
        key, node = found[0, place], found[1, place]
        while place > 0 and found[0, place - 1] < key:
            found[0, place], found[1, place] = found[0, place - 1], found[1, place - 1]
            place -= 1
        found[0, place], found[1, place] = key, node


@helper
def spell(nodes: IntMatrix, node: int, tokens: IntVector) -> int:
    """Write a prefix so that it ends where `tokens` ends, and give the place where it begins."""
    place = len(tokens)
    while node != ROOT:
        place -= 1
        tokens[place], node = nodes[node, 1], nodes[node, 0]
    return place
