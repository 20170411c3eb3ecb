"""What this CPU allows: reading the weights once, and multiplying by them once."""

from pathlib import Path

import numba
import numpy as np

from benchmarks.features import Job
from runtime.engines.native.intrinsics import BLOCK_ROWS, product_of_block
from runtime.engines.native.memory import in_huge_pages
from runtime.engines.native.tiles import HEADER_LINES, TILE
from runtime.model.model_file import ModelFile
from runtime.model.packed import Packed

_PASSES, _LINES = 100, 96  # a tile of that many lines fits the first cache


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
        product_of_block(tile, _LINES, 8, x, offsets, y, turn % 2, 0)


def limit_jobs(native_int8: Path) -> dict[str, dict[str, Job]]:
    """One step's worth of each. The table is looked up, so it does not count."""
    weights = sum(
        dense.values.size for dense in Packed.from_npz(ModelFile.read(native_int8)).matrices
    )
    words, tile = in_huge_pages(
        np.ones(weights // 4, np.int32),
        np.ones((HEADER_LINES + _LINES) * TILE, np.int32),
    )
    rows = BLOCK_ROWS + 1
    operands = (
        np.ones((rows, 4 * _LINES), np.uint8),
        np.zeros(rows, np.int32),
        np.zeros((rows, TILE), "f4"),
    )
    times = _PASSES * weights // (4 * _LINES * TILE * BLOCK_ROWS)
    return {
        "limit: reading the int8 weights": {"generate": (lambda: _stream(words), _PASSES)},
        "limit: the int8 dot product's peak": {
            "64 texts": (lambda: _multiply(times, tile, *operands), _PASSES)
        },
    }
