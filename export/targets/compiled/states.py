"""States in the bytes of `State.to_bytes`, compiled into a library."""

from typing import Any

import numpy as np

from runtime import State
from runtime.engines.native.checksum import CHECKSUM_BYTES, append_checksum, crc_table, is_intact
from runtime.engines.native.statuses import Status
from runtime.jit.compiler import helper
from runtime.jit.intrinsics import array_at, float_to_bits, to_int32
from runtime.jit.structs import Bytes, IntVector, Struct
from runtime.model.weights import Floats


class StateFormat(Struct):
    header: Bytes
    crc_table: IntVector


state_format_at = StateFormat.opener()


def state_format_fields(state: State) -> dict[str, Any]:
    values = state.h.nbytes + state.c.nbytes + state.log_probs.nbytes
    return {
        "header": np.frombuffer(state.to_bytes()[: -values - CHECKSUM_BYTES], np.uint8),
        "crc_table": crc_table(),
    }


@helper
def is_finite(values: Floats) -> bool:
    largest = to_int32(0)
    for index in range(len(values)):
        largest = max(largest, np.int32(float_to_bits(values[index]) & 0x7FFFFFFF))
    return largest < 0x7F800000


@helper
def save(form: StateFormat, state: Floats, stored: Bytes) -> int:
    values, begin = array_at(state, np.uint8, (4 * len(state),)), len(form.header)
    end = begin + len(values)
    if len(stored) < end + CHECKSUM_BYTES:
        return Status.SHORT_BUFFER.value
    for index in range(end):
        stored[index] = form.header[index] if index < begin else values[index - begin]
    return append_checksum(form.crc_table, stored, end)


@helper
def restore(form: StateFormat, state: Floats, stored: Bytes) -> int:
    values, begin = array_at(state, np.uint8, (4 * len(state),)), len(form.header)
    end = len(stored) - CHECKSUM_BYTES
    if end < begin or not is_intact(form.crc_table, stored):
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
