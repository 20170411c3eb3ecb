"""Gives a foreign model's padding, start, end and unknown tokens their places in our alphabet."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runtime.model.alphabet import LINE_BREAK, UNKNOWN, Alphabet
from runtime.model.weights import Weights
from train.checkpoint import Checkpoint

# A character; a name such as <pad>; one byte of a longer character; None for a nameless token.
ForeignToken = str | bytes | None

_NAMES = {
    "start": "sos bos go start begin startseq sow bow s cls",
    "end": "eos end stop endseq eow eol eot endoftext /s e sep",
    "unknown": "unk unknown oov",
    "unused": "pad padding mask null none blank",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_BRACKETED = re.compile(r"<.+>|\[.+\]|_.+")
_LONGEST_NAME = 32
_BOUNDARIES = (LINE_BREAK, "\f", "\u2029")


def role(token: ForeignToken) -> str | None:
    """One of "character", "start", "end", "unknown" and "unused"; None for a word."""
    if not isinstance(token, str) or not token:
        return "unused"
    if len(token) == 1:
        return "unknown" if token == UNKNOWN else "character"
    if len(token) > _LONGEST_NAME:
        return None
    name = token.lower().strip("<>[]|_").removesuffix("_token")
    return _ROLES.get(name, "unused" if _BRACKETED.fullmatch(token) else None)


def with_alphabet(
    weights: Weights, tokens: Sequence[ForeignToken], resets: bool = True
) -> tuple[Checkpoint, list[str]]:
    """The model with one character for each token, and a sentence on each token that changed.

    Our texts start and end with one token, so it reads as their start token and is predicted as
    their end token. With `resets`, the state is zeroed there. Unused tokens lose their rows.
    """
    roles = [role(token) for token in tokens]
    start, end, unknown = (
        roles.index(wanted) if wanted in roles else None for wanted in ("start", "end", "unknown")
    )
    # For each of our characters, the tokens whose input row and output row it takes.
    rows = {str(tokens[at]): (at, at) for at, found in enumerate(roles) if found == "character"}
    notes = []
    if unknown is not None:
        rows[UNKNOWN] = (unknown, unknown)
    first = LINE_BREAK
    if marks := [token for token in (start, end) if token is not None]:
        names = " and ".join(repr(tokens[token]) for token in marks)
        free = [character for character in _BOUNDARIES if character not in rows]
        if free and (end is not None or LINE_BREAK in free):
            first = free[0]
            notes.append(f"{first!r} stands for {names}: each text starts and ends with it")
        else:
            first = UNKNOWN  # the one token that is never generated
            notes.append(f"Each text starts with {names}, which also reads unknown characters")
        rows[first] = (marks[0], marks[-1])

    rows = dict(sorted(rows.items(), key=lambda row: row[1][1]))
    used = {token for pair in rows.values() for token in pair}
    if unused := [token for at, token in enumerate(tokens) if at not in used]:
        names = ", ".join("padding" if token is None else repr(token) for token in unused[:10])
        notes.append(f"Left out, as no characters: {names}")
    characters = tuple(rows)
    token_of = {character: token for token, character in enumerate(characters)}
    ours = token_of.get(first)
    reset = ours if marks and resets and first != UNKNOWN else None
    alphabet = Alphabet(characters, ours, token_of.get(UNKNOWN), reset, _survives_nfc(characters))
    read, predicted = map(list, zip(*rows.values(), strict=True))
    return Checkpoint(_selected(weights, read, predicted), alphabet), notes


def _selected(weights: Weights, read: list[int], predicted: list[int]) -> Weights:
    embedding, (first, *others) = weights.embedding, weights.layers
    if embedding is None:
        first = replace(first, input=np.ascontiguousarray(first.input[:, read]))
    else:
        embedding = embedding[read]
    output, bias = weights.output[predicted], weights.output_bias[predicted]
    return Weights(embedding, (first, *others), output, bias)


def _survives_nfc(characters: Sequence[str]) -> bool:
    """Whether NFC leaves these characters, and each followed by any mark among them, as is."""
    marks = (
        character
        for character in characters
        if unicodedata.category(character).startswith("M") or "\u1160" <= character <= "\u11ff"
    )
    return all(
        unicodedata.is_normalized("NFC", joint.join(characters) + joint) for joint in (" ", *marks)
    )
