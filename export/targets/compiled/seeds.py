"""A seed to the key of its draws, compiled, so that a seed gives Python's text in every language.

`keys_of` takes the key from BLAKE2b (RFC 7693). Its message always fits one block.
"""

import math

import numpy as np
from numpy import uint64 as u64

from runtime.jit.compiler import helper
from runtime.jit.intrinsics import array_at, to_int64
from runtime.jit.structs import LongVector

WORK_WORDS = 32

_INITIAL = np.array(
    [math.isqrt(prime << 128) % 2**64 for prime in (2, 3, 5, 7, 11, 13, 17, 19)], u64
)
_PARAMETERS = u64(0x01010008)  # a digest of 8 bytes, with no key
# Each round's order of the message's words, a hexadecimal digit each.
_ORDERS = np.array(
    [
        *(0x0123456789ABCDEF, 0xEA489FD61C02B753, 0xB8C052FDAE367194, 0x7931DCBE265A40F8),
        *(0x905724AFE1BC683D, 0x2C6A0B834D75FE19, 0xC51FED4A0763928B, 0xDB7EC13950F4862A),
        *(0x6FE9B308C2D714A5, 0xA2847615FB9E3CD0, 0x0123456789ABCDEF, 0xEA489FD61C02B753),
    ],
    u64,
)


@helper
def _rotate(word: u64, bits: int) -> u64:
    return word >> u64(bits) | word << u64(64 - bits)


@helper
def key_of(seed: u64, work: LongVector) -> u64:
    state, words = work[:16], work[16:]
    message = array_at(words, np.uint8, (128,))
    for index in range(16):
        state[index], words[index] = _INITIAL[index & 7], 0
    digits = 1
    while digits < 16 and seed >> u64(4 * digits):
        digits += 1
    for place in range(digits):
        digit = to_int64(seed >> u64(4 * (digits - 1 - place))) & 15
        message[place] = digit + (ord("0") if digit < 10 else ord("a") - 10)
    message[digits], message[digits + 1] = ord(" "), ord("0")  # the first repetition
    state[0] ^= _PARAMETERS
    state[12] ^= u64(digits + 2)
    state[14] = ~state[14]  # the last block

    for mix in range(16 * len(_ORDERS)):  # half a quarter-round each: four columns, four diagonals
        a, slant, is_second = mix >> 1 & 3, mix >> 3 & 1, mix & 1
        b, c, d = 4 + (a + slant & 3), 8 + (a + 2 * slant & 3), 12 + (a + 3 * slant & 3)
        state[a] += state[b] + words[_ORDERS[mix >> 4] >> u64(60 - 4 * (mix & 15)) & u64(15)]
        state[d] = _rotate(state[d] ^ state[a], 16 if is_second else 32)
        state[c] += state[d]
        state[b] = _rotate(state[b] ^ state[c], 63 if is_second else 24)
    return _INITIAL[0] ^ _PARAMETERS ^ state[0] ^ state[8]
