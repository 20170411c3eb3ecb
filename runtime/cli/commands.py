"""What each subcommand of `python -m runtime` does with its parsed arguments."""

import json
import math
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from runtime.cli.console import notice, one_cell, show, show_fields, table, typed
from runtime.cli.score_report import ScoreReport
from runtime.cli.timing import time_features
from runtime.cli.unknown_characters import UnknownCharacters
from runtime.decode.options import GenerationKeywords
from runtime.errors import InputError
from runtime.files import read_chunks
from runtime.generator import Generator
from runtime.keyboard import Keyboard
from runtime.limits import MAX_BATCH, check_range, check_whole
from runtime.model import known_answers

_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\\\": "\\"}


def unescape(text: str) -> str:
    r"""Shells make a line break hard to type, so options that name characters take \n and \t."""
    return re.sub(r"\\[nt\\]", lambda found: _ESCAPES[found[0]], typed(text))


def generate(generator: Generator, given: Namespace) -> None:
    options: Any = {
        name: value
        for name in GenerationKeywords.__annotations__
        if (value := getattr(given, name, None)) is not None
    }
    prompt = generator.normalize(given.prompt)
    check_whole("--count", given.count, 1, MAX_BATCH)
    _name_unknown(generator, prompt)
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
    _name_unknown(generator, given.prompt)
    if given.json:
        _show_json([completion._asdict() for completion in found])
    else:
        for suffix, log_probability in found:
            show(f"{one_cell(suffix)}\t{log_probability:.3f}")


def suggest(generator: Generator, given: Namespace) -> None:
    keyboard = Keyboard(generator, given.words, blocked=given.blocked, layout=given.layout)
    if given.correct:
        word = keyboard.correct(given.prompt)
        show(json.dumps(word) if given.json else word)
        return
    found = keyboard.suggest(given.prompt, given.n)
    if given.json:
        _show_json([suggestion._asdict() for suggestion in found])
    else:
        for word, log_probability in found:
            show(f"{word}\t{log_probability:.3f}")


def score(generator: Generator, given: Namespace) -> None:
    if given.text is not None and given.file is not None:
        raise InputError("both a file and --text were given. Score one at a time")
    chunks = read_chunks(given.file or "-", given.encoding) if given.text is None else [given.text]
    unknown = UnknownCharacters(generator.manifest.alphabet)
    state = generator.feed(generator.start(), given.prompt)
    report = ScoreReport(generator, state, given.json, given.per_character)
    chunks = unknown.watch(chunks, given.prompt)
    if given.lines:
        report.show_lines(chunks)
    else:
        report.show_whole(chunks)
    unknown.report()


def check(generator: Generator, given: Namespace) -> int:
    error, tolerance = known_answers.deviation(generator.engine.step, generator.manifest)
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
    if given.json:
        _show_json(fields)
        return
    del fields["known_answers"]
    characters = "".join(generator.vocabulary)
    more = "…" if len(characters) > 100 else ""
    fields["vocabulary"] = f"{len(characters):,} characters: {characters[:100]!r}{more}"
    fields["batch"] = fields["batch"] or "free"
    show_fields(fields)


def _name_unknown(generator: Generator, prompt: str) -> None:
    unknown = UnknownCharacters(generator.manifest.alphabet)
    unknown.add(generator.normalize(prompt))
    unknown.report()


def _show_json(value: object) -> None:
    show(json.dumps(value))
