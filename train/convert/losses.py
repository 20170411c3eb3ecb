"""What a model loses when it is not run on the fixed window that it was trained on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runtime.model.alphabet import Alphabet, Tokens
from runtime.model.reference import log_softmax
from runtime.model.weights import Floats
from train.checkpoint import Checkpoint
from train.convert import gates

SHORT_PROMPT = 5  # characters
LONG_RUN = 20_000  # characters that the stateful run reads

_WINDOWED_WORK = 200_000  # characters that the windows read together
_TRIAL_WORK = 40_000  # the same, where it only compares two readings of a model
_FEWEST_TARGETS = 200
_AT_ONCE = 1_024  # rows; bounds the memory that logits take


@dataclass(frozen=True)
class Losses:
    """Nats per character. All predict the same characters, and differ in what they read first."""

    windowed: float  # `window` characters, from a zero state
    short_prompt: float  # a few characters, as `Generator.generate` reads a prompt
    stateful: float  # all the text so far
    window: int
    characters: int


def measure(
    checkpoint: Checkpoint, text: str, first: int, window: int, slopes: gates.Slopes = ()
) -> Losses:
    """Predict characters from `first` on. The text must be longer than `first` and `window`."""
    tokens = checkpoint.alphabet.encode(text[max(0, first - window) :][: window + LONG_RUN])
    targets = _targets(len(tokens), window, _WINDOWED_WORK)
    prompts = _preceding(tokens, targets, min(SHORT_PROMPT, window))
    if (start := checkpoint.alphabet.start) is not None:
        prompts = np.vstack([np.full(len(targets), start), prompts])
    wanted = set(targets.tolist())
    stateful = [
        -log_softmax(logits)[0, tokens[at]]
        for at, logits in enumerate(_logits(checkpoint, slopes, tokens[:-1, None]), 1)
        if at in wanted
    ]
    return Losses(
        _loss_after(checkpoint, slopes, _preceding(tokens, targets, window), tokens[targets]),
        _loss_after(checkpoint, slopes, prompts, tokens[targets]),
        float(np.mean(stateful)),
        window,
        len(targets),
    )


def gain(checkpoint: Checkpoint, text: str, window: int, slopes: gates.Slopes = ()) -> float:
    """The nats by which windows of `text` beat guessing by frequency; 0 if it is too short."""
    text = known(checkpoint.alphabet, text)
    if len(text) <= window:
        return 0
    tokens = checkpoint.alphabet.encode(text)
    targets = _targets(len(tokens), window, _TRIAL_WORK)
    guessing = -np.log(np.bincount(tokens)[tokens[targets]] / len(tokens)).mean()
    contexts = _preceding(tokens, targets, window)
    return float(guessing) - _loss_after(checkpoint, slopes, contexts, tokens[targets])


def known(alphabet: Alphabet, text: str) -> str:
    """The text without the characters that the model has no token for."""
    return text.translate(dict.fromkeys(map(ord, set(text) - set(alphabet.characters))))


def unigram_loss(text: str) -> float:
    """The loss of knowing only how common each character is."""
    shares = np.unique(list(text[-LONG_RUN:]), return_counts=True)[1] / len(text[-LONG_RUN:])
    return float(-(shares * np.log(shares)).sum())


def _targets(length: int, window: int, work: int) -> NDArray[np.intp]:
    places = np.random.default_rng(0).permutation(np.arange(window, length))
    return np.sort(places[: max(_FEWEST_TARGETS, work // window)])


def _preceding(tokens: Tokens, targets: NDArray[np.intp], length: int) -> Tokens:
    return tokens[targets + np.arange(-length, 0)[:, None]]


def _loss_after(
    checkpoint: Checkpoint, slopes: gates.Slopes, contexts: Tokens, targets: Tokens
) -> float:
    total = 0.0
    for begin in range(0, len(targets), _AT_ONCE):
        rows = slice(begin, begin + _AT_ONCE)
        for logits in _logits(checkpoint, slopes, contexts[:, rows]):
            last = logits
        total -= float(np.take_along_axis(log_softmax(last), targets[rows, None], 1).sum())
    return total / len(targets)


def _logits(checkpoint: Checkpoint, slopes: gates.Slopes, tokens: Tokens) -> Iterator[Floats]:
    """Logits [B, V] after each step of tokens [T, B], from zero states."""
    h, c = np.zeros((2, tokens.shape[1], sum(checkpoint.weights.widths)), np.float32)
    for column in tokens:
        if (reset := checkpoint.alphabet.reset) is not None:
            h[column == reset] = c[column == reset] = 0
        logits, h, c = gates.step(checkpoint.weights, slopes, column, h, c)
        yield logits
