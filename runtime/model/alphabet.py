"""Characters to tokens and back."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, pairwise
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
_KIRAT_RAI = "\U00016d67\U00016d68"  # vowel signs that compose, but count as letters
_SCALAR_VALUES = 0x110000 - 0x800  # every code point but the surrogates


def checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"expected text as a str, not {type(text).__name__}")
    return text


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
    return (normalize(text, nfc) for text in recut(chunks))


def recut(chunks: Iterable[str]) -> Iterator[str]:
    """The same text, cut only where normalization does not reach across."""
    tail = ""
    for chunk in chunks:
        text = tail + chunk
        cut = last_boundary(text, len(tail))  # the tail holds none
        if len(text) - cut > _MOST_HELD:
            cut = len(text)
        tail = text[cut:]
        if cut > 0:
            yield text[:cut]
    if tail:
        yield tail


def last_boundary(text: str, first: int = 1) -> int:
    """The last place, from `first` on, before which no later text changes anything; else 0."""
    places = range(len(text) - 1, max(first, 1) - 1, -1)
    return next((at for at in places if not joins_previous(text[at - 1], text[at])), 0)


def joins_previous(previous: str, character: str) -> bool:
    """Whether normalization might merge or reorder `character` with what comes before it."""
    if character < "\u0300":
        return character == "\n" and previous == "\r"
    is_hangul_tail = "\u1160" <= character <= "\u11ff"
    return is_hangul_tail or character in _KIRAT_RAI or unicodedata.category(character)[0] == "M"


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
    def of(cls, characters: Iterable[str], lines: bool = False, tiers: Sequence[int] = ()) -> Self:
        """The alphabet of a model trained here: sorted, with a line break, the unknown one last.

        With `tiers`, characters come commonest first, and each tier is sorted by itself.
        """
        ranked = [c for c in dict.fromkeys([LINE_BREAK, *characters]) if c != UNKNOWN]
        parts = (sorted(ranked[begin:end]) for begin, end in pairwise([0, *tiers, len(ranked)]))
        ordered = (*chain.from_iterable(parts), UNKNOWN)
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
        return normalize(checked_text(text), self.nfc)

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

    def members(self, characters: str) -> NDArray[np.bool_]:
        """For each token, whether it is one of these characters."""
        return np.isin(self._code_of_token, code_points(characters + self.normalize(characters)))

    @cached_property
    def log_shares(self) -> NDArray[np.float32]:
        """For each token, the log of the share of its probability that one character gets.

        The unknown token's is shared equally among all the characters that are read as it.
        """
        shares = np.zeros(len(self), np.float32)
        if self.unknown is not None:
            shares[self.unknown] = -math.log(_SCALAR_VALUES - (len(self) - 1))
        return shares

    @cached_property
    def uniform_log_probs(self) -> NDArray[np.float32]:
        """The prediction before any text, where there is no start token."""
        return np.full(len(self), -math.log(len(self)), np.float32)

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
