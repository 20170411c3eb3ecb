"""Everything a caller can choose about a run, as one checked value."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self, TypedDict

from runtime.errors import InputError
from runtime.files import PathLike
from runtime.limits import MAX_LAYERS, MAX_VOCABULARY, MAX_WIDTH, check_range, check_whole
from train.recipe import Recipe

if TYPE_CHECKING:
    from train.checkpoint import Checkpoint

DEFAULT_WIDTH = 256
DEFAULT_LAYERS = 2
DEFAULT_VAL_FRACTION = 0.1

_RANGES = {
    "minutes": (0.0001, 1_000_000),
    "epochs": (0.0001, 1_000_000),
    "val_fraction": (0, 0.9),
}
_WHOLE_RANGES = {
    "steps": (1, 10**12),
    "layers": (1, MAX_LAYERS),
    "embedding": (0, MAX_WIDTH),
    "size": (1, 10**9),
    "max_vocabulary": (2, MAX_VOCABULARY),
    "seed": (0, 2**63 - 1),
    "threads": (1, 1024),
}


class TrainingKeywords(TypedDict, total=False):
    """`TrainingOptions` as keyword arguments, for type checkers."""

    minutes: float | None
    epochs: float | None
    steps: int | None
    hidden: int | Sequence[int] | None
    layers: int | None
    embedding: int | None
    full_rank: bool | None
    size: int | None
    init: "Checkpoint | PathLike | None"
    teacher: "Checkpoint | PathLike | None"
    lines: bool
    encoding: str | None
    column: str | None
    val_fraction: float | None
    val_text: PathLike | None
    max_vocabulary: int | None
    resume: bool
    overwrite: bool
    seed: int
    threads: int | None
    device: str | None
    bf16: bool | None
    plot: PathLike | None
    quiet: bool
    recipe: Recipe


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    # The budget. Training ends at the first of the given limits.
    minutes: float | None = None
    epochs: float | None = None
    steps: int | None = None

    # The model.
    hidden: int | Sequence[int] | None = None  # one width for all layers, or one for each
    layers: int | None = None
    embedding: int | None = None  # 0 is one-hot input
    full_rank: bool | None = None  # also for the rare characters of a large vocabulary
    size: int | None = None  # picks the three above so that the int8 export fits these bytes
    init: "Checkpoint | PathLike | None" = None  # fine-tune this model
    teacher: "Checkpoint | PathLike | None" = None  # learn from this model's predictions

    # The text.
    lines: bool = False
    encoding: str | None = None
    column: str | None = None  # the field to learn, of CSV, TSV or JSON Lines
    val_fraction: float | None = None
    val_text: PathLike | None = None  # held out in place of a share of the corpus
    max_vocabulary: int | None = None

    # The run.
    resume: bool = False
    overwrite: bool = False  # replace any file at an output path, and keep no copy
    seed: int = 0
    threads: int | None = None
    device: str | None = None  # by default a CUDA GPU that works, or else the CPU
    bf16: bool | None = None  # by default on CPUs that have it
    plot: PathLike | None = None
    quiet: bool = False
    recipe: Recipe = field(default_factory=Recipe)

    def __post_init__(self) -> None:
        for name, limits in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                check_range(flag(name), value, *limits)
        for name, whole_limits in _WHOLE_RANGES.items():
            if (value := getattr(self, name)) is not None:
                check_whole(flag(name), value, *whole_limits)
        check_range("the number of layers", len(self.widths), 1, MAX_LAYERS)
        for width in self.widths:
            check_whole("--hidden", width, 1, MAX_WIDTH)
        if self.layers not in (None, len(self.widths)):
            raise InputError(
                f"--hidden gives {len(self.widths)} widths, but --layers is {self.layers}. "
                "Give one width, or leave --layers out"
            )
        if self.val_text is not None and self.val_fraction is not None:
            raise InputError("--val-text and --val-fraction both set the held-out text. Give one")
        if self.val_text is None and self.val_fraction is None:
            object.__setattr__(self, "val_fraction", DEFAULT_VAL_FRACTION)
        shaping = [
            name
            for name in ("init", "size", "hidden", "layers", "embedding")
            if getattr(self, name) is not None
        ]
        shaping += ["full_rank"] * (self.init is not None and self.full_rank is not None)
        if len(shaping) > 1 and shaping[0] in ("init", "size"):
            first, second = map(flag, shaping[:2])
            raise InputError(f"{first} sets the model's shape, and so does {second}. Give one")

    @property
    def widths(self) -> tuple[int, ...]:
        hidden = DEFAULT_WIDTH if self.hidden is None else self.hidden
        given = tuple(hidden) if isinstance(hidden, Sequence) else (hidden,)
        return given * (self.layers or DEFAULT_LAYERS) if len(given) == 1 else given


@dataclass(frozen=True)
class Budget:
    """How long a run lasts."""

    minutes: float | None = None
    epochs: float | None = None
    steps: int | None = None

    @classmethod
    def of(cls, options: TrainingOptions) -> Self:
        limits = (options.minutes, options.epochs, options.steps)
        # A small corpus has nothing left to teach long before the minutes are up.
        return cls(*limits) if any(limits) else cls(minutes=3, epochs=60)

    def progress(self, seconds: float, epochs: float, steps: int, reserve: float = 0) -> float:
        """The share that is spent, keeping `reserve` seconds for the last validation."""
        shares = [
            epochs / self.epochs if self.epochs else 0,
            steps / self.steps if self.steps else 0,
        ]
        if self.minutes:
            allowed = self.minutes * 60
            shares.append(seconds / max(allowed - reserve, allowed / 2))
        return min(1.0, max(shares))


def flag(name: str) -> str:
    """An option's spelling on the command line."""
    return "--" + name.replace("_", "-")
