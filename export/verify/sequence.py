"""A file beside the float PyTorch model over a long text, each carrying its own state.

Shapes: T steps, V characters, S the sum of the layer widths.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from export.samples import float_generator
from export.verify.step import relative_error
from export.verify.torch_model import TorchModel
from runtime import Generator
from runtime.engines.base import Engine
from runtime.errors import InputError
from runtime.model.alphabet import Tokens
from runtime.model.weights import Floats
from train.checkpoint import Checkpoint

_WINDOW = 1000
_MOST_LOGITS = 1 << 20  # at a time, so that a large vocabulary stays in the cache
_GREEDY_LENGTH = 200
# Errors in h between float32 and float64. Ordinary models stay near the second over any length.
_CHAOTIC_ERROR, _RESTART_ERROR = 1e-3, 1e-5

State = tuple[Floats, Floats]  # h and c, [1, S]


@dataclass(frozen=True)
class LongRun:
    """Losses and divergences are in nats a character; errors are the largest `relative_error`."""

    characters: int
    loss: float
    loss_change: float
    divergence: float
    first_divergence: float  # over the first thousand characters
    last_divergence: float
    same_top: float
    same_greedy_text: bool  # this and the errors are measured only in a detailed run
    logits_error: float
    h_error: float
    c_error: float
    restarts: int  # how often the file was given the state of a chaotic float model


def kl_divergence(expected: Floats, found: Floats) -> Floats:
    """In nats along the last axis, from log-probabilities: the expected rise in loss."""
    return np.einsum("...v,...v->...", np.exp(expected), expected - found)


@contextmanager
def _one_thread() -> Iterator[None]:
    """A second thread slows steps this small, and would change the order of sums."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _windows(tokens: Tokens, vocabulary_size: int) -> Iterator[tuple[Tokens, Tokens]]:
    """The tokens to feed, and those to predict."""
    steps = min(_WINDOW, _MOST_LOGITS // vocabulary_size)
    for begin in range(0, len(tokens) - 1, steps):
        window = tokens[begin : begin + steps + 1]
        yield window[:-1], window[1:]


@_one_thread()
def is_chaotic(checkpoint: Checkpoint, tokens: Tokens) -> bool:
    """Whether float32's own rounding makes the float model diverge from itself."""
    single, double = TorchModel(checkpoint), TorchModel(checkpoint, torch.float64)
    state, precise_state = single.start()[1], double.start()[1]
    for fed, _ in _windows(tokens, len(checkpoint.alphabet)):
        _, h, state = single.read(fed, state)
        _, precise_h, precise_state = double.read(fed, precise_state)
        if np.abs(h - precise_h).max() > _CHAOTIC_ERROR:
            return True
    return False


@_one_thread()
def compare(
    checkpoint: Checkpoint,
    files: Sequence[Generator],
    tokens: Tokens,
    in_detail: bool,
    chaotic: bool = False,
) -> list[LongRun]:
    """Each token but the first is predicted. The float model runs once for all the files.

    If it is `chaotic`, the files restart from its state wherever float32 and float64 drift apart.
    """
    model, float64 = TorchModel(checkpoint), float_generator(checkpoint).engine
    state, float64_state, restart_count = model.start()[1], float64.start()[1:], 0
    states = {file: file.engine.start()[1:] for file in files}
    metrics: dict[Generator, list[Floats]] = {file: [] for file in files}
    for fed, targets in _windows(tokens, len(checkpoint.alphabet)):
        before, (logits, h, state) = state, model.read(fed, state)
        c = model.cell_states(fed, before, h) if in_detail or chaotic else h[:0]
        expected = _log_softmax(logits)
        restarts: dict[int, State] = {}
        if chaotic:
            restarts, float64_state = _restarts(float64, float64_state, fed, h, c)
            restart_count += len(restarts)
        for file in files:
            begun = states[file]
            found, states[file] = _feed(file.engine, begun, fed, restarts)
            errors = np.full((3, len(fed)), np.nan)
            with np.errstate(invalid="ignore"):  # a file's NaN becomes a NaN figure, which fails
                if in_detail:
                    pairs = (logits, h, c), (found, *_states(file.engine, begun, fed, restarts))
                    errors[:] = [relative_error(*pair).max(1) for pair in zip(*pairs, strict=True)]
                metrics[file].append(np.vstack([*_metrics(expected, found, targets), errors]))
    greedy = model.greedy_text(_GREEDY_LENGTH) if in_detail else ""
    return [
        _summary(np.hstack(metrics[file]), in_detail and _generates(file, greedy), restart_count)
        for file in files
    ]


def _restarts(
    float64: Engine, state: State, tokens: Tokens, h: Floats, c: Floats
) -> tuple[dict[int, State], State]:
    """The float32 run's state after each step at which float64 drifts from it, and its last."""
    restarts = {}
    for time in range(len(tokens)):
        state = float64.advance(tokens[time : time + 1], *(part.astype(float) for part in state))[
            1:
        ]
        if np.abs(state[0] - h[time]).max() > _RESTART_ERROR:
            state = restarts[time + 1] = h[[time]], c[[time]]
    return restarts, state


def _feed(
    engine: Engine, state: State, tokens: Tokens, restarts: dict[int, State]
) -> tuple[Floats, State]:
    """Every step's logits [T, V], read in blocks as a user's text is, and the last state."""
    blocks = []
    for begin, end in pairwise(sorted({0, *restarts, len(tokens)})):
        logits, h, c = engine.feed(tokens[begin:end, None], *state, all_logits=True)
        state = restarts.get(end, (h, c))
        blocks.append(logits[:, 0])
    return np.concatenate(blocks) if restarts else blocks[0], state


def _states(engine: Engine, state: State, tokens: Tokens, restarts: dict[int, State]) -> State:
    """Every step's h and c [T, S], which only single steps give."""
    steps = []
    for time in range(len(tokens)):
        state = engine.advance(tokens[time : time + 1], *restarts.get(time, state))[1:]
        steps.append(state)
    h, c = map(np.vstack, zip(*steps, strict=True))
    return h, c


def _generates(file: Generator, greedy: str) -> bool:
    try:
        return file.generate("", len(greedy), temperature=0, stop=()) == greedy
    except InputError:  # its start state holds NaN
        return False


def _log_softmax(logits: Floats) -> Floats:
    return torch.from_numpy(logits).log_softmax(1).numpy()  # several times faster than NumPy


def _metrics(expected: Floats, logits: Floats, targets: Tokens) -> list[Floats]:
    """A row for each figure, a column for each character."""
    got, places = _log_softmax(logits), (np.arange(len(targets)), targets)
    same_top = expected.argmax(1) == got.argmax(1)
    return [-got[places], -expected[places], kl_divergence(expected, got), same_top]


def _summary(metrics: Floats, same_greedy_text: bool, restarts: int) -> LongRun:
    loss, float_loss, diverged, same_top, logits, h, c = metrics.astype(np.float64)
    return LongRun(
        characters=len(loss),
        loss=float(loss.mean()),
        loss_change=float((loss - float_loss).mean()),
        divergence=float(diverged.mean()),
        first_divergence=float(diverged[:_WINDOW].mean()),
        last_divergence=float(diverged[-_WINDOW:].mean()),
        same_top=float(same_top.mean()),
        same_greedy_text=same_greedy_text,
        logits_error=float(logits.max()),
        h_error=float(h.max()),
        c_error=float(c.max()),
        restarts=restarts,
    )
