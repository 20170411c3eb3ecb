"""The teacher's part of a step: it reads the corpus's rows, and writes further rows beside them.

What it writes is learnt once and dropped, so memory stays constant and no text repeats.
Shapes: T characters in time, B rows, V characters of the student.
"""

import numpy as np
import torch
from torch import Tensor

from runtime.model.alphabet import UNKNOWN, Alphabet
from train.checkpoint import Checkpoint
from train.data.batches import Batch
from train.distillation.stepper import Stepper
from train.network.soft_targets import SoftTargets
from train.recipe import Recipe
from train.run.hardware import Hardware

_WRITTEN_TEXT = 2048  # characters, on average, before a written row starts again from a zero state
_MOST_TARGETS = 1 << 24  # probabilities in a window; a vast vocabulary gets shorter windows
_MASKED = -1e4  # a logit whose probability is zero; infinity would make 0 * log(0) a NaN


def taught_characters(alphabet: Alphabet) -> list[str]:
    """Those that a teacher may write. No student meets \\r, which is read as a line break."""
    return [character for character in alphabet.characters if character not in (UNKNOWN, "\r")]


class Teacher:
    def __init__(
        self, model: Checkpoint, student: Alphabet, rows: int, recipe: Recipe, hardware: Hardware
    ) -> None:
        """`rows` are this process's rows of the corpus."""
        own = self._alphabet = model.alphabet
        self._student, self._hardware, self._corpus_rows = student, hardware, rows
        self.written_rows = recipe.written_rows
        self.longest_window = max(8, _MOST_TARGETS // (len(student) * (rows + self.written_rows)))
        dtype = torch.bfloat16 if hardware.bf16 else torch.float32
        self._stepper = Stepper(model.weights, rows + self.written_rows, dtype)
        self._weights = torch.tensor([recipe.teacher_weight] * rows + [1.0] * self.written_rows)

        # A converted teacher may have no unknown token, and then reads a space in its place.
        token_of = {character: token for token, character in enumerate(own.characters)}
        substitute = token_of.get(" ", 0) if own.unknown is None else own.unknown
        self._to_teacher = np.array([token_of.get(c, substitute) for c in student.characters])
        self._to_student = student.encode("".join(own.characters)).astype(np.int64)
        self._start = substitute if own.start is None else own.start

        taught = np.isin(own.characters, taught_characters(own))
        self._own_mask = torch.from_numpy(np.where(taught, 0, _MASKED)).float()
        self._student_mask = torch.full((len(student),), _MASKED)
        self._student_mask[self._to_student[taught]] = 0
        # The teacher's token that each written row reads next; -1 starts a text.
        self._next = np.full(self.written_rows, -1)

    def teach(self, corpus: Batch, seed: int) -> tuple[Batch, SoftTargets]:
        """The corpus's batch with the written rows added, and the targets of all rows."""
        random, written = np.random.default_rng(seed), np.s_[self._corpus_rows :]
        tokens, targets, resets = (np.pad(x, ((0, 0), (0, self.written_rows))) for x in corpus)
        time, rows = tokens.shape
        probabilities = torch.zeros(time, rows, len(self._student))
        to_student = torch.from_numpy(self._to_student)
        self._next[random.random(self.written_rows) < time / _WRITTEN_TEXT] = -1
        for t, draws in enumerate(random.random((time, self.written_rows, 1), np.float32)):
            tokens[t, written] = np.where(
                self._next < 0, self._student.start, self._to_student[self._next]
            )
            resets[t, written] = (self._next < 0) | (tokens[t, written] == self._student.reset)
            read = self._to_teacher[tokens[t]]
            read[written] = self._next
            predicted = self._predict(read, resets[t])
            probabilities[t].index_add_(1, to_student, predicted)
            cumulative = predicted[written].cumsum(1).numpy()
            self._next = (cumulative > draws * cumulative[:, -1:]).argmax(1)
            targets[t, written] = self._to_student[self._next]

        # Where the true character is one that the teacher lacks, its distribution is no guide.
        weights = self._weights * (self._student_mask[targets] == 0)
        soft = (probabilities.flatten(0, 1), weights.flatten(), self._student_mask)
        batch = Batch(*map(torch.from_numpy, (tokens, targets, resets)))
        return batch, SoftTargets(*(tensor.to(self._hardware.device) for tensor in soft))

    def _predict(self, tokens: np.ndarray, resets: np.ndarray) -> Tensor:
        """Probabilities [B, the teacher's characters]. A row that resets starts a new text."""
        tokens = np.where(resets, self._start, tokens)
        carried = ~resets & (tokens != self._alphabet.reset)
        logits = self._stepper.step(tokens, carried.astype(np.float32)).add_(self._own_mask)
        if self._student.reset is not None:  # a model of lines learns no empty ones
            logits.numpy()[np.ix_(resets, self._to_student == self._student.reset)] += _MASKED
        return logits.softmax(1)

    def state_dict(self) -> dict[str, Tensor]:
        h, c = self._stepper.state()
        parts = {"h": h, "c": c, "next": torch.tensor(self._next)}
        return {name: self._hardware.gather(part) for name, part in parts.items()}

    def load_state_dict(self, stored: dict[str, Tensor]) -> None:
        h, c, following = (self._hardware.own_rows(stored[name]) for name in ("h", "c", "next"))
        self._stepper.set_state(h, c)
        self._next = following.numpy().copy()
