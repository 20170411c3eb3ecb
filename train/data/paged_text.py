"""A text of any length that is sliced like a str, but lives in a temporary file."""

import tempfile
from array import array

from runtime.errors import InputError

_PAGE = 1024  # characters; UTF-8 varies in width, so each page's first byte is recorded
_BYTES_IN_MEMORY = 1 << 25


class PagedText:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._offsets = array("q", [0])
        self._tail = ""  # the last page, until it is full

    def __len__(self) -> int:
        return (len(self._offsets) - 1) * _PAGE + len(self._tail)

    def __getitem__(self, span: slice) -> str:
        begin, end, _ = span.indices(len(self))
        first, last = begin // _PAGE, end // _PAGE + 1
        offsets = self._offsets[first : max(first, last) + 1]
        self._file.seek(offsets[0])
        text = self._file.read(offsets[-1] - offsets[0]).decode("utf-8", "surrogatepass")
        if last >= len(self._offsets):
            text += self._tail
        return text[begin - first * _PAGE : max(begin, end) - first * _PAGE]

    def append(self, text: str) -> None:
        text = self._tail + text
        whole = len(text) - len(text) % _PAGE
        self._tail = text[whole:]
        pages = [
            text[begin : begin + _PAGE].encode("utf-8", "surrogatepass")
            for begin in range(0, whole, _PAGE)
        ]
        try:
            self._file.seek(self._offsets[-1])
            self._file.write(b"".join(pages))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot keep the corpus in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for it"
            ) from None
        for page in pages:
            self._offsets.append(self._offsets[-1] + len(page))

    def move_end(self, begin: int, target: "PagedText") -> None:
        """Cut this text at `begin`, and append what followed to `target`."""
        stride = _PAGE * _PAGE
        for position in range(begin, len(self), stride):
            target.append(self[position : position + stride])
        self._tail = self[begin - begin % _PAGE : begin]
        del self._offsets[begin // _PAGE + 1 :]

    def close(self) -> None:
        self._file.close()
