"""The JSON description that every exported file carries. docs/file-format.md lists its fields."""

import json
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from runtime.errors import InputError, ModelError
from runtime.limits import MAX_LAYERS, MAX_WIDTH, check_range
from runtime.model.alphabet import Alphabet
from runtime.model.weights import check_tiers

FORMAT = "charlstm"
VERSION = 2  # the latest. A file states the earliest that describes it
PRECISIONS = ("float32", "int8", "int4")
ACTIVATIONS = ("float", "int8", "int16")
BLANK_DIGEST = "0" * 64


@dataclass(frozen=True)
class KnownAnswers:
    """From a zero state, raw step i on `tokens[i]` gives `logits[i]` at the places `probes[i]`."""

    tokens: list[int]
    probes: list[list[int]]
    logits: list[list[float]]
    tolerance: float

    def check(self, vocabulary_size: int) -> None:
        check_range("the known answers' tolerance", self.tolerance, 0, math.inf)
        tokens, probes, logits = map(np.array, (self.tokens, self.probes, self.logits))
        shaped = (
            probes.ndim == 2 and probes.shape == logits.shape and tokens.shape == probes.shape[:1]
        )
        if not shaped or (tokens.dtype.kind, probes.dtype.kind, logits.dtype.kind) != (
            "i",
            "i",
            "f",
        ):
            raise InputError("the known answers are not tables of numbers")
        for token in (tokens.min(), tokens.max(), probes.min(), probes.max()):
            check_range("a token of the known answers", token, 0, vocabulary_size - 1)


@dataclass(frozen=True)
class Ranges:
    """Where the values of a full-integer file saturate."""

    gates: list[float]  # ± this, for i, f, o and g
    c: float  # ± this
    logits: list[float]  # lowest and highest
    shifted: bool = False  # a row's logits differ from the float model's by some one amount


@dataclass(frozen=True)
class Manifest:
    alphabet: Alphabet
    widths: tuple[int, ...]
    model_id: str
    precision: str = "float32"
    activations: str = "float"
    ranges: Ranges | None = None
    batch: int | None = None  # None where the batch size is free
    target: str | None = None
    known_answers: KnownAnswers | None = None  # absent only in the draft that produces them
    digest: str = BLANK_DIGEST
    fused: bool = False  # takes many tokens a call
    version: int = 1
    tiers: tuple[int, ...] = ()  # as in `Weights`

    def __post_init__(self) -> None:
        check_range("the number of layers", len(self.widths), 1, MAX_LAYERS)
        for width in self.widths:
            check_range("a layer's width", width, 1, MAX_WIDTH)
        if self.precision not in PRECISIONS or self.activations not in ACTIVATIONS:
            raise InputError(f"{self.precision} with {self.activations} is no known precision")
        if self.batch not in (None, 1):
            raise InputError(f"a file's batch size is free or 1, not {self.batch}")
        check_tiers(self.tiers, len(self.alphabet))
        if self.known_answers:
            self.known_answers.check(len(self.alphabet))

    @property
    def state_size(self) -> int:
        return sum(self.widths)

    @cached_property
    def state_signature(self) -> tuple[str, int, int]:
        """The model id of a state of this model, the size of its h, and the bytes of its values."""
        return self.model_id, self.state_size, 4 * (2 * self.state_size + len(self.alphabet))

    def fields(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": self.version,
            "digest": self.digest,
            "model_id": self.model_id,
            "widths": list(self.widths),
            "precision": self.precision,
            "activations": self.activations,
            "ranges": self.ranges and asdict(self.ranges),
            "batch": self.batch,
            "target": self.target,
            **({"fused": True} if self.fused else {}),
            **({"tiers": list(self.tiers)} if self.tiers else {}),
            **self.alphabet.fields(),
            "known_answers": self.known_answers and asdict(self.known_answers),
        }

    def to_bytes(self) -> bytes:
        """One line of UTF-8, so that a reader with no parser for the file can still find it."""
        line = json.dumps(self.fields(), ensure_ascii=False, separators=(",", ":"))
        return line.encode() + b"\n"

    @classmethod
    def from_bytes(cls, line: bytes, name: str) -> Self:
        fields = json.loads(line)
        if fields["version"] not in range(1, VERSION + 1):
            raise ModelError(
                f"{name} has format version {fields['version']}, and this release reads "
                f"up to version {VERSION}. Upgrade charlstm"
            )
        ranges, answers = fields["ranges"], fields["known_answers"]
        return cls(
            alphabet=Alphabet.from_fields(fields),
            widths=tuple(map(int, fields["widths"])),
            ranges=Ranges(**ranges) if ranges else None,
            known_answers=KnownAnswers(**answers) if answers else None,
            **{key: fields[key] for key in ("precision", "activations", "batch", "target")},
            model_id=str(fields["model_id"]),
            digest=str(fields["digest"]),
            fused="fused" in fields,
            version=fields["version"],
            tiers=tuple(fields.get("tiers", ())),
        )
