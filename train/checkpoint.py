"""The checkpoint: one versioned file of tensors and plain values, so loading runs no code."""

import io
import pickletools
import re
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch

from runtime.errors import InputError, ModelError
from runtime.files import PathLike, read_model_bytes
from runtime.limits import MAX_CHECKPOINT_BYTES
from runtime.model.alphabet import Alphabet
from runtime.model.weights import Weights, model_id_of
from runtime.output_files import replacing

FORMAT = "charlstm-checkpoint"
VERSION = 2  # the latest, which a model with tiers needs

_CALLABLES = re.compile(r"collections OrderedDict|torch \w+Storage|torch._utils _rebuild_tensor_v2")
_MOST_GROWTH = 4  # from file to memory: a tensor that is used twice is stored once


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
        return model_id_of(self.weights, self.alphabet)

    def save(self, path: PathLike) -> None:
        arrays = self.weights.arrays().items()
        content = io.BytesIO()
        stored = {
            "format": FORMAT,
            "version": VERSION if self.weights.tiers else 1,
            "model_id": self.model_id,
            **self.alphabet.fields(),
            "weights": {name: torch.tensor(array) for name, array in arrays},
            "tiers": list(self.weights.tiers),
            "training": self.training,
        }
        torch.save(stored, content)
        with replacing(path) as scratch:
            scratch.write_bytes(content.getbuffer())

    @classmethod
    def of(cls, source: "Checkpoint | PathLike") -> "Checkpoint":
        return source if isinstance(source, Checkpoint) else cls.load(source)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        stored = _read(path)
        if stored["version"] not in (1, VERSION):
            raise ModelError(
                f"{path} has checkpoint version {stored['version']}, and this release reads "
                f"up to version {VERSION}. Upgrade charlstm"
            )
        try:
            arrays = {name: tensor.numpy() for name, tensor in stored["weights"].items()}
            weights = Weights.from_arrays(arrays, stored.get("tiers", ()))
            checkpoint = cls(weights, Alphabet.from_fields(stored), {**stored["training"]})
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ModelError(f"{path} is damaged ({error}). Restore it from a copy") from None
        if checkpoint.model_id != stored.get("model_id"):
            raise ModelError(f"{path} is damaged: its weights changed. Restore it from a copy")
        return checkpoint


def _read(path: PathLike) -> dict[str, Any]:
    content = read_model_bytes(path, MAX_CHECKPOINT_BYTES)
    try:
        _check_archive(content)
        stored: dict[str, Any] = torch.load(
            io.BytesIO(content), map_location="cpu", weights_only=True
        )
        _check_size(stored, _MOST_GROWTH * len(content))
        if stored["format"] != FORMAT or type(stored["version"]) is not int:
            raise ValueError("another format")
    except MemoryError:
        raise
    except Exception:  # the unpickler lets errors of any type through
        raise ModelError(
            f"{path} is not a whole charlstm checkpoint. Give a file written by `charlstm train`, "
            "or bring a model trained elsewhere with `charlstm convert`"
        ) from None
    return stored


def _check_archive(content: bytes) -> None:
    """torch.load checks no CRC, unpacks any amount, and makes a bytearray of any size."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
        if not content.startswith(b"PK") or sum(e.file_size for e in entries) > len(content):
            raise ValueError("not the plain archive that torch.save writes")
        if archive.testzip():
            raise ValueError("a wrong CRC")
        (pickled,) = (archive.read(e) for e in entries if e.filename.endswith("/data.pkl"))
    for operation, name, _ in pickletools.genops(pickled):
        if operation.name == "GLOBAL" and not _CALLABLES.fullmatch(str(name)):
            raise ValueError(name)


def _check_size(stored: object, room: int) -> None:
    """A few bytes can declare a vast tensor, or a list that holds another many times over."""
    waiting = [stored]
    while waiting:
        value = waiting.pop()
        if isinstance(value, torch.Tensor):
            room -= value.nbytes
        elif isinstance(value, str):
            room -= len(value)
        elif isinstance(value, dict | list | tuple):
            room -= len(value)
            waiting += value.items() if isinstance(value, dict) else value
        if room < 0:
            raise ValueError("more than the file can hold")
