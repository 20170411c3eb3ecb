"""Telling the files that an export wrote, and nobody has edited, from a user's own."""

import re
import zlib

_MARK = "Written by charlstm, whose next export replaces this file if it is unchanged:"
_SEALED = re.compile(rf"(.*\n)\S+ {_MARK} ([0-9a-f]{{8}}) \S+\n".encode(), re.DOTALL)
_BINARY = (b"\x7fELF", b"\0asm", b"MZ", b"!<arch>", b"\xcf\xfa\xed\xfe")


def sealed(path: str, text: str) -> bytes:
    """A source file with a last line that holds its checksum."""
    opening, closing = ("<!--", "-->") if path.endswith(".html") else ("/*", "*/")
    return f"{text}{opening} {_MARK} {zlib.crc32(text.encode()):08x} {closing}\n".encode()


def is_library_file(content: bytes) -> bool:
    if content.startswith(_BINARY):
        return all(symbol in content for symbol in (b"_self_test", b"_code_point", b"_restore"))
    found = _SEALED.fullmatch(content.replace(b"\r\n", b"\n"))  # as git may check it out
    return bool(found and int(found[2], 16) == zlib.crc32(found[1]))
