"""The arrays that the kernel works on.

Shapes: T steps, B rows, R = T * B, V characters, S the sum of the layer widths.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.engines.base import ROWS
from runtime.engines.native.intrinsics import INSTRUCTIONS
from runtime.engines.native.tiles import TILE, count_tiles, lay_out
from runtime.model.packed import UNIT, Packed
from runtime.model.weights import Floats

_CACHE_LINE, _HUGE_PAGE = 64, 1 << 21

Array = NDArray[Any]


class Model(NamedTuple):
    words: NDArray[np.int32]  # the tiles of every matrix
    # (first word, wide tiles, narrow tiles, lines, bits) of each layer's input and recurrent
    # matrix, then of the output's. After a folded table the first is all zeros.
    matrices: NDArray[np.int64]
    edges: NDArray[np.int64]  # where each layer's part of the state begins, then S
    biases: Floats  # each layer's, then the output's
    table: Floats  # [V, columns]
    unit: np.float32  # what an input of 1 is stored as
    reset: int  # -1 for none


class Scratch(NamedTuple):
    x: Array  # [R, widest input], bytes or float32: what a layer reads from below
    previous: Array  # [B, the same]: what it reads of its own h
    offsets: NDArray[np.int32]  # [R]
    from_below: Floats  # [R, 4 * widest layer]: the input's share of the gates
    from_self: Floats  # [2, B, the same]: the share of h, in the first layer and in another
    logits: Floats  # [R, V]
    odds: NDArray[np.int32]  # [V]
    board: NDArray[np.int64]  # a cache line for each thread; see `product`


def _aligned_zeros(dtype: type, *shape: int) -> NDArray[Any]:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    skipped = -memory.ctypes.data % _CACHE_LINE
    return memory[skipped : skipped + size].view(dtype).reshape(shape)


def in_huge_pages(*arrays: Array) -> list[Array]:
    """Copies that lie together in physical memory, and so spread evenly over the cache's sets.

    NumPy asks Linux for huge pages for any allocation of 4 MB. Pages never touched cost nothing.
    """
    sizes = [-(-array.nbytes // _CACHE_LINE) * _CACHE_LINE for array in arrays]
    memory = np.empty(sum(sizes) + 2 * _HUGE_PAGE, np.uint8)
    start, copies = -memory.ctypes.data % _HUGE_PAGE, []
    for array, size in zip(arrays, sizes, strict=True):
        copies.append(np.ndarray(array.shape, array.dtype, memory, start))
        copies[-1][...] = array
        start += size
    return copies


def prepare_model(packed: Packed, reset: int | None) -> Model:
    unit = np.float32(1 if packed.output.bits == 32 else UNIT)
    parts = []
    for dense, width in zip(packed.layers, packed.widths, strict=True):
        parts += [(dense, dense.values[:, :-width]), (dense, dense.values[:, -width:])]
    parts.append((packed.output, packed.output.values))

    laid_out, matrices, used = [], [], 0
    for dense, values in parts:
        if not values.size:
            matrices.append((0, 0, 0, 0, 0))
            continue
        tiles, lines = lay_out(values, dense.scale / unit, dense.bits, INSTRUCTIONS)
        matrices.append((used, *count_tiles(len(values)), lines, dense.bits))
        laid_out.append(tiles)
        used += tiles.size
    biases = np.concatenate([dense.bias for dense in packed.matrices])
    words, biases, table = in_huge_pages(np.concatenate(laid_out), biases, packed.real_table())
    return Model(
        words=words,
        matrices=np.array(matrices, np.int64),
        edges=np.cumsum([0, *packed.widths], dtype=np.int64),
        biases=biases,
        table=table,
        unit=unit,
        reset=-1 if reset is None else reset,
    )


def prepare_scratch(model: Model, threads: int) -> Scratch:
    """Rows are padded to whole tiles and words, which the kernel reads and writes entire."""
    _, wide, narrow, lines, _ = model.matrices.T
    tiles = wide + narrow
    byte = np.uint8 if INSTRUCTIONS.input_zero else np.int8
    kind, inputs = (np.float32, lines.max()) if model.unit == 1 else (byte, 8 * lines.max())
    # The spare cache line keeps rows from falling into the same cache sets.
    gates = tiles[:-1].max() * TILE + _CACHE_LINE // 4
    return Scratch(
        x=_aligned_zeros(kind, ROWS, inputs),
        previous=_aligned_zeros(kind, ROWS, inputs),
        offsets=np.zeros(ROWS, np.int32),
        from_below=_aligned_zeros(np.float32, ROWS, gates),
        from_self=_aligned_zeros(np.float32, 2, ROWS, gates),
        logits=_aligned_zeros(np.float32, ROWS, tiles[-1] * TILE),
        odds=np.zeros(len(model.table), np.int32),
        board=_aligned_zeros(np.int64, threads, _CACHE_LINE // 8),
    )
