"""The options of generation, as one checked value."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from runtime.errors import InputError
from runtime.limits import MAX_LENGTH, check_range, check_whole
from runtime.weights import Floats

# (the text generated so far, the next character's log-probabilities) -> logits to draw from
Constraint = Callable[[str, Floats], Floats]


class OptionFields(TypedDict, total=False):
    """`Options` as keyword arguments, for type checkers."""

    temperature: float
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float
    repetition_window: int
    allowed: str | None
    banned: str
    constraint: Constraint | None
    stop: str | Sequence[str] | None
    seed: int | None


@dataclass(frozen=True)
class Options:
    length: int
    temperature: float = 0.8  # 0 is greedy
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float = 1.0  # divides the odds of a character generated recently
    repetition_window: int = 16
    allowed: str | None = None
    banned: str = ""
    constraint: Constraint | None = None
    stop: str | Sequence[str] | None = None  # by default the line break, for a model of lines
    seed: int | None = None

    def __post_init__(self) -> None:
        check_whole("length", self.length, 0, MAX_LENGTH)
        check_whole("repetition_window", self.repetition_window, 1, MAX_LENGTH)
        check_range("temperature", self.temperature, 0, 1_000_000)
        check_range("repetition_penalty", self.repetition_penalty, 0.001, 1_000_000)
        if self.top_k is not None:
            check_whole("top_k", self.top_k, 1, MAX_LENGTH)
        if self.top_p is not None:
            check_range("top_p", self.top_p, 1e-9, 1)
        if self.min_p is not None:
            check_range("min_p", self.min_p, 0, 1)
        if self.seed is not None and not (
            isinstance(self.seed, numbers.Integral) and self.seed >= 0
        ):
            raise InputError(f"seed is {self.seed!r}, but must be a whole number, 0 or more")
        if "" in self.stops:
            raise InputError("a stop string is empty. Give at least one character")

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())
