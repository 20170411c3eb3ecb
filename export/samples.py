"""Text to calibrate and judge on, and what the float model computes along it.

Shapes: T steps, B rows, S the sum of the layer widths.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from runtime import Generator
from runtime.errors import InputError
from runtime.files import PathLike, read_chunks
from runtime.limits import check_whole
from runtime.model.alphabet import Tokens, normalize_stream
from runtime.model.reference import Step
from runtime.model.weights import Floats

if TYPE_CHECKING:
    from train.checkpoint import Checkpoint

# A file is never judged on the text that it was calibrated on.
CALIBRATION_SEED, EVALUATION_SEED = 1, 2
LENGTH = 10_000  # the characters that are judged, at the beginning of a text

_MIN_CALIBRATION, _PROMPT = 2000, 100  # characters
_GENERATED_AT_ONCE = 500  # the model writes the text to judge as a batch of pieces this long
_MAX_CHARACTERS = 2_000_000  # of a user's text; more would change nothing


def float_generator(checkpoint: "Checkpoint") -> Generator:
    return Generator.from_weights(checkpoint.weights, checkpoint.alphabet, checkpoint.model_id)


def read_sample(path: PathLike, encoding: str | None = None) -> str:
    """The beginning of a user's text file."""
    text = ""
    for piece in normalize_stream(read_chunks(path, encoding), nfc=False):
        text += piece
        if len(text) >= _MAX_CHARACTERS:
            break
    if not text:
        raise InputError(f"{path} is empty. Give a file with text, or leave --text out")
    return text


def generated_tokens(checkpoint: "Checkpoint", prompts: list[str], steps: int, seed: int) -> Tokens:
    """Tokens [T, B] that the float model writes after each prompt."""
    generator = float_generator(checkpoint)
    texts = generator.generate_many(prompts, steps, temperature=1, seed=seed, stop=())
    return np.array([checkpoint.alphabet.encode(text) for text in texts]).T


def evaluation_tokens(checkpoint: "Checkpoint", text: str | None, length: int = LENGTH) -> Tokens:
    """The beginning of `text`, or else of a text that the model writes. All but one are judged."""
    check_whole("length", length, 1, 100_000_000)
    if text is None:
        prompts = [""] * (length // _GENERATED_AT_ONCE + 1)
        return generated_tokens(checkpoint, prompts, _GENERATED_AT_ONCE, EVALUATION_SEED).T.ravel()[
            : length + 1
        ]
    tokens = checkpoint.alphabet.encode(checkpoint.alphabet.normalize(text)[: length + 1])
    if len(tokens) < 2:
        raise InputError("the text is shorter than two characters. Give more, or leave --text out")
    return tokens


def calibration_tokens(checkpoint: "Checkpoint", text: str | None, steps: int, rows: int) -> Tokens:
    """Tokens [T, B]: evenly spread windows of `text` after the part that is judged.

    Where too little is left, the model writes them, with pieces of `text` as its prompts.
    """
    text = checkpoint.alphabet.normalize(text or "")
    tokens = checkpoint.alphabet.encode(text[LENGTH + 1 :])
    if len(tokens) < _MIN_CALIBRATION:
        prompts = [text[len(text) * row // rows :][:_PROMPT] for row in range(rows)]
        return generated_tokens(checkpoint, prompts, steps, CALIBRATION_SEED)
    beginnings = np.linspace(0, len(tokens), rows, endpoint=False).astype(int)
    return tokens.take(np.arange(steps)[:, None] + beginnings, mode="wrap")


def start_rows(generator: Generator, rows: int) -> tuple[Floats, Floats]:
    _, h, c = generator.engine.start()
    return np.tile(h, (rows, 1)), np.tile(c, (rows, 1))


def run_steps(generator: Generator, tokens: Tokens) -> Iterator[Step]:
    """Each step's result along tokens [T, B], from the start state."""
    h, c = start_rows(generator, tokens.shape[1])
    for column in tokens:
        logits, h, c = generator.engine.advance(np.ascontiguousarray(column), h, c)
        yield logits, h, c
