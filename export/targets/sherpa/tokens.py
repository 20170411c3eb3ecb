"""A sherpa-onnx recognizer's tokens.txt, as text that a character model can read."""

import re

from runtime.errors import InputError
from runtime.files import PathLike, read_text
from runtime.model.alphabet import LINE_BREAK, Alphabet

BLANK = 0  # fixed in sherpa-onnx's decoder
WORD_START = "▁"

# A line with an id alone names the space. Only ASCII spaces separate, as in sherpa-onnx.
_LINE = re.compile(r"\s*(?:(\S+)\s+)?(\d{1,9})\s*", re.ASCII)
_NOT_TEXT = re.compile(r"<.+>|#\d+")  # <blk>, <sos/eos>, <unk>, and a lexicon's #0, #1, ...
_BYTE = re.compile(r"<0x[0-9A-Fa-f]{2}>")


def read_symbols(path: PathLike) -> list[str]:
    """The recognizer's symbols, in the order of their ids."""
    symbols: dict[int, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip(" \t\r"):
            continue
        if not (fields := _LINE.fullmatch(line)):
            raise InputError(
                f"{path}, line {number}: {line[:40]!r} is not a symbol and its id. "
                "Give the tokens.txt that came with the recognizer"
            )
        if (token := int(fields[2])) in symbols:
            raise InputError(f"{path}, line {number}: the id {token} is used twice. Keep one")
        symbols[token] = fields[1] or " "
    for token in range(max(len(symbols), 2)):
        if token not in symbols:
            raise InputError(f"{path} has no id {token}. Give the recognizer's whole tokens.txt")
    return [symbols[token] for token in range(len(symbols))]


def spell(symbols: list[str], alphabet: Alphabet) -> list[str]:
    """The text that the model reads for each symbol: a line break for those that are not text."""
    if alphabet.start is None or alphabet.characters[alphabet.start] != LINE_BREAK:
        raise InputError(
            "this model has no line break, so it cannot tell how an utterance begins. "
            "Train it on transcripts, one a line"
        )
    known = set(alphabet.characters)
    space = " " if " " in known else ""  # Chinese has none

    def piece(symbol: str) -> str:
        text = alphabet.normalize(symbol.replace(WORD_START, space) or " ")
        return "".join(c if c in known or c.swapcase() not in known else c.swapcase() for c in text)

    texts = {t: s for t, s in enumerate(symbols) if t != BLANK and not _NOT_TEXT.fullmatch(s)}
    _refuse_bytes(symbols, "".join(texts.values()).replace(WORD_START, ""))
    pieces = [piece(texts[t]) if t in texts else LINE_BREAK for t in range(len(symbols))]
    written = set("".join(pieces))
    if not written & known - {" ", LINE_BREAK}:
        raise InputError(
            "the model knows none of the recognizer's characters. "
            "Train it on text in the recognizer's language"
        )
    if alphabet.unknown is None and written - known:
        raise InputError(
            f"the recognizer writes {_some(written - known)}, which the model lacks, and the model "
            "has no unknown character. Convert it with --adapt"
        )
    return pieces


def _refuse_bytes(symbols: list[str], characters: str) -> None:
    highest = max(characters, default="")
    # Byte-level BPE writes each byte as a letter; sherpa-onnx tells by the highest one, too.
    examples = [highest] if "\u0180" <= highest <= "\u01bf" else []
    if examples := examples + list(filter(_BYTE.fullmatch, symbols)):
        raise InputError(
            f"the recognizer's tokens, such as {examples[0]!r}, are bytes (byte-level BPE or byte "
            "fallback), and a character model cannot score part of a character. "
            "Choose a recognizer whose tokens are characters or word pieces"
        )


def mismatches(pieces: list[str], alphabet: Alphabet) -> list[str]:
    """A notice for the characters that only one side has."""
    written = set("".join(pieces))
    known = {c for token, c in enumerate(alphabet.characters) if token != alphabet.unknown}
    notices = []
    if lacking := written - known:
        notices.append(f"the model lacks {_some(lacking)}: they score as its unknown character")
    if unused := known - written:
        notices.append(
            f"the recognizer never writes {_some(unused)}: where these are common, train on "
            "text in the recognizer's form"
        )
    return notices


def _some(characters: set[str]) -> str:
    shown = "".join(sorted(characters)[:40])
    more = len(characters) - len(shown)
    return repr(shown) + (f" and {more:,} more" if more else "")
