"""The native engine: the whole loop, sampling included, compiled by numba for this CPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.alphabet import Tokens
from runtime.engines.base import ROWS, Engine, Placement
from runtime.engines.native.intrinsics import INSTRUCTIONS
from runtime.engines.native.kernel import Model, Scratch, run
from runtime.engines.native.tiles import TILE, count_tiles, lay_out
from runtime.manifest import Manifest
from runtime.model_file import ModelFile
from runtime.packed import UNIT, Packed
from runtime.reference import Step
from runtime.sampler import Draws, Sampler
from runtime.weights import Floats

_NO_SAMPLING = (np.empty(0), np.empty(0, np.float32), 0.0)
_CACHE_LINE = 64


class NativeEngine(Engine):
    def __init__(self, manifest: Manifest, packed: Packed) -> None:
        super().__init__(manifest, f"native ({INSTRUCTIONS.name})")
        self._size = len(manifest.alphabet)
        self._model = _model(packed, self.reset)
        self._raw_fields = tuple(self._model._replace(reset=-1))
        self._fields = tuple(self._model)
        self._idle: list[tuple[Any, ...]] = []  # scratch spaces that no call is using

    def step_part(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        logits = np.empty((len(h), self._size), np.float32)
        return self._run(self._raw_fields, tokens.copy(), logits, h, c, *_NO_SAMPLING)

    def read(self, tokens: Tokens, h: Floats, c: Floats, every: bool) -> Step:
        logits = np.empty((tokens.size if every else len(h), self._size), np.float32)
        _, h, c = self._run(self._fields, tokens.flatten(), logits, h, c, *_NO_SAMPLING)
        return logits.reshape(-1, len(h), self._size), h, c

    def write(self, state: Step, draws: Draws, sampler: Sampler) -> tuple[Tokens, Step]:
        if sampler.truncates:
            return super().write(state, draws, sampler)
        logits, h, c = state
        tokens = np.empty(draws.size, np.int32)
        sampling = draws.flatten(), sampler.mask, float(sampler.coldness)
        state = self._run(self._fields, tokens, logits.copy(), h, c, *sampling)
        return tokens.reshape(draws.shape), state

    def _run(
        self,
        fields: tuple[Any, ...],
        tokens: Tokens,
        logits: Floats,
        h: Floats,
        c: Floats,
        *sampling: Any,
    ) -> Step:
        if len(h) > ROWS:
            raise ValueError(f"the scratch space holds {ROWS} rows, not {len(h)}")
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = tuple(_scratch(self._model, self._size))
        h, c = h.copy(), c.copy()
        run(fields, scratch, tokens, logits, h, c, *sampling)
        self._idle.append(scratch)
        return logits, h, c


def _aligned_zeros(dtype: type, *shape: int) -> NDArray[Any]:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    skipped = -memory.ctypes.data % _CACHE_LINE
    return memory[skipped : skipped + size].view(dtype).reshape(shape)


def _model(packed: Packed, reset: int | None) -> Model:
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
    return Model(
        words=np.concatenate(laid_out, out=_aligned_zeros(np.int32, used)),
        matrices=np.array(matrices, np.int64),
        edges=np.cumsum([0, *packed.widths], dtype=np.int64),
        biases=np.concatenate([dense.bias for dense in packed.matrices]),
        table=np.ascontiguousarray(packed.real_table()),
        unit=unit,
        reset=-1 if reset is None else reset,
    )


def _scratch(model: Model, size: int) -> Scratch:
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
        odds=np.zeros(size, np.int32),
    )


def load(file: ModelFile, placement: Placement) -> Engine:
    placement.require_cpu("native")
    return NativeEngine(file.manifest, Packed.from_npz(file))
