"""The stock files in loops as tight as Python allows, with our sampler and our search.

Unlike our library, the loops check no argument, normalize no text and build a sampler only once.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.stock_engines import STOCK_FILES, Array
from runtime.decode.sampler import Sampler, unchecked
from runtime.engines.base import Engine
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest
from runtime.model.reference import Step
from runtime.model.weights import Floats

BLOCK = 512  # characters that are read at once


class Stock:
    """A state is an array [B, 2, L, W]. Texts begin with token 0, from a state of zeros."""

    def __init__(self, path: Path, manifest: Manifest, threads: int = 1) -> None:
        self.manifest, self._alphabet = manifest, manifest.alphabet
        self.file = STOCK_FILES[path.suffix](path, len(manifest.widths), threads)
        self._random = np.random.default_rng(0)

    def step(self, tokens: Tokens, state: Array | Sequence[Array]) -> tuple[Array, Array]:
        tokens_in, logits, state_in, next_state, invoke, _, _ = self.file.buffers(len(tokens))
        tokens_in[...], state_in[...] = tokens, state
        invoke()
        return logits.copy(), next_state.copy()

    def feed_many(self, states: Sequence[Array], characters: Sequence[str]) -> list[tuple]:
        """Each row's logits and state, after one character."""
        return list(
            zip(*self.step(self._alphabet.encode("".join(characters)), states), strict=True)
        )

    def generate(self, length: int, sampler: Sampler) -> str:
        tokens, logits, _, _, invoke, state, next_state = buffers = self.file.buffers(1)
        buffers.state.fill(0)
        slot, row, pick, token, picked = tokens.data, logits[0], sampler.picker(), 0, []
        with unchecked():
            for draw in self._random.random(length).tolist():
                slot[0] = token
                invoke()
                state[:] = next_state
                token = pick(row, draw)
                picked.append(token)
        return self._alphabet.decode(picked)

    def generate_many(self, rows: int, length: int, sampler: Sampler) -> list[str]:
        tokens, logits, _, _, invoke, state, next_state = buffers = self.file.buffers(rows)
        buffers.state.fill(0)
        tokens.fill(0)
        picked = np.empty((length, rows), np.int32)
        for time, draws in enumerate(self._random.random((length, rows))):
            invoke()
            state[:] = next_state
            tokens[...] = picked[time] = sampler.pick(logits, draws)
        written = self._alphabet.decode(picked)
        return [written[row::rows] for row in range(rows)]

    def feed(self, text: str) -> Array:
        """The state after the text."""
        *_, (_, state) = self.read(self._alphabet.encode(text), all_logits=False)
        return state.copy()

    def score(self, text: str) -> Array:
        tokens, scores = self._alphabet.encode(self._alphabet.characters[0] + text), []
        for index, (logits, _) in enumerate(self.read(tokens[:-1], all_logits=True)):
            targets = tokens[1 + index * BLOCK :][:BLOCK]
            scores.append(logits[np.arange(len(logits)), targets] - np.log(np.exp(logits).sum(1)))
        return np.concatenate(scores)

    def read(self, tokens: Tokens, all_logits: bool) -> Iterator[tuple[Array, Array]]:
        """Each block's logits [T, V] and the state after it. The next block may overwrite both."""
        state: Array | int = 0
        for begin in range(0, len(tokens), BLOCK):
            block = tokens[begin : begin + BLOCK]
            if self.file.takes_sequences:
                buffers = self.file.buffers(1, len(block))
                buffers.tokens[...], buffers.state[...] = block, state
                buffers.invoke()
                logits = buffers.logits
            else:
                buffers = self.file.buffers(1)
                buffers.state[...] = state
                logits = self._read_by_steps(block, all_logits)
            yield logits, (state := buffers.next_state)

    def _read_by_steps(self, block: Tokens, all_logits: bool) -> Array:
        tokens, logits, _, _, invoke, state, next_state = self.file.buffers(1)
        slot, row = tokens.data, logits[0]
        kept = np.empty((len(block) if all_logits else 0, len(row)), np.float32)
        for time, token in enumerate(block.tolist()):
            slot[0] = token
            invoke()
            state[:] = next_state
            if all_logits:
                kept[time] = row
        return kept


class StockEngine(Engine):
    """The stock routes have no beam search, so they borrow ours through this."""

    def __init__(self, stock: Stock) -> None:
        super().__init__(stock.manifest, "stock")
        self._file = stock.file

    def step_batch(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        rows, file = len(tokens), self._file
        size = rows if rows <= file.row_multiple else rows + -rows % file.row_multiple
        tokens_in, logits, state, after, invoke, _, _ = file.buffers(size)
        shape = rows, file.layers, -1
        tokens_in[:rows], state[:rows, 0], state[:rows, 1] = (
            tokens,
            h.reshape(shape),
            c.reshape(shape),
        )
        invoke()
        h, c = after[:rows].swapaxes(0, 1).copy().reshape(2, rows, -1)
        return logits[:rows].copy(), h, c
