"""Files to a training text and a held-out text, in one pass and in bounded memory."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from runtime.alphabet import LINE_BREAK, UNKNOWN, code_points, normalize_stream
from runtime.errors import InputError
from runtime.files import PathLike, read_chunks
from train.spool import Spool

_SHUFFLED_TOGETHER = 1 << 23  # characters; lines are shuffled within blocks of this size


def find_files(paths: Sequence[PathLike]) -> list[PathLike]:
    """Each path; for a folder, the files below it in order of name, without the hidden ones."""
    files: list[PathLike] = []
    for path in paths:
        if not Path(path).is_dir():
            files.append(path)
            continue
        found = [
            file
            for file in sorted(Path(path).rglob("*"))
            if file.is_file() and not any(p.startswith(".") for p in file.relative_to(path).parts)
        ]
        if not found:
            raise InputError(f"the folder {path} holds no files. Give a folder of text files")
        files += found
    return files


class Corpus:
    def __init__(self) -> None:
        self.training = Spool()
        self.held_out = Spool()
        self._counts = np.zeros(sys.maxunicode + 1, np.int64)
        self._hash = hashlib.sha256()

    def read(
        self,
        files: Sequence[PathLike],
        *,
        val_fraction: float,
        lines: bool = False,
        encoding: str | None = None,
        nfc: bool = True,
    ) -> None:
        chunks = _joined(normalize_stream(read_chunks(file, encoding), nfc) for file in files)
        if lines:
            for block in _shuffled_lines(chunks):
                cut = _cut(len(block), val_fraction)
                self._add(self.training, LINE_BREAK.join([*block[:cut], ""]))
                self._add(self.held_out, LINE_BREAK.join([*block[cut:], ""]))
        else:
            for chunk in chunks:
                self._add(self.training, chunk)
            self.training.move_end(_cut(len(self.training), val_fraction), self.held_out)
        if not "".join(self.characters()).strip():
            names = ", ".join(map(str, files[:3])) or "the corpus"
            raise InputError(f"{names} is empty or blank. Give a file with text in it")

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

    def _add(self, part: Spool, text: str) -> None:
        counts: NDArray[np.intp] = np.bincount(code_points(text))
        self._counts[: len(counts)] += counts
        self._hash.update(text.encode("utf-8", "surrogatepass"))
        part.append(text)


def _cut(count: int, val_fraction: float) -> int:
    """Where the held-out part begins. Training always keeps something."""
    return min(count, max(1, int(count * (1 - val_fraction))))


def _joined(texts: Iterable[Iterable[str]]) -> Iterator[str]:
    """The texts' chunks in turn, each text beginning on a line of its own."""
    chunk = LINE_BREAK
    for text in texts:
        if not chunk.endswith(LINE_BREAK):
            yield (chunk := LINE_BREAK)
        for chunk in text:
            yield chunk


def _shuffled_lines(chunks: Iterable[str]) -> Iterator[list[str]]:
    # The seed is fixed, so that runs with different seeds hold out the same lines.
    random = np.random.default_rng(0)

    def shuffled(text: str) -> list[str]:
        lines = np.array(list(filter(str.strip, text.split(LINE_BREAK))), object)
        return random.permutation(lines).tolist()

    pending = ""
    for chunk in chunks:
        pending += chunk
        if len(pending) >= _SHUFFLED_TOGETHER and LINE_BREAK in chunk:
            block, _, pending = pending.rpartition(LINE_BREAK)
            yield shuffled(block)
    yield shuffled(pending)
