"""Uniform draws that depend on the seed, the repetition and the position alone.

This is SplitMix64, which computes any position directly. A whole batch then costs less than
seeding one of NumPy's generators, and a seed means the same in every release of NumPy.
"""

import os
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

Draws = NDArray[np.float64]  # in [0, 1)
Keys = NDArray[np.uint64]  # one for each stream of draws

_STRIDE, _FIRST, _SECOND, _BY_30, _BY_27, _BY_31, _BY_11 = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 30, 27, 31, 11)
)


def keys_of(seed: int | None, repetitions: Iterable[int]) -> Keys:
    name = os.urandom(16) if seed is None else b"%x" % seed
    digests = (blake2b(b"%b %d" % (name, number), digest_size=8).digest() for number in repetitions)
    return np.frombuffer(b"".join(digests), "<u8")


def split_mix(key: Any, count: Any) -> Any:
    """The 64 bits of a stream's draw number `count`, from 1. For uint64 arrays, or compiled."""
    bits = count * _STRIDE + key
    bits = (bits ^ bits >> _BY_30) * _FIRST
    bits = (bits ^ bits >> _BY_27) * _SECOND
    return bits ^ bits >> _BY_31


def draws_at(keys: Keys, positions: range) -> Draws:
    """[len(positions), len(keys)]"""
    counts = np.arange(positions.start + 1, positions.stop + 1, dtype=np.uint64)
    return (split_mix(keys, counts[:, None]) >> _BY_11) * 2.0**-53
