"""Characters to tokens and back."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runtime.errors import InputError
from runtime.limits import MAX_VOCABULARY, check_range

Tokens = NDArray[np.int32]

UNKNOWN = "\ufffd"
LINE_BREAK = "\n"

_MAYBE_MARKS = re.compile(r"[^\0-\u02ff\w]{64,}")  # re has no class for combining marks
_MOST_HELD = 1 << 16  # marks on one letter, before a stream stops waiting for the last


def normalize(text: str, nfc: bool = True) -> str:
    """The form in which a model sees text: line ends as \\n, and NFC."""
    text = text.replace("\r\n", LINE_BREAK).replace("\r", LINE_BREAK)
    if not nfc or text.isascii():
        return text
    return unicodedata.normalize("NFC", _MAYBE_MARKS.sub(_sort_marks, text))


def _sort_marks(run: re.Match[str]) -> str:
    """What NFC does first. unicodedata would take quadratic time over it: minutes for a MB."""
    decomposed = "".join(unicodedata.normalize("NFD", character) for character in run[0])
    groups = groupby(decomposed, lambda character: unicodedata.combining(character) > 0)
    return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)


def normalize_stream(chunks: Iterable[str], nfc: bool = True) -> Iterator[str]:
    """Pieces that join to the normalized whole, wherever the chunks were cut."""
    tail = ""
    for chunk in chunks:
        text = tail + chunk
        places = range(len(text) - 1, max(len(tail), 1) - 1, -1)  # the tail holds none
        cut = next((at for at in places if not _joins_previous(text[at - 1], text[at])), 0)
        if len(text) - cut > _MOST_HELD:
            cut = len(text)
        tail = text[cut:]
        if cut > 0:
            yield normalize(text[:cut], nfc)
    if tail:
        yield normalize(tail, nfc)


def _joins_previous(previous: str, character: str) -> bool:
    is_mark = unicodedata.category(character).startswith("M")
    is_hangul_tail = "\u1160" <= character <= "\u11ff"
    return is_mark or is_hangul_tail or previous + character == "\r\n"


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


@dataclass(frozen=True)
class Alphabet:
    """A model's characters in token order, and the tokens with a special role."""

    characters: tuple[str, ...]
    start: int | None = None  # fed to a zero state before any text
    unknown: int | None = None  # read in place of other characters, never generated
    reset: int | None = None  # the state is zeroed before this token is fed
    nfc: bool = True

    def __post_init__(self) -> None:
        check_range("the vocabulary's size", len(self), 2, MAX_VOCABULARY)
        for character in self.characters:
            if not isinstance(character, str) or len(character) != 1:
                raise InputError(f"the vocabulary holds {character!r}, which is not one character")
            if "\ud800" <= character <= "\udfff":
                raise InputError(f"the vocabulary holds {character!a}, which is half a character")
        if len(set(self.characters)) < len(self):
            raise InputError("the vocabulary holds a character twice")
        for token in (self.start, self.unknown, self.reset):
            if token is not None and (type(token) is not int or not 0 <= token < len(self)):
                raise InputError(f"the special token {token!r} is outside the vocabulary")

    @classmethod
    def of(cls, characters: Iterable[str], lines: bool = False) -> Self:
        """The alphabet of a model trained here: sorted, with a line break, the unknown one last."""
        ordered = (*sorted({*characters, LINE_BREAK} - {UNKNOWN}), UNKNOWN)
        start = ordered.index(LINE_BREAK)
        return cls(ordered, start, len(ordered) - 1, start if lines else None)

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        special = (fields[f"{role}_token"] for role in ("start", "unknown", "reset"))
        start, unknown, reset = special
        return cls(tuple(fields["vocabulary"]), start, unknown, reset, bool(fields["nfc"]))

    def fields(self) -> dict[str, Any]:
        """Plain values, as checkpoints and manifests store them."""
        return {
            "vocabulary": list(self.characters),
            "start_token": self.start,
            "unknown_token": self.unknown,
            "reset_token": self.reset,
            "nfc": self.nfc,
        }

    def __len__(self) -> int:
        return len(self.characters)

    def normalize(self, text: str) -> str:
        if not isinstance(text, str):
            raise InputError(f"expected text as a str, not {type(text).__name__}")
        return normalize(text, self.nfc)

    def encode(self, text: str) -> Tokens:
        """One token for each character of text that is already normalized."""
        tokens = self._token_of_code.take(code_points(text), mode="clip")
        if self.unknown is None and tokens.min(initial=0) < 0:
            character = text[int(tokens.argmin())]
            name = unicodedata.name(character, "unnamed")
            raise InputError(
                f"{character!r} (U+{ord(character):04X}, {name}) is not in the vocabulary, and "
                "this model has no unknown character. Remove it, or convert the model with --adapt"
            )
        return tokens

    def members(self, characters: Iterable[str]) -> NDArray[np.bool_]:
        """For each token, whether it is one of these characters."""
        listed = "".join(characters)
        return np.isin(self._code_of_token, code_points(listed + self.normalize(listed)))

    def decode(self, tokens: ArrayLike) -> str:
        codes = self._code_of_token.take(np.asarray(tokens, np.intp))
        return codes.tobytes().decode("utf-32-le", "surrogatepass")

    @cached_property
    def _code_of_token(self) -> NDArray[np.uint32]:
        return code_points("".join(self.characters))

    @cached_property
    def _token_of_code(self) -> Tokens:
        # The spare last entry takes every higher code point.
        codes = self._code_of_token
        table = np.full(codes.max() + 2, -1 if self.unknown is None else self.unknown, np.int32)
        table[codes] = np.arange(len(codes))
        return table
