"""What each subcommand of `python -m runtime` does with its parsed arguments."""

import json
import math
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from runtime import known_answers
from runtime.alphabet import normalize_stream
from runtime.console import notice, show, table, typed
from runtime.errors import InputError
from runtime.files import read_chunks
from runtime.generator import Generator
from runtime.limits import MAX_BATCH, check_range, check_whole
from runtime.options import OptionFields
from runtime.reading import Score
from runtime.timing import time_features

_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\\\": "\\"}
_LINES_AT_ONCE = 1024


def unescape(text: str) -> str:
    r"""Shells make a line break hard to type, so options that name characters take \n and \t."""
    return re.sub(r"\\[nt\\]", lambda found: _ESCAPES[found[0]], typed(text))


def generate(generator: Generator, given: Namespace) -> None:
    options: Any = {
        name: value
        for name in OptionFields.__annotations__
        if (value := getattr(given, name, None)) is not None
    }
    prompt = generator.normalize(given.prompt)
    check_whole("--count", given.count, 1, MAX_BATCH)
    if given.count == 1 and not given.json:
        pieces = generator.stream(prompt, given.length, **options)
        show(prompt if given.echo else "", end="")
        for piece in pieces:
            show(piece, end="")
        show("")
        return

    are_items = generator.manifest.alphabet.reset is not None and given.stop is None
    if are_items and given.count > 1:
        texts = _different_items(generator, prompt, given.length, given.count, options)
    else:
        texts = generator.generate_many([prompt] * given.count, given.length, **options)
    if given.json:
        _show_json({"prompt": prompt, "texts": texts})
    else:
        separator = "\n" if are_items else "\n\n---\n\n"
        show(separator.join((prompt if given.echo else "") + text for text in texts))


def _different_items(
    generator: Generator, prompt: str, length: int, count: int, options: Any
) -> list[str]:
    """Draw more than asked for where some come out empty, repeated or cut off at `length`."""
    for factor in (1, 2, 16):
        drawn = generator.generate_many([prompt] * count * factor, length + 1, **options)
        items = list(dict.fromkeys(t for t in drawn if prompt + t and len(t) <= length))
        if len(items) >= count:
            return items[:count]
    notice(f"only {len(items)} different items came out. Raise --temperature or --length")
    return items


def complete(generator: Generator, given: Namespace) -> None:
    found = generator.complete(
        given.prompt, given.n, boundary=given.boundary, max_length=given.max_length, beam=given.beam
    )
    if given.json:
        _show_json([completion._asdict() for completion in found])
    else:
        for suffix, log_probability in found:
            show(f"{suffix}\t{log_probability:.3f}")


def score(generator: Generator, given: Namespace) -> None:
    if given.text is not None and given.file is not None:
        raise InputError("both a file and --text were given. Score one at a time")
    chunks = read_chunks(given.file or "-", given.encoding) if given.text is None else [given.text]
    state = generator.feed(generator.start(), given.prompt)
    if given.lines:
        lines = _lines(chunks, generator.manifest.alphabet.nfc)
        while batch := list(islice(lines, _LINES_AT_ONCE)):
            all_scores = generator.score_many([line + "\n" for line in batch], state=state)
            for line, scores in zip(batch, all_scores, strict=True):
                fields = _score_fields([scores], given.per_character)
                if given.json:
                    _show_json({"text": line, **fields})
                else:
                    show(f"{fields['log_probability']:.3f}\t{line}")
        return
    fields = _score_fields(generator.score_stream(chunks, state=state), given.per_character)
    if not fields["characters"]:
        raise InputError("the text to score is empty. Give a file, --text or standard input")
    _show_fields(fields, given.json)


def _lines(chunks: Iterable[str], nfc: bool) -> Iterator[str]:
    unfinished = ""
    for text in normalize_stream(chunks, nfc):
        *finished, unfinished = (unfinished + text).split("\n")
        yield from finished
    if unfinished:
        yield unfinished


def _score_fields(pieces: Iterable[Any], per_character: bool) -> dict[str, Any]:
    pieces = list(pieces) if per_character else pieces
    total = Score.of(pieces)
    names = ["characters", "log_probability", "nats_per_character", "bits_per_character"]
    fields = {name: getattr(total, name) for name in [*names, "perplexity"]}
    if per_character:
        fields["log_probabilities"] = [round(v, 6) for piece in pieces for v in piece.tolist()]
    return fields


def check(generator: Generator, given: Namespace) -> int:
    error, tolerance = known_answers.deviation(generator.engine)
    passed, engine = error <= tolerance, generator.engine.description
    if given.json:
        shown = error if math.isfinite(error) else None
        _show_json({"passed": passed, "engine": engine, "error": shown, "tolerance": tolerance})
    else:
        verdict = "pass" if passed else "FAIL"
        show(
            f"{verdict}: {engine} is {error:.2g} from the known answers; {tolerance:.2g} is allowed"
        )
    return int(not passed)


def bench(generator: Generator, given: Namespace) -> None:
    check_range("--seconds", given.seconds, 0, 3600)
    times = time_features(generator, given.seconds)
    engine = generator.engine.description
    if given.json:
        _show_json(
            {"engine": engine, "threads": given.threads, "microseconds_per_character": times}
        )
        return
    rows = [(name, f"{time:.1f}", f"{1e6 / time:,.0f}") for name, time in times.items()]
    show(table([(engine, "µs a character", "characters a second"), *rows]))


def info(generator: Generator, given: Namespace) -> None:
    size = Path(given.model).stat().st_size
    fields = {"engine": generator.engine.description, "bytes": size, **generator.manifest.fields()}
    if not given.json:
        del fields["known_answers"]
        characters = "".join(generator.vocabulary)
        more = "…" if len(characters) > 100 else ""
        fields["vocabulary"] = f"{len(characters):,} characters: {characters[:100]!r}{more}"
        fields["batch"] = fields["batch"] or "free"
    _show_fields(fields, given.json)


def _show_fields(fields: dict[str, Any], as_json: bool) -> None:
    if as_json:
        _show_json(fields)
        return
    for name, value in fields.items():
        if value is not None:
            shown = f"{value:.4f}" if isinstance(value, float) else value
            show(f"{name.replace('_', ' '):20}{shown}")


def _show_json(value: object) -> None:
    show(json.dumps(value))
