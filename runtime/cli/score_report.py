"""What the `score` command prints. Memory stays bounded, however long a text or a line is."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO

from runtime.cli.console import one_cell, show, show_fields
from runtime.decode.scoring import Score
from runtime.errors import InputError
from runtime.generator import Generator
from runtime.model.alphabet import LINE_BREAK, normalize_stream
from runtime.model.weights import Floats
from runtime.state import State

_LINES_AT_ONCE = 1024
_BLOCK = 1 << 18  # characters; more of a line, or of a list of scores, wait in a temporary file


@dataclass(frozen=True)
class ScoreReport:
    generator: Generator
    state: State
    as_json: bool
    per_character: bool

    def show_whole(self, chunks: Iterable[str]) -> None:
        with _spool() as listed:
            total = self._total(chunks, listed)
            if not total.characters:
                raise InputError("the text is empty. Give a file, --text or standard input")
            if self.as_json:
                _show_parts(self._json(total, None, _blocks(listed)))
                return
            show_fields(_fields(total))
            if self.per_character:
                show(f"{'log probabilities':20}[", end="")
                _show_parts(_blocks(listed), end="]\n")

    def show_lines(self, chunks: Iterable[str]) -> None:
        texts = normalize_stream(chunks, self.generator.manifest.alphabet.nfc)
        rest = ""
        for text in texts:
            rest += text
            if len(rest) > _BLOCK and LINE_BREAK not in rest:
                rest = self._show_long_line(rest, texts)
            *lines, rest = rest.split(LINE_BREAK)
            self._show_short_lines(lines)
        self._show_short_lines([rest] if rest else [])

    def _show_short_lines(self, lines: list[str]) -> None:
        for begin in range(0, len(lines), _LINES_AT_ONCE):
            batch = lines[begin : begin + _LINES_AT_ONCE]
            scored = self.generator.score_many((t + LINE_BREAK for t in batch), state=self.state)
            for line, scores in zip(batch, scored, strict=True):
                listed = map(_listed, [scores])
                show("".join(self._row(Score.of([scores]), [line], listed)))

    def _show_long_line(self, beginning: str, texts: Iterator[str]) -> str:
        """Take the rest of the line from `texts`, and give back what came after its end."""
        with _spool() as line, _spool() as listed:
            line.write(beginning)
            rest = ""
            for text in texts:
                own, ended, rest = text.partition(LINE_BREAK)
                line.write(own)
                if ended:
                    break
            total = self._total(chain(_blocks(line), [LINE_BREAK]), listed)
            _show_parts(self._row(total, _blocks(line), _blocks(listed)))
        return rest

    def _total(self, chunks: Iterable[str], listed: IO[str]) -> Score:
        """Also writes each character's score into `listed`, if they were asked for."""

        def pieces() -> Iterator[Floats]:
            for index, scores in enumerate(self.generator.score_stream(chunks, state=self.state)):
                if self.per_character:
                    listed.write((", " if index else "") + _listed(scores))
                yield scores

        return Score.of(pieces())

    def _row(self, total: Score, line: Iterable[str], listed: Iterable[str]) -> Iterator[str]:
        if self.as_json:
            return self._json(total, line, listed)
        return chain([f"{total.log_probability:.3f}\t"], map(one_cell, line))

    def _json(
        self, total: Score, line: Iterable[str] | None, listed: Iterable[str]
    ) -> Iterator[str]:
        """One object, in parts."""
        yield "{"
        if line is not None:
            yield '"text": "'
            yield from (json.dumps(part)[1:-1] for part in line)
            yield '", '
        yield json.dumps(_fields(total))[1:-1]
        if self.per_character:
            yield ', "log_probabilities": ['
            yield from listed
            yield "]"
        yield "}"


def _fields(total: Score) -> dict[str, float]:
    names = ["characters", "log_probability", "nats_per_character", "bits_per_character"]
    return {name: getattr(total, name) for name in [*names, "perplexity"]}


def _listed(scores: Floats) -> str:
    return json.dumps([round(score, 6) for score in scores.tolist()])[1:-1]


def _spool() -> "SpooledTemporaryFile[str]":
    return SpooledTemporaryFile(_BLOCK, "w+", encoding="utf-8", errors="surrogatepass", newline="")


def _blocks(spool: IO[str]) -> Iterator[str]:
    spool.seek(0)
    yield from iter(partial(spool.read, _BLOCK), "")


def _show_parts(parts: Iterable[str], end: str = "\n") -> None:
    for part in parts:
        show(part, end="")
    show(end, end="")
