"""A model's memory of a text."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from runtime.errors import InputError
from runtime.model.reference import Step
from runtime.model.weights import Floats

_MAGIC = b"charlstm state\0\0"
_VERSION = 1
_HEADER = struct.Struct("<16sI32sII")  # magic, version, model id, state size, vocabulary size
_CHECKSUM = struct.Struct("<I")

# An earlier h, c and log_probs, and the text read since, as it was given. See pieces.py.
Rewind = tuple[Floats, Floats, Floats, str]


@dataclass(frozen=True, eq=False)
class State:
    """Immutable, so keeping one forks it and going back to one is free."""

    h: Floats  # [sum of layer widths]
    c: Floats
    log_probs: Floats  # [vocabulary], of the next character
    model_id: str
    rewind: Rewind | None = field(default=None, init=False, repr=False)  # not in `to_bytes`

    def __post_init__(self) -> None:
        parts = (self.h, self.c, self.log_probs)
        vectors = all(getattr(part, "ndim", 0) == 1 and part.dtype.kind == "f" for part in parts)
        if not vectors or len(self.h) != len(self.c):
            raise InputError("h, c and log_probs must be float vectors, h and c of one length")
        self._hold(_finite(np.concatenate(parts, dtype=np.float32)), len(self.h))

    def _hold(self, values: Floats, size: int) -> None:
        # Backed by bytes: a copy that nobody can make writable again.
        values = np.frombuffer(values.tobytes(), np.float32)
        vars(self).update(h=values[:size], c=values[size : 2 * size], log_probs=values[2 * size :])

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


def states_of(batch: Step, model_id: str, rewinds: Iterable[Rewind | None]) -> Iterator[State]:
    """A state for each row of an engine's log-probabilities, h and c, checked all at once."""
    log_probs, h, c = batch
    rows = _finite(np.concatenate((h, c, log_probs), 1, dtype=np.float32))
    for values, rewind in zip(rows, rewinds, strict=True):
        state = object.__new__(State)
        vars(state).update(model_id=model_id, rewind=rewind)
        state._hold(values, h.shape[1])
        yield state


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise InputError("the state holds NaN or infinity")
    return values
