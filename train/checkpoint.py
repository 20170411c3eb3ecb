"""The checkpoint: one versioned file of tensors and plain values, so loading runs no code."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch

from runtime.alphabet import Alphabet
from runtime.errors import InputError, ModelError
from runtime.files import PathLike, replacing
from runtime.weights import Weights

FORMAT = "charlstm-checkpoint"
VERSION = 1


@dataclass(frozen=True, eq=False)
class Checkpoint:
    weights: Weights
    alphabet: Alphabet
    training: dict[str, Any] = field(default_factory=dict)  # what the trainer records; optional

    def __post_init__(self) -> None:
        if len(self.alphabet) != self.weights.vocabulary_size:
            raise InputError(
                f"the vocabulary has {len(self.alphabet)} characters, "
                f"but the model predicts {self.weights.vocabulary_size}"
            )

    @cached_property
    def model_id(self) -> str:
        """Names these float weights and this vocabulary; every export carries it."""
        digest = hashlib.sha256(json.dumps(self.alphabet.fields()).encode())
        for name, array in self.weights.arrays().items():
            digest.update(f"{name}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()[:32]

    def save(self, path: PathLike) -> None:
        arrays = self.weights.arrays().items()
        content = io.BytesIO()
        stored = {
            "format": FORMAT,
            "version": VERSION,
            "model_id": self.model_id,
            **self.alphabet.fields(),
            "weights": {name: torch.tensor(array) for name, array in arrays},
            "training": self.training,
        }
        torch.save(stored, content)
        with replacing(path) as scratch:
            scratch.write_bytes(content.getbuffer())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        stored = _read(Path(path))
        if stored.get("version") != VERSION:
            raise ModelError(
                f"{path} has checkpoint version {stored.get('version')}, and this release reads "
                f"version {VERSION}. Upgrade charlstm"
            )
        try:
            arrays = {name: tensor.numpy() for name, tensor in stored["weights"].items()}
            weights = Weights.from_arrays(arrays)
            checkpoint = cls(weights, Alphabet.from_fields(stored), dict(stored["training"]))
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ModelError(f"{path} is damaged ({error}). Restore it from a copy") from None
        if checkpoint.model_id != stored.get("model_id"):
            raise ModelError(f"{path} is damaged: its weights changed. Restore it from a copy")
        return checkpoint


def _read(path: Path) -> dict[str, Any]:
    try:
        content = io.BytesIO(path.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}. Check the path") from None
    foreign = ModelError(
        f"{path} is not a whole charlstm checkpoint. Give a file written by `charlstm train`, "
        "or bring a model trained elsewhere with `charlstm convert`"
    )
    try:
        # torch.load checks no CRC, and would read damaged optimizer state as if it were sound.
        with zipfile.ZipFile(content) as archive:
            if archive.testzip():
                raise foreign
        content.seek(0)
        stored = torch.load(content, map_location="cpu", weights_only=True)
    except Exception:  # the unpickler lets errors of any type through
        raise foreign from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise foreign
    return stored
