"""Reading users' text and models."""

import codecs
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from runtime.errors import InputError, ModelError

PathLike = str | os.PathLike[str]

STANDARD_INPUT = "-"
_CHUNK_BYTES = 1 << 18
_HEAD_BYTES = 4096
_ENCODINGS = "cp1252, cp1251, gbk or utf-16"

_SIGNATURES = {
    "an image": rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a[^\n]{0,8}\0|RIFF....WEBP|II\*\0|MM\0\*",
    "a compressed file": rb"\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "an archive": rb"PK\x03\x04|PK\x05\x06|7z\xbc\xaf|Rar!\x1a",
    "a PDF document": rb"%PDF-\d",
}
_CONTROLS = frozenset(map(chr, range(32))) - frozenset("\t\n\v\f\r\x1b")
_MOST_CONTROLS = 12  # different ones; logs and old documents use a few


def read_chunks(path: PathLike, encoding: str | None = None) -> Iterator[str]:
    """The text of a file, or of standard input for "-", in pieces and not yet normalized."""
    piped = os.fspath(path) == STANDARD_INPUT
    name = file_name(path)
    decoder = _decoder(encoding)
    position = 0
    at_start = True
    try:
        with nullcontext(sys.stdin.buffer) if piped else Path(path).open("rb") as source:
            while data := source.read(_CHUNK_BYTES):
                if at_start and (kind := non_text_kind(data, encoding)):
                    raise InputError(f"{name} is not text, but {kind}. Give the text that it holds")
                position += len(data)
                text = decoder.decode(data)
                if not encoding and "\0" in text:  # UTF-16 often decodes as UTF-8, into nonsense
                    raise InputError(
                        f"{name} holds zero bytes, so it is UTF-16 or not text. Name the file's "
                        "encoding with --encoding, such as utf-16-le, or utf-8 to keep them"
                    )
                yield text.removeprefix("\ufeff") if at_start else text
                at_start = False
            yield decoder.decode(b"", final=True)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}. Check the path") from None
    except UnicodeError as error:
        if "BOM" in str(error):
            raise InputError(
                f"{name} has no byte-order mark, which {encoding} needs. "
                f"Give the byte order: --encoding {encoding}-le or {encoding}-be"
            ) from None
        unread = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else 0
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text: byte {position - unread:,} does not "
            f"decode. Name the file's encoding with --encoding, such as {_ENCODINGS}"
        ) from None


def file_name(path: PathLike) -> str:
    return "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)


def read_head(path: PathLike) -> bytes:
    """Enough of a file to tell its kind."""
    try:
        with Path(path).open("rb") as source:
            return source.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path") from None


def non_text_kind(start: bytes, encoding: str | None) -> str | None:
    """What a file that starts so is, if not text. Latin-1 and its like would decode anything."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    if not encoding and start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return None
    try:
        text = _decoder(encoding, "replace").decode(start[:_HEAD_BYTES])
    except UnicodeError:  # a missing byte-order mark, which reading reports
        return None
    if "\0" * 8 in text:
        return "binary data"
    if len(_CONTROLS.intersection(text)) > _MOST_CONTROLS:
        return "binary data" if encoding else "binary data, or UTF-16 that needs --encoding"
    return None


def _decoder(encoding: str | None, errors: str = "strict") -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding or "utf-8")  # also refuses codecs that are not for text
    except LookupError:
        raise InputError(f"{encoding!r} is no known encoding. Try {_ENCODINGS}") from None
    return codecs.getincrementaldecoder(encoding or "utf-8")(errors)


def read_text(path: PathLike, encoding: str | None = None) -> str:
    return "".join(read_chunks(path, encoding))


def read_model_bytes(path: PathLike, most: int) -> bytes:
    """A whole file of up to `most` bytes. A device or a pipe might never end, so is not opened."""
    try:
        found = Path(path).stat()
        if not stat.S_ISREG(found.st_mode):
            kind = "a folder" if stat.S_ISDIR(found.st_mode) else "a device or a pipe"
            raise ModelError(f"cannot read {path}: it is {kind}. Give the model's file")
        if found.st_size > most:
            raise ModelError(
                f"cannot read {path}: it has {found.st_size:,} bytes, and such a model has "
                f"{most:,} at most. Check the path"
            )
        return Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}. Check the path") from None
