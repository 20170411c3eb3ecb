"""Reading users' text and models."""

import codecs
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from runtime.errors import InputError, ModelError

PathLike = str | os.PathLike[str]

STANDARD_INPUT = "-"
_CHUNK_BYTES = 1 << 18


def read_chunks(path: PathLike, encoding: str | None = None) -> Iterator[str]:
    """The text of a file, or of standard input for "-", in pieces and not yet normalized."""
    piped = os.fspath(path) == STANDARD_INPUT
    name = "standard input" if piped else path
    try:
        "".encode(encoding or "utf-8")  # also refuses codecs that are not for text
    except LookupError:
        raise InputError(f"{encoding!r} is no known encoding. Try gbk, cp1251 or utf-16") from None
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
    position = 0
    at_start = True
    try:
        with nullcontext(sys.stdin.buffer) if piped else Path(path).open("rb") as source:
            while data := source.read(_CHUNK_BYTES):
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
            "decode. Name the file's encoding with --encoding, such as gbk, cp1251 or utf-16"
        ) from None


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
