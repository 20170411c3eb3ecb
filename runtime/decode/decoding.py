"""Steps to streams of text: draws, penalties, constraints and stop strings, for every engine."""

from collections.abc import Iterator, Sequence

import numpy as np

from runtime.arguments import as_array
from runtime.decode.draws import keys_of
from runtime.decode.options import GenerationOptions
from runtime.decode.sampler import Sampler
from runtime.engines.base import Engine
from runtime.errors import InputError
from runtime.model.alphabet import Alphabet
from runtime.model.reference import Step, log_softmax
from runtime.model.weights import Floats


class Decoder:
    """One request's options, ready to run."""

    def __init__(self, engine: Engine, options: GenerationOptions) -> None:
        self._engine, self._options = engine, options
        self._alphabet = alphabet = engine.manifest.alphabet
        self._sampler = Sampler(alphabet, options)
        self._stops = _stop_strings(alphabet, options)
        self._looks_back = options.constraint is not None or options.repetition_penalty != 1

    def run(
        self, state: Step, repetitions: Sequence[int], eager: bool
    ) -> Iterator[tuple[int, str]]:
        """(row, piece of text) pairs. Unless `eager`, the first pieces are short and come at once.

        A row's draws depend on the seed and on its repetition alone, never on the block sizes.
        """
        rows = [_Row(index, self._stops) for index in range(len(repetitions))]
        keys, length = keys_of(self._options.seed, repetitions), self._options.length
        done, block = 0, length if eager and not self._stops else 4 if eager else 1
        while rows and done < length:
            most = 1 if self._looks_back else max(1, self._engine.block_steps // len(rows))
            steps = min(block, most, length - done)
            block, done = 2 * steps, done + steps
            if self._looks_back:
                logits, h, c = state
                state = np.array(list(map(self._adjust, rows, log_softmax(logits)))), h, c
            positions = range(done - steps, done)
            tokens, state = self._engine.generate(state, keys, positions, self._sampler)

            written = self._alphabet.decode(tokens)
            for place, row in enumerate(rows):
                text = written[place :: len(rows)]
                if self._looks_back:
                    row.history += text
                if piece := row.release(text, final=done == length):
                    yield row.index, piece
            if any(row.stopped for row in rows):
                live = [place for place, row in enumerate(rows) if not row.stopped]
                rows, keys = [rows[place] for place in live], keys[live]
                state = state[0][live], state[1][live], state[2][live]

    def _adjust(self, row: "_Row", logits: Floats) -> Floats:
        options = self._options
        recent = row.history[-options.repetition_window :]
        logits[self._alphabet.encode(recent)] -= np.log(options.repetition_penalty)
        if options.constraint is None:
            row.history = recent
            return logits
        changed = as_array(options.constraint(row.history, logits))
        # A mask of True and False would pass for logits of 1 and 0, and ban nothing.
        are_logits = changed.shape == logits.shape and changed.dtype.kind in "fiu"
        if not (are_logits and ((changed := changed.astype(np.float32)) < np.inf).all()):
            raise InputError(
                f"the constraint must return {len(logits)} logits: numbers, none of them NaN or "
                "+inf. To ban a character, give it -inf"
            )
        if (changed + self._sampler.mask).max() == -np.inf:
            raise InputError(
                f"the constraint allows no character after {recent!r}. "
                "To end a text, allow a stop string"
            )
        return changed


class _Row:
    """One text being written. It holds back what may turn out to begin a stop string."""

    def __init__(self, index: int, stops: Sequence[str]) -> None:
        self.index = index
        self.history = ""
        self.stopped = False
        self._stops = stops
        self._held = ""

    def release(self, text: str, final: bool) -> str:
        if not self._stops:
            return text
        text = self._held + text
        # The stop that ends first wins, as it would if characters came one at a time.
        found = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            self.stopped = True
            return text[: min(found)[1]]
        cut = len(text) if final else max(0, len(text) - max(map(len, self._stops)) + 1)
        while cut < len(text) and not any(stop.startswith(text[cut:]) for stop in self._stops):
            cut += 1
        self._held = text[cut:]
        return text[:cut]


def _stop_strings(alphabet: Alphabet, options: GenerationOptions) -> list[str]:
    if options.stop is None and alphabet.reset is not None:
        return [alphabet.characters[alphabet.reset]]
    return [alphabet.normalize(stop) for stop in options.stop or ()]
