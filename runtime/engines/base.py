"""What the runtime asks of an engine: one step, and the loops over it that it may do faster itself.

Shapes: T steps, B rows, V characters, S the sum of the layer widths.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from runtime.decode.completion import Boundary, Completion, search
from runtime.decode.draws import Keys, draws_at
from runtime.decode.sampler import Sampler
from runtime.errors import EngineError, InputError
from runtime.limits import check_whole
from runtime.model.alphabet import Tokens
from runtime.model.manifest import Manifest
from runtime.model.reference import StateBatch, Step, log_softmax
from runtime.model.weights import Floats

ROWS = 64  # larger batches are no faster a row, so they run in parts of this size

_MOST_BLOCK_STEPS, _WEIGHTS_A_BLOCK = 4096, 1 << 32  # under half a second in float32
_CORES = os.cpu_count() or 1
_BYTES_WORTH_A_THREAD = 1_000_000  # with fewer, handing the work over takes longer than doing it


@dataclass(frozen=True)
class Placement:
    """Where an engine runs."""

    threads: int = 1
    device: str = "cpu"

    def __post_init__(self) -> None:
        check_whole("threads", self.threads, 1, 1024)
        if not isinstance(self.device, str):
            raise InputError(f'device is {self.device!r}, but must be a name, such as "gpu"')

    def threads_for(self, weight_bytes: int, rows: int = 1) -> int:
        """How many threads serve a step. A further row costs about a quarter of the first."""
        work = weight_bytes * (rows + 3) // 4
        return max(1, min(self.threads, _CORES, work // _BYTES_WORTH_A_THREAD))

    def require_cpu(self, engine: str) -> None:
        if self.device != "cpu":
            raise EngineError(
                f"the {engine} engine has no device {self.device!r}. Available: cpu. "
                "Accelerators run .onnx and .tflite files"
            )


class Engine(ABC):
    """Safe to call from several threads. No call changes the arrays that it is given."""

    reopen: Callable[[], "Engine"] | None = None  # set where the engine came from a file

    def __init__(self, manifest: Manifest, description: str) -> None:
        self.manifest = manifest
        self.description = description  # what runs the file, and where
        self.reset = manifest.alphabet.reset
        self.vocabulary_size, self.state_size = len(manifest.alphabet), manifest.state_size
        # Ctrl-C is noticed between blocks of this many steps, over all rows.
        weights = sum(width * (8 * width + self.vocabulary_size) for width in manifest.widths)
        self.block_steps = max(1, min(_MOST_BLOCK_STEPS, _WEIGHTS_A_BLOCK // weights))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Sessions and threads cannot be pickled, so another process opens the file's bytes."""
        return (self.reopen, ()) if self.reopen else super().__reduce_ex__(protocol)

    @abstractmethod
    def step_batch(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        """The raw step, for at most ROWS rows, or as many as the file is fixed at."""

    def step(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        """The raw step, for any number of rows."""
        rows = self.manifest.batch or ROWS
        if len(tokens) <= rows:
            return self.step_batch(tokens, h, c)
        parts = [slice(begin, begin + rows) for begin in range(0, len(tokens), rows)]
        results = [self.step_batch(tokens[part], h[part], c[part]) for part in parts]
        logits, h, c = map(np.concatenate, zip(*results, strict=True))
        return logits, h, c

    def start(self) -> Step:
        """One row, after the start token. With no such token, all characters are equally likely."""
        alphabet = self.manifest.alphabet
        zero = np.zeros((1, self.state_size), np.float32)
        if alphabet.start is None:
            return np.zeros((1, len(alphabet)), np.float32), zero, zero
        return self.step(np.array([alphabet.start], np.int32), zero, zero)

    def advance(self, tokens: Tokens, h: Floats, c: Floats) -> Step:
        """A step that first zeroes the rows that are fed the reset token."""
        if self.reset is not None:
            kept = (tokens != self.reset)[:, None]
            h, c = h * kept, c * kept
        return self.step(tokens, h, c)

    def feed(self, tokens: Tokens, h: Floats, c: Floats, all_logits: bool) -> Step:
        """Feed tokens [T, B]. Logits are [T, B, V] if `all_logits`, else the last step's."""
        kept = np.empty((len(tokens) if all_logits else 1, len(h), self.vocabulary_size), "f4")
        for time, column in enumerate(tokens):
            kept[time if all_logits else 0], h, c = self.advance(column, h, c)
        return kept, h, c

    def score(self, tokens: Tokens, state: StateBatch, scoring: bool) -> tuple[Floats, StateBatch]:
        """Feed tokens [T, B]. Also gives each one's log-probability [T, B], if `scoring`."""
        log_probs, h, c = state
        logits, h, c = self.feed(tokens, h, c, all_logits=scoring)
        after, scores = log_softmax(logits), np.empty(tokens.shape if scoring else 0, np.float32)
        if scoring:
            times, rows = np.arange(len(tokens) - 1)[:, None], np.arange(len(h))
            scores[0], scores[1:] = log_probs[rows, tokens[0]], after[times, rows, tokens[1:]]
        return scores, (after[-1], h, c)

    def complete(
        self, start: StateBatch, boundary: Boundary, n: int, max_length: int, beam: int
    ) -> list[Completion]:
        """The best suffixes after one row."""
        characters = self.manifest.alphabet.characters
        return search(self.advance, characters, start, boundary, n, max_length, beam)

    def generate(
        self, state: Step, keys: Keys, positions: range, sampler: Sampler
    ) -> tuple[Tokens, Step]:
        """Pick a token and feed it, once for each position in the draws of each row's key."""
        draws = draws_at(keys, positions)
        tokens = np.empty(draws.shape, np.int32)
        for time, column in enumerate(draws):
            logits, h, c = state
            tokens[time] = sampler.pick(logits, column)
            state = self.advance(tokens[time], h, c)
        return tokens, state
