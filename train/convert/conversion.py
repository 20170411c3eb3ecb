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
from train.convert.losses import LONG_RUN, Losses, known, measure, unigram_loss
from train.convert.parts import ForeignModel, Unverifiable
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
class ConvertOptions:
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


def run(options: ConvertOptions) -> Conversion:
    source = read_model(options.model)
    if any(source.slopes) and not source.slopes_in_doubt:
        _require_adapt(options)
    window = options.window or min(source.window or _USUAL_WINDOW, _MAX_WINDOW)
    given, text = _vocabularies_and_text(options)
    sample = text[: _held_out_from(text)][-LONG_RUN:]  # choices never see the held-out part
    guess = _guess(options, source, given, sample, window)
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
        _warn_of_loss(options, original or converted, unigram_loss(readable), by_line)
    if options.adapt:
        checkpoint = _adapt(options, checkpoint, text)
        if (adapted := losses(checkpoint)) and converted:
            had = original.windowed + _NEAR_ORIGINAL if original else converted.windowed
            if adapted.stateful > had:
                notice(
                    "The stateful loss is still above the windowed loss that the model had. "
                    "Raise --steps, or give more --text"
                )

    if options.output is not None:
        if Path(options.output).exists() and not options.overwrite:
            copy_aside(Path(options.output))
        checkpoint.save(options.output)
    results = (original, converted, adapted)
    return Conversion(checkpoint, source.framework, difference, assumed, *results)


def _vocabularies_and_text(options: ConvertOptions) -> tuple[list[Vocabulary], str]:
    given, text = [], ""
    if options.vocabulary is not None:
        given = vocabulary.read_vocabularies(options.vocabulary, options.encoding)
    if options.vocabulary_from is not None:
        text = vocabulary.read_as_tutorials_do(options.vocabulary_from, options.encoding)
        given = vocabulary.of_corpus(text)
    if options.text is not None:
        text = read_text(options.text, options.encoding)
    if (corpus := options.text or options.vocabulary_from) and not text.strip():
        raise InputError(f"{corpus} is empty or blank. Give a file with text in it")
    return given, text


def _guess(
    options: ConvertOptions, source: ForeignModel, given: list[Vocabulary], sample: str, window: int
) -> guesses.Guess:
    has_text = len(sample) > window
    choices = guesses.guesses(source, given, has_text)
    guess = guesses.best(choices, sample, window) if has_text else choices[0]
    if guesses.INCOMPLETE in guess.notes:
        raise InputError(guesses.INCOMPLETE)
    if not has_text:
        if source.slopes_in_doubt:
            raise ModelError(
                f"cannot convert {options.model}: it holds weights only, from a Keras whose LSTM "
                "may default to the hard sigmoid. Give --text CORPUS to tell which, and add --adapt"
            )
        if source.reads_numbers:
            notice("Give --text CORPUS to check the scale of the model's input")
    if any(guess.slopes):
        _require_adapt(options)
    return guess


def _require_adapt(options: ConvertOptions) -> None:
    if not options.adapt:
        raise ModelError(
            f"cannot convert {options.model} as it is: its gates use the hard sigmoid, Keras's "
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


def _warn_of_loss(options: ConvertOptions, losses: Losses, unigram: float, by_line: bool) -> None:
    if losses.windowed > unigram:
        notice(
            f"warning: the loss is {losses.windowed:.2f}, and guessing by each character's "
            f"frequency gives {unigram:.2f}. Unless the model is barely trained, the "
            "vocabulary is in the wrong order or the model computes something that its file omits"
        )
    elif options.adapt:
        return
    elif losses.short_prompt > unigram and not by_line:  # those prompts start mid-line
        notice(
            f"After a short prompt the loss is {losses.short_prompt:.2f}, which is worse than "
            f"guessing by each character's frequency ({unigram:.2f}). Add --adapt"
        )
    elif losses.stateful > losses.windowed + _NOTABLE_LOSS:
        notice("The model drifts when it carries its state, as exports do. Add --adapt")


def _adapt(options: ConvertOptions, checkpoint: Checkpoint, text: str) -> Checkpoint:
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
            steps=_ADAPTING_STEPS if options.steps is None else options.steps,
            epochs=_ADAPTING_EPOCHS if options.steps is None else None,
            val_text=held_out,
            quiet=options.quiet,
        )
    if np.array_equal(tuned.weights.layers[0].recurrent, checkpoint.weights.layers[0].recurrent):
        notice(
            "Training did not lower the held-out loss, so the weights are kept as they were and "
            "the unknown character is untrained. Give --text that the model has not seen"
        )
    return Checkpoint(tuned.weights, tuned.alphabet)
