"""A file beside the float PyTorch model over a long text, each carrying its own state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from export.divergence import divergence
from export.faithful import relative_error
from export.samples import walk
from runtime import Generator
from runtime.alphabet import Tokens
from runtime.errors import InputError
from runtime.reference import Step, log_softmax
from runtime.weights import GATES, Floats, reorder_gates
from train.checkpoint import Checkpoint

_WINDOW = 1000
_GREEDY_LENGTH = 200


@dataclass(frozen=True)
class LongRun:
    """Losses and divergences are in nats a character; errors are the largest, relative above 1."""

    characters: int
    loss: float
    loss_change: float
    divergence: float
    first_divergence: float  # over the first thousand characters
    last_divergence: float
    same_top: float
    same_greedy_text: bool
    logits_error: float
    h_error: float
    c_error: float


class TorchModel:
    """The checkpoint in torch.nn.LSTMCell, which shares no code with the engines."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._weights, self._alphabet = checkpoint.weights, checkpoint.alphabet
        self._cells = []
        for layer in self._weights.layers:
            cell = torch.nn.LSTMCell(layer.input.shape[1], layer.width).requires_grad_(False)
            ours = (layer.input, layer.recurrent, layer.bias, np.zeros_like(layer.bias))
            for parameter, array in zip(cell.parameters(), ours, strict=True):
                parameter.copy_(torch.from_numpy(reorder_gates(array, GATES, "ifgo")))
            self._cells.append(cell)
        self._embedding = self._weights.embedding
        self._output = torch.tensor(self._weights.output), torch.tensor(self._weights.output_bias)

    def start(self) -> tuple[Floats, list[tuple[torch.Tensor, torch.Tensor] | None]]:
        states: list[tuple[torch.Tensor, torch.Tensor] | None] = [None] * len(self._cells)
        if self._alphabet.start is None:
            return np.zeros(len(self._alphabet), np.float32), states
        return self.feed(self._alphabet.start, states)[0], states

    def feed(self, token: int, states: list[tuple[torch.Tensor, torch.Tensor] | None]) -> Step:
        """Advances `states` in place."""
        if self._embedding is None:
            x = torch.nn.functional.one_hot(torch.tensor(token), len(self._alphabet)).float()
        else:
            x = torch.tensor(self._embedding[token])
        h, c = [], []
        for index, cell in enumerate(self._cells):
            x, memory = states[index] = cell(
                x, None if token == self._alphabet.reset else states[index]
            )
            h.append(x.numpy())
            c.append(memory.numpy())
        logits = torch.nn.functional.linear(x, *self._output).numpy()
        return logits, np.concatenate(h), np.concatenate(c)

    def walk(self, tokens: Tokens) -> Iterator[Step]:
        _, states = self.start()
        return (self.feed(token, states) for token in tokens.tolist())

    def greedy_text(self, length: int) -> str:
        (logits, states), tokens = self.start(), []
        for _ in range(length):
            if self._alphabet.unknown is not None:
                logits[self._alphabet.unknown] = -np.inf
            tokens.append(int(logits.argmax()))
            logits = self.feed(tokens[-1], states)[0]
        return self._alphabet.decode(tokens)


def compare(checkpoint: Checkpoint, files: Sequence[Generator], tokens: Tokens) -> list[LongRun]:
    """Each token but the first is predicted. The float model runs once for all the files."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # steps this small only wait for a second thread
    try:
        model = TorchModel(checkpoint)
        float_steps = model.walk(tokens[:-1])
        walks = [walk(file, tokens[:-1, None]) for file in files]
        figures: list[list[Floats]] = [[] for _ in files]
        for begin in range(1, len(tokens), _WINDOW):
            targets = tokens[begin : begin + _WINDOW]
            expected = _window(float_steps)
            for steps, own in zip(walks, figures, strict=True):
                own.append(_figures(expected, _window(steps), targets))
        greedy = model.greedy_text(_GREEDY_LENGTH)
    finally:
        torch.set_num_threads(threads)
    return [
        _summary(np.hstack(own), _writes(file, greedy))
        for file, own in zip(files, figures, strict=True)
    ]


def _writes(file: Generator, greedy: str) -> bool:
    try:
        return file.generate("", len(greedy), temperature=0, stop=()) == greedy
    except InputError:  # its start state holds NaN
        return False


def _window(steps: Iterator[Step]) -> Step:
    logits, h, c = map(np.vstack, zip(*islice(steps, _WINDOW), strict=True))
    return logits, h, c


def _figures(expected: Step, found: Step, targets: Tokens) -> Floats:
    """A row for each figure, a column for each character."""
    with np.errstate(invalid="ignore"):  # a file's NaN becomes a NaN figure, which fails
        wanted, got = log_softmax(expected[0]), log_softmax(found[0])
        errors = [relative_error(*pair).max(1) for pair in zip(expected, found, strict=True)]
        places = np.arange(len(targets)), targets
        same_top = wanted.argmax(1) == got.argmax(1)
        return np.array([-got[places], -wanted[places], divergence(wanted, got), same_top, *errors])


def _summary(figures: Floats, same_greedy_text: bool) -> LongRun:
    loss, float_loss, diverged, same_top, logits, h, c = figures.astype(np.float64)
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
    )
