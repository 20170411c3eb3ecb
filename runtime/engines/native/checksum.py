"""The CRC-32 that ends stored bytes, compiled."""

import zlib

import numpy as np

from runtime.jit.compiler import helper
from runtime.jit.intrinsics import to_int64
from runtime.jit.structs import Bytes, IntVector

CHECKSUM_BYTES = 4
_ONES = 0xFFFFFFFF


def crc_table() -> IntVector:
    table = [zlib.crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)]
    return np.array(table, np.uint32).view(np.int32)


@helper
def _checksum(table: IntVector, content: Bytes) -> int:
    crc = np.uint32(_ONES)
    for index in range(len(content)):
        crc = np.uint32(np.uint32(table[(crc ^ content[index]) & 0xFF]) ^ crc >> 8)
    return to_int64(crc) ^ _ONES


@helper
def write_number(stored: Bytes, place: int, size: int, number: int) -> int:
    """In so many bytes, the lowest first. Gives the place after them."""
    for index in range(size):
        stored[place + index] = number >> 8 * index
    return place + size


@helper
def read_number(stored: Bytes, place: int, size: int) -> int:
    number = 0
    for index in range(size):
        number |= to_int64(stored[place + index]) << 8 * index
    return number


@helper
def append_checksum(table: IntVector, stored: Bytes, end: int) -> int:
    """Gives the size with it."""
    return write_number(stored, end, CHECKSUM_BYTES, _checksum(table, stored[:end]))


@helper
def is_intact(table: IntVector, stored: Bytes) -> bool:
    end = len(stored) - CHECKSUM_BYTES
    return end >= 0 and read_number(stored, end, CHECKSUM_BYTES) == _checksum(table, stored[:end])
