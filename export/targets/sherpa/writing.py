"""A checkpoint to the language model of sherpa-onnx's streaming recognizer. See docs/speech.md."""

from pathlib import Path

import numpy as np
import onnxruntime

from export.pipeline import passing_candidates
from export.spec import ExportSpec
from export.targets.sherpa.graph import INPUTS, serialize
from export.targets.sherpa.tokens import BLANK, mismatches, read_symbols, spell
from export.verify.step import relative_error
from runtime import Generator, State
from runtime.cli.console import notice
from runtime.errors import ModelError
from runtime.files import PathLike
from runtime.model.alphabet import LINE_BREAK
from runtime.model.weights import Floats
from runtime.output_files import replace_all
from train.checkpoint import Checkpoint

# Against the ordinary file of that precision. In int8, float error can flip a rounding.
_TOLERANCES = {"float32": 1e-3, "int8": 0.02}
_CHECKED_TOKENS = 3


def write(checkpoint: PathLike, path: Path, tokens: PathLike, spec: ExportSpec) -> Path:
    symbols, model = read_symbols(tokens), Checkpoint.load(checkpoint)
    pieces = spell(symbols, model.alphabet)

    (candidate,) = passing_candidates(model, [spec])
    packed, ordinary = candidate.packed, candidate.load()
    content = serialize(packed, model.alphabet, pieces, _scores(ordinary, [], pieces))
    error = _largest_error(content, ordinary, pieces)
    if not error <= _TOLERANCES[spec.precision]:
        raise ModelError(
            f"the {spec.label} file does not give this checkpoint's scores (they are {error:.2g} "
            f"off), so nothing was written. "
            "Try another precision, or another version of ONNX Runtime"
        )
    replace_all({path: content})
    for mismatch in mismatches(pieces, model.alphabet):
        notice(mismatch)
    return path


def _scores(generator: Generator, history: list[str], pieces: list[str]) -> Floats:
    """Each piece's log-probability after the pieces in `history`. No utterance opens on a space."""
    state = generator.start()
    for place, piece in enumerate(history):
        state = generator.feed(state, piece if place else piece.removeprefix(" "))
        state = State.from_bytes(state.to_bytes())  # the graph never joins two tokens' characters
    texts = pieces if history else [piece.removeprefix(" ") for piece in pieces]
    return np.array([scores.sum() for scores in generator.score_many(texts, state=state)])


def _largest_error(content: bytes, generator: Generator, pieces: list[str]) -> float:
    """Call the file as the recognizer does, on the longest token and some random ones."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    texts = [token for token, piece in enumerate(pieces) if piece != LINE_BREAK]
    longest = max(texts, key=lambda token: len(pieces[token]))
    h = c = np.zeros((1, 1, generator.manifest.state_size), np.float32)
    history: list[str] = []
    errors = []
    for token in [BLANK, longest, *np.random.default_rng(0).choice(texts, _CHECKED_TOKENS)]:
        x = np.array([[token]], np.int64)
        found, h, c = session.run(None, dict(zip(INPUTS, (x, h, c), strict=True)))
        history += [] if token == BLANK else [pieces[token]]
        errors.append(relative_error(_scores(generator, history, pieces), found[0]))
    return float(np.max(errors))
