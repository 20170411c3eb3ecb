"""The compiled keyboard, as Python calls it."""

import threading
from typing import Any

import numpy as np

from runtime.engines.native import NativeEngine
from runtime.engines.native.entries import Places
from runtime.engines.native.keyboard import operations
from runtime.engines.native.keyboard.lexicon import Lexicon, lexicon_at, lexicon_fields
from runtime.engines.native.keyboard.memory import memory_at, plan_memory
from runtime.engines.native.keyboard.operations import Arguments, KeyboardOperation
from runtime.engines.native.layout import model_at, scratch_at
from runtime.engines.native.statuses import MESSAGES, Status
from runtime.engines.native.text import Vocabulary, vocabulary_at, vocabulary_fields
from runtime.errors import InputError
from runtime.jit.compiler import entry
from runtime.jit.intrinsics import address_of
from runtime.jit.structs import Bytes, aligned_zeros
from runtime.keyboard.word_list import WordList


@entry
def _run(places: Places, own: Any, operation: int, text: Bytes, given: Arguments) -> int:
    """`own` has the vocabulary's directory and memory, the lexicon's, and the keyboard's."""
    parts = (
        model_at(places[0], places[1]),
        scratch_at(places[2], places[3]),
        vocabulary_at(own[0], own[1]),
        lexicon_at(own[2], own[3]),
        memory_at(own[4], own[5]),
    )
    given[0], given[1], given[2] = own[5], address_of(text), len(text)
    return operations.run(parts, operation, given)


class CompiledKeyboard:
    def __init__(self, engine: NativeEngine, words: WordList | None) -> None:
        alphabet = engine.manifest.alphabet
        directory, size = plan_memory(engine.state_size, len(alphabet))
        self.lexicon = Lexicon.pack(lexicon_fields(alphabet, words))
        self.memory = aligned_zeros(size)
        self._arrays = *Vocabulary.pack(vocabulary_fields(alphabet)), *self.lexicon, directory
        self._own = np.array([a.ctypes.data for a in (*self._arrays, self.memory)], np.int64)
        self._engine, self._lock = engine, threading.Lock()
        self.run("KEYBOARD_START", b"")

    def run(self, name: str, text: bytes | bytearray, *arguments: Any) -> int:
        """Do an operation. An array among its own arguments stands for its address."""
        numbers = (a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments)
        given, buffer = np.array([0, 0, 0, *numbers], np.int64), np.frombuffer(text, np.uint8)
        buffer.flags.writeable = False  # one type, so one compilation
        with self._lock:
            operation = KeyboardOperation[name].value
            result: int = self._engine.call(1, _run, self._own, operation, buffer, given)
        if result < 0:
            raise InputError(MESSAGES[Status(result)])
        return result
