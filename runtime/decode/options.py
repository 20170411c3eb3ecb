"""The options of generation, as one checked value."""

import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypedDict

from runtime.errors import InputError
from runtime.limits import MAX_LENGTH, check_range, check_whole, is_whole
from runtime.model.alphabet import normalize
from runtime.model.weights import Floats

MAX_TEMPERATURE = 1_000_000

# (the text generated so far, the next character's log-probabilities) -> logits to draw from
Constraint = Callable[[str, Floats], Floats]


class GenerationKeywords(TypedDict, total=False):
    """`GenerationOptions` as keyword arguments, for type checkers."""

    temperature: float
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float
    repetition_window: int
    allowed: Iterable[str] | None
    banned: Iterable[str] | None
    constraint: Constraint | None
    stop: Iterable[str] | None
    seed: int | None


@dataclass(frozen=True)
class GenerationOptions:
    length: int
    temperature: float = 0.8  # 0 is greedy
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float = 1.0  # divides the odds of a character generated recently
    repetition_window: int = 16
    allowed: Iterable[str] | None = None
    banned: Iterable[str] | None = None
    constraint: Constraint | None = None
    stop: Iterable[str] | None = None  # by default the line break, for a model of lines
    seed: int | None = None

    def __post_init__(self) -> None:
        check_whole("length", self.length, 0, MAX_LENGTH)
        check_whole("repetition_window", self.repetition_window, 1, MAX_LENGTH)
        check_range("temperature", self.temperature, 0, MAX_TEMPERATURE)
        check_range("repetition_penalty", self.repetition_penalty, 0.001, 1_000_000)
        if self.top_k is not None:
            check_whole("top_k", self.top_k, 1, MAX_LENGTH)
        if self.top_p is not None:
            check_range("top_p", self.top_p, 1e-9, 1)
        if self.min_p is not None:
            check_range("min_p", self.min_p, 0, 1)
        if self.seed is not None and not (is_whole(self.seed) and self.seed >= 0):
            raise InputError(f"seed is {self.seed!r}, but must be a whole number, 0 or more")
        if self.constraint is not None and not callable(self.constraint):
            raise InputError(
                f"constraint is {reprlib.repr(self.constraint)}, but must be a function of the "
                "text and the log-probabilities"
            )
        # An iterator gives its items only once, so they are kept.
        if self.allowed is not None:
            vars(self)["allowed"] = characters_of("allowed", self.allowed)
        if self.banned is not None:
            vars(self)["banned"] = characters_of("banned", self.banned)
        if self.stop is not None:
            stops = vars(self)["stop"] = _strings_of("stop", self.stop)
            if "" in stops:
                raise InputError("a stop string is empty. Give at least one character")


def characters_of(name: str, given: object) -> str:
    """An option that names characters: one string of them, or any collection of single ones."""
    if isinstance(given, str):
        return given
    items = _strings_of(name, given)
    for item in items:
        if len(item) != 1 and len(normalize(item)) != 1:
            raise InputError(
                f"{name} holds {reprlib.repr(item)}, which is not one character. It takes "
                'characters, such as "abc", and no words'
            )
    return "".join(items)


def _strings_of(name: str, given: object) -> tuple[str, ...]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes | bytearray)
    items = tuple(given) if is_many else (given,)  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, str):
            raise InputError(
                f"{name} {'holds' if is_many else 'is'} {reprlib.repr(item)}, but must be a str "
                "or a list of them"
            )
    return items  # type: ignore[return-value]
