"""A model's memory of a text."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from runtime.errors import InputError
from runtime.model.reference import LogProbs, StateBatch
from runtime.model.weights import Floats

_MAGIC = b"charlstm state\0\0"
_VERSION = 1
_HEADER = struct.Struct("<16sI32sII")  # magic, version, model id, state size, vocabulary size
_CHECKSUM = struct.Struct("<I")

_PARTS = ("h", "c", "log_probs")

# An earlier state's `content`, and the text read since, as it was given. See pieces.py.
Rewind = tuple[bytes, str]


@dataclass(frozen=True, eq=False)
class State:
    """Immutable, so keeping one forks it and going back to one is free."""

    h: Floats  # [sum of layer widths]
    c: Floats
    log_probs: Floats  # [vocabulary], of the next character
    model_id: str
    # The three as float32, which nobody can make writable. They are views of it, made on first use.
    content: bytes = field(init=False, repr=False)
    state_size: int = field(init=False, repr=False)
    rewind: Rewind | None = field(default=None, init=False, repr=False)  # not in `to_bytes`

    def __post_init__(self) -> None:
        parts = (self.h, self.c, self.log_probs)
        vectors = all(getattr(part, "ndim", 0) == 1 and part.dtype.kind == "f" for part in parts)
        if not vectors or len(self.h) != len(self.c):
            raise InputError("h, c and log_probs must be float vectors, h and c of one length")
        content = _finite(np.concatenate(parts, dtype=np.float32)).tobytes()
        vars(self).update(content=content, state_size=len(self.h))
        for name in _PARTS:
            del vars(self)[name]

    if not TYPE_CHECKING:  # which would take every name for an attribute

        def __getattr__(self, name: str) -> Floats:
            if name not in _PARTS:
                raise AttributeError(f"'State' object has no attribute {name!r}")
            values, size = np.frombuffer(self.content, np.float32), self.state_size
            parts = values[:size], values[size : 2 * size], values[2 * size :]
            vars(self).update(zip(_PARTS, parts, strict=True))
            return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),), {"rewind": self.rewind}

    def to_bytes(self) -> bytes:
        sizes = len(self.h), len(self.log_probs)
        content = _HEADER.pack(_MAGIC, _VERSION, self.model_id.encode(), *sizes)
        content += np.concatenate([self.h, self.c, self.log_probs], dtype="<f4").tobytes()
        return content + _CHECKSUM.pack(zlib.crc32(content))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        if not isinstance(stored, bytes | bytearray | memoryview):
            raise InputError(f"expected the bytes of State.to_bytes, not {type(stored).__name__}")
        content, checksum = bytes(stored[: -_CHECKSUM.size]), stored[-_CHECKSUM.size :]
        if len(content) < _HEADER.size or not content.startswith(_MAGIC):
            raise InputError("these bytes are not a stored state. Give what State.to_bytes made")
        _, version, model_id, size, characters = _HEADER.unpack_from(content)
        if version != _VERSION:
            raise InputError(
                f"the state has format version {version}, and this release reads "
                f"version {_VERSION}. Upgrade charlstm"
            )
        whole = len(content) == _HEADER.size + 4 * (2 * size + characters)
        if not whole or checksum != _CHECKSUM.pack(zlib.crc32(content)):
            raise InputError("the stored state is cut short or damaged. Feed its text again")
        values = np.frombuffer(content, "<f4", offset=_HEADER.size)
        h, c, log_probs = np.split(values, [size, 2 * size])
        return cls(h, c, log_probs, model_id.rstrip(b"\0").decode(errors="replace"))


def unchecked_state(content: bytes, size: int, model_id: str, rewind: Rewind | None) -> State:
    state = object.__new__(State)
    vars(state).update(content=content, state_size=size, model_id=model_id, rewind=rewind)
    return state


def states_of(batch: StateBatch, model_id: str, rewinds: Iterable[Rewind | None]) -> list[State]:
    """A state for each row, checked all at once."""
    log_probs, h, c = batch
    rows, size = _finite(np.concatenate((h, c, log_probs), 1, dtype=np.float32)), h.shape[1]
    pairs = zip(rows, rewinds, strict=True)
    return [unchecked_state(row.tobytes(), size, model_id, rewind) for row, rewind in pairs]


def batch_of(states: Sequence[State]) -> StateBatch:
    """Read-only rows, for states of one model."""
    content, size = b"".join([state.content for state in states]), states[0].state_size
    rows = np.frombuffer(content, np.float32).reshape(len(states), -1)
    return LogProbs(rows[:, 2 * size :]), rows[:, :size], rows[:, size : 2 * size]


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise InputError("the state holds NaN or infinity")
    return values
