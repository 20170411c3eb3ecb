"""Files to a training text and a held-out text, in one pass and in bounded memory."""

import hashlib
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from runtime.errors import InputError
from runtime.files import PathLike
from runtime.model.alphabet import LINE_BREAK, UNKNOWN, code_points, normalize_stream
from train.data.paged_text import PagedText
from train.data.sources import read_source
from train.data.splitting import split_lines, split_stretches, training_length
from train.options import TrainingOptions

_COUNTED_TOGETHER = 1 << 16  # characters; counting takes 12 bytes for each


class Corpus:
    def __init__(self) -> None:
        self.training = PagedText()
        self.held_out = PagedText()
        self.only_held_out = ""  # the characters of the held-out files that the others lack
        self._counts = np.zeros(sys.maxunicode + 1, np.int64)
        self._hash = hashlib.sha256()
        self.checksum = 0  # of the corpus's files alone, however they are split

    def read(
        self,
        files: Sequence[PathLike],
        options: TrainingOptions,
        val_files: Sequence[PathLike] = (),
        *,
        nfc: bool = True,
        hold_out_end: bool = False,
    ) -> None:
        """Hold out `val_files`, or else the options' share of `files`."""

        def chunks(paths: Sequence[PathLike]) -> Iterator[str]:
            texts = (normalize_stream(read_source(path, options), nfc) for path in paths)
            return _joined(texts)

        text, fraction = map(self._summed, chunks(files)), options.val_fraction or 0
        if options.lines:
            for training, held_out in split_lines(text, fraction):
                self._add(self.training, self._hashed(training))
                self._add(self.held_out, self._hashed(held_out))
        else:
            whole = map(self._hashed, text)
            for training, held_out in split_stretches(whole, 0 if hold_out_end else fraction):
                self._add(self.training, training)
                self._add(self.held_out, held_out)
            if hold_out_end:
                self.training.move_end(training_length(len(self.training), fraction), self.held_out)
        if not "".join(self.characters()).strip():
            raise _blank(files)
        if val_files:
            self._hold_out(chunks(val_files), options.lines)
            if not len(self.held_out):
                raise _blank(val_files)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def characters(self) -> list[str]:
        """Those of the whole corpus, the most frequent first."""
        codes = np.flatnonzero(self._counts)
        ranked = codes[np.argsort(-self._counts[codes], kind="stable")]
        return [chr(code) for code in ranked if chr(code) != UNKNOWN]

    def close(self) -> None:
        self.training.close()
        self.held_out.close()

    def _hold_out(self, chunks: Iterable[str], lines: bool) -> None:
        unseen = self._counts == 0
        self._hash.update(f"{len(self.training)} characters, then held out:".encode())
        for text in (block for block, _ in split_lines(chunks, 0)) if lines else chunks:
            self._add(self.held_out, self._hashed(text))
        self.only_held_out = "".join(map(chr, np.flatnonzero(self._counts * unseen)))

    def _summed(self, text: str) -> str:
        self.checksum = zlib.crc32(text.encode("utf-8", "surrogatepass"), self.checksum)
        return text

    def _hashed(self, text: str) -> str:
        self._hash.update(text.encode("utf-8", "surrogatepass"))
        return text

    def _add(self, part: PagedText, text: str) -> None:
        for begin in range(0, len(text), _COUNTED_TOGETHER):
            piece = text[begin : begin + _COUNTED_TOGETHER]
            counts: NDArray[np.intp] = np.bincount(code_points(piece))
            self._counts[: len(counts)] += counts
            part.append(piece)


def _blank(files: Sequence[PathLike]) -> InputError:
    names = ", ".join(map(str, files[:3])) or "the corpus"
    return InputError(f"{names} is empty or blank. Give a file with text in it")


def _joined(texts: Iterable[Iterable[str]]) -> Iterator[str]:
    """The texts' chunks in turn, each text beginning on a line of its own."""
    chunk = LINE_BREAK
    for text in texts:
        if not chunk.endswith(LINE_BREAK):
            yield (chunk := LINE_BREAK)
        for chunk in text:
            yield chunk
