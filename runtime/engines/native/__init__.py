"""The native engine: whole loops, sampling and search included, compiled by numba for this CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.decode.completion import Boundary, Completion
from runtime.decode.draws import Keys
from runtime.decode.sampler import Sampler
from runtime.engines.base import ROWS, Engine, Placement
from runtime.engines.native import entries
from runtime.engines.native.decoding import LOG_PROBS, LOGITS, RAW_STEP
from runtime.engines.native.layout import Model, Scratch, model_fields, padded, plan_scratch
from runtime.engines.native.product import HOST, SHARES
from runtime.engines.native.search import words_for_each_beam
from runtime.jit.structs import aligned_zeros
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest
from runtime.model.model_file import ModelFile
from runtime.model.packed import Packed
from runtime.model.reference import LogProbs, StateBatch, Step
from runtime.model.weights import Floats

_NO_SCORES, _NO_PAUSES = np.empty(0, np.float32), np.empty(0, np.uint8)
_BYTES_WORTH_A_WAKE = 1 << 26  # about a millisecond of work

Array = NDArray[Any]


class NativeEngine(Engine):
    def __init__(self, manifest: Manifest, packed: Packed, placement: Placement) -> None:
        super().__init__(manifest, f"native ({HOST.name})")
        fields = model_fields(packed, self.reset, HOST.tiling)
        self._model = Model.pack(fields)
        self._scratch_plan = plan_scratch(fields, ROWS, placement.threads)
        self._weight_bytes, self._placement = fields["words"].nbytes, placement
        self._workers = ThreadPoolExecutor(max(1, placement.threads - 1))  # started on first use
        self._idle: list[tuple[entries.Places, Array]] = []  # scratch spaces not in use

    def step_batch(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        logits, h, c = np.empty((len(h), self.vocabulary_size), np.float32), h.copy(), c.copy()
        self.call(1, entries.feed, tokens.copy(), logits, h, c, _NO_SCORES, RAW_STEP)
        return logits, h, c

    def feed(self, tokens: Tokens, h: Floats, c: Floats, all_logits: bool) -> Step:
        def feed_rows(rows: slice, threads: int) -> Step:
            fed, own_h, own_c = tokens[:, rows].flatten(), h[rows].copy(), c[rows].copy()
            logits = np.empty(
                (len(fed) if all_logits else len(own_h), self.vocabulary_size), np.float32
            )
            self.call(threads, entries.feed, fed, logits, own_h, own_c, _NO_SCORES, LOGITS)
            return logits.reshape(-1, len(own_h), self.vocabulary_size), own_h, own_c

        logits, h, c = self._spread(feed_rows, *tokens.shape)
        return logits, h, c

    def score(self, tokens: Tokens, state: StateBatch, scoring: bool) -> tuple[Floats, StateBatch]:
        def score_rows(rows: slice, threads: int) -> tuple[Array, ...]:
            log_probs, h, c = state[0][rows].copy(), state[1][rows].copy(), state[2][rows].copy()
            scores = np.empty((len(tokens) if scoring else 0, len(h), 1), np.float32)
            fed = tokens[:, rows].flatten()
            self.call(threads, entries.feed, fed, log_probs, h, c, scores.ravel(), LOG_PROBS)
            return scores, log_probs, h, c

        scores, log_probs, h, c = self._spread(score_rows, *tokens.shape)
        return scores[..., 0], (LogProbs(log_probs), h, c)

    def generate(
        self, state: Step, keys: Keys, positions: range, sampler: Sampler
    ) -> tuple[Tokens, Step]:
        def generate_rows(rows: slice, threads: int) -> tuple[Array, ...]:
            logits, h, c = state[0][rows].copy(), state[1][rows].copy(), state[2][rows].copy()
            tokens = np.empty((len(positions), len(h), 1), np.int32)
            draws = keys[rows].copy(), positions.start
            sampling = sampler.mask, sampler.numbers, sampler.top_k, _NO_PAUSES
            self.call(threads, entries.generate, tokens.ravel(), logits, h, c, *draws, *sampling)
            return tokens, logits, h, c

        tokens, logits, h, c = self._spread(generate_rows, len(positions), len(keys))
        return tokens[..., 0], (logits, h, c)

    def complete(
        self, start: StateBatch, boundary: Boundary, n: int, max_length: int, beam: int
    ) -> list[Completion]:
        words = words_for_each_beam(self.state_size, padded(self.vocabulary_size), max_length)
        memory, state = (
            np.empty(beam * words, np.int32),
            np.concatenate([start[1][0], start[2][0], start[0][0]]),
        )
        results = (
            np.empty((n, max_length), np.int32),
            np.empty(n, np.int32),
            np.empty(n, np.float32),
        )
        count = self.call(1, entries.complete, memory, state, *boundary, beam, *results)
        suffixes, starts, scores = results
        decode = self.manifest.alphabet.decode
        return [
            Completion(decode(suffixes[place, starts[place] :]), score)
            for place, score in enumerate(scores[:count].tolist())
        ]

    def _spread(
        self, work: Callable[[slice, int], Sequence[Array]], steps: int, rows: int
    ) -> Sequence[Array]:
        """Threads take whole rows where there are enough, else shares of each product.

        `work(rows, threads)` gives arrays whose rows are their last axis but one.
        """
        if rows > ROWS:
            raise ValueError(f"the scratch space holds {ROWS} rows, not {rows}")
        step_bytes = self._weight_bytes * rows
        if self._placement.threads == 1 or step_bytes * steps < _BYTES_WORTH_A_WAKE:
            return work(slice(None), 1)
        threads = self._placement.threads_for(step_bytes if rows == 1 else step_bytes * steps)
        if rows < threads or threads == 1:
            return work(slice(None), threads)
        own, *others = starmap(
            slice, pairwise(rows * part // threads for part in range(threads + 1))
        )
        started = [self._workers.submit(work, part, 1) for part in others]
        results = [work(own, 1)] + [
            work(part, 1) if future.cancel() else future.result()
            for part, future in zip(others, started, strict=True)
        ]
        return [np.concatenate(parts, -2) for parts in zip(*results, strict=True)]

    def call(self, threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a compiled function on a scratch space of its own."""
        directory, size = self._scratch_plan
        try:
            places, memory = self._idle.pop()
        except IndexError:
            memory = aligned_zeros(size)
            a, b, c, d = (array.ctypes.data for array in (*self._model, directory, memory))
            places = a, b, c, d
        if threads == 1:
            result = function(places, *arguments)
        else:
            job = Scratch.view(directory, memory, "jobs")[0]
            entries.work(places, 0)  # returns at once, but compiled
            try:
                job[SHARES] = threads
                for share in range(1, threads):
                    self._workers.submit(self._work, places, memory, share)
                result = function(places, *arguments)
            finally:
                job[SHARES] = 0
        self._idle.append((places, memory))
        return result

    def _work(self, places: entries.Places, memory: Array, share: int) -> None:
        """A worker may start after its call has ended, so it holds on to all that it reads."""
        entries.work(places, share)


def load(file: ModelFile, placement: Placement) -> Engine:
    placement.require_cpu("native")
    return NativeEngine(file.manifest, Packed.from_npz(file), placement)
