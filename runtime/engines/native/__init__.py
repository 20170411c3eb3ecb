"""The native engine: the whole loop, sampling included, compiled by numba for this CPU."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from runtime.decode.draws import Draws
from runtime.decode.sampler import Sampler
from runtime.engines.base import ROWS, Engine, Placement
from runtime.engines.native.intrinsics import INSTRUCTIONS
from runtime.engines.native.kernel import run
from runtime.engines.native.memory import Array, Scratch, prepare_model, prepare_scratch
from runtime.engines.native.product import SHARES, assist
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest
from runtime.model.model_file import ModelFile
from runtime.model.packed import Packed
from runtime.model.reference import Step
from runtime.model.weights import Floats

_NO_SAMPLING = (np.empty(0), np.empty(0, np.float32), 0.0)
_BYTES_WORTH_A_WAKE = 1 << 26  # about a millisecond of work


class NativeEngine(Engine):
    def __init__(self, manifest: Manifest, packed: Packed, placement: Placement) -> None:
        super().__init__(manifest, f"native ({INSTRUCTIONS.name})")
        self._model = prepare_model(packed, self.reset)
        self._placement = placement
        self._assistants = ThreadPoolExecutor(max(1, placement.threads - 1))  # started on first use
        self._raw_fields = tuple(self._model._replace(reset=-1))
        self._fields = tuple(self._model)
        self._idle: list[tuple[Any, ...]] = []  # scratch spaces that no call is using

    def step_batch(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        logits, h, c = np.empty((len(h), self.vocabulary_size), np.float32), h.copy(), c.copy()
        self._run(1, self._raw_fields, tokens.copy(), logits, h, c, *_NO_SAMPLING)
        return logits, h, c

    def feed(self, tokens: Tokens, h: Floats, c: Floats, all_logits: bool) -> Step:
        def read_rows(rows: slice, threads: int) -> Step:
            fed, own_h, own_c = tokens[:, rows].flatten(), h[rows].copy(), c[rows].copy()
            logits = np.empty(
                (len(fed) if all_logits else len(own_h), self.vocabulary_size), np.float32
            )
            self._run(threads, self._fields, fed, logits, own_h, own_c, *_NO_SAMPLING)
            return logits.reshape(-1, len(own_h), self.vocabulary_size), own_h, own_c

        logits, h, c = self._spread(read_rows, *tokens.shape)
        return logits, h, c

    def generate(self, state: Step, draws: Draws, sampler: Sampler) -> tuple[Tokens, Step]:
        if sampler.truncates:
            return super().generate(state, draws, sampler)

        def write_rows(rows: slice, threads: int) -> tuple[Array, ...]:
            logits, h, c = (part[rows].copy() for part in state)
            tokens = np.empty((len(draws), len(h), 1), np.int32)
            sampling = draws[:, rows].flatten(), sampler.mask, float(sampler.inverse_temperature)
            self._run(threads, self._fields, tokens.ravel(), logits, h, c, *sampling)
            return tokens, logits, h, c

        tokens, logits, h, c = self._spread(write_rows, *draws.shape)
        return tokens[..., 0], (logits, h, c)

    def _spread(
        self, work: Callable[[slice, int], Sequence[Array]], steps: int, rows: int
    ) -> Sequence[Array]:
        """Threads take whole rows where there are enough, else shares of each product.

        `work(rows, threads)` gives arrays whose rows are their last axis but one.
        """
        step_bytes = self._model.words.nbytes * rows
        if self._placement.threads == 1 or step_bytes * steps < _BYTES_WORTH_A_WAKE:
            return work(slice(None), 1)
        threads = self._placement.threads_for(step_bytes if rows == 1 else step_bytes * steps)
        if rows < threads or threads == 1:
            return work(slice(None), threads)
        own, *others = starmap(
            slice, pairwise(rows * part // threads for part in range(threads + 1))
        )
        started = [self._assistants.submit(work, part, 1) for part in others]
        results = [work(own, 1)] + [
            work(part, 1) if future.cancel() else future.result()
            for part, future in zip(others, started, strict=True)
        ]
        return [np.concatenate(parts, -2) for parts in zip(*results, strict=True)]

    def _run(self, threads: int, fields: tuple[Any, ...], tokens: Tokens, *arrays: Any) -> None:
        if (rows := len(arrays[1])) > ROWS:
            raise ValueError(f"the scratch space holds {ROWS} rows, not {rows}")
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = tuple(prepare_scratch(self._model, self._placement.threads))
        if threads == 1:
            run(fields, scratch, tokens, *arrays)
        else:
            with self._assisted(scratch, threads):
                run(fields, scratch, tokens, *arrays)
        self._idle.append(scratch)

    @contextmanager
    def _assisted(self, scratch: tuple[Any, ...], threads: int) -> Iterator[None]:
        job = Scratch(*scratch).board[0]
        assist(self._fields, scratch, 0)  # returns at once, but compiled
        try:
            job[SHARES] = threads
            for share in range(1, threads):
                self._assistants.submit(assist, self._fields, scratch, share)
            yield
        finally:
            job[SHARES] = 0


def load(file: ModelFile, placement: Placement) -> Engine:
    placement.require_cpu("native")
    return NativeEngine(file.manifest, Packed.from_npz(file), placement)
