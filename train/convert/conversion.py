"""A whole conversion: read, verify, measure, adapt and save."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from runtime.cli.console import notice
from runtime.errors import InputError, ModelError
from runtime.files import PathLike, read_text
from runtime.limits import check_whole
from runtime.model.alphabet import LINE_BREAK
from train import train
from train.checkpoint import Checkpoint
from train.convert import guesses, vocabulary
from train.convert.gates import Slopes
from train.convert.losses import LONG_RUN, Losses, frequency_loss, known, measure
from train.convert.parts import Source, Unverifiable
from train.convert.reading import difference_from_framework, read_model
from train.convert.vocabulary import Vocabulary
from train.run.outputs import check_writable, copy_aside

_USUAL_WINDOW = 100
_MAX_WINDOW = 10_000
_HELD_OUT = 0.1
_ADAPTING_STEPS = 500
_ADAPTING_EPOCHS = 5  # a small corpus would be learnt by heart in all those steps
_NOTABLE_LOSS = 0.02  # nats per character
_NEAR_ORIGINAL = 0.05  # nats that a model may lose with its hard sigmoid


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
    original: Losses | None  # with the hard sigmoid, if the model has it
    converted: Losses | None  # None without text
    adapted: Losses | None


def run(request: Request) -> Conversion:
    source = read_model(request.model)
    if any(source.slopes) and not source.slopes_in_doubt:
        _require_adapt(request)
    window = request.window or min(source.window or _USUAL_WINDOW, _MAX_WINDOW)
    given, text = _vocabularies_and_text(request)
    sample = text[: _held_out_from(text)][-LONG_RUN:]  # choices never see the held-out part
    guess = _guess(request, source, given, sample, window)
    assumed = "\n".join(filter(None, (source.assumed, *guess.notes))) or None
    if assumed:
        notice(assumed)
    try:
        difference = difference_from_framework(source)
    except Unverifiable as cause:
        difference = None
        notice(f"Not verified against {source.framework}: {cause}")

    checkpoint, alphabet = guess.checkpoint, guess.checkpoint.alphabet
    if "\r" in alphabet.characters:
        notice("The model knows \\r, but will get every line end as \\n. Consider --adapt")
    if guesses.is_lower_case(alphabet) and text != text.lower():
        notice(
            "The model knows lower case only, so the text is lower-cased. Do so with prompts too"
        )
    text = guesses.as_read(alphabet, text)
    readable, first = _readable(checkpoint, text, window) if text else ("", 0)

    def losses(model: Checkpoint, slopes: Slopes = ()) -> Losses | None:
        return measure(model, readable, first, window, slopes) if readable else None

    original = adapted = None
    if any(guess.slopes):
        original = losses(checkpoint, guess.slopes)
        checkpoint = guesses.best_smoothed(guess, sample, window)
    if converted := losses(checkpoint):
        by_line = alphabet.reset is not None
        _judge(request, original or converted, frequency_loss(readable), by_line)
    if request.adapt:
        checkpoint = _adapt(request, checkpoint, text)
        if (adapted := losses(checkpoint)) and converted:
            had = original.windowed + _NEAR_ORIGINAL if original else converted.windowed
            if adapted.stateful > had:
                notice(
                    "The stateful loss is still above the windowed loss that the model had. "
                    "Raise --steps, or give more --text"
                )

    if request.output is not None:
        if Path(request.output).exists() and not request.overwrite:
            copy_aside(Path(request.output))
        checkpoint.save(request.output)
    return Conversion(
        checkpoint, source.framework, difference, assumed, original, converted, adapted
    )


def _vocabularies_and_text(request: Request) -> tuple[list[Vocabulary], str]:
    given, text = [], ""
    if request.vocabulary is not None:
        given = vocabulary.read_vocabularies(request.vocabulary, request.encoding)
    if request.vocabulary_from is not None:
        text = vocabulary.read_as_tutorials_do(request.vocabulary_from, request.encoding)
        given = vocabulary.of_corpus(text)
    if request.text is not None:
        text = read_text(request.text, request.encoding)
    if (corpus := request.text or request.vocabulary_from) and not text.strip():
        raise InputError(f"{corpus} is empty or blank. Give a file with text in it")
    return given, text


def _guess(
    request: Request, source: Source, given: list[Vocabulary], sample: str, window: int
) -> guesses.Guess:
    has_text = len(sample) > window
    choices = guesses.guesses(source, given, has_text)
    guess = guesses.best(choices, sample, window) if has_text else choices[0]
    if guesses.LACKING in guess.notes:
        raise InputError(guesses.LACKING)
    if not has_text:
        if source.slopes_in_doubt:
            raise ModelError(
                f"cannot convert {request.model}: it holds weights only, from a Keras whose LSTM "
                "may default to the hard sigmoid. Give --text CORPUS to tell which, and add --adapt"
            )
        if source.reads_numbers:
            notice("Give --text CORPUS to check the scale of the model's input")
    if any(guess.slopes):
        _require_adapt(request)
    return guess


def _require_adapt(request: Request) -> None:
    if not request.adapt:
        raise ModelError(
            f"cannot convert {request.model} as it is: its gates use the hard sigmoid, Keras's "
            "default before 2.3, and exported models use the usual one. Add --adapt, with the "
            "model's text, to fine-tune it for that"
        )


def _held_out_from(text: str) -> int:
    return int(len(text) * (1 - _HELD_OUT))


def _readable(checkpoint: Checkpoint, text: str, window: int) -> tuple[str, int]:
    """The text without unknown characters, and where its held-out part begins."""
    unknown = sorted(set(text) - set(checkpoint.alphabet.characters))
    if unknown:
        notice(
            f"Measuring without {len(unknown):,} characters that the model does not know, "
            f"such as {''.join(unknown[:10])!r}"
        )
    readable = known(checkpoint.alphabet, text)
    first = len(known(checkpoint.alphabet, text[: _held_out_from(text)]))
    if len(readable) <= max(first, window):
        notice(f"The text is too short to measure with a window of {window}")
        return "", 0
    return readable, first


def _judge(request: Request, losses: Losses, by_frequency: float, by_line: bool) -> None:
    if losses.windowed > by_frequency:
        notice(
            f"warning: the loss is {losses.windowed:.2f}, and guessing by each character's "
            f"frequency gives {by_frequency:.2f}. Unless the model is barely trained, the "
            "vocabulary is in the wrong order or the model computes something that its file omits"
        )
    elif request.adapt:
        return
    elif losses.short_prompt > by_frequency and not by_line:  # those prompts start mid-line
        notice(
            f"After a short prompt the loss is {losses.short_prompt:.2f}, which is worse than "
            f"guessing by each character's frequency ({by_frequency:.2f}). Add --adapt"
        )
    elif losses.stateful > losses.windowed + _NOTABLE_LOSS:
        notice("The model drifts when it carries its state, as exports do. Add --adapt")


def _adapt(request: Request, checkpoint: Checkpoint, text: str) -> Checkpoint:
    alphabet, cut = checkpoint.alphabet, _held_out_from(text)
    if not (text[:cut].strip() and text[cut:].strip()):
        raise InputError(
            f"--adapt holds out the last tenth of the text's {len(text):,} characters, and that "
            "or the rest is blank. Give more --text"
        )
    if alphabet.reset is not None and alphabet.characters[alphabet.reset] != LINE_BREAK:
        # Its texts have several lines, and a model with a reset would be trained line by line.
        checkpoint = Checkpoint(checkpoint.weights, replace(alphabet, reset=None))
    # The text is handed on as it was read, since standard input can be read only once.
    with tempfile.TemporaryDirectory() as folder:
        corpus, held_out = Path(folder, "corpus.txt"), Path(folder, "held-out.txt")
        corpus.write_bytes(text[:cut].encode())
        held_out.write_bytes(text[cut:].encode())
        tuned = train(
            corpus,
            init=checkpoint,
            steps=_ADAPTING_STEPS if request.steps is None else request.steps,
            epochs=_ADAPTING_EPOCHS if request.steps is None else None,
            val_text=held_out,
            quiet=request.quiet,
        )
    if np.array_equal(tuned.weights.layers[0].recurrent, checkpoint.weights.layers[0].recurrent):
        notice(
            "Training did not lower the held-out loss, so the weights are kept as they were and "
            "the unknown character is untrained. Give --text that the model has not seen"
        )
    return Checkpoint(tuned.weights, tuned.alphabet)
