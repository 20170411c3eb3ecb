"""What this CPU allows: reading the weights once, and multiplying by them once."""

from pathlib import Path

import numba
import numpy as np

from benchmarks.features import Job
from runtime.engines.native.product import HOST, tile_product
from runtime.jit.structs import aligned_zeros
from runtime.model.model_file import ModelFile
from runtime.model.packed import Packed

_PASSES, _LINES = 100, 96  # a tile of that many lines fits the first cache
_ROWS, _TILE = 4, HOST.tiling.width


@numba.njit
def _stream(words: np.ndarray) -> int:
    """To and fro, so that each pass begins with what the cache still holds."""
    seen = np.int32(0)
    for _ in range(_PASSES // 2):
        for index in range(len(words)):
            seen = np.int32(seen | words[index])
        for index in range(len(words)):
            seen = np.int32(seen ^ words[np.uint64(len(words) - 1 - index)])
    return seen


@numba.njit
def _multiply(
    times: int, tile: np.ndarray, x: np.ndarray, offsets: np.ndarray, y: np.ndarray
) -> None:
    for turn in range(times):
        tile_product((tile, x[turn % 2], offsets, y), (_LINES, _TILE, _ROWS, _LINES, 8, 0, 0))


def limit_jobs(native_int8: Path) -> dict[str, dict[str, Job]]:
    """One step's worth of each. The table is looked up, so it does not count."""
    weights = sum(
        dense.values.size for dense in Packed.from_npz(ModelFile.read(native_int8)).matrices
    )
    sizes = weights // 4, (HOST.tiling.header_rows + _LINES) * _TILE
    words, tile = (aligned_zeros(4 * size, 1 << 21).view(np.int32) for size in sizes)
    words[:] = tile[:] = 1
    rows = _ROWS + 1
    operands = (
        np.ones((rows, 4 * _LINES), np.uint8),
        np.zeros(rows, np.int32),
        np.zeros((rows, _TILE), "f4"),
    )
    times = _PASSES * weights // (4 * _LINES * _TILE * _ROWS)
    _stream(words)  # compiles both before they are timed
    _multiply(1, tile, *operands)
    return {
        "limit: reading the int8 weights": {"generate": (lambda: _stream(words), _PASSES)},
        "limit: the int8 dot product's peak": {
            "64 texts": (lambda: _multiply(times, tile, *operands), _PASSES)
        },
    }
