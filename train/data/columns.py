"""One field of each record of a CSV, TSV or JSON Lines file."""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator

from runtime.errors import InputError
from runtime.model.alphabet import LINE_BREAK, UNKNOWN, normalize_stream

TABLE_SUFFIXES = {".csv": "CSV", ".tsv": "TSV", ".jsonl": "JSON Lines", ".ndjson": "JSON Lines"}

_DELIMITERS = ",\t;|"
_LINES_BEFORE_HEADER = 20
_LONGEST_FIELD = 1 << 26  # characters
_YIELDED_TOGETHER = 1024  # fields
_HALF_CHARACTERS = re.compile("[\ud800-\udfff]")  # JSON can spell them, as in a cut-off emoji


def read_column(chunks: Iterable[str], column: str, name: str) -> Iterator[str]:
    """The fields that are not blank, each ending a line. `name` is the file's, for messages."""
    lines = _lines(chunks)
    head = list(itertools.islice(lines, _LINES_BEFORE_HEADER + 1))
    if not (start := "".join(head).lstrip()):
        return
    if start.startswith("{") or name.lower().endswith((".json", ".jsonl", ".ndjson")):
        fields = _json_fields(itertools.chain(head, lines), column, name)
    else:
        fields = _table_fields(head, lines, column, name)
    ended = (field.removesuffix(LINE_BREAK) + LINE_BREAK for field in fields if field.strip())
    while text := "".join(itertools.islice(ended, _YIELDED_TOGETHER)):
        yield text


def _lines(chunks: Iterable[str]) -> Iterator[str]:
    pending: list[str] = []
    for chunk in normalize_stream(chunks, nfc=False):
        *ends, rest = chunk.split(LINE_BREAK)
        for end in ends:
            yield "".join([*pending, end, LINE_BREAK])
            pending.clear()
        pending.append(rest)
    if last := "".join(pending):
        yield last


def _json_fields(lines: Iterable[str], column: str, name: str) -> Iterator[str]:
    record, found = {}, False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = {**json.loads(line, parse_int=str, parse_float=str)}
        except (ValueError, TypeError, RecursionError):
            raise InputError(
                f"line {number:,} of {name} is no JSON object. JSON Lines has a whole one a line"
            ) from None
        found |= column in record
        if isinstance(value := record.get(column), str):
            yield _HALF_CHARACTERS.sub(UNKNOWN, value)
        elif value is not None:
            raise InputError(
                f"{column!r} is a {type(value).__name__} on line {number:,} of {name}. "
                "Give --column a field that holds text"
            )
    if not found:
        raise _missing(column, name, record)


def _table_fields(head: list[str], rest: Iterable[str], column: str, name: str) -> Iterator[str]:
    skipped, delimiter, header = _find_header(head, column, name)
    places = [at for at, cell in enumerate(header) if cell == column] or _places(header, column)
    if len(places) > 1:
        raise InputError(f"{name} has {len(places)} columns named {column!r}. Rename the others")
    lines = itertools.chain(head[skipped:], rest)
    for number, row in _rows(lines, delimiter, skipped, name):
        if any(map(str.strip, row[len(header) :])):
            raise InputError(
                f"line {number:,} of {name} has {len(row)} fields, and its header has "
                f"{len(header)}. Put a field that holds {delimiter!r} in double quotes"
            )
        # The header recurs where files were joined.
        if len(header) == 1 or [cell.strip() for cell in row] != header:
            yield "".join(row[places[0] : places[0] + 1])


def _find_header(head: list[str], column: str, name: str) -> tuple[int, str, list[str]]:
    """The first line that names the column: its number, its delimiter and its cells."""
    # Of equally wide readings the first wins, which decides for a table of one column.
    delimiters = "\t" + _DELIMITERS if name.lower().endswith(".tsv") else _DELIMITERS
    widest: list[str] = []
    for number, line in enumerate(head, 1):
        readings = [(delimiter, _cells(line, delimiter)) for delimiter in delimiters]
        readings.sort(key=lambda reading: -len(reading[1]))
        for delimiter, cells in readings:
            # A row under a header that is as wide is data, whatever it says.
            if _places(cells, column) and len(cells) > len(widest):
                return number, delimiter, cells
        widest = max(widest, list(filter(None, readings[0][1])), key=len)
    raise _missing(column, name, widest)


def _cells(line: str, delimiter: str) -> list[str]:
    start = line[: csv.field_size_limit()]
    row = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in row]


def _places(header: list[str], column: str) -> list[int]:
    return [at for at, cell in enumerate(header) if cell.casefold() == column.strip().casefold()]


def _rows(
    lines: Iterable[str], delimiter: str, skipped: int, name: str
) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the number of its first line."""
    record: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    reader = csv.reader(remembered(), delimiter=delimiter, strict=True, skipinitialspace=True)
    limit = csv.field_size_limit(_LONGEST_FIELD)
    try:
        while True:
            number = skipped + reader.line_num + 1
            try:
                yield number, next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if delimiter != "\t":
                    raise InputError(
                        f"the record on line {number:,} of {name} is not CSV ({error}). "
                        "Close each quoted field, and double the quotes inside it"
                    ) from None
                # Many programs write TSV with no quoting, so a quote is part of the text.
                yield from enumerate((line.split("\t") for line in record), number)
            record.clear()
    finally:
        csv.field_size_limit(limit)


def _missing(column: str, name: str, present: Iterable[str]) -> InputError:
    names = ", ".join(repr(cell[:40]) for cell in itertools.islice(present, 20))
    return InputError(
        f"{name} has no column {column!r}, only {names or 'empty ones'}. "
        "--column takes a name from the header of CSV or TSV, or a key of JSON Lines"
    )
