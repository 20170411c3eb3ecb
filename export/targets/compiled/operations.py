"""What a library's C functions do, compiled. Each checks all of its input before it writes.

`templates/library.c` passes a function's arguments as 64-bit integers, a float as its bits. So no
float crosses a call, and the calling convention for floats never matters.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy import float32 as f32

from export.targets.compiled import seeds, states
from export.targets.compiled.states import StateFormat, is_finite, state_format_at
from runtime.decode.completion import LONGEST_SUFFIX
from runtime.decode.options import MAX_TEMPERATURE
from runtime.decode.sampler import GREEDY_BELOW
from runtime.engines.native import decoding, search
from runtime.engines.native.keyboard import operations as keyboard
from runtime.engines.native.keyboard.lexicon import Lexicon, lexicon_at
from runtime.engines.native.keyboard.memory import Memory, memory_at
from runtime.engines.native.layout import Model, Scratch, model_at, scratch_at
from runtime.engines.native.network import logits_of
from runtime.engines.native.softmax import from_key, normalizer
from runtime.engines.native.statuses import Status
from runtime.engines.native.text import (
    CLOSES,
    ENDS,
    INVALID,
    Vocabulary,
    find_token,
    length_of,
    mark,
    read_character,
    vocabulary_at,
    write_character,
)
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import array_at, bits_to_float, float_to_bits, to_int64
from runtime.jit.structs import Bytes, Directory, FloatVector, IntVector, LongVector, Struct
from runtime.limits import MAX_BATCH
from runtime.model.weights import Floats

Arguments = Any  # int64 [N]

_BLOCK = 64  # tokens that go to the kernel at once
_MOST_BYTES = 2**31 - 1  # a result must fit an int32


class Operation(IntEnum):
    START = 0
    FEED = 1
    GENERATE = 2
    COMPLETE = 3
    STEP = 4
    SAVE = 5
    RESTORE = 6


class Buffers(Struct):
    """The scratch space of these functions. A search's memory comes after it."""

    tokens: IntVector
    mask: FloatVector
    marks: Bytes
    sampling: FloatVector
    keys: LongVector  # the key of the draws, then room to compute it


buffers_at = Buffers.opener()


def plan_buffers(vocabulary_size: int) -> tuple[Directory, int]:
    shapes = {"tokens": _BLOCK, "sampling": 3, "keys": 1 + seeds.WORK_WORDS}
    shapes |= dict.fromkeys(["mask", "marks"], vocabulary_size)
    return Buffers.plan({name: (length,) for name, length in shapes.items()})


Library = tuple[Model, Scratch, Vocabulary, Buffers]


@helper
def _parts(model: Model, state: Floats) -> tuple[Floats, Floats, Floats]:
    """The log-probabilities, h and c, as a batch of one."""
    size = to_int64(model.edges[-1])
    return (
        array_at(state[2 * size :], f32, (1, model.vocabulary_size)),
        array_at(state, f32, (1, size)),
        array_at(state[size:], f32, (1, size)),
    )


@helper
def _start(library: Library, state: Floats) -> int:
    model, scratch, vocabulary, buffers = library
    for index in range(len(state)):
        state[index] = 0 if index < 2 * model.edges[-1] else vocabulary.logs[1]
    buffers.tokens[0] = vocabulary.start
    tokens = buffers.tokens[: 0 if vocabulary.start < 0 else 1]
    decoding.feed(model, scratch, tokens, *_parts(model, state), state[:0], decoding.LOG_PROBS)
    return 0


@helper
def _feed(library: Library, state: Floats, text: Bytes, scores: Floats, scoring: bool) -> int:
    """Gives the number of characters."""
    model, scratch, vocabulary, buffers = library
    place = characters = 0
    while place < len(text):
        code, place = read_character(text, place)
        if code == INVALID:
            return Status.INVALID_UTF8.value
        if vocabulary.unknown < 0 and find_token(vocabulary, code) < 0:
            return Status.UNKNOWN_CHARACTER.value
        characters += 1
    if scoring and len(scores) < characters:
        return Status.SHORT_BUFFER.value

    place = done = 0
    while done < characters:
        tokens = buffers.tokens[: characters - done]
        for index in range(len(tokens)):
            code, place = read_character(text, place)
            token = find_token(vocabulary, code)
            tokens[index] = token if token >= 0 else vocabulary.unknown
        own = scores[done : done + len(tokens) if scoring else done]
        decoding.feed(model, scratch, tokens, *_parts(model, state), own, decoding.LOG_PROBS)
        for index in range(len(own)):
            own[index] += vocabulary.logs[0] if tokens[index] == vocabulary.unknown else f32(0)
        done += len(tokens)
    return characters


@helper
def _fill_mask(library: Library, allowed: int, banned: int) -> int:
    """As the mask of `Sampler`. Gives a status."""
    model, _, vocabulary, buffers = library
    mask, marks = buffers.mask, buffers.marks
    found = mark(vocabulary, allowed, marks)
    for token in range(len(mask)):
        is_allowed = not allowed or marks[token] or (token == model.reset and found > 0)
        mask[token] = 0 if is_allowed else -np.inf
    if found == INVALID or mark(vocabulary, banned, marks) == INVALID:
        return Status.INVALID_UTF8.value
    status = Status.NOTHING_ALLOWED.value
    for token in range(len(mask)):
        if marks[token] or token == vocabulary.unknown:
            mask[token] = -np.inf
        if mask[token] == 0:
            status = 0
    return status


@helper
def _ends_with(text: Bytes, ending: Bytes) -> bool:
    same = 0
    while same < min(len(text), len(ending)) and text[-1 - same] == ending[-1 - same]:
        same += 1
    return same == len(ending)


@helper
def _generate(library: Library, state: Floats, text: Bytes, given: Arguments) -> int:
    """Gives the number of bytes, and moves the position on."""
    model, scratch, vocabulary, buffers = library
    length, top_k, seed, position = given[0], given[1], given[2], given[3:4]
    temperature, top_p, min_p = (
        bits_to_float(given[4]),
        bits_to_float(given[5]),
        bits_to_float(given[6]),
    )
    allowed, banned, stop_at = given[7], given[8], given[9]
    if not (0 <= temperature <= f32(MAX_TEMPERATURE) and 0 <= top_p <= 1 and 0 <= min_p <= 1):
        return Status.BAD_OPTION.value
    if length < 0 or top_k < 0:
        return Status.BAD_OPTION.value
    if len(text) <= length * vocabulary.widest:
        return Status.SHORT_BUFFER.value
    status = _fill_mask(library, allowed, banned)
    pauses, sampling, keys = buffers.marks, buffers.sampling, buffers.keys
    if status or mark(vocabulary, stop_at, pauses) == INVALID:
        return status or Status.INVALID_UTF8.value
    stop = array_at(stop_at, np.uint8, (length_of(stop_at),))
    last_token = -1 if stop_at else model.reset
    if last_token >= 0:
        pauses[last_token] = 1
    sampling[0] = 0 if temperature < f32(GREEDY_BELOW) else f32(1) / temperature
    sampling[1], sampling[2] = top_p if top_p > 0 else f32(1), min_p
    keys[0] = seeds.key_of(np.uint64(seed), keys[1:])

    logits, h, c = _parts(model, state)
    left, size = length, 0
    while left:
        tokens, options = buffers.tokens[:left], (buffers.mask, sampling, top_k, pauses)
        count = decoding.generate(model, scratch, tokens, logits, h, c, keys, position[0], *options)
        position[0], left = position[0] + count, left - count
        for index in range(count):
            if tokens[index] == last_token:
                left = 0
            else:
                size = write_character(text, size, to_int64(vocabulary.codes[tokens[index]]))
        if len(stop) and _ends_with(text[:size], stop):
            left, size = 0, size - len(stop)
    if length:
        last = logits_of(model, scratch, 0)
        decoding.subtract(logits[0], last, *normalizer(scratch, last))
    text[size] = 0
    return size


@helper
def _complete(
    library: Library, state: Floats, text: Bytes, memory: IntVector, given: Arguments
) -> int:
    """Gives the number of results. Each is an offset in `text`, a size and a log-probability."""
    model, scratch, vocabulary, buffers = library
    n, max_length, beam, boundary = given[0], given[1], max(given[0], given[2]), given[3]
    if not (n > 0 and given[2] > 0 and beam <= MAX_BATCH and 0 < max_length <= LONGEST_SUFFIX):
        return Status.BAD_OPTION.value
    if len(text) < n * (max_length * vocabulary.widest + 1):
        return Status.SHORT_BUFFER.value
    ends, closes, size = buffers.mask, buffers.marks, len(buffers.mask)
    words = _words_for_each_beam(to_int64(model.edges[-1]), len(model.output_bias), max_length)
    if len(memory) < size + max_length + beam * words:
        return Status.SHORT_SCRATCH.value
    found = mark(vocabulary, boundary, closes)
    if found == INVALID:
        return Status.INVALID_UTF8.value
    if not found and length_of(boundary):
        return Status.NOTHING_ALLOWED.value
    extends, suffix = array_at(memory, f32, (size,)), memory[size : size + max_length]
    for token in range(size):
        role, is_known = vocabulary.roles[token], token != vocabulary.unknown
        is_end = (closes[token] != 0 or token == model.reset) if boundary else role == ENDS
        ends[token] = 0 if is_known and is_end else -np.inf
        extends[token] = 0 if is_known and not is_end else -np.inf
        closes[token] = not boundary and role == CLOSES

    arrays = memory[size + max_length :], state, ends, extends, closes
    best, count, nodes = search.search(model, scratch, *arrays, n, max_length, beam)
    results, used = array_at(given[4], np.int32, (n, 3)), 0
    for place in range(count):
        results[place, 0] = used
        for index in range(search.spell(nodes, to_int64(best[1, place]), suffix), max_length):
            used = write_character(text, used, to_int64(vocabulary.codes[suffix[index]]))
        results[place, 1] = used - results[place, 0]
        results[place, 2] = float_to_bits(from_key(best[0, place]))
        text[used] = 0
        used += 1
    return count


_words_for_each_beam = helper(search.words_for_each_beam)


@helper
def _step(library: Library, state: Floats, token: int, logits: Floats) -> int:
    model, scratch, _, buffers = library
    if not 0 <= token < model.vocabulary_size:
        return Status.BAD_OPTION.value
    if len(logits) < model.vocabulary_size:
        return Status.SHORT_BUFFER.value
    log_probs, h, c = _parts(model, state)
    buffers.tokens[0], outputs = token, array_at(logits, f32, log_probs.shape)
    decoding.feed(model, scratch, buffers.tokens[:1], outputs, h, c, state[:0], decoding.RAW_STEP)
    last = logits_of(model, scratch, 0)
    decoding.subtract(log_probs[0], last, *normalizer(scratch, last))
    return 0


@helper
def _run(library: Library, form: StateFormat, operation: int, given: Arguments) -> int:
    """Every operation takes a state, then a buffer and its size, then arguments of its own."""
    model = library[0]
    state = array_at(given[0], f32, (2 * model.edges[-1] + model.vocabulary_size,))
    size, own = to_int64(min(np.uint64(given[2]), np.uint64(_MOST_BYTES))), given[3:]
    buffer = array_at(given[1], np.uint8, (size,))
    if not given[0] or (size and not given[1]):
        return Status.NULL_POINTER.value
    if operation == Operation.START.value:
        return _start(library, state)
    if operation == Operation.RESTORE.value:
        return states.restore(form, state, buffer)
    if not is_finite(state):
        return Status.DAMAGED_STATE.value
    if operation == Operation.SAVE.value:
        return states.save(form, state, buffer)
    if operation == Operation.STEP.value:
        return _step(library, state, own[0], array_at(buffer, f32, (size,)))
    if operation == Operation.GENERATE.value:
        return _generate(library, state, buffer, own)
    if operation == Operation.COMPLETE.value:
        return _complete(library, state, buffer, array_at(own[0], np.int32, (own[1],)), own[2:])
    if size != given[2]:
        return Status.BAD_OPTION.value
    capacity = to_int64(min(np.uint64(own[1]), np.uint64(_MOST_BYTES)))
    return _feed(library, state, buffer, array_at(own[0], f32, (capacity,)), own[0] != 0)


STRUCTS = (Model, Vocabulary, StateFormat, Scratch, Buffers)
KEYBOARD_STRUCTS = (*STRUCTS, Lexicon, Memory)


def run(operation: int, given: Any, directories: Any, memories: Any) -> int:
    """A library's one compiled function. The last two have a pointer for each of `STRUCTS`."""
    library = (
        model_at(directories[0], memories[0]),
        scratch_at(directories[3], memories[3]),
        vocabulary_at(directories[1], memories[1]),
        buffers_at(directories[4], memories[4]),
    )
    form = state_format_at(directories[2], memories[2])
    return _run(library, form, operation, array_at(given, np.int64, (16,)))


_run_without_keyboard = helper(run)


def run_with_keyboard(operation: int, given: Any, directories: Any, memories: Any) -> int:
    """The same for `KEYBOARD_STRUCTS`. The first argument is the keyboard's memory."""
    if operation < keyboard.KeyboardOperation.KEYBOARD_START.value:
        return int(_run_without_keyboard(operation, given, directories, memories))
    arguments = array_at(given, np.int64, (16,))
    parts = (
        model_at(directories[0], memories[0]),
        scratch_at(directories[3], memories[3]),
        vocabulary_at(directories[1], memories[1]),
        lexicon_at(directories[5], memories[5]),
        memory_at(directories[6], arguments[0]),
    )
    return keyboard.run(parts, operation, arguments)
