"""A whole conversion: read, verify, measure, adapt and save."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runtime.console import notice
from runtime.errors import InputError
from runtime.files import PathLike, read_text
from runtime.limits import check_whole
from train import train
from train.checkpoint import Checkpoint
from train.convert import vocabulary
from train.convert.losses import Losses, frequency_loss, measure
from train.convert.parts import Source, Unverifiable
from train.convert.reading import difference_from_framework, read_model
from train.outputs import check_writable, copy_aside

_USUAL_WINDOW = 100
_MAX_WINDOW = 10_000
_HELD_OUT = 0.1
_ADAPTING_STEPS = 500
_ADAPTING_EPOCHS = 5  # a small corpus would be learnt by heart in all those steps
_NOTABLE_LOSS = 0.02  # nats per character


@dataclass(frozen=True)
class Request:
    model: PathLike
    output: PathLike | None
    vocabulary: PathLike | None
    vocabulary_from: PathLike | None
    text: PathLike | None
    encoding: str | None
    window: int | None
    adapt: bool
    steps: int | None
    overwrite: bool
    quiet: bool

    def __post_init__(self) -> None:
        if self.vocabulary is not None and self.vocabulary_from is not None:
            raise InputError("--vocabulary and --vocabulary-from are both given. Choose one")
        if self.adapt and self.text is None and self.vocabulary_from is None:
            raise InputError("--adapt needs text to train on. Give it with --text CORPUS")
        if self.steps is not None and not self.adapt:
            raise InputError("--steps sets the length of --adapt. Add --adapt, or leave it out")
        if self.window is not None:
            check_whole("--window", self.window, 1, _MAX_WINDOW)
        if self.steps is not None:
            check_whole("--steps", self.steps, 1, 10**12)
        if self.output is not None:
            inputs = (self.model, self.vocabulary, self.vocabulary_from, self.text)
            check_writable(Path(self.output), [path for path in inputs if path is not None])


@dataclass(frozen=True)
class Conversion:
    checkpoint: Checkpoint
    framework: str
    difference: float | None  # the largest from the framework's logits; None if not verified
    assumed: str | None  # what the file did not say
    converted: Losses | None  # None without text
    adapted: Losses | None


def run(request: Request) -> Conversion:
    source = read_model(request.model)
    checkpoint, text = _checkpoint_and_text(request, source)
    if source.assumed:
        notice(source.assumed)
    try:
        difference = difference_from_framework(source)
    except Unverifiable as cause:
        difference = None
        notice(f"Not verified against {source.framework}: {cause}")

    converted = adapted = None
    if text is not None:
        window = request.window or min(source.window or _USUAL_WINDOW, _MAX_WINDOW)
        readable, first = _readable(checkpoint, text, window)
        if readable:
            converted = measure(checkpoint, readable, first, window)
            _judge(request, converted, frequency_loss(readable))
        if request.adapt:
            checkpoint = _adapt(request, checkpoint, text)
        if request.adapt and converted:
            adapted = measure(checkpoint, readable, first, window)
            if adapted.stateful > converted.windowed:
                notice(
                    "The stateful loss is still above the windowed loss that the model had. "
                    "Raise --steps, or give more --text"
                )

    if request.output is not None:
        if Path(request.output).exists() and not request.overwrite:
            copy_aside(Path(request.output))
        checkpoint.save(request.output)
    return Conversion(checkpoint, source.framework, difference, source.assumed, converted, adapted)


def _checkpoint_and_text(request: Request, source: Source) -> tuple[Checkpoint, str | None]:
    given = text = None
    if request.vocabulary is not None:
        given = vocabulary.read_vocabulary(request.vocabulary)
    if request.vocabulary_from is not None:
        text = vocabulary.read_as_tutorials_do(request.vocabulary_from, request.encoding)
        given = tuple(sorted(set(text)))
    if request.text is not None:
        text = read_text(request.text, request.encoding)
    if text is not None and not text.strip():
        corpus = request.text or request.vocabulary_from
        raise InputError(f"{corpus} is empty or blank. Give a file with text in it")
    characters = vocabulary.choose(source.weights.vocabulary_size, given, source.vocabularies)
    alphabet = vocabulary.alphabet_of(characters)
    if "\r" in characters:
        notice("The model knows \\r, but will get every line end as \\n. Consider --adapt")
    return Checkpoint(source.weights, alphabet), text and alphabet.normalize(text)


def _readable(checkpoint: Checkpoint, text: str, window: int) -> tuple[str, int]:
    """The text without unknown characters, and where its held-out part begins."""
    unknown = sorted(set(text) - set(checkpoint.alphabet.characters))
    if unknown:
        notice(
            f"Measuring without {len(unknown):,} characters that the model does not know, "
            f"such as {''.join(unknown[:10])!r}"
        )
    dropped = dict.fromkeys(map(ord, unknown))
    readable = text.translate(dropped)
    first = len(text[: int(len(text) * (1 - _HELD_OUT))].translate(dropped))
    if len(readable) <= max(first, window):
        notice(f"The text is too short to measure with a window of {window}")
        return "", 0
    return readable, first


def _judge(request: Request, losses: Losses, by_frequency: float) -> None:
    if losses.windowed > by_frequency:
        notice(
            f"warning: the loss is {losses.windowed:.2f}, and guessing by each character's "
            f"frequency gives {by_frequency:.2f}. Unless the model is barely trained, the "
            "vocabulary is in the wrong order or the model computes something that its file omits"
        )
    elif losses.stateful > losses.windowed + _NOTABLE_LOSS and not request.adapt:
        notice("The model drifts when it carries its state, as exports do. Add --adapt")


def _adapt(request: Request, checkpoint: Checkpoint, text: str) -> Checkpoint:
    # The text is handed on as it was read, since standard input can be read only once.
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.txt")
        corpus.write_bytes(text.encode())
        tuned = train(
            corpus,
            init=checkpoint,
            steps=_ADAPTING_STEPS if request.steps is None else request.steps,
            epochs=_ADAPTING_EPOCHS if request.steps is None else None,
            val_fraction=_HELD_OUT,
            quiet=request.quiet,
        )
    if np.array_equal(tuned.weights.layers[0].recurrent, checkpoint.weights.layers[0].recurrent):
        notice(
            "Training did not lower the held-out loss, so the weights are kept as they were and "
            "the unknown character is untrained. Give --text that the model has not seen"
        )
    return Checkpoint(tuned.weights, tuned.alphabet)
