"""What neither a model's file nor its vocabulary says: assumed as usual, and checked on text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from runtime.errors import InputError
from runtime.model.alphabet import LINE_BREAK, Alphabet
from runtime.model.weights import Weights
from train.checkpoint import Checkpoint
from train.convert import gates, vocabulary
from train.convert.losses import gain
from train.convert.parts import ForeignModel, numbered
from train.convert.special_tokens import role, with_alphabet
from train.convert.vocabulary import Vocabulary

INCOMPLETE = (
    "the vocabulary is shorter than the model's, and the text shows that it lacks a character "
    "rather than an unknown token. Give the list that it was trained with, or the whole corpus"
)

_CLEARLY_BETTER = 0.01  # nats per character


@dataclass(frozen=True)
class Guess:
    """One interpretation of the model's file."""

    checkpoint: Checkpoint
    slopes: gates.Slopes
    notes: tuple[str, ...]  # what was assumed or changed, for the user


def guesses(source: ForeignModel, given: Sequence[Vocabulary], has_text: bool) -> list[Guess]:
    """Every interpretation that fits the model's shapes, with the usual one first."""
    found = []
    choices = product(_vocabularies(source, given, has_text), _inputs(source), _gates(source))
    for (tokens, on_tokens), (weights, on_input), (slopes, on_gates) in choices:
        for marked, resets in _boundaries(tokens):
            checkpoint, changes = with_alphabet(weights, marked, resets)
            notes = filter(None, (on_tokens, *changes, on_input, on_gates))
            found.append(Guess(checkpoint, slopes, tuple(notes)))
    return found


def best(choices: Sequence[Guess], sample: str, window: int) -> Guess:
    """The usual interpretation, unless another predicts `sample` clearly better."""
    if len(choices) == 1:
        return choices[0]
    gains = [
        gain(guess.checkpoint, as_read(guess.checkpoint.alphabet, sample), window, guess.slopes)
        for guess in choices
    ]
    # One that loses to guessing by frequency proves nothing, even if the others lose more.
    needed = max(gains[0], 0) + _CLEARLY_BETTER
    return choices[gains.index(max(gains))] if max(gains) > needed else choices[0]


def best_smoothed(guess: Guess, sample: str, window: int) -> Checkpoint:
    """The model with the usual sigmoid, at the steepness that predicts `sample` best."""
    weights, alphabet = guess.checkpoint.weights, guess.checkpoint.alphabet
    choices = (
        Checkpoint(gates.smoothed(weights, guess.slopes, steepness), alphabet)
        for steepness in gates.STEEPNESSES
    )
    return max(choices, key=lambda choice: gain(choice, as_read(alphabet, sample), window))


def as_read(alphabet: Alphabet, text: str) -> str:
    """The text as the model was trained to read it."""
    return alphabet.normalize(text.lower() if is_lower_case(alphabet) else text)


def is_lower_case(alphabet: Alphabet) -> bool:
    return "".join(alphabet.characters).islower()


def _vocabularies(
    source: ForeignModel, given: Sequence[Vocabulary], has_text: bool
) -> list[tuple[Vocabulary, str]]:
    size = source.weights.vocabulary_size
    found = [(tokens, "") for tokens in vocabulary.fitting(size, given, source.vocabularies)]
    if len(found) > 1 and not has_text:
        raise InputError(
            "the vocabulary's file holds lists that disagree. Save the right one alone, or give "
            "--text CORPUS to choose by"
        )
    longer = [
        (tokens, f"The model has more tokens than the vocabulary. Assumed: {how}")
        for shorter in given
        for tokens, how in vocabulary.completed(shorter, size)
    ]
    if has_text and not any(len(own) == size for own in source.vocabularies):
        # These predict best only if the vocabulary lacks a real character, which is an error.
        found += longer + [(tokens, INCOMPLETE) for tokens in vocabulary.with_gap(given, size)]
    if not found:
        fix = "Give the list that it was trained with, or the corpus after the same cleaning"
        if longer:
            fix = "If its code added padding or unknown tokens, give --text CORPUS to place them"
        nearest = min(map(len, given), key=lambda length: abs(length - size))
        raise InputError(
            f"the vocabulary has {nearest} characters, but the model predicts {size}. {fix}"
        )
    if source.masks_zero:
        found = [
            ((None, *rest), note) for (zero, *rest), note in found if role(zero) != "character"
        ]
        if not found:
            raise InputError(
                "the model skips token 0 (mask_zero), but the vocabulary has a character there. "
                "Give the list that it was trained with, with <pad> first"
            )
    return found


def _boundaries(tokens: Vocabulary) -> Iterator[tuple[Vocabulary, bool]]:
    """The tokens with each meaning of the line break, and whether texts start from a zero state."""
    yield tokens, True
    roles = set(map(role, tokens))
    if roles & {"start", "end"} and LINE_BREAK in tokens:
        # It may only have parted the texts in the author's file, or have been their end.
        meaning = None if "end" in roles else "</s>"
        yield tuple(meaning if token == LINE_BREAK else token for token in tokens), True
    elif roles & {"start", "end"}:
        yield tokens, False


def _inputs(source: ForeignModel) -> Iterator[tuple[Weights, str]]:
    if not source.reads_numbers:
        yield source.weights, ""
        return
    size = source.weights.vocabulary_size
    for divisor in dict.fromkeys((size, size - 1, 1)):
        weights = replace(source.weights, embedding=numbered(size, divisor))
        yield weights, f"The model reads each character as one number. Assumed: index / {divisor}"


def _gates(source: ForeignModel) -> Iterator[tuple[gates.Slopes, str]]:
    if source.slopes_in_doubt:
        doubt = "This version of Keras had two default gate activations. Assumed: the"
        yield (), f"{doubt} usual sigmoid"
        yield source.slopes, f"{doubt} hard sigmoid"
    else:
        yield source.slopes, ""
