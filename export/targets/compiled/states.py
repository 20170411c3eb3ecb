"""States in the bytes of `State.to_bytes`, compiled into a library."""

import zlib
from typing import Any

import numpy as np

from export.targets.compiled.statuses import Status
from runtime import State
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import array_at, float_to_bits, to_int32, to_int64
from runtime.jit.structs import Bytes, IntVector, Struct
from runtime.model.weights import Floats

_CHECKSUM_BYTES, _ONES = 4, 0xFFFFFFFF


class StateFormat(Struct):
    header: Bytes
    crc_table: IntVector


state_format_at = StateFormat.opener()


def state_format_fields(state: State) -> dict[str, Any]:
    values = state.h.nbytes + state.c.nbytes + state.log_probs.nbytes
    table = [zlib.crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)]
    return {
        "header": np.frombuffer(state.to_bytes()[: -values - _CHECKSUM_BYTES], np.uint8),
        "crc_table": np.array(table, np.uint32).view(np.int32),
    }


@helper
def is_finite(values: Floats) -> bool:
    largest = to_int32(0)
    for index in range(len(values)):
        largest = max(largest, np.int32(float_to_bits(values[index]) & 0x7FFFFFFF))
    return largest < 0x7F800000


@helper
def _checksum(form: StateFormat, content: Bytes) -> int:
    crc = np.uint32(_ONES)
    for index in range(len(content)):
        crc = np.uint32(np.uint32(form.crc_table[(crc ^ content[index]) & 0xFF]) ^ crc >> 8)
    return to_int64(crc) ^ _ONES


@helper
def save(form: StateFormat, state: Floats, stored: Bytes) -> int:
    values, begin = array_at(state, np.uint8, (4 * len(state),)), len(form.header)
    end = begin + len(values)
    if len(stored) < end + _CHECKSUM_BYTES:
        return Status.SHORT_BUFFER.value
    for index in range(end):
        stored[index] = form.header[index] if index < begin else values[index - begin]
    checksum = _checksum(form, stored[:end])
    for index in range(_CHECKSUM_BYTES):
        stored[end + index] = checksum >> 8 * index
    return end + _CHECKSUM_BYTES


@helper
def restore(form: StateFormat, state: Floats, stored: Bytes) -> int:
    values, begin = array_at(state, np.uint8, (4 * len(state),)), len(form.header)
    end = len(stored) - _CHECKSUM_BYTES
    if end < begin:
        return Status.DAMAGED_STATE.value
    checksum = _checksum(form, stored[:end])
    for index in range(_CHECKSUM_BYTES):
        if stored[end + index] != checksum >> 8 * index & 0xFF:
            return Status.DAMAGED_STATE.value
    for index in range(begin):
        if stored[index] != form.header[index]:
            return Status.OTHER_MODEL.value
    if end - begin != len(values):
        return Status.DAMAGED_STATE.value
    for index in range(len(state)):  # by bytes, as `stored` may not be aligned
        if stored[begin + 4 * index + 3] & 0x7F == 0x7F and stored[begin + 4 * index + 2] & 0x80:
            return Status.DAMAGED_STATE.value
    for index in range(len(values)):
        values[index] = stored[begin + index]
    return 0
