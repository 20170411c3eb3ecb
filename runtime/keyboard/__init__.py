"""A keyboard's suggestions and corrections, from a model, a word list and what its user writes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.arguments import as_array
from runtime.errors import EngineError, InputError
from runtime.generator import Generator
from runtime.keyboard.layouts import DEFAULT_LAYOUT, Layout, Point, checked_layout
from runtime.keyboard.word_list import Words, read_blocked, read_word_list
from runtime.limits import MAX_BATCH, check_whole
from runtime.model.alphabet import checked_text, normalize

_TAIL = 1024  # characters that are passed on; the search reads far fewer
_NO_POINTS = np.empty((0, 2), np.float32)
_RESULT = np.dtype([("offset", np.int32), ("size", np.int32), ("log_probability", np.float32)])


class Suggestion(NamedTuple):
    word: str
    log_probability: float


class Keyboard:
    """Each method takes the text before the caret. Threads may share one, and take turns."""

    def __init__(
        self,
        generator: Generator,
        words: Words | None = None,
        *,
        blocked: Words = (),
        layout: str | Layout = DEFAULT_LAYOUT,
        learnt: bytes | None = None,
    ) -> None:
        """`words` and `blocked` are files or lists. `learnt` is what `save_learnt` gave."""
        if not isinstance(generator, Generator):
            raise InputError(
                f"expected a Generator, not {type(generator).__name__}. Give Generator(path)"
            )
        if not generator.engine.description.startswith("native"):
            raise EngineError(
                f"a keyboard needs the native engine, not {generator.engine.description}. Install "
                "numba, and give the .npz file that `charlstm export native` writes"
            )
        from runtime.engines.native.keyboard import entry, learning, operations

        layout, engine = checked_layout(layout), generator.engine
        assert isinstance(engine, entry.NativeEngine)
        self._word_bytes, self._most = operations.WORD_BYTES, operations.MOST_SUGGESTIONS
        self._stored_bytes = learning.MOST_STORED_BYTES
        word_list = None if words is None else read_word_list(words)
        self._compiled = entry.CompiledKeyboard(engine, word_list)
        centres = _points("the layout's centres", list(layout.values()))
        self._compiled.run("SET_LAYOUT", _encoded("".join(layout)), centres, len(centres))
        for word in read_blocked(blocked):
            self._compiled.run("BLOCK", word.encode())
        if learnt is not None:
            self.restore_learnt(learnt)

    def suggest(
        self, text: str, n: int = 3, *, taps: Sequence[Point] | None = None
    ) -> list[Suggestion]:
        """Up to n words to replace the one being typed, the best first."""
        check_whole("n", n, 1, MAX_BATCH)
        results = np.empty(min(n, self._most), _RESULT)
        count, words = self._search("SUGGEST", text, taps, len(results), results)
        return [
            Suggestion(words[offset : offset + size].decode(), log_probability)
            for offset, size, log_probability in results[:count].tolist()
        ]

    def correct(self, text: str, *, taps: Sequence[Point] | None = None) -> str:
        """The word that a space commits: a correction, or the last word as it is."""
        size, word = self._search("CORRECT", text, taps, 1)
        return word[:size].decode() if size else self.last_word(text)

    def last_word(self, text: str) -> str:
        """The word being typed, which a suggestion or a correction replaces."""
        reach = _TAIL
        while True:
            tail = _encoded(checked_text(text)[-reach:])
            word = tail[len(tail) - self._compiled.run("LAST_WORD", tail) :].decode()
            if len(word) < reach // 2:
                return word
            reach *= 4

    def learn(self, text: str) -> None:
        """Count the words of a text that the user wrote, such as a message that was sent."""
        self._compiled.run("LEARN", _encoded(normalize(checked_text(text))))

    def forget(self, word: str) -> None:
        """Erase all that was learnt of a word, in any case."""
        self._compiled.run("FORGET", _encoded(normalize(checked_text(word))))

    def save_learnt(self) -> bytes:
        """What was learnt, for any keyboard of any model, in Python or in a library."""
        stored = bytearray(self._stored_bytes)
        return bytes(stored[: self._compiled.run("SAVE_LEARNT", stored)])

    def restore_learnt(self, stored: bytes) -> None:
        """Replace what was learnt."""
        if not isinstance(stored, bytes | bytearray | memoryview):
            raise InputError(f"expected the bytes of save_learnt, not {type(stored).__name__}")
        self._compiled.run("RESTORE_LEARNT", bytes(stored))

    def _search(
        self, operation: str, text: str, taps: Sequence[Point] | None, n: int, *results: Any
    ) -> tuple[int, bytes]:
        tail = _encoded(normalize(checked_text(text)[-_TAIL:]))
        points = _NO_POINTS if taps is None else _points("taps", taps)
        words = np.empty(n * self._word_bytes, np.uint8)
        own = points, len(points), words, len(words), n, *results
        return self._compiled.run(operation, tail, *own), words.tobytes()


def _encoded(text: str) -> bytes:
    """An editor may hold half of a surrogate pair for a moment."""
    return text.encode(errors="replace")


def _points(name: str, given: Iterable[Point]) -> NDArray[np.float32]:
    points = as_array(given)  # type: ignore[arg-type]
    if points.shape == (0,):
        return _NO_POINTS
    if points.ndim != 2 or points.shape[1] != 2 or points.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a list of (x, y) pairs of numbers, in key widths")
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(points, np.float32)
