"""What this CPU allows: reading the weights once, and multiplying by them once."""

from pathlib import Path

import numba
import numpy as np

from benchmarks.features import Job
from runtime.engines.native.intrinsics import BLOCK_ROWS, product_of_block
from runtime.engines.native.tiles import HEADER_LINES, TILE
from runtime.model_file import ModelFile
from runtime.packed import Packed

_PASSES, _PAGE_WORDS, _LINES = 100, 1024, 96  # a tile of that many lines fits the first cache


@numba.njit
def _stream(pages: np.ndarray) -> int:
    """To and fro, so that each pass begins with what the cache still holds."""
    seen = np.int32(0)
    for turn in range(_PASSES):
        for count in range(len(pages)):
            page = pages[len(pages) - 1 - count if turn % 2 else count]
            for index in range(len(page)):
                seen = np.int32(seen | page[index])
    return seen


@numba.njit
def _multiply(
    times: int, tile: np.ndarray, x: np.ndarray, offsets: np.ndarray, y: np.ndarray
) -> None:
    for turn in range(times):
        product_of_block(tile, _LINES, 8, x, offsets, y, turn % 2, 0)


def limit_jobs(native_int8: Path) -> dict[str, Job]:
    """One step's worth of each. The table is looked up, so it does not count."""
    weights = sum(
        dense.values.size for dense in Packed.from_npz(ModelFile.read(native_int8)).matrices
    )
    pages = np.ones((weights // (4 * _PAGE_WORDS), _PAGE_WORDS), np.int32)
    tile, rows = np.ones((HEADER_LINES + _LINES + 1) * TILE, np.int32), BLOCK_ROWS + 1
    tile = tile[-tile.ctypes.data % 64 // 4 :]
    operands = (
        np.ones((rows, 4 * _LINES), np.uint8),
        np.zeros(rows, np.int32),
        np.zeros((rows, TILE), "f4"),
    )
    times = _PASSES * weights // (4 * _LINES * TILE * BLOCK_ROWS)
    return {
        "reading the int8 weights once": (lambda: _stream(pages), _PASSES),
        "the int8 products at the dot product's peak": (
            lambda: _multiply(times, tile, *operands),
            _PASSES,
        ),
    }
