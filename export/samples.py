"""Text to calibrate and judge on, and what the float model computes along it.

Shapes: T steps, B rows, S the sum of the layer widths.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from runtime import Generator
from runtime.alphabet import Tokens, normalize_stream
from runtime.errors import InputError
from runtime.files import PathLike, read_chunks
from runtime.reference import Step
from runtime.weights import Floats

if TYPE_CHECKING:
    from train.checkpoint import Checkpoint

# A file is never judged on the text that it was calibrated on.
CALIBRATION_SEED, JUDGING_SEED = 1, 2

_MOST_CHARACTERS = 2_000_000  # of a user's text; more would change nothing


def float_generator(checkpoint: "Checkpoint") -> Generator:
    return Generator.from_weights(checkpoint.weights, checkpoint.alphabet, checkpoint.model_id)


def read_sample(path: PathLike, encoding: str | None = None) -> str:
    """The beginning of a user's text file."""
    text = ""
    for piece in normalize_stream(read_chunks(path, encoding), nfc=False):
        text += piece
        if len(text) >= _MOST_CHARACTERS:
            break
    if not text:
        raise InputError(f"{path} is empty. Give a file with text, or leave --text out")
    return text


def columns(checkpoint: "Checkpoint", text: str | None, steps: int, rows: int, seed: int) -> Tokens:
    """Tokens [T, B]: evenly spread windows of `text`, or else texts that the model writes."""
    alphabet = checkpoint.alphabet
    if text is None:
        generator = float_generator(checkpoint)
        texts = generator.generate_many([""] * rows, steps, temperature=1, seed=seed, stop=())
        return np.array([alphabet.encode(written) for written in texts]).T
    tokens = alphabet.encode(alphabet.normalize(text))
    beginnings = np.linspace(0, len(tokens), rows, endpoint=False).astype(int)
    return tokens.take(np.arange(steps)[:, None] + beginnings, mode="wrap")


def start_rows(generator: Generator, rows: int) -> tuple[Floats, Floats]:
    _, h, c = generator.engine.start()
    return np.tile(h, (rows, 1)), np.tile(c, (rows, 1))


def walk(generator: Generator, tokens: Tokens) -> Iterator[Step]:
    """Each step's result along tokens [T, B], from the start state."""
    h, c = start_rows(generator, tokens.shape[1])
    for column in tokens:
        logits, h, c = generator.engine.advance(np.ascontiguousarray(column), h, c)
        yield logits, h, c
