"""Feeding, scoring and generating, compiled. h and c [B, S] advance in place.

Shapes: T steps, B rows, V characters, S the sum of the layer widths.
Tokens and scores are [T * B], with a step's rows together.
"""

import numpy as np
from numpy import float32 as f32

from runtime.decode import draws
from runtime.engines.native.layout import Model, Scratch
from runtime.engines.native.network import copy, forward, logits_of, predict
from runtime.engines.native.softmax import normalizer, pick
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import to_int64
from runtime.jit.structs import Bytes
from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats

# What `feed` gives: logits with no regard for the reset token, logits, or log-probabilities.
RAW_STEP, LOGITS, LOG_PROBS = range(3)

_split_mix = helper(draws.split_mix)


@helper
def load_logits(model: Model, scratch: Scratch, row: int, logits: Floats) -> None:
    """Put logits [V] where `predict` would have."""
    target = logits_of(model, scratch, row)
    copy(target, logits)
    for index in range(len(logits), len(target)):
        target[index] = -np.inf


@helper
def subtract(target: Floats, logits: Floats, first: f32, second: f32) -> None:
    for index in range(len(target)):
        target[index] = logits[index] - first - second


@helper
def feed(
    model: Model,
    scratch: Scratch,
    tokens: Tokens,
    outputs: Floats,
    h: Floats,
    c: Floats,
    scores: Floats,
    kind: int,
) -> None:
    """Fill outputs [N, V] with what follows each of the last N tokens.

    `scores` is empty, or gets each token's log-probability. For that, `outputs` comes in as the
    log-probabilities [B, V] before the first step.
    """
    rows, unkept = len(h), len(tokens) - len(outputs)
    block = np.uint32(len(scratch.x)) // np.uint32(rows) * rows
    reset = -1 if kind == RAW_STEP else model.reset
    for row in range(min(rows, len(scores))):
        scores[row] = outputs[row, tokens[row]]
    first = turn = 0
    while first < len(tokens):
        end = min(first + to_int64(block), len(tokens))
        forward(model, scratch, tokens[first:end], h, c, reset, turn, end == len(tokens))
        begin = first if len(scores) else max(first, unkept)
        if begin < end:
            predict(model, scratch, begin - first, end - begin, turn % 2 == 1)
        for place in range(begin, end):
            logits = logits_of(model, scratch, place - begin)
            top, log_total = normalizer(scratch, logits) if kind == LOG_PROBS else (f32(0), f32(0))
            if place + rows < len(scores):
                scores[place + rows] = logits[tokens[place + rows]] - top - log_total
            if place >= unkept:
                subtract(outputs[place - unkept], logits, top, log_total)
        first, turn = end, turn + 1


@helper
def generate(
    model: Model,
    scratch: Scratch,
    tokens: Tokens,
    logits: Floats,
    h: Floats,
    c: Floats,
    keys: draws.Keys,
    position: int,
    mask: Floats,
    sampling: Floats,
    top_k: int,
    pauses: Bytes,
) -> int:
    """Fill `tokens`: each is picked from logits [B, V], which advance in place, and then fed.

    Draws begin at `position` in the stream of each key. `pauses` is empty, or marks the tokens
    after which to return early. Gives the number of tokens.
    """
    rows = len(h)
    for row in range(rows):
        load_logits(model, scratch, row, logits[row])
    first, turn, last = 0, 0, len(tokens) == 0
    while not last:
        for row in range(rows):
            bits = _split_mix(keys[row], np.uint64(position + turn + 1))
            draw = np.int64(bits >> np.uint64(32))
            token = pick(scratch, logits_of(model, scratch, row), mask, sampling, top_k, draw)
            tokens[first + row] = min(token, model.vocabulary_size - 1)  # whatever NaN picked
        last = first + rows == len(tokens) or (len(pauses) > 0 and pauses[tokens[first]] != 0)
        forward(model, scratch, tokens[first : first + rows], h, c, model.reset, turn, last)
        predict(model, scratch, 0, rows, turn % 2 == 1)
        first, turn = first + rows, turn + 1
    for row in range(rows):
        copy(logits[row], scratch.logits[row, : model.vocabulary_size])
    return first
