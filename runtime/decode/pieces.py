"""Joining a piece of text to what a state has read.

A piece can change the character before it: U+0306 after "и" makes "й". So a state remembers its
last piece and the values before it, and such a piece is read again together with that one.
"""

from typing import NamedTuple

import numpy as np

from runtime.model.alphabet import Alphabet, joins_previous
from runtime.model.weights import Floats
from runtime.state import Rewind, State, unchecked_state

# Of a longer piece, a state remembers the last character alone. That costs a second call.
LONG_PIECE = 1024
_MOST_KEPT = 2 * LONG_PIECE


class Piece(NamedTuple):
    start: State  # the state to read from
    text: str  # what to read, not yet normalized
    rewind: Rewind | None  # for the state that results
    reread: str = ""  # the beginning of `text` that the caller's state had already read


def join(alphabet: Alphabet, state: State, text: str) -> Piece:
    rewind = state.rewind
    if not text:
        return Piece(state, text, rewind)
    if rewind is None or not joins_previous(rewind[-1][-1], text[0]):
        rewind = (state.content, text) if len(text) <= _MOST_KEPT else None
        return Piece(state, text, rewind)
    content, before = rewind
    both, normalize = before + text, alphabet.normalize
    # Endless marks on one letter would make each feed slower than the last.
    rewind = (content, both) if len(both) <= _MOST_KEPT else None
    if normalize(both) == normalize(before) + normalize(text):  # as with most vowel signs
        return Piece(state, text, rewind)
    earlier = unchecked_state(content, state.state_size, state.model_id, None)
    return Piece(earlier, both, rewind, before)


def own_scores(alphabet: Alphabet, piece: Piece, scores: Floats, withdrawn: Floats) -> Floats:
    """The scores of the caller's text, from those of `piece.text` and of `piece.reread`.

    The characters that join the text before them get its change in score: all on the first.
    """
    text = piece.text[len(piece.reread) :]
    apart = (at for at in range(1, len(text)) if not joins_previous(text[at - 1], text[at]))
    joined = np.zeros(len(alphabet.normalize(text[: next(apart, len(text))])), np.float32)
    cut = len(scores) - (len(alphabet.normalize(text)) - len(joined))
    joined[0] = scores[:cut].sum(dtype=np.float64) - withdrawn.sum(dtype=np.float64)
    return np.concatenate([joined, scores[cut:]])
