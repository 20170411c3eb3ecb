"""What a pickle gets in place of the NumPy functions that it names.

NumPy's own would allocate any size that a file asks for. These only look at the file's bytes.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_PLAIN_TYPE = re.compile(r"[biufO]\d{1,2}|[SU]\d{1,6}")
_LONGEST_SCALAR = 256  # bytes; a longer string is no token, and copies of it could fill memory


class Unread:
    """A value that cannot be a vocabulary, such as a set, whose order a pickle does not keep."""

    def __init__(self, *arguments: Any) -> None:
        pass


class DataType:
    def __init__(self, code: str | bytes, *flags: Any) -> None:
        code = text_of(code)
        if not _PLAIN_TYPE.fullmatch(code):
            raise ValueError(f"the NumPy type {code[:20]!r} is neither a number nor a string")
        self.dtype = np.dtype("O" if code.startswith("O") else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if state[1] in (">", b">") else "<")


class Array(Sequence[Any]):
    """An array's elements as Python values. It is empty unless it has one dimension."""

    def __init__(self, *arguments: Any) -> None:
        self._elements: Any = ()
        self._codec: str | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, _, data = state[-4:]
        dtype = kind.dtype
        if len(shape) != 1 or not 0 < dtype.itemsize <= _LONGEST_SCALAR:
            return
        if dtype.kind == "U":  # NumPy would make a str of any number, even past the last code point
            self._codec = "utf-32-be" if dtype.str.startswith(">") else "utf-32-le"
            dtype = np.dtype(f"V{dtype.itemsize}")
        self._elements = data if isinstance(data, list) else np.frombuffer(data, dtype)

    def __len__(self) -> int:
        return len(self._elements)

    def __getitem__(self, index: Any) -> Any:
        element = self._elements[index]
        if isinstance(element, np.void) and self._codec:
            return element.tobytes().decode(self._codec, "replace").rstrip("\0")
        return element.item() if isinstance(element, np.generic) else element


def text_of(name: Any) -> str:
    """A name, which Python 2 stores as bytes."""
    if not isinstance(name, str | bytes) or len(name) > _LONGEST_SCALAR:
        raise ValueError("a name is not a short string")
    return name.decode("latin-1") if isinstance(name, bytes) else name


def _from_buffer(data: bytes, kind: DataType, shape: tuple[int, ...], *order: Any) -> Array:
    array = Array()
    array.__setstate__((shape, kind, False, data))
    return array


def _scalar(kind: DataType, data: bytes) -> Any:
    if len(data) > _LONGEST_SCALAR:
        return Unread()
    return _from_buffer(data, kind, (1,))[0] if data else ""


NUMPY: dict[str, Callable[..., Any]] = {"numpy.dtype": DataType, "numpy.ndarray": Array} | {
    f"numpy.{core}.{name}": stand_in
    for core in ("core", "_core")
    for name, stand_in in (
        ("multiarray._reconstruct", Array),
        ("multiarray.scalar", _scalar),
        ("numeric._frombuffer", _from_buffer),
    )
}
